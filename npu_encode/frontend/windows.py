"""Recovers the layers that have weights or a window: convolutions, fully connected layers and pooling."""

from dataclasses import replace
from typing import Any

import numpy as np
from tvm import ir

from npu_encode.frontend.graph import (
    Graph,
    Quantisation,
    QuantisedConstant,
    UnsupportedError,
    dtype_of,
    operator_name,
    shape_of,
)
from npu_encode.frontend.layers import Activations, Constant, Layer, Order
from npu_encode.frontend.operands import require_same_type

_SAME, _VALID = 0, 1
_BIAS_TOLERANCE = 0.02  # of an output step, which is what LiteRT allows for a bias's scale


def _order(call: Any, layout: str) -> Order:
    """Returns the order of the axes that makes the call's input and result NHWC."""
    if layout != call.attrs.out_layout or sorted(layout) != sorted("NHWC"):
        raise UnsupportedError(f"it goes from the layout {layout} to {call.attrs.out_layout}")
    return tuple(map(layout.index, "NHWC"))


def _sliding(call: Any, size: tuple[int, int], order: Order) -> tuple[dict[str, Any], Any]:
    """Returns the strides and TFLite's word for the padding, and the margins if it has no word for them."""
    before, after, same = [int(margin) for margin in call.attrs.padding][:2], [], []
    for n, axis in enumerate(order[1:3]):
        length, step = shape_of(call.args[0])[axis], int(call.attrs.strides[n])
        reach = (size[n] - 1) * int(call.attrs.dilation[n]) + 1
        after.append(max((shape_of(call)[axis] - 1) * step + reach - before[n] - length, 0))  # as far as it is read
        total = max((length - 1) // step * step + reach - length, 0)
        same.append((before[n], after[n], shape_of(call)[axis]) == (total // 2, total - total // 2, -(-length // step)))
    options: dict[str, Any] = dict(zip(("strideH", "strideW"), map(int, call.attrs.strides), strict=True))
    if not any(before + after) or not all(same):
        return options | {"padding": _VALID}, (*before, *after) if any(before + after) else None
    return options | {"padding": _SAME}, None


def pooling_layer(call: Any, source: Activations, output: ir.Var, quantisation: Quantisation | None) -> Layer:
    attrs, order = call.attrs, _order(call, call.attrs.layout)
    height, width = map(int, attrs.pool_size)
    options, margins = _sliding(call, (height, width), order)
    is_rescaled = (quantisation, dtype_of(output)) != (source.quantisation, dtype_of(source.variable))
    if max(attrs.dilation) > 1:
        raise UnsupportedError("pooling must be undilated")
    is_average, is_padded = operator_name(call) == "nn.avg_pool2d", bool(margins) or options["padding"] == _SAME
    if is_average and (attrs.count_include_pad if is_padded else is_rescaled):
        if not quantisation or dtype_of(output) != dtype_of(source.variable) or (is_padded and attrs.ceil_mode):
            raise UnsupportedError("such an average must be dequantised, keep its type, and round its size down")
        return replace(_evenly_weighted(source, output, quantisation, (height, width), order, options), margins=margins)
    if is_average and margins:
        raise UnsupportedError("an average that leaves its padding out must pad as SAME")
    options |= {"filterHeight": height, "filterWidth": width}
    kind, inner = "AVERAGE_POOL_2D" if is_average else "MAX_POOL_2D", source.quantisation if is_rescaled else None
    return Layer(kind, (source,), output, quantisation, options, margins=margins, order=order, inner=inner)


def _evenly_weighted(
    source: Activations, output: ir.Var, result: Quantisation, size: tuple[int, int], order: Order, options: Any
) -> Layer:
    """An average as a depthwise layer, which counts its padding, and rounds only once if the scale changes."""
    assert source.quantisation is not None
    channels, scale = shape_of(output)[order[3]], 1 / (size[0] * size[1])
    biases = np.zeros(channels, np.int64 if dtype_of(output) == "int16" else np.int32)
    # As uint8 with the middle for a zero point, they suit a model of either type.
    zero_point, dtype = (128, np.uint8) if dtype_of(output) == "uint8" else (0, np.int8)
    weights = Constant(np.full((1, *size, channels), zero_point + 1, dtype), scale, zero_point, 3)
    operands = source, weights, Constant(biases, source.quantisation.scale * scale)
    return Layer("DEPTHWISE_CONV_2D", operands, output, result, options | {"depthMultiplier": 1}, order=order)


def weighted_layer(
    graph: Graph, call: Any, source: Activations, bias: Any, output: ir.Var, quantisation: Quantisation
) -> Layer:
    """`call` is a convolution or a `matmul`, and `bias` what is added to its result, or None."""
    weights = graph.quantised_constant(call.args[1])
    if weights is None or weights.values.dtype.name not in ("int8", "uint8"):
        raise UnsupportedError("its weights are no quantised constant of 8 bits")
    require_same_type(source, output)
    if weights.values.dtype == np.uint8 and (weights.per_channel or dtype_of(output) != "uint8"):
        weights = weights._replace(values=(weights.values ^ 128).view(np.int8), zero_points=weights.zero_points ^ 128)
    if weights.values.dtype == np.int8 and weights.zero_points.any():
        raise UnsupportedError("its weights are not symmetric, which only uint8 with one scale for all may be")
    margins: Any = None
    picks: tuple[range, ...] = ()
    if operator_name(call) == "matmul":
        if weights.values.ndim != 2:
            raise UnsupportedError("its weights are no matrix")
        kind, axis, order, weights = "FULLY_CONNECTED", 0, None, weights.rearranged(np.transpose)
        options: dict[str, Any] = {"keepNumDims": len(shape_of(output)) != 2}
    elif operator_name(call) == "nn.conv2d_transpose":
        kind, axis, order = "TRANSPOSE_CONV", 0, _order(call, call.attrs.data_layout)
        weights, options, picks = _transposed(call, weights, order)
    else:
        order = _order(call, call.attrs.data_layout)
        kind, axis, weights, options = _convolution(call, weights)
        sliding, margins = _sliding(call, weights.values.shape[1:3], order)
        options |= sliding
    scales, zero_points = weights.along(axis)
    assert source.quantisation is not None
    sum_scales, shape = source.quantisation.scale * scales.astype(np.float64), [1] * len(shape_of(output))
    shape[order[3] if order else -1] = weights.values.shape[axis]
    biases = np.zeros(max(shape)) if bias is None else _biases(graph, bias, sum_scales, shape, quantisation)
    stored = Constant(weights.values, scales, zero_points, axis)
    if dtype_of(output) != "int16":
        stored, biases = _with_room_for_sums(stored, biases)
    bias_type = np.int64 if dtype_of(output) == "int16" and _is_wide(graph, bias) else np.int32
    operands = (
        source,
        stored,
        Constant(biases.astype(bias_type), source.quantisation.scale * stored.scale.astype(float)),
    )
    return Layer(kind, operands, output, quantisation, options, margins=margins, order=order, picks=picks)


def _with_room_for_sums(weights: Constant, biases: np.ndarray) -> tuple[Constant, np.ndarray]:
    """Makes a channel coarser where its bias and its sum could overflow 32 bits together.

    ONNX Runtime gives a nearly dead channel the largest bias that fits. Its weights then hardly count.
    """
    rows = np.moveaxis(weights.values, weights.axis, 0).reshape(len(biases), -1)
    sums = 255 * np.abs(rows.astype(np.int64) - weights.zero_point[:, None]).sum(axis=1)
    is_tight = (np.abs(biases) + sums >= 2**31) & (np.abs(biases) > np.minimum(sums, 2**30))
    if not is_tight.any():
        return weights, biases
    if weights.values.dtype != np.int8:
        raise UnsupportedError("its bias leaves its sums no room in 32 bits, and its weights have only one scale")
    factors = np.where(is_tight, 2 ** np.ceil(np.log2(np.maximum(np.abs(biases), 1) / 2**29)), 1)
    spread = factors.reshape([-1 if axis == weights.axis else 1 for axis in range(weights.values.ndim)])
    values = np.round(weights.values / spread).astype(np.int8)
    return Constant(values, weights.scale * factors, 0, weights.axis), np.round(biases / factors)


def _is_wide(graph: Graph, bias: Any) -> bool:
    """The type of the bias decides how TFLite rounds an int16 layer."""
    constant = None if bias is None else graph.quantised_constant(bias)
    return constant is None or constant.values.dtype == np.int64


def _as_ohwi(weights: QuantisedConstant, layout: str) -> QuantisedConstant:
    if sorted(layout) != sorted("OHWI"):
        raise UnsupportedError(f"its weights have the layout {layout}")
    return weights.rearranged(lambda array: array.transpose([layout.index(axis) for axis in "OHWI"]))


def _convolution(call: Any, weights: QuantisedConstant) -> tuple[str, int, QuantisedConstant, dict[str, Any]]:
    """The operator, the axis of its weights' output channels, the weights in its order, and its options."""
    attrs = call.attrs
    ohwi = _as_ohwi(weights, attrs.kernel_layout)
    channels, _, _, depth = ohwi.values.shape
    options = dict(zip(("dilationHFactor", "dilationWFactor"), map(int, attrs.dilation), strict=True))
    if attrs.groups == 1 or depth != 1:
        return "CONV_2D", 0, ohwi, options
    options["depthMultiplier"] = channels // attrs.groups
    return "DEPTHWISE_CONV_2D", 3, ohwi.rearranged(lambda array: array.swapaxes(0, 3)), options


def _transposed(
    call: Any, weights: QuantisedConstant, order: Order
) -> tuple[QuantisedConstant, dict[str, Any], tuple[range, ...]]:
    """Returns OHWI weights without groups or dilation, the options, and which of all outputs are wanted."""
    attrs, (gap_h, gap_w) = call.attrs, map(int, call.attrs.dilation)
    ohwi = _as_ohwi(weights, attrs.kernel_layout)
    (per_group, height, width, depth), groups = ohwi.values.shape, int(attrs.groups)
    given, made = ([shape_of(each)[axis] for axis in order] for each in (call.args[0], call))
    starts, strides = [0, *map(int, list(attrs.padding)[:2]), 0], list(map(int, attrs.strides))
    if min(starts) < 0:
        raise UnsupportedError("its padding is negative")
    reach = (height - 1) * gap_h + 1, (width - 1) * gap_w + 1
    # Taps of zero at the end let the inputs reach every output.
    sizes = [
        max(reach[n], step, starts[n + 1] + made[n + 1] - (given[n + 1] - 1) * step) for n, step in enumerate(strides)
    ]
    shape = (groups * per_group, *sizes, depth)
    scales, zero_points = (
        np.broadcast_to(np.resize(each, shape[0])[:, None, None, None], shape) for each in ohwi.along(0)
    )
    values = zero_points.astype(ohwi.values.dtype)
    for group, inputs in enumerate(np.split(np.arange(depth), groups)):
        own = values[group * per_group : (group + 1) * per_group, : reach[0] : gap_h, : reach[1] : gap_w]
        own[..., inputs] = ohwi.values[..., inputs]
    picks = tuple(range(start, start + length) for start, length in zip(starts, made, strict=True))
    options = {"strideH": strides[0], "strideW": strides[1], "padding": _VALID}
    return QuantisedConstant(values, scales, zero_points, weights.per_channel), options, picks


def _biases(graph: Graph, bias: Any, sum_scales: np.ndarray, shape: list[int], result: Quantisation) -> np.ndarray:
    """Returns the bias in steps of the sums. `shape` is that of a value for each channel."""
    quantised = graph.quantised_constant(bias)
    given = graph.constant(bias) if quantised is None else quantised.values
    if given is None or list(np.array(given, ndmin=len(shape)).shape) != shape:
        raise UnsupportedError("its bias is no constant with a value for each channel")
    if quantised is None:
        return np.round(given.ravel() / sum_scales)
    values, scales = given.ravel().astype(np.int64) - quantised.zero_points.ravel(), quantised.scales.ravel()
    is_own = np.allclose(values * scales, values * sum_scales, rtol=1e-4, atol=_BIAS_TOLERANCE * result.scale)
    return values if is_own else np.round(values * scales / sum_scales)
