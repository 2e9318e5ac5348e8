"""Which bytes an operation touches: tiles, strides and bricks as strided NumPy views."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npu_encode.npu.memory import Address, Buffer, Span, aligned
from npu_encode.npu.operations import (
    BRICK_DEPTH,
    ELEMENT_BYTES,
    Copy,
    FeatureMap,
    HostStep,
    IndexedCopy,
    Kernel,
    Layout,
    Operation,
    Repeat,
)
from npu_encode.npu.program import feature_maps, streams, tables

_GEOMETRY_FIELDS = FeatureMap._fields.index("zero_point")


class Box(NamedTuple):
    """A strided set of bytes, relative to an address. The last axis is a run of consecutive bytes."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    low: int  # the first byte
    high: int  # one past the last byte
    size: int  # how many bytes it has

    def view(self, cells: np.ndarray, base: int) -> np.ndarray:
        """The box within `cells`, an array of any type with one element for each byte of memory."""
        size = cells.itemsize
        strides = self.strides if size == 1 else tuple([stride * size for stride in self.strides])
        return np.ndarray(self.shape, cells.dtype, cells, (base + self.offset) * size, strides)

    def repeated(self, times: int, stride: int) -> "Box":
        return _box(self.offset, (times, *self.shape), (stride, *self.strides))

    def byte_addresses(self, base: int) -> np.ndarray:
        steps = np.ix_(*(np.arange(length) * stride for length, stride in zip(self.shape, self.strides, strict=True)))
        return np.ravel(sum(steps, base + self.offset))


