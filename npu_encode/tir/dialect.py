"""The one table of calls and their operands, which drives both reading and writing.

Positional operands are those of TVM's microNPU convention. What that cannot say follows them, each as a
keyword and its arguments, and is left out when it has its default.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple

from npu_encode.errors import InputError, located
from npu_encode.npu import operations as ops
from npu_encode.npu.joining import numbered
from npu_encode.npu.program import OperationError, stream_name, streams
from npu_encode.tir.operands import (
    ACTIVATION,
    ADDRESS,
    BLOCK,
    FEATURE_MAP,
    FIRST_TILE,
    FLAG,
    INTEGER,
    RANGE,
    RESCALE,
    Argument,
    Arguments,
    Kind,
    Load,
    record_of,
    word_of,
)


class Call(NamedTuple):
    operation: type[ops.Operation]
    positional: dict[str, Kind]
    keywords: dict[str, Kind]


_MAPS = {"ifm": FEATURE_MAP, "ofm": FEATURE_MAP}
_WINDOW = {"window": record_of(ops.Window)}
_ROUNDED = {"activation": ACTIVATION, "rounding": word_of(ops.Rounding)}
_UPSCALE = {"upscale": word_of(ops.Upscale)}
_WINDOW_TAIL = {"padding": record_of(ops.Padding), **_ROUNDED, **_UPSCALE, "block": BLOCK}
_OFM_SCALE = {"ofm_scale": record_of(ops.Scale)}
_KERNEL_KEYWORDS = {
    "shram": record_of(ops.Shram),
    "block_dependency": INTEGER,
    "awaits_previous": FLAG,
    "table_slot": INTEGER,
    "clip_range": word_of(ops.ClipRange),
    "ifm_rounding": word_of(ops.Rounding),
    "zero_clamp": FLAG,
    "engine": record_of(ops.Engine),
    "routing": record_of(ops.Routing),
}
_INPUT_SCALES = {"ifm_scalar": INTEGER, "ifm_scale": record_of(ops.InputScale), "ifm2_scale": record_of(ops.InputScale)}
_MORE_WEIGHTS = {"weights2": RANGE, "weights3": RANGE}
_REPEATS = {"rows": record_of(ops.Repeat), "planes": record_of(ops.Repeat)}
_ENDS = {"source": ADDRESS, "length": INTEGER, "destination": ADDRESS}
_WINDOW_KEYWORDS = {"traversal": word_of(ops.Traversal), **_KERNEL_KEYWORDS, "ifm2": FEATURE_MAP}
_POOLING = Call(
    ops.Pooling,
    {**_MAPS, "mode": word_of(ops.PoolingMode), **_WINDOW, **_WINDOW_TAIL},
    {**_OFM_SCALE, "scales": RANGE, "scales1": RANGE, **_WINDOW_KEYWORDS},
)

CALLS = {
    "ethosu_copy": Call(ops.Copy, _ENDS, _REPEATS),
    "ethosu_indexed_copy": Call(
        ops.IndexedCopy,
        {**_ENDS, "indices": ADDRESS, "most_index": INTEGER, "is_scatter": FLAG},
        _REPEATS | dict.fromkeys(("source_row_bytes", "source_plane_bytes", "index_skip_bytes"), INTEGER),
    ),
    "ethosu_conv2d": Call(
        ops.Convolution,
        {**_MAPS, **_WINDOW, "weights": RANGE, "weights1": RANGE, "weight_zero_point": INTEGER}
        | {"scales": RANGE, "scales1": RANGE, **_WINDOW_TAIL},
        _WINDOW_KEYWORDS | _MORE_WEIGHTS,
    ),
    "ethosu_depthwise_conv2d": Call(
        ops.Depthwise,
        {**_MAPS, **_WINDOW, "weights": RANGE, "weight_zero_point": INTEGER, "scales": RANGE, **_WINDOW_TAIL},
        {"weights1": RANGE, "scales1": RANGE, **_WINDOW_KEYWORDS, **_MORE_WEIGHTS},
    ),
    "ethosu_pooling": _POOLING,
    "ethosu_identity": _POOLING._replace(operation=ops.Identity),
    "ethosu_binary_elementwise": Call(
        ops.Binary,
        {"ifm": FEATURE_MAP, "ifm2": FEATURE_MAP, "ofm": FEATURE_MAP, "mode": word_of(ops.BinaryMode)}
        | {"reversed_operands": FLAG, **_ROUNDED, "block": BLOCK, "ofm_scale": RESCALE},
        {"scalar": INTEGER, "operand_scales": record_of(ops.OperandScales), "ifm2_start": INTEGER}
        | {"unit_broadcast": INTEGER, **_UPSCALE, **_KERNEL_KEYWORDS, **_INPUT_SCALES},
    ),
    "ethosu_unary_elementwise": Call(
        ops.Unary,
        {**_MAPS, "mode": word_of(ops.UnaryMode), **_ROUNDED, "block": BLOCK},
        {**_OFM_SCALE, **_UPSCALE, **_KERNEL_KEYWORDS, **_INPUT_SCALES},
    ),
    "ethosu_matmul": Call(ops.MatrixProduct, {**_MAPS, **_ROUNDED, "block": BLOCK, **_OFM_SCALE}, _WINDOW_KEYWORDS),
    "ethosu_resize": Call(
        ops.Resize,
        {**_MAPS, "mode": word_of(ops.ResizeMode), "down": record_of(ops.Sampling), "across": record_of(ops.Sampling)}
        | {**_ROUNDED, "block": BLOCK, **_OFM_SCALE},
        {"padding": record_of(ops.Padding), **_KERNEL_KEYWORDS},
    ),
}
_STREAMS, _MOST_STREAMS = frozenset({"weights", "scales"}), 4
_NAMES = {call.operation: name for name, call in CALLS.items()}
_DEFAULTS = {kind: {field.name: field.default for field in fields(kind) if field.compare} for kind in _NAMES}
_MAPS_OF = {
    name: [each for each, kind in call.positional.items() if kind is FEATURE_MAP] for name, call in CALLS.items()
}
_SETTINGS_OF = {
    name: attrgetter(*(each for each in _DEFAULTS[kind] if each not in _MAPS_OF[name])) for kind, name in _NAMES.items()
}


def call_name(operation: ops.Operation) -> str:
    return _NAMES[type(operation)]


def _in_full(name: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Adds the operands that earlier releases of TVM lacked: the second core's ranges, and a binary call's rescale."""
    if (name, len(arguments)) == ("ethosu_conv2d", 57) and isinstance(arguments[43], Load):
        return (*arguments[:42], -1, -1, *arguments[42:45], -1, -1, *arguments[45:])
    return (*arguments, 0, 0, 0) if (name, len(arguments)) == ("ethosu_binary_elementwise", 60) else arguments


