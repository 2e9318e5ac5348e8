"""Fills idle MAC lanes. The NPU takes 8 input and 8 output channels at once, and some layers have only 1 to 4.

A *fold* reads neighbouring columns as the channels of one pixel, which in NHWC is a free reshape. A *gather* first
copies each patch of pixels into the channels of one, with a convolution of zeros and ones. Either way the layer's
kernel is rearranged to match, with zeros where it has no tap, so each output is the same sum as before.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npu_encode.codec.scales import RECORD_BYTES
from npu_encode.graph.editing import Graph, Layer
from npu_encode.graph.products import Axis, Product, add_convolution, add_exact_sums, products_of
from npu_encode.graph.purpose import Purpose

_LANES, _SUB_KERNEL_SIDE, _LARGEST_STRIDE, _LARGEST_DILATION = 8, 8, 3, 2
_KERNEL_BYTES, _KERNEL_CYCLES = 160, 400  # what one more kernel costs
_ZERO_BYTES = 0.15  # of a weight that is 0, when encoded
_LEAST_GAIN = 0.1  # of the layer's cycles


class _Form(NamedTuple):
    """A way to compute a layer."""

    axes: list[Axis]
    weights: np.ndarray
    gather: list[Axis] | None = None


def fill_lanes(graph: Graph, purpose: Purpose, may_gather: bool = True, may_repeat: bool = True) -> float:
    """A gather needs SRAM for its copy, and folding outputs repeats the weights."""
    gain = 0.0
    for layer, product in products_of(graph, purpose.untouched).items():
        if product.axes and min(product.x.shape[3], len(product.weights)) <= _LANES // 2:
            source, own = _as_convolution(product, purpose)
            depth, size = own.weights.shape[3], product.x.dtype.itemsize
            forms = [*_folds(own), *(_gathers(own) if may_gather else ())]
            forms = [form for form in forms if may_repeat or len(form.weights) == len(own.weights)]
            best = min(forms, key=lambda form: _cost(form, depth, size, purpose), default=None)
            now = own._replace(weights=product.weights.reshape(len(own.weights), *own.weights.shape[1:3], -1))
            saving = _cost(now, depth, size, purpose) - _cost(best or now, depth, size, purpose)
            if best and saving > _LEAST_GAIN * _cycles(now.axes, now.weights.shape, size, purpose):
                _replace(product, source, best)
                gain += saving
                _drop_if_unread(graph, layer.inputs[0], source)
    return gain / purpose.cycles


def _as_convolution(product: Product, purpose: Purpose) -> tuple[int, _Form]:
    """Returns the input before any PAD, and the layer as a full convolution of it. A single column becomes a row."""
    graph, source, axes, weights = product.layer.graph, product.layer.inputs[0], product.axes, product.weights
    if product.is_depthwise:
        depth = product.x.shape[3]
        weights = weights * np.eye(depth, dtype=weights.dtype).repeat(len(weights) // depth, axis=0)[:, None, None]
    if (pad := graph.writer(source)) and pad.position not in purpose.untouched and (margins := _margins(pad)):
        source = pad.inputs[0]
        axes = [a._replace(size=a.size - sum(m), before=a.before + m[0]) for a, m in zip(axes, margins, strict=True)]
    if axes[1].size == axes[1].outputs == 1:
        return source, _Form(axes[::-1], weights.swapaxes(1, 2))
    return source, _Form(axes, weights)


def _margins(layer: Layer) -> list[list[int]] | None:
    """Returns the rows and the columns that a PAD adds, if it does nothing else."""
    graph = layer.graph
    if layer.kind != "PAD" or (margins := graph.values(layer.inputs[1])) is None or margins[[0, 3]].any():
        return None
    x, y = graph.info(layer.inputs[0]), graph.info(layer.outputs[0])
    return margins[1:3].tolist() if (x.scale, x.zero_point) == (y.scale, y.zero_point) else None


def _drop_if_unread(graph: Graph, padded: int, source: int) -> None:
    if padded != source and not graph.readers(padded) and padded not in graph.outputs:
        graph.layers = [layer for layer in graph.layers if padded not in layer.outputs]


def _folds(own: _Form) -> Iterator[_Form]:
    (rows, columns), (outputs, height, _, depth) = own.axes, own.weights.shape
    for width in range(2, 2 * _LANES + 1):
        phases = math.lcm(width, columns.stride) // columns.stride  # outputs that become one pixel
        if columns.size % width or columns.outputs % phases or (phases > 1 and width % columns.stride):
            continue
        places = np.add.outer(np.arange(phases) * columns.stride, np.arange(columns.taps) * columns.dilation)
        taps, lanes = np.divmod(places - columns.before, width)
        before = -int(taps.min())
        weights = np.zeros((phases, outputs, height, taps.max() + before + 1, width, depth), own.weights.dtype)
        for phase, tap in np.ndindex(taps.shape):
            weights[phase, :, :, taps[phase, tap] + before, lanes[phase, tap]] = own.weights[:, :, tap]
        stride = max(columns.stride // width, 1)
        folded = Axis(columns.size // width, columns.outputs // phases, weights.shape[3], stride, 1, before)
        if _suit_the_npu([rows, folded]):
            yield _Form([rows, folded], weights.reshape(phases * outputs, height, folded.taps, width * depth))


def _gathers(own: _Form) -> Iterator[_Form]:
    outputs, height, width, depth = own.weights.shape
    for (first_y, then_y), (first_x, then_x) in itertools.product(*map(_in_two_steps, own.axes)):
        tall, wide = first_y.taps, first_x.taps
        if 1 < tall * wide <= 2 * _LANES // depth and _suit_the_npu([first_y, first_x, then_y, then_x]):
            margins = (0, 0), (0, tall * then_y.taps - height), (0, wide * then_x.taps - width), (0, 0)
            patches = np.pad(own.weights, margins).reshape(outputs, then_y.taps, tall, then_x.taps, wide, depth)
            weights = patches.swapaxes(2, 3).reshape(outputs, then_y.taps, then_x.taps, -1)
            yield _Form([then_y, then_x], weights, [first_y, first_x])


def _in_two_steps(axis: Axis) -> Iterator[tuple[Axis, Axis]]:
    """Yields a window that gathers, with one that slides over its results. Whatever the second pads is all padding."""
    yield Axis(axis.size, axis.size), axis
    for taps in range(2, axis.taps + 1) if axis.dilation == 1 else ():
        steps = -(-axis.taps // taps)
        if steps == 1 or not taps % axis.stride:
            dilation = taps // axis.stride if steps > 1 else 1
            skipped = max(-(-(axis.before - taps + 1) // axis.stride), 0)
            before = axis.before - skipped * axis.stride
            count = min(axis.outputs + (steps - 1) * dilation - skipped, (axis.size + before - 1) // axis.stride + 1)
            if before >= 0 and count > 0:
                first = Axis(axis.size, count, taps, axis.stride, 1, before)
                yield first, Axis(count, axis.outputs, steps, 1, dilation, skipped)


def _suit_the_npu(axes: list[Axis]) -> bool:
    """Vela folds a PAD into a convolution only if it is smaller than the window, and misjudges a lopsided one."""
    return all(
        axis.is_whole
        and max(axis.before, axis.after) < axis.reach
        and axis.stride <= _LARGEST_STRIDE
        and axis.dilation <= _LARGEST_DILATION
        and (axis.stride == 1 or axis.before <= Axis(axis.size, -(-axis.size // axis.stride), *axis[2:5]).after)
        for axis in axes
    )


def _cycles(axes: list[Axis], shape: tuple[int, ...], element_bytes: int, purpose: Purpose) -> float:
    """Estimates a convolution by the slower of the MACs and the output unit."""
    (micro_y, micro_x, micro_z), (outputs, *window, depth) = purpose.accelerator.micro_block, shape
    sides = [_SUB_KERNEL_SIDE // min(axis.dilation, _LARGEST_DILATION) for axis in axes]
    pieces = [[min(side, n - at) for at in range(0, n, side)] for n, side in zip(window, sides, strict=True)]
    by_part = sum(-(-tall * wide * element_bytes // 4) for tall, wide in itertools.product(*pieces))
    steps = min(by_part * -(-depth // _LANES), math.prod(window) * -(-depth * element_bytes // (4 * _LANES)))
    blocks = -(-axes[0].outputs // micro_y) * -(-axes[1].outputs // micro_x)
    return 4 * blocks * -(-outputs // (micro_z * purpose.accelerator.cores)) * max(steps, 2)


def _cost(form: _Form, depth: int, element_bytes: int, purpose: Purpose) -> float:
    """Counts flash as the cycles that it is worth."""
    cycles = _cycles(form.axes, form.weights.shape, element_bytes, purpose)
    size = np.count_nonzero(form.weights) + _ZERO_BYTES * form.weights.size + RECORD_BYTES * len(form.weights)
    if form.gather:
        lanes = form.weights.shape[3]
        shape = lanes, *(axis.taps for axis in form.gather), depth
        cycles += _cycles(form.gather, shape, element_bytes, purpose) + _KERNEL_CYCLES
        size += _KERNEL_BYTES + RECORD_BYTES * lanes
    return cycles + size * purpose.cycles_per_byte


def _replace(product: Product, source: int, form: _Form) -> None:
    old, graph, (outputs, _, _, lanes) = product.layer, product.layer.graph, form.weights.shape
    if form.gather:
        rows, columns = form.gather
        x = graph.reshaped(old, source, (1, rows.size, columns.size, product.x.shape[3]))
        source = graph.add_tensor(x, (1, rows.outputs, columns.outputs, lanes))
        add_exact_sums(old, x, source, form.gather, np.eye(lanes).reshape(lanes, rows.taps, columns.taps, -1))
    (rows, columns), [result] = form.axes, old.outputs
    x, shape = (
        graph.reshaped(old, source, (1, rows.size, columns.size, lanes)),
        (1, rows.outputs, columns.outputs, outputs),
    )
    y = result if shape == product.y.shape else graph.add_tensor(result, shape)
    layer = add_convolution(old, x, y, form.axes, old.options.fusedActivationFunction)
    layer.inputs += old.inputs[1:]
    new = Product(layer, product.weights, product.scales, product.biases)
    new.keep_outputs(np.arange(outputs) % len(product.weights))
    new.weights = form.weights
    new.store()
    if y != result:
        graph.add_reshape(old, y, result)
    graph.layers.remove(old)
