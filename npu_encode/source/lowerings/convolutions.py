"""Turns special convolutions into plain ones with the same sums, whose weights are 0 where those have no tap."""

import numpy as np

from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.graph.editing import Layer
from npu_encode.graph.products import Product, read_product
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
    """Replaces a depthwise or grouped layer, and returns the new one."""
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