class CallReader:
    """Stripes differ mostly in their feature maps, which come first, so the rest is converted once for all."""

    def __init__(self) -> None:
        self._settings: dict[tuple[str, tuple[Argument, ...]], dict[str, Any]] = {}

    def operation(self, name: str, arguments: tuple[Argument, ...]) -> ops.Operation:
        call, width, arguments = CALLS[name], FEATURE_MAP.width, _in_full(name, arguments)
        values = {
            operand: _read(operand, FEATURE_MAP, arguments, n * width) for n, operand in enumerate(_MAPS_OF[name])
        }
        key = name, arguments[len(values) * width :]
        if (settings := self._settings.get(key)) is None:
            settings = self._settings[key] = _read_settings(name, arguments)
        values |= settings
        if isinstance(source := arguments[0], Load):
            values["length"] *= source.element_bytes
        elif not values.pop("zero_clamp", False) and values["activation"][1:] == (0, 0):
            # The convention writes "no clamp" as 0, 0.
            values["activation"] = ops.Activation(values["activation"].function, *ops.FULL_CLAMP[values["ofm"].dtype])
        return call.operation(**values)


def loop_of(name: str, arguments: tuple[Argument, ...], times: int) -> ops.Loop | None:
    """Returns the loop that the steps of a call's loads describe, or None if more than first tiles move."""
    places = {FIRST_TILE + n * FEATURE_MAP.width: operand for n, operand in enumerate(_MAPS_OF[name])}
    steps = {place: each.step for place, each in enumerate(arguments) if isinstance(each, Load) and each.step}
    return (
        ops.Loop(times, **{places[at]: steps[at] for at in steps}) if places and steps.keys() <= places.keys() else None
    )


