"""Moves the elements of one tensor into another, in whichever way takes the NPU least."""

import math

import numpy as np

from npu_encode.errors import InputError
from npu_encode.graph.editing import Layer
from npu_encode.graph.products import add_exact_sums
from npu_encode.layers.sliding import Axis
from npu_encode.layers.strided import box_count, boxes_of, independent_axes, kernel_boxes
from npu_encode.layers.views import copy_of
from npu_encode.sim.cpu.quantised import is_quantised
from npu_encode.source.lowerings.lowering import Work

_SHORTEST_RUN = 8  # of channels, that a copy moves at a good rate
_MOST_PICKED = 1 << 18  # weights of a convolution that picks channels
_FEW_KERNELS = 12  # beyond which two passes may be smaller than one
_MOST_BOXES = 4096


def add_movement(before: Layer, x: int, y: int, positions: np.ndarray, work: Work) -> None:
    """`positions` has, for each element of `y`, where `x` has it. Raises `InputError` if there is no way."""
    graph, flat = before.graph, positions.ravel()
    source, result = graph.info(x), graph.info(y)
    if (source.dtype, source.scale, source.zero_point) != (result.dtype, result.scale, result.zero_point):
        raise InputError("its input and its output are quantised differently")
    if source.dtype.itemsize > 2 or not flat.size:
        raise InputError(f"it moves {source.dtype.name}")
    if source.size_bytes == result.size_bytes and (flat == np.arange(flat.size)).all():
        graph.add_reshape(before, x, y)
    elif (channels := _picked_channels(flat, source.shape)) is not None and is_quantised(graph.tensors[x]):
        _add_pick(before, x, y, channels)
    elif period := _period_for_two_passes(flat):
        rows = flat.reshape(-1, period)
        starts, which = np.unique(rows[:, 0], return_inverse=True)
        between = graph.add_tensor(x, (len(starts), period))
        add_movement(before, x, between, starts[:, None] + rows[0] - rows[0, 0], work)
        add_movement(before, between, y, which[:, None] * period + np.arange(period), work)
    else:
        _add_copies(before, x, y, flat, work)


def _picked_channels(flat: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    """Returns the channels that every pixel keeps, unless they lie in runs that a copy moves as fast."""
    depth, pixels = shape[-1] if shape else 1, math.prod(shape[:-1])
    if flat.size % pixels or pixels == 1:
        return None
    rows = flat.reshape(pixels, -1) - depth * np.arange(pixels)[:, None]
    channels = rows[0]
    if channels.max() >= depth or not (rows == channels).all() or depth * len(channels) > _MOST_PICKED:
        return None
    runs = 1 + np.count_nonzero(np.diff(channels) != 1)
    return channels if runs > 1 and len(channels) < _SHORTEST_RUN * runs else None


def _add_pick(before: Layer, x: int, y: int, channels: np.ndarray) -> None:
    """It is a convolution whose weights are zeros and ones."""
    graph, shape = before.graph, before.graph.info(x).shape
    width = shape[-2] if len(shape) > 1 else 1
    height, depth = math.prod(shape[:-1]) // width, shape[-1]
    is_in_shape = graph.info(y).shape == (1, height, width, len(channels))
    picked = y if is_in_shape else graph.add_tensor(y, (1, height, width, len(channels)))
    factors = np.eye(depth, dtype=np.int16)[channels][:, None, None]
    pixels = graph.reshaped(before, x, (1, height, width, depth))
    add_exact_sums(before, pixels, picked, [Axis(height, height), Axis(width, width)], factors)
    if not is_in_shape:
        graph.add_reshape(before, picked, y)


def _period_for_two_passes(flat: np.ndarray) -> int | None:
    """One pass needs a kernel for each combination of irregular rows and columns, and two only one for each."""
    axes = independent_axes(flat)
    counts = [box_count([each]) for each in axes]
    totals = {cut: math.prod(counts[:cut]) + math.prod(counts[cut:]) for cut in range(1, len(axes))}
    cut = min(totals, key=lambda each: (totals[each], each), default=0)
    if not cut or math.prod(counts) <= max(_FEW_KERNELS, 2 * totals[cut]):
        return None
    return math.prod(map(len, axes[cut:]))


def _add_copies(before: Layer, x: int, y: int, flat: np.ndarray, work: Work) -> None:
    axes = independent_axes(flat)
    if box_count(axes) > _MOST_BOXES:
        raise InputError("its indices are too irregular")
    routine = work.routine(before, [x], [y])
    for box in (each for whole in boxes_of(axes, int(flat[0])) for each in kernel_boxes(whole)):
        shape, source_steps, target_steps = zip(*box.steps, strict=True)
        ifm, ofm = routine.view(x, box.source, shape, source_steps), routine.view(y, box.target, shape, target_steps)
        routine.add(copy_of(ifm, ofm))
