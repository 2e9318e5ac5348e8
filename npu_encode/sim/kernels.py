"""What each kind of kernel computes, from its inputs' values to its output's."""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np

from npu_encode.codec.scales import ScaleRecords
from npu_encode.npu import operations as ops
from npu_encode.sim.arithmetic import INT32_RANGE, rescale, sigmoid, tanh

_FLOAT32_EXACT = 2**24
_CLIP_RANGES = {ops.ClipRange.UINT8: "uint8", ops.ClipRange.INT8: "int8", ops.ClipRange.INT16: "int16"}


class Assumption(Enum):
    """Behaviour of the hardware that is not published, and what the simulator does in its place."""

    CURVE = "the NPU's table for int16 tanh and sigmoid is unpublished, so TFLite's was used"
    AVERAGE_TIE = "a padded average fell exactly between two values, and was rounded away from zero as in TFLite"
    ACCUMULATOR = "an accumulator overflowed, which the NPU does in an unknown way; the exact sum was used"
    FLOAT_ACCUMULATOR = "the NPU's 16-bit float accumulator is not modelled; exact sums were used"
    OVERFLOW = "a 32-bit result overflowed and was saturated; the NPU may wrap it instead"
    SHIFT = "a shift lay outside 0..31, and was taken as the nearest amount within 0..63"


class Weights(NamedTuple):
    matrix: np.ndarray  # float32; kernel elements and input channels by output channels
    largest_sum: int  # of one output channel's magnitudes

    @staticmethod
    def of(ohwi: np.ndarray) -> "Weights":
        flat = ohwi.reshape(len(ohwi), -1)
        return Weights(np.ascontiguousarray(flat.T, np.float32), int(np.abs(flat).sum(axis=1, dtype=np.int64).max()))


class Operands(NamedTuple):
    ifm: np.ndarray
    ifm2: np.ndarray | None = None
    weights: Weights | None = None
    records: ScaleRecords | None = None
    table: np.ndarray | None = None  # bytes


def compute(kernel: ops.Kernel, operands: Operands, assumed: set[Assumption]) -> np.ndarray:
    """The OFM, in its own type. What the result rests on is added to `assumed`."""
    height, width, depth = ops.needed_ifm_shape(kernel)
    ifm: np.ndarray = operands.ifm[:height, :width, :depth].astype(
        np.int64 if kernel.ifm.element_bytes == 4 else np.int32
    )
    ifm -= kernel.ifm.zero_point
    if isinstance(kernel, ops.WindowKernel):
        scaled = _window_kernel(kernel, ifm, operands, assumed)
    elif isinstance(kernel, ops.Unary):
        scaled = _unary(kernel, ifm.astype(np.int64))
    else:
        assert isinstance(kernel, ops.Binary)
        second = np.array(kernel.scalar if operands.ifm2 is None else operands.ifm2, np.int64, ndmin=3)
        pair = ifm.astype(np.int64), second - kernel.ifm2.zero_point
        scaled = _binary(kernel, *(pair[::-1] if kernel.reversed_operands else pair), assumed)
    return _activate(kernel, scaled, operands.table, assumed).astype(kernel.ofm.dtype)


def _surrounded(kernel: ops.WindowKernel, ifm: np.ndarray, fill: int = 0) -> np.ndarray:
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
    surrounded = np.full((top + height + bottom, left + width + right, ifm.shape[2]), fill, ifm.dtype)
    surrounded[top : top + height, left : left + width] = ifm
    return surrounded


def _windows(kernel: ops.WindowKernel, surrounded: np.ndarray) -> np.ndarray:
    """A view: OFM rows, OFM columns, kernel rows, kernel columns, channels."""
    surrounded = np.ascontiguousarray(surrounded)
    window, (row, column, channel) = kernel.window, surrounded.strides
    shape = kernel.ofm.height, kernel.ofm.width, window.height, window.width, surrounded.shape[2]
    strides = (
        row * window.stride_y,
        column * window.stride_x,
        row * window.dilation_y,
        column * window.dilation_x,
        channel,
    )
    return np.ndarray(shape, surrounded.dtype, surrounded, 0, strides)


def _taps(windows: np.ndarray) -> Iterator[np.ndarray]:
    for row, column in np.ndindex(*windows.shape[2:4]):
        yield windows[:, :, row, column]


def _window_kernel(
    kernel: ops.WindowKernel, ifm: np.ndarray, operands: Operands, assumed: set[Assumption]
) -> np.ndarray:
    if isinstance(kernel, ops.Pooling):
        sums = _pool(kernel, ifm, assumed)
    else:
        assert operands.weights is not None
        sums = _convolve(kernel, ifm, operands.weights)
    accumulator = kernel.shram.accumulator if kernel.shram else ops.Accumulator.INT40
    if accumulator is ops.Accumulator.FLOAT16:
        assumed.add(Assumption.FLOAT_ACCUMULATOR)
    elif sums.itemsize > 4 and np.abs(sums).max() >= 2 ** (31 if accumulator is ops.Accumulator.INT32 else 39):
        assumed.add(Assumption.ACCUMULATOR)
    if operands.records is not None:
        bias, multiplier, shift = operands.records
        return rescale(sums.astype(np.int64) + bias, multiplier, shift, kernel.rounding)
    assert isinstance(kernel, ops.Pooling)
    if kernel.ofm_scale in (None, (1, 0)):
        return sums.astype(np.int64)
    assert kernel.ofm_scale is not None
    return rescale(sums, *kernel.ofm_scale, kernel.rounding)


