"""Derives the waits that keep copies and kernels from racing."""

from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import accesses
from npu_encode.npu.loops import last_iterations, times_of
from npu_encode.npu.memory import TABLES, Buffer
from npu_encode.npu.operations import Copy, Kernel, Operation


class Queue(Enum):
    DMA = "DMA_WAIT"
    KERNEL = "KERNEL_WAIT"


class Wait(NamedTuple):
    """Stalls until only the newest `unfinished` operations of the queue can still be running."""

    queue: Queue
    unfinished: int
    late_by: int = 0  # how many members of the chain that follows it were issued before it


KERNELS_DONE = Wait(Queue.KERNEL, 0)
Step = Operation | Wait
_Claim = tuple[Buffer, int, int, bool]  # buffer, start, end, writes


def _claims(operation: Operation, accelerator: Accelerator) -> list[_Claim]:
    claims = [(buffer, base + box.low, base + box.high, writes) for _, buffer, base, box, writes in accesses(operation)]
    if accelerator.kernels_destroy_tables and not isinstance(operation, Copy):
        claims.append((TABLES, 0, TABLES.size_bytes, True))
    return claims


def _conflict(first: list[_Claim], second: list[_Claim]) -> bool:
    return any(
        buffer is other and (writes or other_writes) and start < other_end and other_start < end
        for buffer, start, end, writes in first
        for other, other_start, other_end, other_writes in second
    )


def with_waits(operations: Iterable[Operation], accelerator: Accelerator) -> Iterator[Step]:
    """The operations, each after the waits that protect it.

    BLOCKDEP orders kernels among themselves, so a kernel waits for another only if it asks to. As in Vela, an
    operation that starts on a full queue implies that its oldest is done, and a copy waits for one that it overlaps.
    Where only one copy can run, each is waited for before the next starts. That costs no time, and in Vela's files for
    those NPUs no kernel reads a copy without a DMA_WAIT after it.
    """
    running: dict[Queue, deque[list[_Claim]]] = {
        Queue.DMA: deque(maxlen=accelerator.copies_in_flight),
        Queue.KERNEL: deque(maxlen=accelerator.family.kernels_in_flight),
    }
    for operation in operations:
        claims = _claims(operation, accelerator)
        own = Queue.DMA if isinstance(operation, Copy) else Queue.KERNEL
        for queue in (Queue.DMA, Queue.KERNEL) if own is Queue.DMA else (Queue.DMA,):
            newest_first = enumerate(reversed(running[queue]))
            harmless = next((age for age, earlier in newest_first if _conflict(claims, earlier)), None)
            if queue is own is Queue.DMA and len(running[queue]) == accelerator.copies_in_flight == 1:
                harmless = 0
            if harmless is not None:
                yield Wait(queue, harmless)
                while len(running[queue]) > harmless:
                    running[queue].popleft()
        if isinstance(operation, Kernel) and operation.awaits_previous and running[Queue.KERNEL]:
            yield KERNELS_DONE
            running[Queue.KERNEL].clear()
        if times_of(operation) > 1:
            last = last_iterations(operation, accelerator.family.kernels_in_flight)
            running[own].extend(_claims(each, accelerator) for each in last)
        else:
            running[own].append(claims)
        yield operation
