"""Sliding windows over batches of feature maps, which are float32 arrays of samples, rows, columns and channels."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu_encode.jit import compiled
from npu_encode.layers.sliding import Axis


def _padded(x: np.ndarray, axes: list[Axis], fill: float = 0) -> np.ndarray:
    margins = [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)]
    return np.pad(x, margins, constant_values=fill) if np.any(margins) else x


def windows(x: np.ndarray, axes: list[Axis], fill: float = 0) -> np.ndarray:
    """Returns a view by sample, output row, output column, window row, window column and channel."""
    rows, columns = axes
    by_rows = sliding_window_view(_padded(x, axes, fill), rows.reach, axis=1)
    view = sliding_window_view(by_rows, columns.reach, axis=2)
    view = view[:, :: rows.stride, :: columns.stride, :, :: rows.dilation, :: columns.dilation]
    return np.moveaxis(view[:, : rows.outputs, : columns.outputs], 3, 5)


def convolve(x: np.ndarray, weights: np.ndarray, axes: list[Axis]) -> np.ndarray:
    """Returns the sums of a convolution with any number of groups. `weights` are ordered as a `Product`'s."""
    (rows, columns), (outputs, *_, depth) = axes, weights.shape
    groups = x.shape[3] // depth
    if depth == 1 and groups > 1:
        sums = np.zeros((len(x), rows.outputs, columns.outputs, outputs), np.float32)
        x = np.ascontiguousarray(_padded(x if outputs == groups else x.repeat(outputs // groups, 3), axes))
        taps = np.ascontiguousarray(np.moveaxis(weights[..., 0], 0, 2))
        _add_depthwise(sums, x, taps, rows.stride, columns.stride, rows.dilation, columns.dilation)
        return sums
    parts = [
        patches.reshape(-1, own[0].size) @ own.reshape(len(own), -1).T
        for patches, own in zip(np.split(windows(x, axes), groups, 5), np.split(weights, groups), strict=True)
    ]
    return (np.concatenate(parts, 1) if groups > 1 else parts[0]).reshape(len(x), rows.outputs, columns.outputs, -1)


@compiled(nogil=True)
def _add_depthwise(
    sums: np.ndarray, x: np.ndarray, taps: np.ndarray, down: int, across: int, row_gap: int, column_gap: int
) -> None:
    for sample, row, column in np.ndindex(sums.shape[:3]):
        total = sums[sample, row, column]
        for i, j in np.ndindex(taps.shape[:2]):
            values, tap = x[sample, row * down + i * row_gap, column * across + j * column_gap], taps[i, j]
            for channel in range(len(total)):
                total[channel] += values[channel] * tap[channel]
