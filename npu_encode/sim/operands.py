"""What a kernel is given, and the steps that kernels of every family share."""

from collections.abc import Callable, Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np

from npu_encode.codec.scales import ScaleRecords
from npu_encode.npu import operations as ops
from npu_encode.npu.scaling import rescale

CLIP_RANGES = {ops.ClipRange.UINT8: "uint8", ops.ClipRange.INT8: "int8", ops.ClipRange.INT16: "int16"}
_FLOAT32_EXACT = 2**24


class Assumption(Enum):
    """Behaviour of the hardware that is not published, and what the simulator does in its place."""

    CURVE = "the NPU's table for int16 tanh and sigmoid is unpublished, so TFLite's was used"
    AVERAGE_TIE = "a padded average fell exactly between two values, and was rounded away from zero as in TFLite"
    ACCUMULATOR = "an accumulator overflowed, which the NPU does in an unknown way; the exact sum was used"
    FLOAT_ACCUMULATOR = "the NPU's 16-bit float accumulator is not modelled; exact sums were used"
    OVERFLOW = "a 32-bit result overflowed and was saturated; the NPU may wrap it instead"
    INDEX = "an index lay outside its tensor, and the nearest row was taken; the NPU may do otherwise"
    ZERO_DIVISOR = "a division by zero was taken to give 0; the NPU may do otherwise"
    SHIFT = "a shift lay outside 0..31, and was taken as the nearest amount within 0..63"


class Weights(NamedTuple):
    matrix: np.ndarray  # float32; kernel elements and input channels by output channels
    magnitudes: np.ndarray  # of each output channel's weights, added up

    @staticmethod
    def of(ohwi: np.ndarray) -> "Weights":
        flat = ohwi.reshape(len(ohwi), -1)
        return Weights(np.ascontiguousarray(flat.T, np.float32), np.abs(flat).sum(axis=1, dtype=np.int64))


# It is given a kernel's constants and its scaled sums, before any clamp or table, and returns those to go on with.
Tap = Callable[[Weights, ScaleRecords, np.ndarray], np.ndarray]


class Operands(NamedTuple):
    ifm: np.ndarray
    ifm2: np.ndarray | None = None
    weights: Weights | None = None
    records: ScaleRecords | None = None
    table: np.ndarray | None = None  # bytes
    sums: list[np.ndarray] | None = None  # one array, which is what the accumulators hold; a kernel replaces it
    tap: Tap | None = None


def scaled_by_channel(kernel: ops.Kernel, sums: np.ndarray, operands: Operands) -> np.ndarray:
    """Gives each channel its own bias and factor."""
    assert operands.records is not None
    bias, multiplier, shift = operands.records
    values = rescale(sums.astype(np.int64, copy=False) + bias, multiplier, shift, kernel.rounding)
    return operands.tap(operands.weights, operands.records, values) if operands.tap and operands.weights else values


def surrounded(kernel: ops.WindowKernel, ifm: np.ndarray, fill: int = 0) -> np.ndarray:
    """The IFM as the window sees it: upscaled, then padded."""
    height, width = ops.window_input_size(kernel.ofm, kernel.window, kernel.padding, ops.Upscale.NONE)
    if kernel.upscale is ops.Upscale.NEAREST:
        ifm = ifm.repeat(2, axis=0).repeat(2, axis=1)[:height, :width]
    elif kernel.upscale is ops.Upscale.ZEROS:
        ifm, sparse = np.zeros((height, width, ifm.shape[2]), ifm.dtype), ifm
        ifm[::2, ::2] = sparse
    if not any(kernel.padding):
        return ifm
    top, left, bottom, right = kernel.padding
    whole = np.full((top + height + bottom, left + width + right, ifm.shape[2]), fill, ifm.dtype)
    whole[top : top + height, left : left + width] = ifm
    return whole


def windows_of(kernel: ops.WindowKernel, padded: np.ndarray) -> np.ndarray:
    """A view: OFM rows, OFM columns, kernel rows, kernel columns, channels."""
    padded = np.ascontiguousarray(padded)
    window, (row, column, channel) = kernel.window, padded.strides
    shape = kernel.ofm.height, kernel.ofm.width, window.height, window.width, padded.shape[2]
    strides = (
        row * window.stride_y,
        column * window.stride_x,
        row * window.dilation_y,
        column * window.dilation_x,
        channel,
    )
    return np.ndarray(shape, padded.dtype, padded, 0, strides)


def _taps(windows: np.ndarray) -> Iterator[np.ndarray]:
    for row, column in np.ndindex(*windows.shape[2:4]):
        yield windows[:, :, row, column]


def convolve(kernel: ops.WindowKernel, ifm: np.ndarray, weights: Weights) -> np.ndarray:
    # Floats reach BLAS, and are exact as long as no sum can exceed their mantissa.
    bound = int(weights.magnitudes.max()) * max(int(ifm.max()), -int(ifm.min()))
    dtype = np.float32 if bound < _FLOAT32_EXACT else np.float64
    windows, matrix = (
        windows_of(kernel, surrounded(kernel, ifm.astype(dtype))),
        weights.matrix.astype(dtype, copy=False),
    )
    if isinstance(kernel, ops.Convolution):
        return (windows.reshape(-1, len(matrix)) @ matrix).reshape(kernel.ofm.shape)
    sums: np.ndarray = np.zeros(kernel.ofm.shape, dtype)
    for tap, factors in zip(_taps(windows), matrix, strict=True):
        sums += tap * factors
    return sums


def averages(kernel: ops.Pooling, ifm: np.ndarray, sums: np.ndarray, assumed: set[Assumption]) -> np.ndarray:
    """Divides each window's sum by the number of its elements that are no padding."""
    counts = np.maximum(windows_of(kernel, surrounded(kernel, np.ones_like(ifm[..., :1]))).sum(axis=(2, 3)), 1)
    if not kernel.engine and (2 * (np.abs(sums) % counts) == counts).any():
        assumed.add(Assumption.AVERAGE_TIE)
    return np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)


def looked_up(values: np.ndarray, index_type: str, table: np.ndarray, dtype: str) -> np.ndarray:
    """8-bit values pick one of 256 results. 16-bit ones interpolate between 512."""
    lowest, highest = ops.FULL_CLAMP[index_type]
    values -= lowest
    if highest - lowest == 255:
        return table.view(dtype)[values]
    base, slope = table.view("<i2").reshape(-1, 2).astype(np.int64).T
    fine = (base[values >> 7] << 7) + slope[values >> 7] * (values & 127)
    return fine if dtype == "int32" else (fine + 64 >> 7).clip(lowest, highest)