def _convolve(kernel: ops.WindowKernel, ifm: np.ndarray, weights: Weights) -> np.ndarray:
    # Floats reach BLAS, and are exact as long as no sum can exceed their mantissa.
    bound = weights.largest_sum * max(int(ifm.max()), -int(ifm.min()))
    dtype = np.float32 if bound < _FLOAT32_EXACT else np.float64
    windows, matrix = _windows(kernel, _surrounded(kernel, ifm.astype(dtype))), weights.matrix.astype(dtype, copy=False)
    if isinstance(kernel, ops.Convolution):
        return (windows.reshape(-1, len(matrix)) @ matrix).reshape(kernel.ofm.shape)
    sums = np.zeros(kernel.ofm.shape, dtype)
    for tap, factors in zip(_taps(windows), matrix, strict=True):
        sums += tap * factors
    return sums


def _pool(kernel: ops.Pooling, ifm: np.ndarray, assumed: set[Assumption]) -> np.ndarray:
    if kernel.mode is ops.PoolingMode.MAX:
        return _windows(kernel, _surrounded(kernel, ifm, INT32_RANGE[0])).max(axis=(2, 3))
    windows = _windows(kernel, _surrounded(kernel, ifm))
    if kernel.mode is ops.PoolingMode.SUM:
        return windows.sum(axis=(2, 3, 4), dtype=np.int64)[..., None]
    sums: np.ndarray = windows.sum(axis=(2, 3), dtype=np.int64)
    if not any(kernel.padding):
        return sums  # the scale holds the reciprocal of the window's area
    counts = np.maximum(_windows(kernel, _surrounded(kernel, np.ones_like(ifm[..., :1]))).sum(axis=(2, 3)), 1)
    if (2 * (np.abs(sums) % counts) == counts).any():
        assumed.add(Assumption.AVERAGE_TIE)
    return np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)


def _output_scaled(kernel: ops.Unary | ops.Binary, values: np.ndarray) -> np.ndarray:
    assert kernel.ofm_scale is not None
    multiplier, shift = kernel.ofm_scale
    is_wide = 4 in (kernel.ifm.element_bytes, kernel.ofm.element_bytes)
    return rescale(values, 1 if is_wide else multiplier, shift, kernel.rounding)


def _unary(kernel: ops.Unary, ifm: np.ndarray) -> np.ndarray:
    if kernel.mode is ops.UnaryMode.CLZ:
        return np.where(ifm < 0, 0, 32 - np.frexp(ifm)[1]).astype(np.int64)
    if kernel.mode is ops.UnaryMode.ABS:
        return _output_scaled(kernel, np.abs(ifm))
    return np.where(ifm < 0, _output_scaled(kernel, ifm), ifm)


def _binary(kernel: ops.Binary, a: np.ndarray, b: np.ndarray, assumed: set[Assumption]) -> np.ndarray:
    mode = kernel.mode
    if mode is ops.BinaryMode.MUL:
        return _output_scaled(kernel, a * b)
    if mode in (ops.BinaryMode.MIN, ops.BinaryMode.MAX):
        return np.minimum(a, b) if mode is ops.BinaryMode.MIN else np.maximum(a, b)
    if mode in (ops.BinaryMode.SHL, ops.BinaryMode.SHR):
        a, b = np.broadcast_arrays(a, b)
        if b.min() < 0 or b.max() > 31:
            assumed.add(Assumption.SHIFT)
        if mode is ops.BinaryMode.SHL:
            return a << np.clip(b, 0, 31)
        return rescale(a.reshape(1, -1), np.ones(a.size), np.clip(b, 0, 63).ravel(), kernel.rounding).reshape(a.shape)
    assert kernel.operand_scales is not None
    scaled, multiplier, shift, b_multiplier = kernel.operand_scales
    if scaled is ops.ScaledOperand.BOTH:
        if kernel.ifm.element_bytes < 4:
            a, b = a * (multiplier & 0xFFFF), b * (b_multiplier & 0xFFFF)
    else:
        # TFLite shifts both operands up, then scales the larger by exactly one half.
        headroom = 20 if kernel.ifm.element_bytes == 1 else 15
        if scaled is ops.ScaledOperand.A:
            a, b = rescale(a, multiplier, shift, kernel.ifm_rounding, headroom), b << headroom - 1
        else:
            a, b = a << headroom - 1, rescale(b, multiplier, shift, kernel.ifm_rounding, headroom)
    return _output_scaled(kernel, a + b if mode is ops.BinaryMode.ADD else a - b)


def _activate(kernel: ops.Kernel, values: np.ndarray, table: np.ndarray | None, assumed: set[Assumption]) -> np.ndarray:
    function, low, high = kernel.activation
    if function in ops.CURVES:
        assumed.add(Assumption.CURVE)
        values = (tanh if function is ops.Function.TANH else sigmoid)(values)
    dtype = _CLIP_RANGES.get(kernel.clip_range, kernel.ofm.dtype)
    if dtype == "int32" and table is None:
        # Neither the zero point nor the clamp applies: Vela's old core leaves stale ones here in every softmax.
        if values.min() < INT32_RANGE[0] or values.max() > INT32_RANGE[1]:
            assumed.add(Assumption.OVERFLOW)
        return values.clip(*INT32_RANGE)
    values += kernel.ofm.zero_point
    lowest, highest = ops.FULL_CLAMP[dtype]
    np.minimum(np.maximum(values, max(low, lowest), out=values), min(high, highest), out=values)
    if table is None:
        return values
    values -= lowest
    if highest - lowest == 255:
        return table.view(kernel.ofm.dtype)[values]
    base, slope = table.view("<i2").reshape(-1, 2).astype(np.int64).T
    fine = (base[values >> 7] << 7) + slope[values >> 7] * (values & 127)
    return fine if kernel.ofm.dtype == "int32" else (fine + 64 >> 7).clip(lowest, highest)
