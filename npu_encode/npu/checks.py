"""The rules of a valid operation that all families share. Each error starts with the operand that breaks one."""

from collections.abc import Mapping
from dataclasses import fields
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NoReturn

from npu_encode import limits
from npu_encode.errors import BoundsError, InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import accesses, parts
from npu_encode.npu.memory import ALIGNMENT, TABLES, Space
from npu_encode.npu.program import streams

Range = tuple[int, int]

SIZE = (1, 65536)
SIXTEEN_BITS = (-32768, 65535)


def refuse(operand: str, problem: str) -> NoReturn:
    raise InputError(f"{operand}: {problem}")


def within(operand: str, value: int, bounds: tuple[int, int]) -> None:
    if not bounds[0] <= value <= bounds[1]:
        refuse(operand, f"{value} is outside {bounds[0]}..{bounds[1]}")


class Bounds:
    """The values that operands may have. A compound one has a range for each of its fields, in their order."""

    def __init__(self, compound: Mapping[str, tuple[Range, ...]], plain: Mapping[str, Range]) -> None:
        self._compound, self._plain = compound, plain
        self._operands, self._check = cache(self._ranged_operands), lru_cache(4096)(self._check_values)

    def check(self, operation: Any) -> None:
        names, values_of = self._operands(operation.__class__)
        self._check(names, values_of(operation))

    def _ranged_operands(self, kind: Any) -> tuple[tuple[str, ...], Any]:
        names = tuple(field.name for field in fields(kind) if field.name in {**self._compound, **self._plain})
        return names, attrgetter(*names)

    def _check_values(self, operands: tuple[str, ...], values: tuple[Any, ...]) -> None:
        for operand, value in zip(operands, values, strict=True):
            if isinstance(value, int):
                within(operand, value, self._plain[operand])
            elif value is not None:
                for name, number, bounds in zip(value._fields, value, self._compound[operand], strict=True):
                    within(f"{operand} {name}", number, bounds)


def check_bounds(operation: ops.Operation) -> int:
    """Requires each access to stay in its buffer, and returns how many bytes the operation touches."""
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
            refuse(operand, f"{buffer.name!r} is a constant and cannot be written")
        if buffer is TABLES and not operand.startswith(("table", "destination")):
            refuse(operand, "the table memory can only be filled by a copy and read as an activation")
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
            refuse(
                operand, f"{accelerator.name} needs offsets and lengths that are multiples of {ALIGNMENT} bytes here"
            )


def check_shape_and_activation(kernel: ops.Kernel) -> None:
    needed = ops.needed_ifm_shape(kernel)
    if min(needed) < 1:
        refuse("padding", "it leaves no input to read")
    if kernel.ifm.height < needed[0] or kernel.ifm.width < needed[1] or kernel.ifm.depth < needed[2]:
        refuse("ifm", f"its shape is {kernel.ifm.shape}, but this OFM reads {needed}")
    if kernel.activation.low > kernel.activation.high:
        refuse("activation", f"the minimum {kernel.activation.low} exceeds the maximum {kernel.activation.high}")
    if kernel.table_slot and not kernel.table:
        refuse("table_slot", "only the LUT activation has a slot")


@lru_cache(maxsize=4096)
def _address_step(name: str, all_but_tiles: tuple[Any, ...]) -> int:
    """Checks all but the addresses, and returns the alignment that they need."""
    feature_map = ops.FeatureMap._make((*all_but_tiles, ()))
    for axis in ("height", "width", "depth"):
        within(f"{name} {axis}", getattr(feature_map, axis), SIZE)
    for split in ("tile_height_0", "tile_height_1", "tile_width_0"):
        within(f"{name} {split}", getattr(feature_map, split), (0, SIZE[1]))
    within(f"{name} zero_point", feature_map.zero_point, SIXTEEN_BITS)
    strides = feature_map.stride_y_bytes, feature_map.stride_x_bytes, feature_map.stride_c_bytes
    for stride in strides:
        within(f"{name} stride", stride, (-(2**31), 2**31 - 1))
    if any(stride % feature_map.element_bytes for stride in strides):
        refuse(name, "a stride is no whole number of elements")
    if feature_map.layout is ops.Layout.NHWC:
        return feature_map.element_bytes
    if (strides[0] | strides[2]) % ALIGNMENT:
        refuse(name, f"NHCWB16 needs row and brick strides that are multiples of {ALIGNMENT} bytes")
    return ALIGNMENT


def check_feature_map(name: str, feature_map: ops.FeatureMap) -> None:
    step = _address_step(name, feature_map[:-1])
    first = feature_map.tiles[0]
    for part in parts(feature_map):
        address = feature_map.tiles[part.tile]
        if address is None or first is None:
            refuse(name, f"tile {part.tile} is used but has no address")
        if address.offset % step:
            refuse(name, f"tile {part.tile} starts at byte {address.offset}, which is no multiple of {step}")
    for tile in feature_map.tiles:
        if tile and first and tile.buffer is not first.buffer:
            refuse(name, "its tiles lie in different buffers")
