"""Recovers quantised layers from the form that TVM's frontends give them: dequantize, operator, quantize."""

from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np
from tvm import ir

from npu_encode.frontend.graph import (
    QUANTISED_TYPES,
    Graph,
    Quantisation,
    UnsupportedError,
    dtype_of,
    operator_name,
    shape_of,
)
from npu_encode.frontend.layers import ACTIVATION_BOUNDS, FUSES_ACTIVATION, Activations, Constant, Layer
from npu_encode.frontend.windows import pooling_layer, weighted_layer

_BINARY = {"add": "ADD", "subtract": "SUB", "multiply": "MUL"}
_RESHAPING = ("reshape", "flatten", "squeeze", "expand_dims")
_WEIGHTED = ("nn.conv2d", "matmul")
_REDUCTIONS = {"mean": "MEAN", "max": "REDUCE_MAX", "nn.adaptive_avg_pool2d": "MEAN"}
_POOLING = ("nn.avg_pool2d", "nn.max_pool2d")
# TFLite fixes the quantisation of these results: by operator, the real range that the output's type spans.
_CURVES = {"nn.softmax": ("SOFTMAX", 0, 1), "sigmoid": ("LOGISTIC", 0, 1), "tanh": ("TANH", -1, 1)}


def layer_ending_in(graph: Graph, output: ir.Var) -> Layer:
    """Raises `UnsupportedError` with the reason if `output` is no result of a layer."""
    call = graph.definition(output)
    name = operator_name(call)
    if dtype_of(output) not in QUANTISED_TYPES:
        raise UnsupportedError(f"its result is {dtype_of(output)}, and the NPU takes {', '.join(QUANTISED_TYPES)}")
    if not 0 < len(shape_of(output)) <= 4 or 0 in shape_of(output):
        raise UnsupportedError("its result must have 1 to 4 axes, and not be empty")
    if name == "quantize":
        return _quantised(graph, call, output)
    if name == "clip":
        return _clipped(graph, call, output)
    if name in _RESHAPING:
        return _reshape(_integers(graph, call.args[0]), output)
    if name == "permute_dims":
        return _transpose(call, _integers(graph, call.args[0]), output)
    if name == "nn.max_pool2d":
        return pooling_layer(call, _integers(graph, call.args[0]), output, None)
    if name == "nn.pad":
        return _pad(call, _integers(graph, call.args[0]), call.attrs.pad_value, output)
    if name == "astype" and (pool := graph.call(call.args[0], "nn.avg_pool2d")) is not None:
        widened = graph.call(pool.args[0], "astype")
        if widened is not None and dtype_of(widened) == "int32" and dtype_of(widened.args[0]) == dtype_of(output):
            return pooling_layer(pool, _integers(graph, widened.args[0]), output, None)
    raise UnsupportedError(f"the target does not offload {name} on plain integers")


def _integers(graph: Graph, value: Any, quantisation: Quantisation | None = None) -> Activations:
    if not isinstance(value, ir.Var) or graph.constant(value) is not None:
        raise UnsupportedError("its input is a constant")
    if dtype_of(value) not in QUANTISED_TYPES or not shape_of(value):
        raise UnsupportedError(f"its input is {dtype_of(value)} {list(shape_of(value))}")
    return Activations(value, quantisation)


def _dequantised(graph: Graph, value: Any) -> Activations:
    if (call := graph.call(value, "dequantize")) is None:
        raise UnsupportedError("its input is not quantised")
    return _integers(graph, call.args[0], graph.quantisation(call))


def _operands(graph: Graph, values: Any, output: ir.Var) -> tuple[Activations | Constant, ...]:
    """Of an operator that also takes constants."""
    operands: list[Activations | Constant] = []
    for value in values:
        if (constant := graph.quantised_constant(value)) is None:
            operands.append(read := _dequantised(graph, value))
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


def _quantised(graph: Graph, quantize: Any, output: ir.Var) -> Layer:
    quantisation, value = graph.quantisation(quantize), quantize.args[0]
    if (clamp := graph.call(value, "nn.relu", "clip")) is None:
        return _real_operator(graph, value, output, quantisation)
    bounds = ACTIVATION_BOUNDS["RELU"] if operator_name(clamp) == "nn.relu" else _bounds(clamp)
    activation = next((name for name, known in ACTIVATION_BOUNDS.items() if known == bounds), None)
    if activation is None:
        raise UnsupportedError(f"TFLite has no activation with the bounds {bounds}")
    layer = _real_operator(graph, clamp.args[0], output, quantisation)
    if layer.kind == "QUANTIZE":
        return replace(layer, kind=activation)
    if layer.kind not in FUSES_ACTIVATION or layer.inner:
        raise UnsupportedError(f"{layer.kind} takes no activation before its result is quantised")
    return replace(layer, activation=activation)


def _real_operator(graph: Graph, value: Any, output: ir.Var, quantisation: Quantisation) -> Layer:
    call = graph.definition(value)
    name, bias = operator_name(call), None
    for first, second in permutations(call.args) if name == "add" else ():
        if (product := graph.call(first, *_WEIGHTED)) is not None:
            call, name, bias = product, operator_name(product), second
    if name in _WEIGHTED:
        return weighted_layer(graph, call, _dequantised(graph, call.args[0]), bias, output, quantisation)
    if name in _POOLING:
        return pooling_layer(call, _dequantised(graph, call.args[0]), output, quantisation)
    if name in _BINARY:
        options: dict[str, Any] = {} if name == "multiply" else {"potScaleInt16": False}
        return Layer(_BINARY[name], _operands(graph, call.args, output), output, quantisation, options)
    if (
        name == "concat"
        and isinstance(parts := graph.definition(call.args[0]), ir.Tuple)
        and call.attrs.axis is not None
    ):
        axes = (call.attrs.axis % len(shape_of(output)),)
        return Layer("CONCATENATION", _operands(graph, parts.fields, output), output, quantisation, axes=axes)
    if name in _CURVES:
        return _curve(graph, call, output, quantisation)
    if name in _REDUCTIONS:
        return _reduction(graph, call, output, quantisation)
    if name in (*_RESHAPING, "nn.pad", "permute_dims"):
        return _moving(graph, call, output, quantisation)
    if name == "dequantize":
        return Layer("QUANTIZE", (_dequantised(graph, value),), output, quantisation)
    raise UnsupportedError(f"the target does not offload {name}" if name else "the NPU does not read floats")


