"""Turns special convolutions into plain ones with the same sums."""

import numpy as np

from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.containers.tflite.schema import schema
from npu_encode.graph.editing import Layer
from npu_encode.graph.products import Product, add_convolution, read_product
from npu_encode.layers.sliding import Axis
from npu_encode.source.lowerings.lowering import Lowering, Risk, by_layer, one_by_one
from npu_encode.vela.options import VelaOptions

_SLIDING = ("padding", "strideH", "strideW", "dilationHFactor", "dilationWFactor", "fusedActivationFunction")


def _grouped(layer: Layer) -> Product | None:
    """Returns a layer whose outputs see only some channels, unless it is a depthwise one of the NPU's own kind."""
    product = read_product(layer)
    if not product or not product.axes or (layer.input(2) is None and product.x.dtype == np.int16):
        return None
    is_native = product.is_depthwise and len(product.weights) == product.x.shape[3]
    return product if (product.is_depthwise or product.groups > 1) and not is_native else None


def _risk(layer: Layer, options: VelaOptions) -> Risk | None:
    if not (product := _grouped(layer)):
        return None
    before = layer.graph.writer(layer.inputs[0])
    is_spoilt = product.x.dtype == np.uint8 or bool(before and before.kind in ("SLICE", "STRIDED_SLICE", "SPLIT"))
    is_copied = product.is_depthwise and product.groups > 1 and not options.uses_old_core  # channel by channel
    return Risk.LIKELY if is_copied and is_spoilt else Risk.UNKNOWN


def as_plain_convolution(layer: Layer) -> Layer:
    """Replaces a depthwise or grouped layer, and returns the new one. Its weights are 0 for other groups."""
    if not (product := read_product(layer)):
        return layer
    outputs, rows, columns, depth = product.weights.shape
    weights = np.zeros((outputs, rows, columns, product.groups, depth), product.weights.dtype)
    weights[np.arange(outputs), :, :, np.arange(outputs) * product.groups // outputs] = product.weights
    options = builtin_options("Conv2DOptions", **{name: getattr(layer.options, name) for name in _SLIDING})
    plain = layer.graph.insert(layer, "CONV_2D", layer.inputs, layer.outputs, options)
    Product(plain, weights.reshape(outputs, rows, columns, -1), product.scales, product.biases).store()
    layer.graph.remove(layer)
    return plain


PLAIN_CONVOLUTION = Lowering(
    "it may spoil the copies of its input's channels",
    "is a plain convolution",
    by_layer(_risk),
    one_by_one(as_plain_convolution),
)


def _transposed_risk(layer: Layer, options: VelaOptions) -> Risk | None:
    if layer.kind != "TRANSPOSE_CONV" or (layer.options.strideH, layer.options.strideW) != (1, 1):
        return None
    if layer.graph.values(layer.inputs[1]) is None or layer.input(3) is None:
        return None
    return Risk.LIKELY if options.uses_old_core else Risk.UNKNOWN


def _with_mirrored_kernel(layer: Layer) -> None:
    """With a stride of 1, a transposed convolution is a plain one whose kernel and padding are turned around."""
    graph, (_, kernel, x, bias), [y] = layer.graph, layer.inputs[:4], layer.outputs
    weights, is_same = np.asarray(graph.values(kernel)), layer.options.padding == schema.Padding.SAME
    axes = [
        Axis(graph.info(x).shape[axis], graph.info(y).shape[axis], taps, before=taps // 2 if is_same else taps - 1)
        for axis, taps in enumerate(weights.shape[1:3], 1)
    ]
    mirrored = graph.add_tensor(kernel, content=weights[:, ::-1, ::-1].tobytes())
    add_convolution(layer, x, y, axes, layer.options.fusedActivationFunction).inputs += [mirrored, bias]
    graph.remove(layer)


MIRRORED_KERNEL = Lowering(
    "its old core gets a stride of 1 wrong",
    "is a plain convolution",
    by_layer(_transposed_risk),
    one_by_one(_with_mirrored_kernel),
)
