"""How much of the fast memory is in use over time, and what sets the peak."""

from collections import Counter

import numpy as np

from npu_encode.containers.container import Container, NpuCall
from npu_encode.npu.addressing import accesses
from npu_encode.npu.liveness import backwards
from npu_encode.npu.memory import ARENA_REGION, Buffer, aligned
from npu_encode.npu.operations import Kernel
from npu_encode.npu.program import Program
from npu_encode.report.naming import Labels
from npu_encode.report.results import MemoryUse


def memory_use(container: Container, labels: Labels) -> MemoryUse:
    region, reserved = container.sram_region, container.reserved_sram_bytes
    size = container.sram_bytes - reserved
    curves = {}
    for call in container.calls:
        program, buffer = call.stream.unrolled.program(call.name), call.regions[region]
        needed = [count for _, count in backwards(program.operations, region, _needed_at_the_end(buffer, size))][::-1]
        # While an operation runs, what was needed before it and what it writes are both there.
        written = [
            sum(a.box.size for a in accesses(op) if a.writes and a.buffer is buffer) for op in program.operations
        ]
        before = [_needed_at_start(program, buffer), *needed]
        curves[call] = [reserved + min(max(a, b + w), size) for a, b, w in zip(needed, before, written, strict=False)]
    if not (in_use := tuple(count for curve in curves.values() for count in curve)):
        return MemoryUse(in_use, "", ())
    call = max(curves, key=lambda each: max(curves[each], default=0))
    peak = int(np.argmax(curves[call]))
    own = labels[call.name]
    return MemoryUse(in_use, own[peak], _holders(container, call, call.regions[region], peak, own))


def _needed_at_the_end(buffer: Buffer, size: int) -> np.ndarray:
    """It covers `size` bytes, since the caller's tensors may lie beyond the buffer."""
    live = np.zeros(aligned(max(size, buffer.size_bytes)), bool)
    for start, end in buffer.spans_read_later:
        live[start:end] = True
    return live


def _needed_during(program: Program, buffer: Buffer, index: int) -> np.ndarray:
    live = _needed_at_the_end(buffer, 0)
    next(at for at, _ in backwards(program.operations, buffer.region, live) if at == index)
    for access in accesses(program.operations[index]):
        if access.buffer is buffer:
            access.view(live)[...] = True
    return live


def _needed_at_start(program: Program, buffer: Buffer) -> int:
    if not program.operations:
        return 0
    written = sum(a.box.size for a in accesses(program.operations[0]) if a.writes and a.buffer is buffer)
    return int(np.count_nonzero(_needed_during(program, buffer, 0))) - written


def _holders(
    container: Container, call: NpuCall, buffer: Buffer, peak: int, labels: list[str]
) -> tuple[tuple[str, int], ...]:
    program = call.stream.unrolled.program(call.name)
    live = _needed_during(program, buffer, peak)
    owners, titles = np.zeros(len(live), np.int32), ["the caller's data"]
    for name, start, end in container.named_spans(call) if buffer.region == ARENA_REGION else ():
        owners[start:end] = len(titles)
        titles.append(f"tensor {name}")
    for operation, label in zip(program.operations[: peak + 1], labels, strict=False):
        for access in accesses(operation):
            if access.writes and access.buffer is buffer:
                access.view(owners)[...] = len(titles)
        titles.append(f"{'output of' if isinstance(operation, Kernel) else 'copy for'} {label}")
    sizes: Counter[str] = Counter()
    if container.reserved_sram_bytes:
        sizes[container.pools[0].name] = container.reserved_sram_bytes
    for owner, count in enumerate(np.bincount(owners[live]).tolist()):
        sizes[titles[owner]] += count
    return tuple((+sizes).most_common())
