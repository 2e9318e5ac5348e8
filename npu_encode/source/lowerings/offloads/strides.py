"""Strides beyond the NPU's 3. Vela leaves them to the CPU, or makes a kernel for each pixel of the output."""

import copy
import itertools

import numpy as np

from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.containers.tflite.schema import schema
from npu_encode.errors import InputError
from npu_encode.graph.editing import Layer
from npu_encode.graph.products import Product, axes_of, read_product
from npu_encode.layers.sliding import Axis
from npu_encode.layers.views import unclamped
from npu_encode.npu import operations as ops
from npu_encode.sim.cpu.quantised import is_quantised, sum_factors
from npu_encode.source.lowerings.lowering import Work
from npu_encode.source.lowerings.offloads.offload import Layers, offload
from npu_encode.source.routines.moving import add_movement

_LONGEST = 3
_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")


def _is_wide(layer: Layer) -> bool:
    return max(getattr(layer.options, name, 0) for name in ("strideH", "strideW")) > _LONGEST


def _dense_convolution(layer: Layer) -> Layers:
    product = read_product(layer) if layer.kind == "CONV_2D" and _is_wide(layer) else None
    return [layer] if product and product.groups == 1 else []


def _fold(layers: Layers, work: Work) -> None:
    """The columns of each stride become the channels of one pixel, which moves no byte. Each row gets a kernel."""
    [layer] = layers
    product = read_product(layer)
    assert product
    (rows, columns), x, [y] = product.axes, layer.inputs[0], layer.outputs
    weights, fold, depth = _undilated(product), 1, product.x.shape[3]
    if columns.stride > _LONGEST:
        fold, taps = columns.stride, -(-columns.reach // columns.stride)
        reach = columns.reach if taps == 1 else taps * fold
        x = _with_margins(layer, x, columns.before, (columns.outputs - 1) * fold + reach)
        weights = np.pad(weights, [(0, 0), (0, 0), (0, reach - columns.reach), (0, 0)])
        weights = weights.reshape(len(weights), rows.reach, taps, -1)
        columns = Axis(columns.outputs + taps - 1, columns.outputs, taps)
    routine, width = work.routine(layer, [x], [y]), layer.graph.info(x).shape[2]
    factors = np.broadcast_to(sum_factors(product.x, product.scales, product.y, False), len(weights))
    height = 1 if rows.stride > _LONGEST else rows.outputs
    for image, first in itertools.product(range(product.x.shape[0]), range(0, rows.outputs, height)):
        top = first * rows.stride - rows.before
        bottom = top + (height - 1) * rows.stride + rows.reach
        used_width = (columns.outputs - 1) * columns.stride + columns.reach - columns.before - columns.after
        read = min(bottom, rows.size) - max(top, 0), used_width, weights.shape[3]
        written = height, columns.outputs, len(weights)
        kernel = ops.Convolution(
            ifm=routine.view(x, (image * rows.size + max(top, 0)) * width * depth, read, (width * depth, fold * depth)),
            ofm=routine.view(y, (image * rows.outputs + first) * columns.outputs * len(weights), written),
            window=ops.Window(columns.reach, rows.reach, columns.stride, rows.stride if height > 1 else 1),
            padding=ops.Padding(max(-top, 0), columns.before, max(bottom - rows.size, 0), columns.after),
            activation=unclamped(product.y.dtype.name),
            weights=(),
        )
        routine.add_convolution(layer, kernel, weights, product.biases, factors)


def _undilated(product: Product) -> np.ndarray:
    rows, columns = product.axes
    weights = np.zeros((len(product.weights), rows.reach, columns.reach, product.weights.shape[3]), np.int16)
    weights[:, :: rows.dilation, :: columns.dilation] = product.weights
    return weights


def _with_margins(layer: Layer, x: int, before: int, width: int) -> int:
    """Returns the tensor with so many more columns at its left, and with at least this width."""
    graph, shape = layer.graph, layer.graph.info(x).shape
    after = max(width - before - shape[2], 0)
    if not before and not after:
        return x
    margins = graph.add_integers([(0, 0), (0, 0), (before, after), (0, 0)])
    padded = graph.add_tensor(x, (*shape[:2], before + shape[2] + after, shape[3]))
    graph.insert(layer, "PAD", [x, margins], [padded], builtin_options("PadOptions"))
    return padded


def _window_axes(layer: Layer) -> list[Axis]:
    if layer.kind in _POOLS and layer.inputs and layer.outputs:
        tensors = [layer.graph.tensors[each] for each in (layer.inputs[0], layer.outputs[0])]
        is_understood = all(is_quantised(each) and len(each.shape) == 4 for each in tensors)
        return axes_of(layer, (layer.options.filterHeight, layer.options.filterWidth)) if is_understood else []
    product = read_product(layer)
    return product.axes if product else []


def _other_window(layer: Layer) -> Layers:
    return [layer] if _is_wide(layer) and _window_axes(layer) and not _dense_convolution(layer) else []


def _finer(axis: Axis, is_padded: bool) -> Axis:
    """Returns the longest stride that has all of the axis's windows among its own."""
    for stride in range(_LONGEST, 0, -1):
        outputs = -(-(axis.size if is_padded else axis.size - axis.reach + 1) // stride)
        finer = axis._replace(outputs=outputs, stride=stride, before=0)
        finer = finer._replace(before=finer.after // 2)
        if axis.stride % stride == 0 and finer.before >= axis.before and (finer.before - axis.before) % stride == 0:
            return finer
    raise InputError("no shorter stride has its windows")


def _thin_out(layers: Layers, work: Work) -> None:
    """It runs with a stride that divides its own, and only some of the results are kept."""
    [layer] = layers
    graph, [y], axes, options = layer.graph, layer.outputs, _window_axes(layer), copy.copy(layer.options)
    finer = [_finer(axis, options.padding == schema.Padding.SAME) for axis in axes]
    options.strideH, options.strideW = (axis.stride for axis in finer)
    images, _, _, depth = graph.info(y).shape
    every = graph.add_tensor(y, shape := (images, finer[0].outputs, finer[1].outputs, depth))
    graph.insert(layer, layer.kind, layer.inputs, [every], options)
    rows, columns = (
        (new.before - old.before + old.stride * np.arange(old.outputs)) // new.stride
        for old, new in zip(axes, finer, strict=True)
    )
    add_movement(layer, every, y, np.arange(np.prod(shape)).reshape(shape)[:, rows][:, :, columns], work)


FOLDED_STRIDES = offload("reads its columns as channels", _dense_convolution, _fold, lambda _layers: True)
THINNED_STRIDES = offload("has a shorter stride and is thinned out", _other_window, _thin_out, lambda _layers: True)
