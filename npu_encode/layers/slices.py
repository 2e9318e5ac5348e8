"""Cuts a kernel into depth slices, and joins slices into one kernel again."""

from dataclasses import replace
from typing import Any, TypeVar

from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import accesses, parts, place_of, tile_address, view_of
from npu_encode.npu.chains import chained, is_regular, members, output_map, own_inputs
from npu_encode.npu.memory import aligned
from npu_encode.npu.program import feature_maps, with_operands

AnyKernel = TypeVar("AnyKernel", bound=ops.Kernel)
_MOST_DEPTH = 1 << 16


def depth_slice(kernel: AnyKernel, first: int, end: int) -> AnyKernel:
    """Returns the kernel for a range of output channels. Its constants are still those of the whole."""
    changes: dict[str, Any] = {name: _channels_of(each, first, end) for name, each in _maps_by_channel(kernel).items()}
    chain = tuple(depth_slice(member, first, end) for member in kernel.chain)
    return replace(kernel, awaits_previous=kernel.awaits_previous and not first, chain=chain, **changes)


def joined_in_depth(first: ops.Operation, second: ops.Operation) -> ops.WeightedKernel | None:
    """Returns one kernel for both, if the second computes the channels that follow. It has the first's constants."""
    if not isinstance(first, ops.WeightedKernel) or not isinstance(second, type(first)) or first.loop:
        return None
    done, depth = first.ofm.depth, first.ofm.depth + second.ofm.depth
    if done % ops.BRICK_DEPTH or depth > _MOST_DEPTH or not (is_regular(first) and is_regular(second)):
        return None
    if [type(each) for each in first.chain] != [type(each) for each in second.chain]:
        return None
    whole = chained([_both(*pair) for pair in zip(members(first), members(second), strict=True)])
    rest = replace(depth_slice(whole, done, depth), weights=second.weights, scales=second.scales)
    own, theirs = feature_maps(rest), feature_maps(second)
    is_same = (
        {name: _meaning(each) for name, each in own.items()} == {name: _meaning(each) for name, each in theirs.items()}
        and with_operands(rest, theirs) == second
        and place_of(_channels_of(output_map(whole), 0, done)) == place_of(output_map(first))
    )
    is_apart = not any(
        a.extent.overlaps(b.extent) for a in accesses(whole) for b in accesses(whole) if a.writes > b.writes
    )
    return whole if is_same and is_apart and all(map(_is_ordinary, feature_maps(whole).values())) else None


def in_plain_form(fm: ops.FeatureMap) -> ops.FeatureMap:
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


def _channels_of(feature_map: ops.FeatureMap, first: int, end: int) -> ops.FeatureMap:
    """`first` must be a multiple of 16 in NHCWB16."""
    if feature_map.layout is ops.Layout.NHCWB16:
        distance = first // ops.BRICK_DEPTH * feature_map.stride_c_bytes
    else:
        distance = first * feature_map.element_bytes
    tiles = tuple(tile and tile.plus(distance) for tile in feature_map.tiles)
    return feature_map._replace(depth=end - first, tiles=tiles)


def _maps_by_channel(member: ops.Kernel) -> dict[str, ops.FeatureMap]:
    """Returns those of one member's feature maps that have a channel for each output channel."""
    maps = {} if ops.sums_channels(member) else own_inputs(member)
    if isinstance(member, ops.Elementwise):  # the others are broadcast
        maps = {name: each for name, each in maps.items() if each.depth == member.ofm.depth}
    return maps | {"ofm": member.ofm}


def _both(first: ops.Kernel, second: ops.Kernel) -> Any:
    maps: dict[str, Any] = {
        name: _deepened(each, getattr(second, name)) for name, each in _maps_by_channel(first).items()
    }
    return replace(first, **maps)


def _meaning(fm: ops.FeatureMap) -> tuple[object, ...]:
    return fm.dtype, fm.shape, fm.zero_point, fm.layout, view_of(fm)


def _deepened(first: ops.FeatureMap, second: ops.FeatureMap) -> ops.FeatureMap:
    if not (first.tiles[0] and second.tiles[0]):  # a link
        return first._replace(depth=first.depth + second.depth)
    brick = first.stride_c_bytes
    if first.layout is ops.Layout.NHCWB16 and first.depth == ops.BRICK_DEPTH:
        brick = tile_address(second, 0).offset - tile_address(first, 0).offset
    return in_plain_form(first._replace(depth=first.depth + second.depth, stride_c_bytes=brick))


def _is_ordinary(fm: ops.FeatureMap) -> bool:
    """Whether its channels fit between one pixel, or one row, and the next, as in a part of one tensor."""
    if fm.layout is ops.Layout.NHWC:
        return fm.width == 1 or fm.depth * fm.element_bytes <= abs(fm.stride_x_bytes)
    is_packed = fm.depth <= ops.BRICK_DEPTH or fm.stride_c_bytes >= fm.width * ops.BRICK_DEPTH * fm.element_bytes
    return is_packed and (
        fm.height == 1 or (fm.depth - 1) // ops.BRICK_DEPTH * fm.stride_c_bytes < abs(fm.stride_y_bytes)
    )
