"""Recovers the layers that have weights or a window: convolutions, fully connected layers and pooling."""

from typing import Any

import numpy as np
from tvm import ir

from npu_encode.target.graph import (
    Graph,
    Quantisation,
    QuantisedConstant,
    UnsupportedError,
    dtype_of,
    operator_name,
    shape_of,
)
from npu_encode.target.layers import Activations, Constant, Layer

_SAME, _VALID = 0, 1
_BIAS_TOLERANCE = 0.02  # of an output step, which is what LiteRT allows for a bias's scale


def _padding(call: Any, size: tuple[int, ...]) -> int | None:
    """TFLite's word for the call's padding, if it has one."""
    given = [int(margin) for margin in call.attrs.padding]
    axes = zip(shape_of(call.args[0])[1:3], size, call.attrs.strides, call.attrs.dilation, strict=True)
    totals = [max((length - 1) // step * step + (n - 1) * gap + 1 - length, 0) for length, n, step, gap in axes]
    same = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    return _VALID if not any(given) else _SAME if given == same else None


def _strides(call: Any, *layouts: str) -> dict[str, int]:
    if any(layout != "NHWC" for layout in layouts):
        raise UnsupportedError("its layout is not NHWC")
    return dict(zip(("strideH", "strideW"), map(int, call.attrs.strides), strict=True))


def pooling_layer(call: Any, source: Activations, output: ir.Var, quantisation: Quantisation | None) -> Layer:
    attrs = call.attrs
    options = _strides(call, attrs.layout, attrs.out_layout)
    height, width = map(int, attrs.pool_size)
    is_average, padding = operator_name(call) == "nn.avg_pool2d", _padding(call, (height, width))
    if attrs.ceil_mode or max(attrs.dilation) > 1 or padding is None:
        raise UnsupportedError("pooling must be undilated, round its size down, and pad as SAME or VALID")
    if is_average and attrs.count_include_pad and padding == _SAME:
        raise UnsupportedError("the NPU leaves padding out of an average")
    if (quantisation, dtype_of(output)) != (source.quantisation, dtype_of(source.variable)):
        raise UnsupportedError("pooling must keep its input's type, scale and zero point")
    options |= {"filterHeight": height, "filterWidth": width, "padding": padding}
    return Layer("AVERAGE_POOL_2D" if is_average else "MAX_POOL_2D", (source,), output, quantisation, options)


def weighted_layer(
    graph: Graph, call: Any, source: Activations, bias: Any, output: ir.Var, quantisation: Quantisation
) -> Layer:
    """`call` is a `conv2d` or a `matmul`, and `bias` what is added to its result, or None."""
    weights = graph.quantised_constant(call.args[1])
    if weights is None or weights.values.dtype.name != ("uint8" if dtype_of(output) == "uint8" else "int8"):
        raise UnsupportedError("its weights are no quantised constant of 8 bits, signed as its output is")
    margins: Any = None
    if operator_name(call) == "matmul":
        if weights.values.ndim != 2:
            raise UnsupportedError("its weights are no matrix")
        kind, axis, weights = "FULLY_CONNECTED", 0, weights.rearranged(np.transpose)
        options: dict[str, Any] = {"keepNumDims": len(shape_of(output)) != 2}
    else:
        kind, axis, weights, options = _convolution(call, weights)
        if options["padding"] is None:
            options["padding"], margins = _VALID, tuple(map(int, call.attrs.padding))
    scales, zero_points = weights.along(axis)
    assert source.quantisation is not None
    sum_scales, channels = source.quantisation.scale * scales.astype(np.float64), weights.values.shape[axis]
    biases = np.zeros(channels) if bias is None else _biases(graph, bias, sum_scales, channels, quantisation)
    operands = (
        source,
        Constant(weights.values, scales, zero_points, axis),
        Constant(
            biases.astype(np.int64 if dtype_of(output) == "int16" and _is_wide(graph, bias) else np.int32), sum_scales
        ),
    )
    return Layer(kind, operands, output, quantisation, options, margins=margins)


def _is_wide(graph: Graph, bias: Any) -> bool:
    """The type of the bias decides how TFLite rounds an int16 layer."""
    constant = None if bias is None else graph.quantised_constant(bias)
    return constant is None or constant.values.dtype == np.int64


def _convolution(call: Any, weights: QuantisedConstant) -> tuple[str, int, QuantisedConstant, dict[str, Any]]:
    """The operator, the axis of its weights' output channels, the weights in its order, and its options."""
    attrs = call.attrs
    options: dict[str, Any] = _strides(call, attrs.data_layout, attrs.out_layout)
    if sorted(attrs.kernel_layout) != sorted("OHWI"):
        raise UnsupportedError(f"its weights have the layout {attrs.kernel_layout}")
    ohwi = weights.rearranged(lambda array: array.transpose([attrs.kernel_layout.index(axis) for axis in "OHWI"]))
    channels, height, width, depth = ohwi.values.shape
    options |= zip(("dilationHFactor", "dilationWFactor"), map(int, attrs.dilation), strict=True)
    options["padding"] = _padding(call, (height, width))
    if attrs.groups == 1:
        return "CONV_2D", 0, ohwi, options
    if depth != 1:
        raise UnsupportedError("it is grouped, but not depthwise")
    options["depthMultiplier"] = channels // attrs.groups
    return "DEPTHWISE_CONV_2D", 3, ohwi.rearranged(lambda array: array.swapaxes(0, 3)), options


def _biases(graph: Graph, bias: Any, sum_scales: np.ndarray, channels: int, result: Quantisation) -> np.ndarray:
    constant = graph.quantised_constant(bias)
    if constant is None or constant.values.size != channels or constant.values.shape[-1:] != (channels,):
        raise UnsupportedError("its bias is no quantised constant with a value for each channel")
    values, scales = constant.values.ravel().astype(np.int64) - constant.zero_points.ravel(), constant.scales.ravel()
    if not np.allclose(values * scales, values * sum_scales, rtol=1e-4, atol=_BIAS_TOLERANCE * result.scale):
        raise UnsupportedError("its bias's scale is not the product of the input's and the weights'")
    return values
