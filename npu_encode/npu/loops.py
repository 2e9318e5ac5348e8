"""Runs of kernels that differ only by constant steps in their addresses, as one kernel with a `Loop`.

A loop never reads what it writes, and its iterations write apart. So an analysis may take it for one large kernel.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from npu_encode import limits
from npu_encode.npu.addressing import accesses, parts
from npu_encode.npu.memory import Space
from npu_encode.npu.operations import Kernel, Loop, Operation
from npu_encode.npu.program import feature_maps

FEWEST_TIMES = 16  # a shorter run costs little, and is easier to edit as it is


def times_of(step: object) -> int:
    return step.loop.times if isinstance(step, Kernel) and step.loop else 1


def iterations(kernel: Kernel, first: int, end: int) -> Kernel:
    """Returns a part of a loop. A single iteration is a plain kernel."""
    if not kernel.loop:
        return kernel
    changes: dict[str, Any] = {"loop": kernel.loop._replace(times=end - first) if end - first > 1 else None}
    for name, fm in feature_maps(kernel).items():
        if fm.tiles[0] and (distance := first * getattr(kernel.loop, name)):
            changes[name] = fm._replace(tiles=(fm.tiles[0].plus(distance), *fm.tiles[1:]))
    return replace(kernel, **changes)


def iteration(kernel: Kernel, number: int) -> Kernel:
    """Returns one iteration. -1 is the last."""
    number %= times_of(kernel)
    return iterations(kernel, number, number + 1)


def last_iterations(operation: Operation, count: int) -> list[Operation]:
    if not isinstance(operation, Kernel) or not operation.loop:
        return [operation]
    return [iteration(operation, number) for number in range(operation.loop.times)[-count:]]


def unrolled(steps: Iterable[Any]) -> Iterator[Any]:
    for step in steps:
        yield from last_iterations(step, times_of(step))


def looped(kernel: Kernel, loop: Loop) -> list[Operation]:
    """Returns the run as one kernel where that is allowed, and else as a kernel for each iteration."""
    whole = replace(kernel, loop=loop)
    return [whole] if loop.times >= FEWEST_TIMES and _is_independent(kernel, whole) else list(unrolled([whole]))


def _is_independent(first: Kernel, whole: Kernel) -> bool:
    assert whole.loop
    for name, fm in feature_maps(first).items():
        is_fixed = not fm.tiles[0] or fm.tiles[0].buffer.space is Space.CONSTANT or any(p.tile for p in parts(fm))
        if is_fixed and getattr(whole.loop, name):
            return False
    one, written = ([access.extent for access in accesses(each) if access.writes] for each in (first, whole))
    return (
        not (first.awaits_previous or first.engine)
        and max(span.end for span in one) - min(span.offset for span in one) <= abs(whole.loop.ofm)
        and all(access.box.size <= limits.TENSOR_BYTES.most for access in accesses(whole))
        and not any(a.extent.overlaps(span) for a in accesses(whole) if not a.writes for span in written)
    )
