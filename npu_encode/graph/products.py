"""Convolutions and fully connected layers as plain arrays, which a lowering can read and write back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.containers.tflite.schema import indices, schema
from npu_encode.graph.editing import Layer
from npu_encode.layers.sliding import Axis
from npu_encode.sim.cpu.quantised import fused_activation, is_quantised, multipliers_of, sum_factors

KINDS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def axes_of(layer: Layer, taps: Sequence[int], dilations: Sequence[int] = (1, 1)) -> list[Axis]:
    """Returns how the window of a convolution or a pooling slides along the rows and along the columns."""
    x, y = (layer.graph.info(tensor).shape[1:3] for tensor in (layer.inputs[0], layer.outputs[0]))
    axes = map(Axis, x, y, taps, (layer.options.strideH, layer.options.strideW), dilations)
    return [axis._replace(before=axis.after // 2) for axis in axes]


@dataclass
class Product:
    layer: Layer
    weights: np.ndarray  # outputs, rows, columns, inputs, less their zero point; a depthwise layer has one input
    scales: np.ndarray  # one, or one for each output
    biases: np.ndarray

    @property
    def x(self) -> TensorInfo:
        return self.layer.graph.info(self.layer.inputs[0])

    @property
    def y(self) -> TensorInfo:
        return self.layer.graph.info(self.layer.outputs[0])

    @property
    def is_depthwise(self) -> bool:
        return self.layer.kind == "DEPTHWISE_CONV_2D"

    @property
    def groups(self) -> int:
        """Into how many parts the input's channels fall, each with outputs of its own."""
        return 1 if self.layer.kind == "FULLY_CONNECTED" else max(self.x.shape[3] // int(self.weights.shape[3]), 1)

    @property
    def axes(self) -> list[Axis]:
        """Rows and columns. A fully connected layer has neither."""
        if self.layer.kind == "FULLY_CONNECTED":
            return []
        options = self.layer.options
        return axes_of(self.layer, self.weights.shape[1:3], (options.dilationHFactor, options.dilationWFactor))

    @property
    def is_padded(self) -> bool:
        return any(axis.after for axis in self.axes)

    @property
    def factors(self) -> np.ndarray:
        """For each output, the exact value of the multiplier and the shift with which TFLite scales its sums."""
        bias = self.layer.input(2)
        bias_type = (
            getattr(self.layer.options, "quantizedBiasType", 0) if bias is None else self.layer.graph.tensors[bias].type
        )
        is_wide = self.x.dtype == np.int16 and bias_type != schema.TensorType.INT32
        multipliers, shifts = multipliers_of(sum_factors(self.x, self.scales, self.y, not self.axes), is_wide)
        return np.broadcast_to(np.ldexp(multipliers, -shifts), len(self.weights))

    def in_file_order(self, weights: np.ndarray) -> np.ndarray:
        return weights.transpose(3, 1, 2, 0) if self.is_depthwise else weights if self.axes else weights[:, 0, 0]

    def store(self) -> None:
        """Gives the layer these constants, as new tensors."""
        layer, graph = self.layer, self.layer.graph
        old, bias = graph.info(layer.inputs[1]), layer.input(2)
        values = self.in_file_order(self.weights + old.zero_point).astype(old.dtype)
        weights = graph.add_constant(values, self.scales, old.zero_point, 3 * self.is_depthwise)
        biases = self.biases.astype(np.int32 if bias is None else graph.info(bias).dtype)
        layer.inputs = [layer.inputs[0], weights, graph.add_constant(biases, self.scales * np.float32(self.x.scale))]


def read_product(layer: Layer) -> Product | None:
    """Returns None unless the layer is a quantised convolution or fully connected layer with constant 8-bit weights."""
    if layer.kind not in KINDS or layer.input(1) is None or not layer.outputs:
        return None
    graph, (x, kernel), bias = layer.graph, layer.inputs[:2], layer.input(2)
    values, quantisation = graph.values(kernel), graph.tensors[kernel].quantization
    if values is None or not all(is_quantised(graph.tensors[tensor]) for tensor in (x, kernel, layer.outputs[0])):
        return None
    is_dense, (ifm, ofm) = layer.kind == "FULLY_CONNECTED", map(graph.info, (x, layer.outputs[0]))
    if values.ndim != (2 if is_dense else 4) or values.itemsize > 1 or not values.size or not (ifm.shape and ofm.shape):
        return None
    weights = values.astype(np.int16) - np.int16(graph.info(kernel).zero_point)
    weights = (
        weights[:, None, None] if is_dense else weights.transpose(3, 1, 2, 0) if "DEPTH" in layer.kind else weights
    )
    biases = np.zeros(len(weights), np.int32) if bias is None else graph.values(bias)
    if biases is None or biases.shape != (len(weights),):
        return None
    product = Product(layer, weights, np.asarray(quantisation.scale), biases.astype(np.int64))
    is_understood = (
        ofm.shape[-1] == len(weights)
        and len(product.scales) in (1, len(weights))
        and len(set(indices(quantisation.zeroPoint))) <= 1
        and fused_activation(layer.operator) is not None
        and not getattr(layer.options, "weightsFormat", 0)
    )
    return product if is_understood and (is_dense or _has_window(product)) else None


def _has_window(product: Product) -> bool:
    x, options = product.x.shape, product.layer.options
    if len(x) != 4 or len(product.y.shape) != 4 or not hasattr(options, "dilationHFactor"):
        return False
    if min(options.strideH, options.strideW, options.dilationHFactor, options.dilationWFactor) < 1:
        return False
    return not x[3] % product.weights.shape[3] and not len(product.weights) % product.groups


def add_convolution(before: Layer, x: int, y: int, axes: list[Axis], activation: int = 0) -> Layer:
    """Inserts a CONV_2D that has no constants yet. Vela folds the PAD before it into the NPU's own padding."""
    graph, (rows, columns) = before.graph, axes
    margins = [(0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)]
    is_same = all(a.outputs == -(-a.size // a.stride) and a.before == (a.before + a.after) // 2 for a in axes)
    if not is_same and np.any(margins):
        padded = graph.add_tensor(x, np.add(graph.info(x).shape, np.sum(margins, axis=1)).tolist())
        graph.insert(before, "PAD", [x, graph.add_integers(margins)], [padded], builtin_options("PadOptions"))
        x = padded
    options: Any = builtin_options("Conv2DOptions", strideH=rows.stride, strideW=columns.stride)
    options.dilationHFactor, options.dilationWFactor = rows.dilation, columns.dilation
    options.padding = schema.Padding.SAME if is_same else schema.Padding.VALID
    options.fusedActivationFunction = activation
    return graph.insert(before, "CONV_2D", [x], [y], options)


def add_exact_sums(before: Layer, x: int, y: int, axes: list[Axis], factors: np.ndarray, bias: int = 0) -> None:
    """Inserts a convolution that adds up steps of `x`, times small whole `factors`, as so many steps of `y`."""
    graph, info = before.graph, before.graph.info(x)
    zero_point, scale = 128 * (info.dtype == np.uint8), graph.info(y).scale / info.scale
    weights = graph.add_constant((factors + zero_point).astype(np.uint8 if zero_point else np.int8), scale, zero_point)
    biases = np.full(len(factors), bias, np.int64 if info.dtype == np.int16 else np.int32)
    add_convolution(before, x, y, axes).inputs += [weights, graph.add_constant(biases, graph.info(y).scale)]
