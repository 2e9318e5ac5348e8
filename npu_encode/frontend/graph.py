"""Reads a Relax dataflow block: who defines and who uses each value, and what is constant."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import tvm_ffi
from tvm import ir, relax, tirx

QUANTISED_TYPES = ("int8", "uint8", "int16")
_REARRANGING = ("reshape", "permute_dims", "squeeze", "expand_dims")


class UnsupportedError(Exception):
    """Why a piece of a graph cannot go to the NPU. It becomes a line of the report."""


class Quantisation(NamedTuple):
    scale: float
    zero_point: int


class QuantisedConstant(NamedTuple):
    """The three arrays have one shape, so that rearranging them keeps each value with its scale."""

    values: np.ndarray
    scales: np.ndarray
    zero_points: np.ndarray
    per_channel: bool

    def rearranged(self, change: Callable[[np.ndarray], np.ndarray]) -> "QuantisedConstant":
        return QuantisedConstant(change(self.values), change(self.scales), change(self.zero_points), self.per_channel)

    def along(self, axis: int) -> tuple[np.ndarray, np.ndarray]:
        """The scales and zero points, which may differ only along `axis`."""
        rows = [np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1) for each in (self.scales, self.zero_points)]
        if any((each != each[:, :1]).any() for each in rows):
            raise UnsupportedError("a constant's scales differ within an output channel")
        count = None if self.per_channel else 1
        return rows[0][:count, 0], rows[1][:count, 0]


def operator_name(expression: Any) -> str | None:
    """Such as `nn.conv2d`. None for what is no call."""
    if not isinstance(expression, ir.Call):
        return None
    return str(expression.op.name).removeprefix("relax.") if isinstance(expression.op, ir.Op) else "function call"


def variables_in(expression: Any) -> list[ir.Var]:
    found: list[ir.Var] = []
    tvm_ffi.structural_walk(expression, (ir.Var, found.append))
    return found


def dtype_of(value: Any) -> str:
    return str(value.ty.dtype) if isinstance(value.ty, relax.TensorType) else "no tensor"


def shape_of(value: Any) -> tuple[int, ...]:
    shape = getattr(value.ty, "shape", None)
    if not isinstance(shape, relax.ShapeExpr) or not all(isinstance(size, tirx.IntImm) for size in shape.values):
        raise UnsupportedError("a shape is not known at compile time")
    return tuple(int(size) for size in shape.values)


class Graph:
    def __init__(self, bindings: Iterable[Any], outputs: Iterable[ir.Var] = ()) -> None:
        self.bindings = list(bindings)
        self._definitions = {each.var: each.value for each in self.bindings if isinstance(each, relax.VarBinding)}
        self.outputs = [*outputs, *(each.var for each in self.bindings if not isinstance(each.var, relax.DataflowVar))]
        self._uses = Counter([*self.outputs, *(used for each in self.bindings for used in variables_in(each.value))])

    def definition(self, value: Any) -> Any:
        return self._definitions.get(value, value) if isinstance(value, ir.Var) else value

    def call(self, value: Any, *names: str) -> Any:
        """The call that defines `value`, if it is to one of these operators."""
        definition = self.definition(value)
        return definition if operator_name(definition) in names else None

    def is_shared(self, value: ir.Var) -> bool:
        return self._uses[value] > 1

    def constant(self, value: Any) -> np.ndarray | None:
        definition = self.definition(value)
        if isinstance(definition, ir.GenericConst):
            return definition.value.numpy()
        name = operator_name(definition)
        if name in _REARRANGING and (source := self.constant(definition.args[0])) is not None:
            return _rearrangement(definition)(source)
        if name == "quantize" and all(each is not None for each in map(self.constant, definition.args)):
            values, scales, zero_points = _spread(definition, *map(self.constant, definition.args))
            limits = np.iinfo(dtype_of(definition))
            return (np.round(values / scales) + zero_points).clip(limits.min, limits.max).astype(limits.dtype)
        if name == "multiply" and (left := self.constant(definition.args[0])) is not None:
            right = self.constant(definition.args[1])
            return None if right is None else left * right
        return None

    def quantised_constant(self, value: Any) -> QuantisedConstant | None:
        if (call := self.call(value, *_REARRANGING)) is not None:
            source = self.quantised_constant(call.args[0])
            return source and source.rearranged(_rearrangement(call))
        if (call := self.call(value, "dequantize")) is None:
            return None
        values, scales, zero_points = map(self.constant, call.args)
        if values is None or scales is None or zero_points is None:
            return None
        return QuantisedConstant(*_spread(call, values, scales, zero_points), scales.size > 1)

    def quantisation(self, call: Any) -> Quantisation:
        """That of a `quantize` or a `dequantize` of a feature map."""
        scale, zero_point = map(self.constant, call.args[1:])
        if scale is None or zero_point is None or scale.size != 1 or zero_point.size != 1:
            raise UnsupportedError("a feature map has no single, constant scale and zero point")
        if not 0 < scale.item() < np.inf:
            raise UnsupportedError("a feature map's scale is not a positive number")
        return Quantisation(float(scale.item()), int(zero_point.item()))


def _spread(call: Any, values: Any, scales: Any, zero_points: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gives each value of a `quantize` or a `dequantize` a scale and a zero point of its own."""
    shape = [-1 if each == call.attrs.axis % values.ndim else 1 for each in range(values.ndim)]
    return values, *(np.broadcast_to(each.reshape(shape), values.shape) for each in (scales, zero_points))  # type: ignore[return-value]


def _rearrangement(call: Any) -> Callable[[np.ndarray], np.ndarray]:
    if operator_name(call) == "permute_dims":
        return lambda array: array.transpose(call.attrs.axes and [int(axis) for axis in call.attrs.axes])
    return lambda array: array.reshape(shape_of(call))
