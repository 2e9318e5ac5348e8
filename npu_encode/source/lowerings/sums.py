"""Turns a SUM into a convolution with weights of 1.

The reference adds up the steps from the zero point, and scales them as a convolution does. Vela's own form rounds once
instead of twice, and sums over only one of several axes.
"""

import math
from itertools import groupby

import numpy as np

from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.containers.tflite.schema import schema
from npu_encode.graph.editing import Layer
from npu_encode.sim.cpu.quantised import is_quantised
from npu_encode.source.lowerings.lowering import Lowering, Risk, by_layer, one_by_one
from npu_encode.vela.options import VelaOptions

_LONGEST_KERNEL = 64  # along one axis


def _summed_axes(layer: Layer) -> set[int] | None:
    """Returns None unless the layer is a quantised SUM over constant axes."""
    graph = layer.graph
    if layer.kind != "SUM" or len(layer.inputs) != 2 or (axes := graph.values(layer.inputs[1])) is None:
        return None
    if not all(is_quantised(graph.tensors[tensor]) for tensor in (layer.inputs[0], *layer.outputs)):
        return None
    x = graph.info(layer.inputs[0])
    return {int(axis) % len(x.shape) for axis in axes.ravel()} if x.shape and x.size_bytes else None


def is_inexact_sum(layer: Layer) -> bool:
    """With a factor of a half or more, the reference rounds only once too."""
    if (axes := _summed_axes(layer)) is None:
        return False
    x, y = layer.graph.info(layer.inputs[0]), layer.graph.info(layer.outputs[0])
    return len(axes) > 1 or x.scale / y.scale < 0.5


def _risk(layer: Layer, options: VelaOptions) -> Risk | None:
    if _summed_axes(layer) is None:
        return None
    # The old core leaves every SUM to the CPU.
    return Risk.CERTAIN if is_inexact_sum(layer) and not options.uses_old_core else Risk.UNKNOWN


def _as_convolution(layer: Layer) -> None:
    graph, x, axes = layer.graph, layer.inputs[0], _summed_axes(layer) or set()
    sizes = [(axis in axes, size) for axis, size in enumerate(graph.info(x).shape) if size > 1]
    runs = [(is_summed, [size for _, size in own]) for is_summed, own in groupby(sizes, lambda each: each[0])]
    summed = [number for number, (is_summed, _) in enumerate(runs) if is_summed]
    lengths = [math.prod(own) for _, own in runs]
    count = math.prod(lengths[number] for number in summed)
    kept = math.prod(lengths) // count
    if len(summed) == 1 and summed[0] < len(runs) - 1 and (window := _window(count, math.prod(lengths[: summed[0]]))):
        depth = lengths[-1]
        _convolve(layer, x, (1, window[0] * kept // depth, window[1], depth), (1, *window, depth))
        return
    if summed not in ([], [len(runs) - 1]):
        order = sorted(range(len(runs)), key=summed.__contains__)
        x, before = graph.add_tensor(x, [lengths[number] for number in order]), graph.reshaped(layer, x, lengths)
        graph.insert(layer, "TRANSPOSE", [before, graph.add_integers(order)], [x], builtin_options("TransposeOptions"))
    columns = max(size for size in range(1, math.isqrt(kept) + 1) if kept % size == 0)
    _convolve(layer, x, (1, kept // columns, columns, count), None)


def _window(count: int, rows: int) -> tuple[int, int] | None:
    """Returns the rows and the columns of a kernel that covers so many pixels, for each of some rows of results."""
    heights = range(1, (math.isqrt(count) if rows == 1 else 1) + 1)
    height = max(each for each in heights if count % each == 0 and each <= _LONGEST_KERNEL)
    return (height, count // height) if count <= _LONGEST_KERNEL**2 else None


def _convolve(layer: Layer, x: int, shape: tuple[int, ...], depthwise: tuple[int, ...] | None) -> None:
    """Replaces the layer with one that reads `x` in this shape. `depthwise` has the shape of such a kernel."""
    graph, [result], info = layer.graph, layer.outputs, layer.graph.info(x)
    kernel = depthwise or (1, 1, 1, shape[3])
    depth, is_unsigned = shape[3] if depthwise else 1, info.dtype == np.uint8
    weights = graph.add_constant(np.ones(kernel, np.uint8 if is_unsigned else np.int8), 1.0, 0, 3 if depthwise else 0)
    biases = graph.add_constant(np.zeros(depth, np.int32), info.scale)
    sums = graph.add_tensor(result, (1, shape[1] - kernel[1] + 1, shape[2] - kernel[2] + 1, depth))
    sliding = {"padding": schema.Padding.VALID, "strideH": 1, "strideW": 1}
    if depthwise:
        kind, options = "DEPTHWISE_CONV_2D", builtin_options("DepthwiseConv2DOptions", depthMultiplier=1, **sliding)
    else:
        kind, options = "CONV_2D", builtin_options("Conv2DOptions", **sliding)
    graph.insert(layer, kind, [graph.reshaped(layer, x, shape), weights, biases], [sums], options)
    graph.add_reshape(layer, sums, result)
    graph.remove(layer)


SUM_BY_CONVOLUTION = Lowering(
    "it would round in another way, or miss an axis", "is a convolution", by_layer(_risk), one_by_one(_as_convolution)
)
