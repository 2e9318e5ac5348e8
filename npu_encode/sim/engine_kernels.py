"""What each kind of kernel of Ethos-U85 computes."""

from collections.abc import Callable

import numpy as np

from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.scaling import rescale
from npu_encode.sim.arithmetic import INT32_RANGE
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

_INDEX_SHIFT = 16  # by which the results of a resize and of an argmax stand higher than they seem to
_Mode = ops.BinaryMode
_PLAIN: dict[ops.BinaryMode, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    _Mode.MUL: np.multiply,
    _Mode.ADD: np.add,
    _Mode.SUB: np.subtract,
    _Mode.MIN: np.minimum,
    _Mode.MAX: np.maximum,
    _Mode.AND: np.bitwise_and,
    _Mode.OR: np.bitwise_or,
    _Mode.XOR: np.bitwise_xor,
    _Mode.AND_NOT: lambda a, b: a & ~b,
}
_COMPARISONS = {
    _Mode.EQUAL: np.equal,
    _Mode.NOT_EQUAL: np.not_equal,
    _Mode.GREATER_EQUAL: np.greater_equal,
    _Mode.GREATER: np.greater,
}


def compute_on_engine(kernel: ops.Kernel, operands: Operands, assumed: set[Assumption]) -> np.ndarray:
    height, width, depth = ops.needed_ifm_shape(kernel)
    is_narrow = isinstance(kernel, ops.WindowKernel) and kernel.ifm.element_bytes < 4
    ifm: np.ndarray = operands.ifm[:height, :width, :depth].astype(np.int32 if is_narrow else np.int64)
    ifm -= kernel.ifm.zero_point
    second = getattr(kernel, "ifm2", None)
    ifm2 = None if second is None else np.asarray(operands.ifm2, np.int64) - second.zero_point
    if isinstance(kernel, ops.WindowKernel):
        values = _window_kernel(kernel, ifm, ifm2, operands, assumed)
    elif isinstance(kernel, ops.Resize):
        multiplier, shift = kernel.ofm_scale
        values = rescale(_resized(kernel, ifm) << _INDEX_SHIFT, multiplier, shift, kernel.rounding)
    else:
        assert isinstance(kernel, ops.Unary | ops.Binary)
        values = _unary(kernel, ifm) if isinstance(kernel, ops.Unary) else _binary(kernel, ifm, ifm2, assumed)
    values = np.broadcast_to(values, kernel.ofm.shape) + kernel.ofm.zero_point
    return _activated(kernel, values, operands.table, assumed).astype(kernel.ofm.dtype)


def _window_kernel(
    kernel: ops.WindowKernel, ifm: np.ndarray, ifm2: np.ndarray | None, operands: Operands, assumed: set[Assumption]
) -> np.ndarray:
    assert kernel.engine and operands.sums
    if isinstance(kernel, ops.MatrixProduct):
        assert ifm2 is not None
        sums = (ifm.astype(np.float64) @ ifm2.swapaxes(1, 2).astype(np.float64)).astype(np.int64)
    elif isinstance(kernel, ops.Pooling):
        sums = _pool(kernel, ifm, assumed)
    else:
        assert operands.weights is not None
        sums = convolve(kernel, ifm, operands.weights).astype(np.int64)
        sums += 0 if ifm2 is None else ifm2  # the sums start from it
    if kernel.engine.start is ops.Start.KEPT:
        if operands.sums[0].shape != sums.shape:
            raise InputError("it goes on from sums that the kernel before it did not leave")
        sums = sums + operands.sums[0]
    operands.sums[0] = sums
    limit = 1 << (47 if kernel.engine.accumulator is ops.Accumulator.INT48 else 31)
    if sums.min() < -limit or sums.max() >= limit:
        assumed.add(Assumption.ACCUMULATOR)
    if operands.records is not None:
        return scaled_by_channel(kernel, sums, operands)
    if getattr(kernel, "mode", None) is ops.PoolingMode.AVG:  # it divides by itself, and ignores the scale
        return sums
    assert isinstance(kernel, ops.Pooling | ops.MatrixProduct) and kernel.ofm_scale
    return rescale(sums, *kernel.ofm_scale, kernel.rounding)


def _pool(kernel: ops.Pooling, ifm: np.ndarray, assumed: set[Assumption]) -> np.ndarray:
    mode = kernel.mode
    if mode is ops.PoolingMode.PASS:
        return ifm.astype(np.int64)
    if mode in (ops.PoolingMode.MAX, ops.PoolingMode.MIN):
        fill, extreme = (INT32_RANGE[0], np.max) if mode is ops.PoolingMode.MAX else (INT32_RANGE[1], np.min)
        return np.asarray(extreme(windows_of(kernel, surrounded(kernel, ifm, fill)), axis=(2, 3)), np.int64)
    if mode is ops.PoolingMode.ARGMAX_X:
        windows = windows_of(kernel, surrounded(kernel, ifm, INT32_RANGE[0]))
        return np.asarray(windows.max(axis=2).argmax(axis=2) << _INDEX_SHIFT)
    sums = windows_of(kernel, surrounded(kernel, ifm)).sum(axis=(2, 3), dtype=np.int64)
    if mode is ops.PoolingMode.AVG:
        return averages(kernel, ifm, sums, assumed)
    return np.asarray(sums.sum(axis=2, keepdims=True) if mode is ops.PoolingMode.SUM else sums)


