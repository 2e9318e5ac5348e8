"""Finds the quantised tensors and constants behind an operator's operands."""

from typing import Any

from tvm import ir

from npu_encode.frontend.graph import QUANTISED_TYPES, Graph, Quantisation, UnsupportedError, dtype_of, shape_of
from npu_encode.frontend.layers import Activations, Constant


def integers(graph: Graph, value: Any, quantisation: Quantisation | None = None) -> Activations:
    if not isinstance(value, ir.Var) or graph.constant(value) is not None:
        raise UnsupportedError("its input is a constant")
    if dtype_of(value) not in QUANTISED_TYPES or not shape_of(value):
        raise UnsupportedError(f"its input is {dtype_of(value)} {list(shape_of(value))}")
    return Activations(value, quantisation)


def dequantised(graph: Graph, value: Any) -> Activations:
    if (call := graph.call(value, "dequantize")) is None:
        raise UnsupportedError("its input is not quantised")
    return integers(graph, call.args[0], graph.quantisation(call))


def is_quantised(graph: Graph, value: Any) -> bool:
    return graph.call(value, "dequantize") is not None or graph.quantised_constant(value) is not None


def with_constants(graph: Graph, values: Any, output: ir.Var) -> tuple[Activations | Constant, ...]:
    """Returns the operands of an operator that also takes constants."""
    operands: list[Activations | Constant] = []
    for value in values:
        if (constant := graph.quantised_constant(value)) is None:
            operands.append(read := dequantised(graph, value))
            dtype = dtype_of(read.variable)
        elif constant.per_channel:
            raise UnsupportedError("a constant operand has a scale for each channel")
        else:
            operands.append(Constant(constant.values, constant.scales.flat[0], constant.zero_points.flat[0]))
            dtype = constant.values.dtype.name
        if dtype != dtype_of(output):
            raise UnsupportedError("its inputs and its result differ in type")
    if all(isinstance(operand, Constant) for operand in operands):
        raise UnsupportedError("its inputs are constants")
    return tuple(operands)


def require_same_type(source: Activations, output: ir.Var) -> None:
    if dtype_of(source.variable) != dtype_of(output):
        raise UnsupportedError("its input and its result differ in type")
