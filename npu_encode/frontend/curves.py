"""Recovers the layers that treat each value of one tensor by itself.

Frontends spell a hard swish or a hard sigmoid in many ways, so such a function is known by its values.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from tvm import ir

from npu_encode.frontend.graph import Graph, Quantisation, UnsupportedError, dtype_of, operator_name, shape_of
from npu_encode.frontend.layers import Activations, Layer
from npu_encode.frontend.operands import dequantised, require_same_type

# TFLite fixes the quantisation of these results: by operator, the real range that the output's type spans.
FIXED_RANGES = {"nn.softmax": ("SOFTMAX", 0, 1), "sigmoid": ("LOGISTIC", 0, 1), "tanh": ("TANH", -1, 1)}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "negative": np.negative,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "clip": np.clip,
    "nn.relu": lambda x: np.maximum(x, 0),
}
_TOLERANCE = 0.01  # of an output step


def fixed_curve(graph: Graph, call: Any, output: ir.Var, quantisation: Quantisation) -> Layer:
    kind, low, high = FIXED_RANGES[str(operator_name(call))]
    limits = np.iinfo(dtype_of(output))
    fixed = Quantisation(2**-15, 0) if limits.bits == 16 else Quantisation((high - low) / 256, limits.min - low * 128)
    require_same_type(source := dequantised(graph, call.args[0]), output)
    layer = Layer(kind, (source,), output, quantisation, inner=None if quantisation == fixed else fixed)
    if quantisation.scale < fixed.scale / 2:  # it would show the steps of the fixed one
        if kind == "SOFTMAX" or limits.bits == 16:
            raise UnsupportedError(f"the result of {kind} must have a scale of {fixed.scale / 2} or more")
        return replace(layer, inner=None, is_real=True)
    if kind != "SOFTMAX":
        return layer
    return replace(layer, options={"beta": 1.0}, axes=(call.attrs.axis % len(shape_of(output)),))


def leaky_relu(graph: Graph, call: Any, output: ir.Var, quantisation: Quantisation) -> Layer:
    require_same_type(source := dequantised(graph, call.args[0]), output)
    return Layer("LEAKY_RELU", (source,), output, quantisation, {"alpha": float(call.attrs.alpha)})


def curve_of_arithmetic(graph: Graph, value: Any, output: ir.Var, quantisation: Quantisation) -> Layer:
    """`value` is made from one quantised tensor and from scalars."""
    sources: set[Activations] = set()
    with np.errstate(all="ignore"):
        y = _evaluated(graph, value, sources)
    if len(sources) != 1 or shape_of(min(sources, key=id).variable) != shape_of(output):
        raise UnsupportedError("npu-encode has no conversion for this function of several tensors")
    require_same_type(source := sources.pop(), output)
    x, limits = _levels(source), np.iinfo(dtype_of(output))

    def steps(values: np.ndarray) -> np.ndarray:
        return np.clip(values / quantisation.scale + quantisation.zero_point, limits.min, limits.max)

    def is_like(values: np.ndarray) -> bool:
        return bool(np.abs(steps(values) - steps(y)).max() < _TOLERANCE)

    layer = Layer("LINEAR", (source,), output, quantisation)
    steepest = int(np.abs(np.diff(y)).argmax())
    slope = float(np.diff(y)[steepest] / np.diff(x)[steepest])
    offset = float(y[steepest] - slope * x[steepest])
    if slope and is_like(np.clip(slope * x + offset, y.min(), y.max())):
        offset = offset if abs(offset) > _TOLERANCE * quantisation.scale else 0
        layer = replace(layer, options={"slope": slope, "offset": offset})
        return layer if is_like(slope * x + offset) else layer.clamped(y.min(), y.max())
    if limits.bits == 8 and is_like(x * np.clip(x + 3, 0, 6) / 6):
        return replace(layer, kind="HARD_SWISH")
    if is_like(x * x):
        return replace(layer, kind="MUL", operands=(source, source))
    raise UnsupportedError("npu-encode has no conversion for this function")


def _levels(source: Activations) -> np.ndarray:
    """Returns every real value that a tensor can have."""
    assert source.quantisation
    limits = np.iinfo(dtype_of(source.variable))
    return (np.arange(limits.min, limits.max + 1) - source.quantisation.zero_point) * source.quantisation.scale


def _evaluated(graph: Graph, value: Any, sources: set[Activations]) -> Any:
    """Adds the tensors that it meets to `sources`."""
    if (quantised := graph.quantised_constant(value)) is not None:
        constant = (quantised.values.astype(np.float64) - quantised.zero_points) * quantised.scales
    elif (constant := graph.constant(value)) is None and not hasattr(value, "value"):
        if (call := graph.call(value, *ARITHMETIC)) is not None:
            operands = [_evaluated(graph, each, sources) for each in call.args]
            return ARITHMETIC[str(operator_name(call))](*operands) if len(sources) < 2 else 0
        sources.add(source := dequantised(graph, value))
        return _levels(source)
    if constant is not None and constant.size != 1:
        raise UnsupportedError("its operands are not all quantised")
    return float(value.value if constant is None else constant.item())
