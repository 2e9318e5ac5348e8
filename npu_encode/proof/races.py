"""Finds the races that a stream's own waits leave open. It works byte by byte, and derives no waits itself."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import Access, accesses, run_of
from npu_encode.npu.loops import last_iterations
from npu_encode.npu.memory import TABLES, Space
from npu_encode.npu.operations import Copy, Kernel, Operation, kind_name
from npu_encode.npu.stream import Stream
from npu_encode.npu.waits import Queue, Wait

_CLOBBER = Access("accumulators", TABLES, 0, run_of(TABLES.size_bytes), True)


class Hazard(NamedTuple):
    word: int  # where the command stands in its stream
    operation: str
    problem: str

    def __str__(self) -> str:
        return f"{self.operation} at word {self.word}: {self.problem}"


def _clash(first: Access, second: Access) -> bool:
    if not (first.writes or second.writes) or not first.extent.overlaps(second.extent):
        return False
    return bool(np.isin(first.box.byte_addresses(first.base), second.box.byte_addresses(second.base)).any())


def find_races(stream: Stream) -> Iterator[Hazard]:
    accelerator = stream.accelerator
    running: dict[Queue, deque[tuple[int, list[Access]]]] = {
        Queue.DMA: deque(maxlen=accelerator.copies_in_flight),
        Queue.KERNEL: deque(maxlen=accelerator.family.kernels_in_flight),
    }
    previous: Kernel | None = None
    late: list[tuple[int, int, list[Access]]] = []  # copies that only the later members of a chain wait for
    for word, step in stream.numbered_steps():
        if isinstance(step, Wait):
            while len(running[step.queue]) > step.unfinished:
                late += [(step.late_by, *running[step.queue].popleft())][: step.late_by]
            continue
        touched = _touched(step, accelerator)
        if isinstance(step, Copy):
            if len(running[Queue.DMA]) == accelerator.copies_in_flight:
                running[Queue.DMA].popleft()  # a copy starts only once its queue has room
        elif isinstance(step, Kernel):
            if _CLOBBER in touched and previous and previous.table and step.block_dependency:
                yield Hazard(word, kind_name(step), "it destroys the previous kernel's table, and so needs BLOCKDEP 0")
            previous = step
        for queue in Queue if isinstance(step, Copy) else (Queue.DMA,):
            for earlier_word, earlier in running[queue]:
                if access := next((mine for mine in touched if any(_clash(mine, theirs) for theirs in earlier)), None):
                    problem = f"a {queue.value} is missing: its {access.operand} races with word {earlier_word}"
                    yield Hazard(word, kind_name(step), problem)
        for issued, earlier_word, earlier in late:
            early = [
                mine for mine in touched if mine.operand != "ofm" and int(mine.operand.partition("@")[2] or 0) < issued
            ]
            if any(_clash(mine, theirs) for mine in early for theirs in earlier):
                yield Hazard(word, kind_name(step), f"its DMA_WAIT comes too late: it races with word {earlier_word}")
        late.clear()
        last = last_iterations(step, accelerator.family.kernels_in_flight)
        running[Queue.DMA if isinstance(step, Copy) else Queue.KERNEL] += [
            (word, _touched(it, accelerator)) for it in last
        ]


def _touched(operation: Operation, accelerator: Accelerator) -> list[Access]:
    clobbers = accelerator.kernels_destroy_tables and isinstance(operation, Kernel) and not operation.table
    return [each for each in accesses(operation) if each.buffer.space is not Space.CONSTANT] + [_CLOBBER] * clobbers
