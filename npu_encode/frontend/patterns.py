"""Recovers quantised layers from the form that TVM's frontends give them: dequantize, operator, quantize."""

from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np
from tvm import ir

from npu_encode.frontend import curves
from npu_encode.frontend.graph import (
    QUANTISED_TYPES,
    Graph,
    Quantisation,
    UnsupportedError,
    dtype_of,
    operator_name,
    shape_of,
)
from npu_encode.frontend.layers import ACTIVATION_BOUNDS, FUSES_ACTIVATION, Layer
from npu_encode.frontend.moves import move_of_integers, move_of_reals, moved_value
from npu_encode.frontend.operands import dequantised, integers, is_quantised, require_same_type, with_constants
from npu_encode.frontend.windows import pooling_layer, weighted_layer

_BINARY = {"add": "ADD", "subtract": "SUB", "multiply": "MUL"}
_WEIGHTED = ("nn.conv2d", "nn.conv2d_transpose", "matmul")
_REDUCTIONS = {"mean": "MEAN", "max": "REDUCE_MAX", "nn.adaptive_avg_pool2d": "MEAN"}
_POOLING = ("nn.avg_pool2d", "nn.max_pool2d")
_MOST_AXES = 5


def layer_ending_in(graph: Graph, output: ir.Var) -> Layer:
    """Raises `UnsupportedError` with the reason if `output` is no result of a layer."""
    call = graph.definition(output)
    name = operator_name(call)
    if dtype_of(output) not in QUANTISED_TYPES:
        raise UnsupportedError(f"its result is {dtype_of(output)}, and not quantised to 8 or 16 bits")
    if not 0 < len(shape_of(output)) <= _MOST_AXES or 0 in shape_of(output):
        raise UnsupportedError(f"its result must have 1 to {_MOST_AXES} axes, and not be empty")
    if name == "quantize":
        return _quantised(graph, call.args[0], output, graph.quantisation(call))
    if name == "clip":
        return _clipped(graph, call, output)
    if moved_value(graph, output) is not None:
        return move_of_integers(graph, output)
    if name == "nn.max_pool2d":
        return pooling_layer(call, integers(graph, call.args[0]), output, None)
    if name == "astype" and (pool := graph.call(call.args[0], "nn.avg_pool2d")) is not None:
        widened = graph.call(pool.args[0], "astype")
        if widened is not None and dtype_of(widened) == "int32" and dtype_of(widened.args[0]) == dtype_of(output):
            return pooling_layer(pool, integers(graph, widened.args[0]), output, None)
    raise UnsupportedError(f"npu-encode has no conversion for {name} on plain integers")


def _quantised(graph: Graph, value: Any, output: ir.Var, quantisation: Quantisation) -> Layer:
    if (clamp := graph.call(value, "nn.relu", "clip")) is None:
        return _real_operator(graph, value, output, quantisation)
    bounds = ACTIVATION_BOUNDS["RELU"] if operator_name(clamp) == "nn.relu" else _bounds(clamp)
    activation = next((name for name, known in ACTIVATION_BOUNDS.items() if known == bounds), None)
    layer = _real_operator(graph, clamp.args[0], output, quantisation)
    if activation and layer.kind == "QUANTIZE" and dtype_of(layer.inputs[0].variable) == dtype_of(output):
        return replace(layer, kind=activation)
    if activation and layer.kind in FUSES_ACTIVATION and not layer.inner:
        return replace(layer, activation=activation)
    return layer.clamped(*bounds)


def _real_operator(graph: Graph, value: Any, output: ir.Var, quantisation: Quantisation) -> Layer:
    call = graph.definition(value)
    name, bias = operator_name(call), None
    for first, second in permutations(call.args) if name == "add" else ():
        if (product := graph.call(first, *_WEIGHTED)) is not None:
            call, name, bias = product, operator_name(product), second
    if name in _WEIGHTED:
        return weighted_layer(graph, call, dequantised(graph, call.args[0]), bias, output, quantisation)
    if name in _POOLING:
        return pooling_layer(call, dequantised(graph, call.args[0]), output, quantisation)
    if name in _BINARY and all(is_quantised(graph, each) for each in call.args):
        options: dict[str, Any] = {} if name == "multiply" else {"potScaleInt16": False}
        return Layer(_BINARY[name], with_constants(graph, call.args, output), output, quantisation, options)
    if name in curves.ARITHMETIC:
        return curves.curve_of_arithmetic(graph, value, output, quantisation)
    if (
        name == "concat"
        and isinstance(parts := graph.definition(call.args[0]), ir.Tuple)
        and call.attrs.axis is not None
    ):
        axes = (call.attrs.axis % len(shape_of(output)),)
        return Layer("CONCATENATION", with_constants(graph, parts.fields, output), output, quantisation, axes=axes)
    if name in curves.FIXED_RANGES:
        return curves.fixed_curve(graph, call, output, quantisation)
    if name == "nn.leakyrelu":
        return curves.leaky_relu(graph, call, output, quantisation)
    if name in _REDUCTIONS:
        return _reduction(graph, call, output, quantisation)
    if moved_value(graph, value) is not None:
        return move_of_reals(graph, value, output, quantisation)
    if name == "dequantize":
        return Layer("QUANTIZE", (dequantised(graph, value),), output, quantisation)
    raise UnsupportedError(f"npu-encode has no conversion for {name}" if name else "the NPU does not read floats")


def _reduction(graph: Graph, call: Any, output: ir.Var, quantisation: Quantisation) -> Layer:
    name, source = str(operator_name(call)), dequantised(graph, call.args[0])
    rank = len(shape_of(source.variable))
    if name == "nn.adaptive_avg_pool2d":
        axes = tuple(call.attrs.layout.find(axis) for axis in "HW")
        if call.attrs.layout != call.attrs.out_layout or any(shape_of(output)[axis] != 1 for axis in axes):
            raise UnsupportedError("adaptive pooling must give one pixel")
    else:
        axes = tuple(sorted(int(axis) % rank for axis in call.attrs.axis or range(rank)))
    require_same_type(source, output)
    inner = source.quantisation if name == "max" and source.quantisation != quantisation else None
    options, order = {"keepDims": len(shape_of(output)) == rank}, (0, 2, 3, 1) if (rank, axes) == (4, (2, 3)) else None
    return Layer(_REDUCTIONS[name], (source,), output, quantisation, options, order=order, inner=inner, axes=axes)


def _bounds(clip: Any) -> tuple[float, ...]:
    if not all(hasattr(bound, "value") for bound in clip.args[1:]):
        raise UnsupportedError("its bounds are not known at compile time")
    low, high = (float(bound.value) for bound in clip.args[1:])
    if not low <= high:
        raise UnsupportedError("its lower bound exceeds its upper bound")
    return low, high


def _clipped(graph: Graph, clip: Any, output: ir.Var) -> Layer:
    """A clip of integers. It may join the layer before it later, once its scale is known."""
    limits = np.iinfo(dtype_of(output))
    low, high = (int(np.clip(bound, limits.min, limits.max)) for bound in _bounds(clip))
    return Layer("CLIP", (integers(graph, clip.args[0]),), output, bounds=(low, high))
