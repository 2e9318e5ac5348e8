"""What a changed command stream must keep, besides its values.

A kernel may keep any form that the old stream has. A new form must be safe by these rules:

- No copy races with a kernel or with another copy.
- A kernel that starts before the one before it is done has a BLOCKDEP that covers all it reads of that one's output.
- A kernel's block fits the NPU's own memories, by its family's rule.
- A kernel overwrites nothing that it reads, unless each element replaces itself.

No kernel may have a form that the NPU is known to get wrong, even if the old stream has it.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from npu_encode.errors import CheckError
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import accesses, buffer_of, place_of, tile_address
from npu_encode.npu.block_dependency import is_covered
from npu_encode.npu.blocks import is_fitted
from npu_encode.npu.chains import is_regular, last_member, members, output_map, own_inputs
from npu_encode.npu.loops import iteration
from npu_encode.npu.memory import Space
from npu_encode.npu.program import input_maps
from npu_encode.npu.stream import Stream
from npu_encode.npu.waits import KERNELS_DONE
from npu_encode.proof.races import find_races


def check_rules(before: Stream, after: Stream) -> None:
    """Raises `CheckError` with the first rule that `after` breaks."""
    if before.accelerator != after.accelerator:
        raise CheckError(f"the accelerator changed from {before.accelerator.name} to {after.accelerator.name}")
    if before.regions.keys() != after.regions.keys():
        raise CheckError("it uses other regions of memory")
    if before.stop_mask != after.stop_mask:
        raise CheckError(f"the mask of OP_STOP changed from {before.stop_mask:#06x} to {after.stop_mask:#06x}")
    if after.is_lax and not before.is_lax:
        raise CheckError("a register that must be written anew around a chain is not")
    if race := next(find_races(after), None):
        raise CheckError(str(race))
    old = [kernel for _, kernel, _ in _kernels(before)]
    pairs = {_pair(a, b): b.block_dependency for (_, a, _), (_, b, waits) in pairwise(_kernels(before)) if not waits}
    layouts, overlaps, previous = set(map(layout_of, old)), set(map(_overlap, old)), None
    for word, kernel, has_waited in _kernels(after):
        problem = None
        if previous and not has_waited and kernel.block_dependency > pairs.get(_pair(previous, kernel), 0):
            is_safe = is_covered(previous, kernel, after.accelerator)
            problem = (
                None if is_safe else "it may read the previous kernel's output too early: its BLOCKDEP is too weak"
            )
        if layout_of(kernel) not in layouts and not is_fitted(kernel, after.accelerator):
            problem = "its block does not fit the NPU's own memories, as they are divided"
        if _overlap(kernel) not in overlaps and _overwrites_own_input(kernel):
            problem = "it overwrites bytes that it reads"
        if problem := problem or after.accelerator.family.fault_of(kernel):
            raise CheckError(f"{ops.kind_name(kernel)} at word {word}: {problem}")
        previous = kernel
    if _deliberate_waits(after) < _deliberate_waits(before):
        raise CheckError("a kernel no longer waits for the kernel before it")


def _kernels(stream: Stream) -> Iterator[tuple[int, ops.Kernel, bool]]:
    """Yields each kernel with its word, and whether it waits until all earlier ones are done."""
    has_waited = False
    for word, step in stream.numbered_steps():
        has_waited |= step == KERNELS_DONE
        if isinstance(step, ops.Kernel):
            yield word, step, has_waited
            has_waited = False


def _deliberate_waits(stream: Stream) -> int:
    """Counts the waits between two kernels that no copy follows."""
    steps = [step for step in stream.steps if isinstance(step, ops.Kernel | ops.Copy) or step == KERNELS_DONE]
    count = sum(first == KERNELS_DONE and isinstance(second, ops.Kernel) for first, second in pairwise(steps))
    return count - (len(steps) > 1 and steps[0] == KERNELS_DONE and isinstance(steps[1], ops.Kernel))


def _reach(kernel: ops.Kernel) -> tuple[object, ...]:
    own = (kernel.window, kernel.padding, kernel.traversal) if isinstance(kernel, ops.WindowKernel) else ()
    return type(kernel), kernel.ofm.shape, kernel.block, kernel.upscale, *own, *(m.routing for m in members(kernel))


def _inputs(kernel: ops.Kernel, origin: int = 0) -> list[object]:
    return [
        place_of(each, origin) for each in input_maps(kernel).values() if buffer_of(each).space is not Space.CONSTANT
    ]


def _pair(previous: ops.Kernel, kernel: ops.Kernel) -> tuple[object, ...]:
    previous = iteration(previous, -1)
    return (
        place_of(output_map(previous)),
        previous.block,
        last_member(previous).routing,
        *_inputs(kernel),
        *_reach(kernel),
    )


def _overlap(kernel: ops.Kernel) -> tuple[object, ...]:
    """Returns where the inputs lie beside the output. Streams count too, if the output reaches them."""
    origin, written = (
        tile_address(output_map(kernel), 0).offset,
        [each.extent for each in accesses(kernel) if each.writes],
    )
    near = [(a.operand, a.base - origin, a.box) for a in accesses(kernel) if any(map(a.extent.overlaps, written))]
    return *near, *_reach(kernel)


def layout_of(kernel: ops.Kernel) -> tuple[object, ...]:
    """Returns a kernel's division of SHRAM, with all that decides how much it needs."""
    if kernel.engine:
        return tuple(map(_engine_layout, members(kernel)))
    if isinstance(kernel, ops.WindowKernel):
        needs: object = kernel.window, kernel.traversal, ops.sums_channels(kernel) and kernel.ifm.depth
    else:
        needs = len(input_maps(kernel)), getattr(kernel, "ifm2_start", None)
    is_flat = kernel.ofm.height == 1 and kernel.block is not None and kernel.block.height == 2
    return type(kernel), kernel.block, kernel.shram, needs, kernel.upscale, kernel.ifm.dtype, not kernel.table, is_flat


def _engine_layout(member: ops.Kernel) -> tuple[object, ...]:
    """Fast weights need the same room as others."""
    assert member.engine
    engine = *member.engine[:-1], member.engine.weight_format & ops.WeightFormat.SPARSE
    details = (getattr(member, name, None) for name in ("window", "traversal", "mode", "down", "across"))
    maps = ((each.dtype, bool(each.tiles[0])) for each in (*own_inputs(member).values(), member.ofm))
    return type(member), member.block, engine, member.routing, member.upscale, *details, *maps


def _overwrites_own_input(kernel: ops.Kernel) -> bool:
    is_pointwise = isinstance(kernel, ops.Elementwise) or (
        isinstance(kernel, ops.Pooling) and kernel.window == ops.Window() and not kernel.upscale
    )
    in_place = [
        name
        for name, each in input_maps(kernel).items()
        if (is_pointwise or "@" in name) and is_regular(kernel) and place_of(each) == place_of(output_map(kernel))
    ]
    return any(
        np.isin(read.box.byte_addresses(read.base), write.box.byte_addresses(write.base)).any()
        for read in accesses(kernel)
        for write in accesses(kernel)
        if write.writes and not read.writes and read.operand not in in_place and read.extent.overlaps(write.extent)
    )
