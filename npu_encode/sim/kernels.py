"""What each kind of kernel of Ethos-U55 and U65 computes, from its inputs' values to its output's."""

import numpy as np

from npu_encode.npu import operations as ops
from npu_encode.npu.scaling import rescale
from npu_encode.sim.arithmetic import INT32_RANGE, sigmoid, tanh
from npu_encode.sim.engine_kernels import compute_on_engine
from npu_encode.sim.operands import (
    CLIP_RANGES,
    Assumption,
    Operands,
    averages,
    convolve,
    looked_up,
    scaled_by_channel,
    surrounded,
    windows_of,
)


def compute(kernel: ops.Kernel, operands: Operands, assumed: set[Assumption]) -> np.ndarray:
    """The OFM, in its own type. What the result rests on is added to `assumed`."""
    if kernel.engine:
        return compute_on_engine(kernel, operands, assumed)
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
        a, b = ifm.astype(np.int64), second - kernel.ifm2.zero_point
        scaled = _binary(kernel, b, a, assumed) if kernel.reversed_operands else _binary(kernel, a, b, assumed)
    return _activate(kernel, scaled, operands.table, assumed).astype(kernel.ofm.dtype)


def _window_kernel(
    kernel: ops.WindowKernel, ifm: np.ndarray, operands: Operands, assumed: set[Assumption]
) -> np.ndarray:
    if isinstance(kernel, ops.Pooling):
        sums = _pool(kernel, ifm, assumed)
    else:
        assert operands.weights is not None
        sums = convolve(kernel, ifm, operands.weights)
    accumulator = kernel.shram.accumulator if kernel.shram else ops.Accumulator.INT40
    if accumulator is ops.Accumulator.FLOAT16:
        assumed.add(Assumption.FLOAT_ACCUMULATOR)
    elif sums.itemsize > 4 and np.abs(sums).max() >= 2 ** (31 if accumulator is ops.Accumulator.INT32 else 39):
        assumed.add(Assumption.ACCUMULATOR)
    if operands.records is not None:
        return scaled_by_channel(kernel, sums, operands)
    assert isinstance(kernel, ops.Pooling)
    if kernel.ofm_scale in (None, (1, 0)):
        return sums.astype(np.int64)
    assert kernel.ofm_scale is not None
    return rescale(sums, *kernel.ofm_scale, kernel.rounding)


def _pool(kernel: ops.Pooling, ifm: np.ndarray, assumed: set[Assumption]) -> np.ndarray:
    if kernel.mode is ops.PoolingMode.MAX:
        return windows_of(kernel, surrounded(kernel, ifm, INT32_RANGE[0])).max(axis=(2, 3))
    windows = windows_of(kernel, surrounded(kernel, ifm))
    if kernel.mode is ops.PoolingMode.SUM:
        return windows.sum(axis=(2, 3, 4), dtype=np.int64)[..., None]
    sums: np.ndarray = windows.sum(axis=(2, 3), dtype=np.int64)
    if not any(kernel.padding):
        return sums  # the scale holds the reciprocal of the window's area
    return averages(kernel, ifm, sums, assumed)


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
    dtype = CLIP_RANGES.get(kernel.clip_range, kernel.ofm.dtype)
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
    return looked_up(values, dtype, table, kernel.ofm.dtype)
