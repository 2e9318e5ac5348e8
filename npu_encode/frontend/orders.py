"""Lets layers work on tensors whose axes lie in another order, so that an NCHW graph is transposed only at its edge."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npu_encode.frontend.graph import shape_of
from npu_encode.frontend.layers import Constant, Layer, Order

_REDUCTIONS = ("MEAN", "REDUCE_MAX")


def natural(rank: int) -> Order:
    return tuple(range(rank))


def arranged(shape: Sequence[int], order: Order) -> list[int]:
    return [shape[axis] for axis in order]


def is_same_memory(shape: Sequence[int], first: Order, second: Order) -> bool:
    """Axes of length 1 may stand anywhere."""
    return [axis for axis in first if shape[axis] > 1] == [axis for axis in second if shape[axis] > 1]


def reading_order(layer: Layer, own: Sequence[Order]) -> Order | None:
    """Returns the order in which a layer reads its inputs, given those that they have. None is each one's natural."""
    rank = len(shape_of(layer.inputs[0].variable if layer.kind in _REDUCTIONS else layer.output))
    if layer.kind == "SOFTMAX":
        return tuple(sorted(own[0], key=layer.axes.__contains__))
    if layer.kind == "SLICE" and rank == 4 and layer.picks[own[0][-1]].step != 1 == layer.picks[1].step:
        return 0, 2, 3, 1  # the NPU takes steps only along rows and columns
    if layer.order or layer.kind in ("RESHAPE", "FULLY_CONNECTED") or any(len(each) != rank for each in own):
        return layer.order
    return next((each for each in own if each != natural(rank)), None)


def in_order(layer: Layer, order: Order) -> tuple[Layer, Order]:
    """Returns the layer as it must be for inputs in this order, and the order of its result."""
    axes = sorted(order.index(axis) for axis in layer.axes)
    if layer.kind in _REDUCTIONS:
        left = [axis for axis in order if layer.options["keepDims"] or axis not in layer.axes]
        operands = (layer.operands[0], Constant(np.array(axes, np.int32)))
        return replace(layer, operands=operands), tuple(map(sorted(left).index, left))
    if layer.kind == "SLICE":
        return replace(layer, picks=tuple(layer.picks[axis] for axis in order)), order
    if layer.kind in ("PAD", "MIRROR_PAD"):
        source, widths = layer.operands
        assert isinstance(widths, Constant)
        return replace(layer, operands=(source, Constant(widths.values[list(order)]))), order
    if layer.kind == "CONCATENATION":
        layer = replace(layer, options={"axis": axes[0]})
    if layer.kind in ("ADD", "SUB", "MUL", "CONCATENATION") and order != natural(len(order)):
        turned = (_transposed(each, order) if isinstance(each, Constant) else each for each in layer.operands)
        return replace(layer, operands=tuple(turned)), order
    return layer, order


def _transposed(constant: Constant, order: Order) -> Constant:
    return constant._replace(values=np.array(constant.values, ndmin=len(order)).transpose(order))


def reshaped_order(old: Sequence[int], order: Order, new: Sequence[int]) -> Order | None:
    """Returns the order that a tensor has after a reshape which moves no byte, if it can be one."""
    if is_same_memory(old, order, natural(len(old))):
        return natural(len(new))
    places = np.arange(math.prod(old)).reshape(arranged(old, order)).transpose(np.argsort(order)).reshape(new)
    steps = [int(places.take(1, axis).flat[0]) if length > 1 else 0 for axis, length in enumerate(new)]
    long_axes = iter(sorted((axis for axis, step in enumerate(steps) if step), key=steps.__getitem__, reverse=True))
    likely = (0, *range(2, len(new)), 1)[: len(new)]  # channels come last, and an axis of length 1 may stand anywhere
    found = tuple(next(long_axes) if steps[axis] else axis for axis in likely)
    return found if (np.diff(places.transpose(found).ravel()) == 1).all() else None


def for_flattened(layer: Layer, shape: Sequence[int], order: Order) -> Layer:
    """Returns a fully connected layer for an input that was flattened in this order. Only its weights move."""
    source, weights, bias = layer.operands
    assert isinstance(weights, Constant)
    columns = np.arange(weights.values.shape[1]).reshape(1, *shape[1:]).transpose(order).ravel()
    return replace(layer, operands=(source, weights._replace(values=weights.values[:, columns]), bias))