def _moving(graph: Graph, call: Any, output: ir.Var, quantisation: Quantisation) -> Layer:
    """A layer that only moves values, with what may lie between its `dequantize` and its `quantize`."""
    name, value = operator_name(call), call.args[0]
    while name in _RESHAPING and (earlier := graph.call(value, *_RESHAPING)) is not None:
        value = earlier.args[0]
    source = _dequantised(graph, value)
    assert source.quantisation
    (scale, zero_point), is_kept = source.quantisation, dtype_of(source.variable) == dtype_of(output)
    inner = None if is_kept and source.quantisation == quantisation else source.quantisation
    if name == "permute_dims":
        if inner:
            raise UnsupportedError("a transpose must keep its input's type, scale and zero point")
        return _transpose(call, source, output)
    is_pad = name == "nn.pad"
    layer = (
        _pad(call, source, np.round(call.attrs.pad_value / scale) + zero_point, output)
        if is_pad
        else _reshape(source, output)
    )
    return replace(layer, quantisation=quantisation, inner=inner)


def _reduction(graph: Graph, call: Any, output: ir.Var, quantisation: Quantisation) -> Layer:
    name, source = str(operator_name(call)), _dequantised(graph, call.args[0])
    rank = len(shape_of(source.variable))
    if name == "nn.adaptive_avg_pool2d":
        axes = tuple(call.attrs.layout.find(axis) for axis in "HW")
        if call.attrs.layout != call.attrs.out_layout or any(shape_of(output)[axis] != 1 for axis in axes):
            raise UnsupportedError("adaptive pooling must give one pixel")
    else:
        axes = tuple(sorted(int(axis) % rank for axis in call.attrs.axis or range(rank)))
    if dtype_of(source.variable) != dtype_of(output):
        raise UnsupportedError("its input and its result differ in type")
    inner = source.quantisation if name == "max" and source.quantisation != quantisation else None
    options, order = {"keepDims": len(shape_of(output)) == rank}, (0, 2, 3, 1) if (rank, axes) == (4, (2, 3)) else None
    return Layer(_REDUCTIONS[name], (source,), output, quantisation, options, order=order, inner=inner, axes=axes)


def _transpose(call: Any, source: Activations, output: ir.Var) -> Layer:
    rank = len(shape_of(output))
    axes = tuple(int(axis) % rank for axis in call.attrs.axes or reversed(range(rank)))
    return Layer("TRANSPOSE", (source,), output, source.quantisation, axes=axes)


def _curve(graph: Graph, call: Any, output: ir.Var, quantisation: Quantisation) -> Layer:
    kind, low, high = _CURVES[str(operator_name(call))]
    limits = np.iinfo(dtype_of(output))
    fixed = Quantisation(2**-15, 0) if limits.bits == 16 else Quantisation((high - low) / 256, limits.min - low * 128)
    source, axes = _dequantised(graph, call.args[0]), range(len(shape_of(output)))
    # A much finer scale would show the steps of the fixed one.
    if quantisation.scale < fixed.scale / 2 or dtype_of(source.variable) != dtype_of(output):
        raise UnsupportedError(f"the result of {kind} must keep its type, with a scale of {fixed.scale / 2} or more")
    layer = Layer(kind, (source,), output, quantisation, inner=None if quantisation == fixed else fixed)
    if kind != "SOFTMAX":
        return layer
    return replace(layer, options={"beta": 1.0}, order=tuple(sorted(axes, key=axes[call.attrs.axis].__eq__)))


def _reshape(source: Activations, output: ir.Var) -> Layer:
    return Layer("RESHAPE", (source, Constant(np.array(shape_of(output), np.int32))), output, source.quantisation)


def _pad(call: Any, source: Activations, value: float, output: ir.Var) -> Layer:
    limits = np.iinfo(dtype_of(output))
    widths = np.array([int(width) for width in call.attrs.pad_width], np.int32).reshape(-1, 2)
    if call.attrs.pad_mode != "constant" or not limits.min <= value <= limits.max or widths.min() < 0:
        raise UnsupportedError("padding must add a constant of the tensor's type")
    return Layer("PAD", (source, Constant(widths)), output, source.quantisation, {"value": int(value)})


def _bounds(clip: Any) -> tuple[float, ...]:
    if not all(hasattr(bound, "value") for bound in clip.args[1:]):
        raise UnsupportedError("its bounds are not known at compile time")
    return tuple(float(bound.value) for bound in clip.args[1:])


def _clipped(graph: Graph, clip: Any, output: ir.Var) -> Layer:
    """A clip of integers. It may join the layer before it later, once its scale is known."""
    limits = np.iinfo(dtype_of(output))
    low, high = (int(np.clip(bound, limits.min, limits.max)) for bound in _bounds(clip))
    if low > high:
        raise UnsupportedError("its lower bound exceeds its upper bound")
    return Layer("CLIP", (_integers(graph, clip.args[0]),), output, options={"low": low, "high": high})