def _resized(kernel: ops.Resize, values: np.ndarray) -> np.ndarray:
    """A bilinear result is as many times too large as there are parts of a pixel."""
    for axis, (parts, step, offset) in enumerate((kernel.down, kernel.across)):
        index, fraction = np.divmod(np.arange(kernel.ofm.shape[axis]) * step + offset, parts)
        if kernel.mode is ops.ResizeMode.BILINEAR:
            near, far = (values.take(index + n, axis, mode="clip") for n in (0, 1))
            values = near * parts + (far - near) * fraction.reshape(-1, *[1] * (2 - axis))
        else:
            values = values.take(index + (2 * fraction >= parts), axis, mode="clip")
    return values


def _scaled(values: np.ndarray, scale: ops.InputScale | None) -> np.ndarray:
    if not scale or scale[:2] == (1, 0):
        return values
    return rescale(values, scale.multiplier, scale.shift, scale.rounding, scale.headroom_bits)


def _output_scaled(kernel: ops.Elementwise, values: np.ndarray, has_multiplier: bool = True) -> np.ndarray:
    assert kernel.ofm_scale
    multiplier, shift = kernel.ofm_scale
    return rescale(values, multiplier if has_multiplier else 1, shift, kernel.rounding)


def _unary(kernel: ops.Unary, ifm: np.ndarray) -> np.ndarray:
    values = _scaled(ifm, kernel.ifm_scale)
    if kernel.mode is ops.UnaryMode.CLZ:
        return np.where(values < 0, 0, 32 - np.frexp(values)[1]).astype(np.int64)
    if kernel.mode is ops.UnaryMode.LRELU:
        return _output_scaled(kernel, np.where(ifm < 0, _scaled(ifm, kernel.ifm2_scale), values))
    return ~values if kernel.mode is ops.UnaryMode.NOT else _output_scaled(kernel, np.abs(values))


def _binary(kernel: ops.Binary, first: np.ndarray, second: np.ndarray | None, assumed: set[Assumption]) -> np.ndarray:
    assert second is not None
    mode, (a, b) = (
        kernel.mode,
        np.broadcast_arrays(_scaled(first, kernel.ifm_scale), _scaled(second, kernel.ifm2_scale)),
    )
    if mode in _PLAIN:
        return _output_scaled(kernel, _PLAIN[mode](a, b), mode is not _Mode.MUL or kernel.ifm.element_bytes < 4)
    if mode in _COMPARISONS:
        return -_COMPARISONS[mode](a, b).astype(np.int64)  # true sets every bit
    if mode is _Mode.DIV:
        assumed.update([Assumption.ZERO_DIVISOR] * (not b.all()))
        return np.asarray(np.sign(a) * np.sign(b) * (np.abs(a) // np.maximum(np.abs(b), 1)))
    assumed.update([Assumption.SHIFT] * bool(b.min() < 0 or b.max() > 31))
    if mode is _Mode.SHR:
        return rescale(a.reshape(1, -1), np.ones(a.size), np.clip(b, 0, 63).ravel(), kernel.rounding).reshape(a.shape)
    return np.asarray(a << np.clip(b, 0, 31))


def _activated(
    kernel: ops.Kernel, values: np.ndarray, table: np.ndarray | None, assumed: set[Assumption]
) -> np.ndarray:
    function, low, high = kernel.activation
    if table is not None and function is not ops.Function.LUT:
        return _curve(values, table, function is ops.Function.TANH_LUT)
    if kernel.routing.is_clamped:
        values = values.clip(low, high)
    elif kernel.ofm.dtype == "int32" and (values.min() < INT32_RANGE[0] or values.max() > INT32_RANGE[1]):
        assumed.add(Assumption.OVERFLOW)
        values = values.clip(*INT32_RANGE)
    if table is None:
        return values
    index_type = CLIP_RANGES.get(kernel.clip_range, kernel.ofm.dtype)
    return looked_up(values.clip(*ops.FULL_CLAMP[index_type]), index_type, table, kernel.ofm.dtype)


def _curve(values: np.ndarray, table: np.ndarray, is_tanh: bool) -> np.ndarray:
    """Interpolates in a table of the logistic function less one half, and rounds as TFLite does."""
    bits, (base, slope) = 8 if is_tanh else 9, table.view("<i2").reshape(-1, 2).astype(np.int64).T
    values = values.clip(-255 << bits, 255 << bits)
    index, fraction = 256 + (values >> bits), values & (1 << bits) - 1
    fine = (base[index] << bits) + slope[index] * fraction
    if is_tanh:
        return np.asarray(fine + 128 - (values < 0) >> 8)
    return np.asarray(fine + (1 << 24) + 512 - (values < 0) >> 10).clip(1, 32767)