def _read_settings(name: str, arguments: tuple[Argument, ...]) -> dict[str, Any]:
    call, values, position = CALLS[name], {}, 0
    for operand, kind in call.positional.items():
        if kind is not FEATURE_MAP:
            values[operand] = _read(operand, kind, arguments, position)
        position += kind.width
    while position < len(arguments):
        keyword = arguments[position]
        if not isinstance(keyword, str) or keyword not in call.keywords or keyword in values:
            expected = ", ".join(known for known in call.keywords if known not in values)
            raise InputError(f"argument {position} is {keyword!r}, where only a keyword may follow: {expected}")
        values[keyword] = _read(keyword, call.keywords[keyword], arguments, position + 1)
        position += 1 + call.keywords[keyword].width
    for kind_of_stream in _STREAMS.intersection(call.positional | call.keywords):
        spans = [values.pop(stream_name(kind_of_stream, number), None) for number in range(_MOST_STREAMS)]
        values[kind_of_stream] = tuple(takewhile(bool, spans))
        if any(spans[(count := len(values[kind_of_stream])) :]):
            which = "first core" if not count else "stream before it"
            raise InputError(f"{stream_name(kind_of_stream, count + 1)}: the {which} has no {kind_of_stream}")
    return values


def _read(operand: str, kind: Kind, arguments: tuple[Argument, ...], position: int) -> Any:
    own = arguments[position : position + kind.width]
    if len(own) < kind.width:
        raise InputError(f"{operand}: it takes {kind.width} argument(s), but the call ends after {len(arguments)}")
    with located(operand):
        return kind.read(own)


class CallWriter:
    """The inverse of `CallReader`. `convert` makes expressions of plain arguments."""

    def __init__(self, convert: Callable[[Arguments], list[Any]]) -> None:
        self._convert = convert
        self._settings: dict[tuple[str, Any], list[Any]] = {}

    def arguments(self, operation: ops.Operation) -> list[Any]:
        """The call's name comes first. Lengths are in bytes, so loads must come from byte buffers."""
        name = call_name(operation)
        maps: list[Argument] = [name]
        for operand in _MAPS_OF[name]:
            maps += FEATURE_MAP.write(getattr(operation, operand))
            if step := getattr(getattr(operation, "loop", None), operand, 0):
                maps[FIRST_TILE - FEATURE_MAP.width] = Load(getattr(operation, operand).tiles[0], step=step)
        key = name, _SETTINGS_OF[name](operation)
        if (settings := self._settings.get(key)) is None:
            settings = self._settings[key] = self._convert(_write_settings(name, operation))
        return self._convert(maps) + settings


def _write_settings(name: str, operation: ops.Operation) -> Arguments:
    call, defaults = CALLS[name], _DEFAULTS[type(operation)]
    spans = streams(operation) if isinstance(operation, ops.Kernel) else {}
    arguments: list[Argument] = []
    for operand, kind in call.positional.items():
        if kind is not FEATURE_MAP:
            arguments += kind.write(spans.get(operand) if kind is RANGE else getattr(operation, operand))
    for operand, kind in call.keywords.items():
        if operand == "zero_clamp":
            if isinstance(operation, ops.Kernel) and operation.activation[1:] == (0, 0):
                arguments += (operand, 1)
        elif kind is RANGE:
            arguments += (operand, *kind.write(spans[operand])) if operand in spans else ()
        elif (value := getattr(operation, operand)) != defaults[operand]:
            arguments += (operand, *kind.write(value))
    return arguments


@contextmanager
def in_dialect_errors() -> Iterator[None]:
    """Names a faulty operation as the user knows it: by its call, counted after unrolling."""
    try:
        yield
    except OperationError as error:
        (name, number), call = numbered(error.program)[error.index], call_name(error.program.operations[error.index])
        raise InputError(f"{name}: call {number} ({call}): {error.cause}", error.remedy) from None
