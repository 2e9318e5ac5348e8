"""Rewrites the uint8 layers that an NPU may leave to the CPU, since TFLite Micro has their kernels only for int8."""

from dataclasses import replace

import numpy as np

from npu_encode.frontend.graph import dtype_of
from npu_encode.frontend.layers import Constant, Layer

_LONGEST_STRIDE, _LONGEST_WINDOW, _LONGEST_PADDED_AVERAGE = 3, 64, 8  # that every NPU takes
_LARGEST_WEIGHT = 127


def may_stay_on_the_cpu(layer: Layer) -> bool:
    if dtype_of(layer.output) != "uint8" or "strideH" not in layer.options:
        return False
    options, weights = layer.options, layer.weights
    sizes = weights.values.shape[1:3] if weights else (options["filterHeight"], options["filterWidth"])
    gaps = options.get("dilationHFactor", 1), options.get("dilationWFactor", 1)
    reach = max((size - 1) * gap + 1 for size, gap in zip(sizes, gaps, strict=True))
    longest = _LONGEST_PADDED_AVERAGE if layer.kind == "AVERAGE_POOL_2D" else _LONGEST_WINDOW
    return max(options["strideH"], options["strideW"]) > _LONGEST_STRIDE or reach > longest


def with_signed_weights(layer: Layer, depth: int) -> Layer:
    """Returns the same sums from int8 weights without a zero point, for an input of `depth` channels.

    Weights that do not fit are divided among several copies of the input.
    """
    source, _, bias = layer.operands
    assert layer.weights
    values, scale, zero_point, axis = layer.weights
    steps = values.astype(np.int16) - np.asarray(zero_point, np.int16).ravel()[0]
    copies = max(-(-int(np.abs(steps).max()) // _LARGEST_WEIGHT), 1)
    if copies == 1:
        return replace(layer, operands=(source, Constant(steps.astype(np.int8), scale, 0, axis), bias))
    steps = steps.swapaxes(0, axis)
    outputs, groups = len(steps), depth // steps.shape[3]
    own_group = np.arange(outputs)[:, None] * groups // outputs == np.arange(depth) // steps.shape[3]
    whole = np.tile(steps, groups) * own_group[:, None, None]
    shares = np.concatenate([(whole + number) // copies for number in range(copies)], axis=3).astype(np.int8)
    options = {name: value for name, value in layer.options.items() if name != "depthMultiplier"}
    kind = layer.kind.removeprefix("DEPTHWISE_")
    return replace(layer, kind=kind, operands=(source, Constant(shares, scale), bias), options=options, copies=copies)
