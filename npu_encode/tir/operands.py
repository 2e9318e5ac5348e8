"""The kinds of operand. Each turns a fixed number of plain call arguments into a value, and back."""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import parts
from npu_encode.npu.memory import Address, Space, Span


class Load(NamedTuple):
    """An element of a buffer, which stands for its address. Lengths count elements of its type."""

    address: Address
    element_bytes: int = 1
    step: int = 0  # bytes by which it moves in each iteration of a loop

    def __repr__(self) -> str:
        return f"an element of {self.address.buffer.name!r}"


Argument = int | float | str | Load
Arguments = Sequence[Argument]


class Kind(NamedTuple):
    width: int
    read: Callable[[Arguments], Any]
    write: Callable[[Any], Arguments]


def integer(argument: Argument, name: str = "it") -> int:
    if isinstance(argument, int):
        return argument
    if isinstance(argument, float) and argument.is_integer():
        return int(argument)
    raise InputError(f"{name} must be an integer, not {argument!r}")


def _real(argument: Argument, name: str) -> float:
    if isinstance(argument, int | float) and math.isfinite(argument):
        return float(argument)
    raise InputError(f"{name} must be a finite number, not {argument!r}")


def _word(argument: Argument, choices: Any, name: str = "it") -> Any:
    if not isinstance(argument, str) or argument not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {argument!r}")
    return choices[argument]


def _load(argument: Argument, name: str = "it") -> Load:
    if not isinstance(argument, Load):
        raise InputError(f"{name} must be an element of a buffer, such as data[0], not {argument!r}")
    return argument


def word_of(codes: type[IntEnum]) -> Kind:
    return Kind(1, lambda arguments: _word(arguments[0], codes.__members__), lambda code: (code.name,))


def record_of(record: Any) -> Kind:
    """A named tuple of integers and words. A multiplier's 32 bits are written as an int32."""
    fields = record.__annotations__.items()

    def read_field(name: str, kind: Any, argument: Argument) -> Any:
        if kind is not int:
            return _word(argument, kind.__members__, name)
        value = integer(argument, name)
        return value + 2**32 if name.endswith("multiplier") and -(2**31) <= value < 0 else value

    def write(value: Any) -> Arguments:
        return [item.name if isinstance(item, IntEnum) else item - (item >= 2**31) * 2**32 for item in value]

    def read(arguments: Arguments) -> Any:
        return record(*(read_field(name, kind, each) for (name, kind), each in zip(fields, arguments, strict=True)))

    return Kind(len(fields), read, write)


def _or_none(kind: Kind, absent: tuple[int, ...]) -> Kind:
    return Kind(
        kind.width,
        lambda arguments: None if tuple(arguments) == absent else kind.read(arguments),
        lambda value: absent if value is None else kind.write(value),
    )


def _read_flag(arguments: Arguments) -> bool:
    if arguments[0] not in (0, 1):
        raise InputError(f"it must be 0 or 1, not {arguments[0]!r}")
    return bool(arguments[0])


def _read_range(arguments: Arguments) -> Span:
    load = _load(arguments[0], "the address")
    return load.address.span(integer(arguments[1], "the length") * load.element_bytes)


_FEATURE_MAP_SIZES = ops.FeatureMap._fields[1:7]
FIRST_TILE = 7  # its place among a feature map's arguments
_STRIDES = ("stride_h", "stride_w", "stride_c")


@lru_cache(maxsize=256)
def _all_but_tiles(arguments: tuple[Argument, ...]) -> tuple[Any, ...]:
    element_bytes = _word(arguments[0], ops.ELEMENT_BYTES, "the type")
    sizes = map(integer, arguments[1:7], _FEATURE_MAP_SIZES)
    layout = _word(arguments[9], ops.Layout.__members__, "the layout")
    strides = [element_bytes * stride for stride in map(integer, arguments[10:], _STRIDES)]
    quantisation = integer(arguments[8], "zero_point"), _real(arguments[7], "scale")
    return arguments[0], *sizes, layout, *strides, *quantisation


def _read_feature_map(arguments: Arguments) -> ops.FeatureMap:
    fields = _all_but_tiles((*arguments[:7], *arguments[11:]))
    tiles = tuple([None if tile == 0 else _load(tile, "a tile's address").address for tile in arguments[7:11]])
    feature_map = ops.FeatureMap._make((*fields, tiles))
    if any(tile and tile.buffer.space is Space.CONSTANT for tile in feature_map.tiles[1:]):
        # An idle tile must not keep a constant alive, nor point into one that moves.
        used = {part.tile for part in parts(feature_map)}
        return feature_map._replace(
            tiles=tuple(tile if n in used else None for n, tile in enumerate(feature_map.tiles))
        )
    return feature_map


def _write_feature_map(fm: ops.FeatureMap) -> Arguments:
    size = fm.element_bytes
    strides = fm.stride_y_bytes // size, fm.stride_x_bytes // size, fm.stride_c_bytes // size
    tiles = [Load(tile) if tile else 0 for tile in fm.tiles]
    return (*fm[:7], *tiles, float(fm.scale), fm.zero_point, fm.layout.name, *strides)


_SCALE = record_of(ops.Scale)
_FUNCTIONS = {"NONE": ops.Function.CLIP, **ops.Function.__members__}


def _read_activation(arguments: Arguments) -> ops.Activation:
    function = _word(arguments[0], _FUNCTIONS, "the function")
    low, high = integer(arguments[1], "the minimum"), integer(arguments[2], "the maximum")
    return ops.Activation(function, 0, 0) if arguments[0] == "NONE" else ops.Activation(function, low, high)


INTEGER = Kind(1, lambda arguments: integer(arguments[0]), lambda value: (value,))
FLAG = Kind(1, _read_flag, lambda value: (int(value),))
ADDRESS = Kind(1, lambda arguments: _load(arguments[0]).address, lambda address: (Load(address),))
RANGE = _or_none(Kind(2, _read_range, lambda span: (Load(span.start), span.length)), (-1, -1))
FEATURE_MAP = Kind(17, _read_feature_map, _write_feature_map)
ACTIVATION = Kind(3, _read_activation, lambda activation: (activation.function.name, activation.low, activation.high))
BLOCK = _or_none(record_of(ops.Block), (0, 0, 0))
RESCALE = Kind(
    3,
    lambda arguments: _SCALE.read(arguments[1:]) if _read_flag(arguments) else None,
    lambda scale: (1, *_SCALE.write(scale)) if scale else (0, 0, 0),
)
