"""Takes a schedule apart: constants are read where they are stored, and depth slices become whole kernels again.

What is left does not depend on how the constants were fetched, so scheduling a file twice gives the same result.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from npu_encode.constants.encode import encode_programs, repack_programs
from npu_encode.constants.fills import tile_fills
from npu_encode.constants.orders import with_orders
from npu_encode.constants.trace import trace_constants
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import accesses, parts, place_of, tile_address
from npu_encode.npu.chains import chained, members, output_map
from npu_encode.npu.memory import aligned
from npu_encode.npu.program import Program, feature_maps, operand_of, with_operands
from npu_encode.schedule.layers import Layers, channels_of, depth_slice, maps_by_channel

_MOST_DEPTH = 1 << 16


def unstage_programs(programs: Sequence[Program], is_thrifty: bool = False) -> list[Program]:
    if any(not with_orders(each).weight_orders.items() <= each.weight_orders.items() for each in programs):
        programs = encode_programs(programs)  # a user's pass changed a block, so some weights are out of order
    direct = tile_fills(repack_programs([_reading_directly(program) for program in programs]), ops.Layout.NHCWB16)
    layers = Layers(direct, is_thrifty)
    return [_with_whole_kernels(program, layers) for program in direct]


def _reading_directly(program: Program) -> Program:
    trace = trace_constants(program)
    changes: dict[int, dict[str, Any]] = defaultdict(dict)
    for read in trace.streams:
        changes[read.kernel][read.operand] = read.origin
    for index, operand, span, origin, _ in trace.staged:
        old = operand_of(program.operations[index], operand)
        if isinstance(old, ops.FeatureMap):
            used = _in_plain_form(old).tiles
            changes[index][operand] = old._replace(
                tiles=tuple(t and origin.start.plus(t.offset - span.offset) for t in used)
            )
        else:
            changes[index][operand] = origin.start
    operations = []
    for index, operation in enumerate(program.operations):
        changed = with_operands(operation, changes.get(index, {}))
        if isinstance(changed, ops.Kernel):
            maps: dict[str, Any] = {name: _in_plain_form(each) for name, each in feature_maps(changed).items()}
            changed = with_operands(changed, {"block_dependency": 0, **maps})
        if index not in trace.repeats or not isinstance(changed, ops.Copy) or changed.destination.buffer.region:
            operations.append(changed)
    return replace(program, operations=tuple(operations))


def _in_plain_form(fm: ops.FeatureMap) -> ops.FeatureMap:
    """Gives idle tiles no address, and idle strides the value that a tensor of this shape would have."""
    used, size = {part.tile for part in parts(fm)}, fm.element_bytes
    fm = fm._replace(tiles=tuple(tile if number in used else None for number, tile in enumerate(fm.tiles)))
    if used == {0}:
        fm = fm._replace(tile_height_0=fm.height, tile_height_1=fm.height, tile_width_0=fm.width)
    if fm.layout is ops.Layout.NHWC:
        fm = fm._replace(stride_c_bytes=size)
    if fm.height > 1:
        return fm
    if fm.layout is ops.Layout.NHWC:
        column = fm.stride_x_bytes if fm.width > 1 else fm.depth * size
        return fm._replace(stride_x_bytes=column, stride_y_bytes=fm.width * abs(column))
    brick = fm.stride_c_bytes if fm.depth > ops.BRICK_DEPTH else fm.width * ops.BRICK_DEPTH * size
    return fm._replace(stride_c_bytes=brick, stride_y_bytes=aligned(fm.depth) // ops.BRICK_DEPTH * abs(brick))


def _with_whole_kernels(program: Program, layers: Layers) -> Program:
    groups: list[tuple[ops.Operation, list[ops.Operation]]] = []
    for operation in program.operations:
        whole = _continued(groups[-1][0], operation) if groups else None
        if whole and not layers.must_keep(operation) and not layers.must_keep(groups[-1][1][-1]):
            groups[-1] = whole, [*groups[-1][1], operation]
        else:
            groups.append((operation, [operation]))
    operations = (
        layers.stacked(whole, slices) if len(slices) > 1 and isinstance(whole, ops.WeightedKernel) else whole
        for whole, slices in groups
    )
    return replace(program, operations=tuple(operations))


def _continued(first: ops.Operation, second: ops.Operation) -> ops.WeightedKernel | None:
    """Returns one kernel for both, if the second computes the channels that follow those of the first."""
    if not isinstance(first, ops.WeightedKernel) or not isinstance(second, type(first)) or first.loop:
        return None
    done, depth = first.ofm.depth, first.ofm.depth + second.ofm.depth
    if done % ops.BRICK_DEPTH or depth > _MOST_DEPTH:
        return None
    if [type(each) for each in first.chain] != [type(each) for each in second.chain]:
        return None
    whole = chained([_both(*pair) for pair in zip(members(first), members(second), strict=True)])
    rest = replace(depth_slice(whole, done, depth), weights=second.weights, scales=second.scales)
    own, theirs = feature_maps(rest), feature_maps(second)
    is_same = (
        {name: _meaning(each) for name, each in own.items()} == {name: _meaning(each) for name, each in theirs.items()}
        and with_operands(rest, theirs) == second
        and place_of(channels_of(output_map(whole), 0, done)) == place_of(output_map(first))
    )
    is_apart = not any(
        a.extent.overlaps(b.extent) for a in accesses(whole) for b in accesses(whole) if a.writes > b.writes
    )
    return whole if is_same and is_apart and all(map(_is_ordinary, feature_maps(whole).values())) else None


def _both(first: ops.Kernel, second: ops.Kernel) -> Any:
    maps: dict[str, Any] = {
        name: _deepened(each, getattr(second, name)) for name, each in maps_by_channel(first).items()
    }
    return replace(first, **maps)


def _meaning(fm: ops.FeatureMap) -> tuple[object, ...]:
    return fm.dtype, fm.shape, fm.zero_point, fm.layout, place_of(fm)


def _deepened(first: ops.FeatureMap, second: ops.FeatureMap) -> ops.FeatureMap:
    if not (first.tiles[0] and second.tiles[0]):  # a link
        return first._replace(depth=first.depth + second.depth)
    brick = first.stride_c_bytes
    if first.layout is ops.Layout.NHCWB16 and first.depth == ops.BRICK_DEPTH:
        brick = tile_address(second, 0).offset - tile_address(first, 0).offset
    return _in_plain_form(first._replace(depth=first.depth + second.depth, stride_c_bytes=brick))


def _is_ordinary(fm: ops.FeatureMap) -> bool:
    """Whether its channels fit between one pixel, or one row, and the next, as in a part of one tensor."""
    if fm.layout is ops.Layout.NHWC:
        return fm.width == 1 or fm.depth * fm.element_bytes <= abs(fm.stride_x_bytes)
    is_packed = fm.depth <= ops.BRICK_DEPTH or fm.stride_c_bytes >= fm.width * ops.BRICK_DEPTH * fm.element_bytes
    return is_packed and (
        fm.height == 1 or (fm.depth - 1) // ops.BRICK_DEPTH * fm.stride_c_bytes < abs(fm.stride_y_bytes)
    )