def _box(offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Box:
    strides = tuple(stride * (length > 1) for length, stride in zip(shape, strides, strict=True))
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return Box(offset, shape, strides, offset + low, offset + high + 1, math.prod(shape))


@lru_cache(maxsize=4096)
def run_of(length: int) -> Box:
    return _box(0, (length,), (1,))


class Part(NamedTuple):
    """A tile's whole bricks or its last, partial one."""

    tile: int
    box: Box  # rows, columns, bricks, bytes
    place: tuple[slice, slice, slice]  # in an array of rows, columns and channel bytes


def parts(feature_map: FeatureMap) -> tuple[Part, ...]:
    return _parts(*feature_map[:_GEOMETRY_FIELDS])


@lru_cache(maxsize=4096)
def _parts(
    dtype: str,
    height: int,
    width: int,
    depth: int,
    height_0: int,
    height_1: int,
    width_0: int,
    layout: Layout,
    stride_y: int,
    stride_x: int,
    stride_c: int,
) -> tuple[Part, ...]:
    size = ELEMENT_BYTES[dtype]
    if layout is Layout.NHWC:
        runs = [(0, 1, depth * size)]
    else:
        whole, rest = divmod(depth, BRICK_DEPTH)
        runs, stride_x = [(0, whole, BRICK_DEPTH * size), (whole, 1, rest * size)], BRICK_DEPTH * size
    # The registers hold a size minus one, so a size of 0 wraps to the largest.
    split_x, split_0, split_1 = (
        min(width_0 or width, width),
        min(height_0 or height, height),
        min(height_1 or height, height),
    )
    corners = [
        (0, split_0, 0, split_x),
        (0, split_1, split_x, width),
        (split_0, height, 0, split_x),
        (split_1, height, split_x, width),
    ]
    found = []
    for tile, (top, bottom, left, right) in enumerate(corners):
        for brick, bricks, run in runs:
            shape = (bottom - top, right - left, bricks, run)
            if all(shape):
                first = brick * BRICK_DEPTH * size
                index = (slice(top, bottom), slice(left, right), slice(first, first + bricks * run))
                found.append(Part(tile, _box(brick * stride_c, shape, (stride_y, stride_x, stride_c, 1)), index))
    return tuple(found)


def in_whole_bricks(feature_map: FeatureMap) -> FeatureMap:
    """Adds the spare lanes of the last brick, which the NPU may read or overwrite."""
    is_bricked = feature_map.layout is Layout.NHCWB16
    return feature_map._replace(depth=aligned(feature_map.depth, BRICK_DEPTH)) if is_bricked else feature_map


def place_of(feature_map: FeatureMap, origin: int = 0) -> tuple[object, ...]:
    """Returns a key that is equal for feature maps whose elements have the same addresses, counted from `origin`."""
    return tuple(
        (tile_address(feature_map, tile).buffer.region, tile_address(feature_map, tile).offset - origin, box)
        for tile, box, _ in parts(feature_map)
    )


def view_of(feature_map: FeatureMap) -> tuple[object, ...]:
    """Does what `place_of` does, and also tells the buffers of one region apart."""
    return buffer_of(feature_map), *place_of(feature_map)


def tile_address(feature_map: FeatureMap, tile: int) -> Address:
    address = feature_map.tiles[tile]
    assert address is not None
    return address


def buffer_of(feature_map: FeatureMap) -> Buffer:
    """All tiles share one region register, and so one buffer."""
    return tile_address(feature_map, 0).buffer


def gather(feature_map: FeatureMap, cells: np.ndarray, repeat: Repeat | None = None) -> np.ndarray:
    """Returns a copy of the feature map's cells, as rows, columns and channel bytes. `repeat` adds an axis in front."""
    outer = (repeat.times,) if repeat else ()
    result = np.empty((*outer, *feature_map.shape[:2], feature_map.depth * feature_map.element_bytes), cells.dtype)
    for tile, box, index in parts(feature_map):
        view = (box.repeated(*repeat) if repeat else box).view(cells, tile_address(feature_map, tile).offset)
        result[(..., *index)] = view.reshape(*view.shape[:-2], -1)
    return result


def scatter(feature_map: FeatureMap, cells: np.ndarray, content: np.ndarray, repeat: Repeat | None = None) -> None:
    """The inverse of `gather`."""
    for tile, box, index in parts(feature_map):
        view = (box.repeated(*repeat) if repeat else box).view(cells, tile_address(feature_map, tile).offset)
        view[...] = content[(..., *index)].reshape(view.shape)


def repeat_of(kernel: Kernel, operand: str) -> Repeat | None:
    """Returns how a feature map moves in the kernel's loop."""
    return kernel.loop and Repeat(kernel.loop.times, getattr(kernel.loop, operand))


def byte_addresses(feature_map: FeatureMap, rows: range, columns: range, channels: range) -> np.ndarray:
    """The address of every byte in a part of the feature map."""
    size, found = feature_map.element_bytes, [np.zeros(0, np.int64)]
    wanted = rows, columns, range(channels.start * size, channels.stop * size)
    for tile, box, place in parts(feature_map):
        y, x, byte = np.ix_(
            *(
                np.arange(max(axis.start, held.start), min(axis.stop, held.stop)) - held.start
                for axis, held in zip(wanted, place, strict=True)
            )
        )
        brick, lane = np.divmod(byte, box.shape[3])
        start = tile_address(feature_map, tile).offset + box.offset
        found.append(np.ravel(start + y * box.strides[0] + x * box.strides[1] + brick * box.strides[2] + lane))
    return np.concatenate(found)


def destination_box(copy: Copy) -> Box:
    if copy.rows is None:
        return run_of(copy.length)
    planes = copy.planes or Repeat(1, 0)
    return _box(0, (planes.times, copy.rows.times, copy.length), (planes.stride_bytes, copy.rows.stride_bytes, 1))


def indexed_boxes(copy: IndexedCopy) -> tuple[Box, Box, Box]:
    """Returns all that it may read, its indices, and all that it may write, each by plane, row and byte."""
    rows, planes = copy.rows or Repeat(1, 0), copy.planes or Repeat(1, 0)
    read, written = (rows.times, copy.most_index + 1)[:: 1 if copy.is_scatter else -1]
    return (
        _box(0, (planes.times, read, copy.length), (copy.source_plane_bytes, copy.source_row_bytes, 1)),
        _box(0, (planes.times, rows.times, 4), (4 * rows.times + copy.index_skip_bytes, 4, 1)),
        _box(0, (planes.times, written, copy.length), (planes.stride_bytes, rows.stride_bytes, 1)),
    )


def perform_copy(copy: Copy, source_cells: np.ndarray, destination_cells: np.ndarray) -> None:
    box, start = destination_box(copy), copy.source.offset
    moved = source_cells[start : start + copy.total_bytes].reshape(box.shape)
    box.view(destination_cells, copy.destination.offset)[...] = moved


class Access(NamedTuple):
    operand: str
    buffer: Buffer
    base: int
    box: Box
    writes: bool

    @property
    def extent(self) -> Span:
        return Span(self.buffer, self.base + self.box.low, self.box.high - self.box.low)

    def view(self, cells: np.ndarray) -> np.ndarray:
        return self.box.view(cells, self.base)


def accesses(operation: Operation) -> tuple[Access, ...]:
    """Everything that the operation reads, then what it writes."""
    found = getattr(operation, "_accesses", None)
    if found is None:
        object.__setattr__(operation, "_accesses", found := tuple(_find_accesses(operation)))
    return found


def _find_accesses(operation: Operation) -> list[Access]:
    if isinstance(operation, IndexedCopy):
        source, indices, destination = indexed_boxes(operation)
        return [
            Access("source", *operation.source, source, False),
            Access("indices", *operation.indices, indices, False),
            # A scatter leaves most rows as they were, so they count as read too.
            *[Access("destination", *operation.destination, destination, False)] * operation.is_scatter,
            Access("destination", *operation.destination, destination, True),
        ]
    if isinstance(operation, Copy):
        return [
            Access("source", *operation.source, run_of(operation.total_bytes), False),
            Access("destination", *operation.destination, destination_box(operation), True),
        ]
    if isinstance(operation, HostStep):
        arena, sides = operation.arena, (("read", operation.reads), ("written", operation.writes))
        return [
            Access(
                f"{side} {number}",
                tensor.allocation or arena,
                tensor.offset,
                run_of(tensor.size_bytes),
                side == "written",
            )
            for side, tensors in sides
            for number, tensor in enumerate(tensors)
            if arena
        ]
    spans = streams(operation) | tables(operation)
    found = [Access(name, span.buffer, span.offset, run_of(span.length), False) for name, span in spans.items()]
    for name, feature_map in feature_maps(operation).items():
        repeat = repeat_of(operation, name)
        for tile, box, _ in parts(feature_map):
            whole = box.repeated(*repeat) if repeat else box
            found.append(Access(name, *tile_address(feature_map, tile), whole, name == "ofm"))
    return found
