"""The rules of a valid operation. Each error starts with the operand that breaks one."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NoReturn, cast

from npu_encode import limits
from npu_encode.errors import BoundsError, InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import accesses, parts
from npu_encode.npu.loops import iteration
from npu_encode.npu.memory import ALIGNMENT, TABLES, Space
from npu_encode.npu.program import feature_maps, streams

_SIZE = (1, 65536)
_SIXTEEN_BITS = (-32768, 65535)
_MULTIPLIER = (0, 2**32 - 1)
_SHIFT = (0, 63)
_BANK = (0, 48)
# The bounds of each field of a compound operand, in its order.
_RANGES: dict[str, tuple[tuple[int, int], ...]] = {
    "window": (_SIZE, _SIZE, (1, 4), (1, 4), (1, 2), (1, 2)),
    "padding": ((0, 127), (0, 127), (0, 128), (0, 128)),
    "block": ((1, 32), (1, 64), (1, 128)),
    "activation": ((0, 16), _SIXTEEN_BITS, _SIXTEEN_BITS),
    "shram": (_BANK, _BANK, (0, 2)),
    "ofm_scale": (_MULTIPLIER, _SHIFT),
    "operand_scales": ((0, 2), _MULTIPLIER, _SHIFT, _MULTIPLIER),
    "rows": ((1, 65535), (1, 2**31 - 1)),
    "planes": ((1, 65535), (1, 2**31 - 1)),
}
_SCALAR_RANGES = {
    "length": (1, 2**31 - 1),
    "table_slot": (0, 7),
    "block_dependency": (0, 3),
    "scalar": _SIXTEEN_BITS,
    "ifm2_start": _BANK,
    "unit_broadcast": (0, 7),
    "weight_zero_point": (-255, 255),
}


def _refuse(operand: str, problem: str) -> NoReturn:
    raise InputError(f"{operand}: {problem}")


def _within(operand: str, value: int, bounds: tuple[int, int]) -> None:
    if not bounds[0] <= value <= bounds[1]:
        _refuse(operand, f"{value} is outside {bounds[0]}..{bounds[1]}")


@cache
def _ranged_operands(kind: Any) -> tuple[tuple[str, ...], Callable[[ops.Operation], Any]]:
    names = tuple(field.name for field in fields(kind) if field.name in _RANGES or field.name in _SCALAR_RANGES)
    return names, attrgetter(*names)


@lru_cache(maxsize=4096)
def _check_ranges(operands: tuple[str, ...], values: tuple[Any, ...]) -> None:
    for operand, value in zip(operands, values, strict=True):
        if isinstance(value, int):
            _within(operand, value, _SCALAR_RANGES[operand])
        elif value is not None:
            for name, number, bounds in zip(value._fields, value, _RANGES[operand], strict=True):
                _within(f"{operand} {name}", number, bounds)


def check_operation(operation: ops.Operation, accelerator: Accelerator) -> int:
    """Ranges, shapes and bounds: the rules that hold both before and after constants are encoded.

    Returns how many bytes the operation touches.
    """
    names, values_of = _ranged_operands(cast(Any, type(operation)))
    _check_ranges(names, values_of(operation))
    if isinstance(operation, ops.Copy):
        _check_copy(operation, accelerator)
    elif isinstance(operation, ops.Kernel):
        _check_kernel(operation, accelerator)
    touched = 0
    for operand, buffer, base, box, writes in accesses(operation):
        limits.TENSOR_BYTES.check(box.size)
        touched += box.size
        start, end = base + box.low, base + box.high
        if start < 0 or end > buffer.size_bytes:
            raise BoundsError(
                f"{operand}: bytes {start}..{end} lie outside {buffer.name!r}, which has {buffer.size_bytes}"
            )
        if writes and buffer.space is Space.CONSTANT:
            _refuse(operand, f"{buffer.name!r} is a constant and cannot be written")
        if buffer is TABLES and operand not in ("table", "destination"):
            _refuse(operand, "the table memory can only be filled by a copy and read as an activation")
    return touched


def check_alignment(operation: ops.Operation, accelerator: Accelerator) -> None:
    """Checks the rules for streams and copies as the hardware gets them, which raw constants need not keep."""
    if isinstance(operation, ops.Kernel):
        numbers = {name: span.offset | span.length for name, span in streams(operation).items()}
    elif isinstance(operation, ops.HostStep):
        return
    elif accelerator.product == "U55":
        numbers = {
            "source": operation.source.offset,
            "destination": operation.destination.offset,
            "length": operation.length,
        }
        if operation.destination.buffer.region is not None:
            # Vela copies a tensor of a few bytes by its true length. The rest of those 16 bytes is the tensor's too.
            del numbers["length"]
    elif operation.destination.buffer is TABLES:
        numbers = {"destination": operation.destination.offset, "length": operation.length}
    else:
        return
    for operand, number in numbers.items():
        if number % ALIGNMENT:
            _refuse(
                operand, f"{accelerator.name} needs offsets and lengths that are multiples of {ALIGNMENT} bytes here"
            )


def _check_copy(copy: ops.Copy, accelerator: Accelerator) -> None:
    if copy.rows and accelerator.product == "U55":
        _refuse("rows", f"{accelerator.name} has no strided copies")
    if copy.planes and not copy.rows:
        _refuse("planes", "a copy with planes needs rows too")
    if copy.rows and copy.rows.stride_bytes < copy.length:
        _refuse("rows", "the stride is less than the length, so the rows overlap")
    if copy.rows and copy.planes and copy.planes.stride_bytes < copy.length * copy.rows.times:
        _refuse("planes", "the stride is less than the rows need")


def _check_kernel(kernel: ops.Kernel, accelerator: Accelerator) -> None:
    for name, feature_map in feature_maps(kernel).items():
        _check_feature_map(name, feature_map)
        if kernel.loop:
            _check_feature_map(name, getattr(iteration(kernel, 1), name))
    needed = ops.needed_ifm_shape(kernel)
    if min(needed) < 1:
        _refuse("padding", "it leaves no input to read")
    if kernel.ifm.height < needed[0] or kernel.ifm.width < needed[1] or kernel.ifm.depth < needed[2]:
        _refuse("ifm", f"its shape is {kernel.ifm.shape}, but this OFM reads {needed}")
    if kernel.activation.low > kernel.activation.high:
        _refuse("activation", f"the minimum {kernel.activation.low} exceeds the maximum {kernel.activation.high}")
    if kernel.table_slot and not kernel.table:
        _refuse("table_slot", "only the LUT activation has a slot")
    if kernel.block and kernel.block.depth % accelerator.micro_block[2]:
        _refuse("block", f"the depth {kernel.block.depth} is no multiple of {accelerator.micro_block[2]}")
    if isinstance(kernel, ops.Binary):
        _check_second_operand(kernel)
    if isinstance(kernel, ops.WindowKernel):
        _check_streams(kernel, accelerator)


def _check_second_operand(kernel: ops.Binary) -> None:
    _within("ifm2 zero_point", kernel.ifm2.zero_point, _SIXTEEN_BITS)
    if any(length not in (1, full) for length, full in zip(kernel.ifm2.shape, kernel.ofm.shape, strict=True)):
        _refuse("ifm2", f"its shape {kernel.ifm2.shape} does not broadcast to {kernel.ofm.shape}")
    if kernel.scalar is not None and any(kernel.ifm2.tiles):
        _refuse("ifm2", "it has an address, although a scalar stands in for it")


def _check_streams(kernel: ops.WindowKernel, accelerator: Accelerator) -> None:
    if isinstance(kernel, ops.WeightedKernel):
        if kernel.ifm.element_bytes > 2:
            _refuse("ifm", "a convolution takes 8-bit or 16-bit input")
        per_channel = (
            kernel.window.width * kernel.window.height * (kernel.ifm.depth if type(kernel) is ops.Convolution else 1)
        )
        limits.WEIGHTS.check(per_channel * kernel.ofm.depth)
        if not kernel.weights or not kernel.scales:
            _refuse("scales" if kernel.weights else "weights", "a convolution cannot do without")
    elif kernel.scales:
        assert isinstance(kernel, ops.Pooling)
        if kernel.ofm_scale or kernel.mode is ops.PoolingMode.MAX or any(kernel.padding):
            _refuse("scales", "only an unpadded AVG or SUM without ofm_scale reads scale records")
    for name, span in streams(kernel).items():
        _within(f"{name} length", span.length, (1, 2**20 - 1 if name.startswith("scales") else 2**31 - 1))
        if name.endswith("1") and accelerator.cores == 1:
            _refuse(name, f"{accelerator.name} has no second core")


@lru_cache(maxsize=4096)
def _address_step(name: str, all_but_tiles: tuple[Any, ...]) -> int:
    """Checks all but the addresses, and returns the alignment that they need."""
    feature_map = ops.FeatureMap._make((*all_but_tiles, ()))
    for axis in ("height", "width", "depth"):
        _within(f"{name} {axis}", getattr(feature_map, axis), _SIZE)
    for split in ("tile_height_0", "tile_height_1", "tile_width_0"):
        _within(f"{name} {split}", getattr(feature_map, split), (0, _SIZE[1]))
    _within(f"{name} zero_point", feature_map.zero_point, _SIXTEEN_BITS)
    strides = feature_map.stride_y_bytes, feature_map.stride_x_bytes, feature_map.stride_c_bytes
    for stride in strides:
        _within(f"{name} stride", stride, (-(2**31), 2**31 - 1))
    if any(stride % feature_map.element_bytes for stride in strides):
        _refuse(name, "a stride is no whole number of elements")
    if feature_map.layout is ops.Layout.NHWC:
        return feature_map.element_bytes
    if (strides[0] | strides[2]) % ALIGNMENT:
        _refuse(name, f"NHCWB16 needs row and brick strides that are multiples of {ALIGNMENT} bytes")
    return ALIGNMENT


def _check_feature_map(name: str, feature_map: ops.FeatureMap) -> None:
    step = _address_step(name, feature_map[:-1])
    first = feature_map.tiles[0]
    for part in parts(feature_map):
        address = feature_map.tiles[part.tile]
        if address is None or first is None:
            _refuse(name, f"tile {part.tile} is used but has no address")
        if address.offset % step:
            _refuse(name, f"tile {part.tile} starts at byte {address.offset}, which is no multiple of {step}")
    for tile in feature_map.tiles:
        if tile and first and tile.buffer is not first.buffer:
            _refuse(name, "its tiles lie in different buffers")
