"""Other forms of a convolution, which give the same sums and keep more of the MACs' lanes busy.

The NPU takes 8 input and 8 output channels at once, and some layers have only 1 to 4. A *fold* reads neighbouring
columns as the channels of one pixel, which in NHWC moves no byte, and an *unfold* does the reverse. A *gather* first
copies each patch of pixels into the channels of one, with a convolution of zeros and ones. The weights are rearranged
to match, with zeros where the window has no tap.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npu_encode.layers.sliding import Axis
from npu_encode.npu.operations import Block

LANES, _SUB_KERNEL_SIDE, _LARGEST_STRIDE, _LARGEST_DILATION = 8, 8, 3, 2


class Form(NamedTuple):
    axes: list[Axis]
    weights: np.ndarray  # OHWI
    gather: list[Axis] | None = None


def folds(own: Form) -> Iterator[Form]:
    (rows, columns), (outputs, height, _, depth) = own.axes, own.weights.shape
    for width in range(2, 2 * LANES + 1):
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
            yield Form([rows, folded], weights.reshape(phases * outputs, height, folded.taps, width * depth))


def gathers(own: Form) -> Iterator[Form]:
    outputs, height, width, depth = own.weights.shape
    for (first_y, then_y), (first_x, then_x) in itertools.product(*map(_in_two_steps, own.axes)):
        tall, wide = first_y.taps, first_x.taps
        if 1 < tall * wide <= 2 * LANES // depth and _suit_the_npu([first_y, first_x, then_y, then_x]):
            margins = (0, 0), (0, tall * then_y.taps - height), (0, wide * then_x.taps - width), (0, 0)
            patches = np.pad(own.weights, margins).reshape(outputs, then_y.taps, tall, then_x.taps, wide, depth)
            weights = patches.swapaxes(2, 3).reshape(outputs, then_y.taps, then_x.taps, -1)
            yield Form([then_y, then_x], weights, [first_y, first_x])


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


def unfolds(own: Form) -> Iterator[Form]:
    """The MACs take a window four taps at a time. With twice the taps and half the depth, fewer may be left over."""
    (rows, columns), (outputs, height, _, depth) = own.axes, own.weights.shape
    size, _, taps, stride, dilation, before = columns
    unfolded = Axis(2 * size, columns.outputs, 2 * taps, 2 * stride, 1, 2 * before)
    if not depth % (2 * LANES) and dilation == 1 and _suit_the_npu([rows, unfolded]):
        yield Form([rows, unfolded], own.weights.reshape(outputs, height, 2 * taps, depth // 2))


def _suit_the_npu(axes: list[Axis]) -> bool:
    """These are the limits of Vela's own convolutions."""
    return all(
        max(axis.before, axis.after) < axis.reach
        and axis.stride <= _LARGEST_STRIDE
        and axis.dilation <= _LARGEST_DILATION
        for axis in axes
    )


def rough_cycles(axes: list[Axis], shape: tuple[int, ...], element_bytes: int, micro_block: Block) -> float:
    """Estimates a convolution by the slower of the MACs and the output unit."""
    (micro_y, micro_x, micro_z), (outputs, *window, depth) = micro_block, shape
    sides = [_SUB_KERNEL_SIDE // min(axis.dilation, _LARGEST_DILATION) for axis in axes]
    pieces = [[min(side, n - at) for at in range(0, n, side)] for n, side in zip(window, sides, strict=True)]
    by_part = sum(-(-tall * wide * element_bytes // 4) for tall, wide in itertools.product(*pieces))
    steps = min(by_part * -(-depth // LANES), math.prod(window) * -(-depth * element_bytes // (4 * LANES)))
    blocks = -(-axes[0].outputs // micro_y) * -(-axes[1].outputs // micro_x)
    return 4 * blocks * -(-outputs // micro_z) * max(steps, 2)
