"""How the NPU turns sums into outputs, over int64 arrays."""

import numpy as np

from npu_encode.jit import compiled
from npu_encode.npu import operations as ops
from npu_encode.npu.chains import is_regular
from npu_encode.npu.operations import Rounding

_TFL, _TRUNCATE, _, _ASYMMETRIC, _SYMMETRIC, _FLOOR = map(int, Rounding)


def rescale(
    values: np.ndarray,
    multiplier: np.ndarray | int,
    shift: np.ndarray | int,
    rounding: Rounding,
    headroom_bits: int = 0,
) -> np.ndarray:
    """`values * multiplier >> shift`, exactly. Arrays of multipliers and shifts run along the last axis.

    TFL rounds twice, as TFLite does: once at bit 31, less the `headroom_bits` by which TFLite would have
    shifted the values up first, and once at the end.
    """
    multipliers, shifts = (np.array(each, np.int64, ndmin=1) for each in (multiplier, shift))
    rows = np.array(values, np.int64, order="C").reshape(-1, len(multipliers))
    _rescale_in_place(rows, multipliers, shifts, int(rounding), 31 - headroom_bits)
    return rows.reshape(values.shape)


@compiled(nogil=True)
def _rescale_in_place(
    rows: np.ndarray, multipliers: np.ndarray, shifts: np.ndarray, rounding: int, first_bit: int
) -> None:
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            value, multiplier, shift = rows[row, column], multipliers[column], shifts[column]
            flip = -1 if rounding in (_TRUNCATE, _SYMMETRIC) and value < 0 else 1
            value *= flip
            nudge = 0 if rounding in (_TRUNCATE, _FLOOR) or shift == 0 else 1 << shift - 1
            if rounding in (_TFL, _ASYMMETRIC) and shift > first_bit > 0:
                nudge += (1 if value >= 0 or rounding == _ASYMMETRIC else -1) << first_bit - 1
            # A 40-bit value times a 32-bit multiplier overflows int64, so the product is taken in two parts.
            high, low = (value >> 16) * multiplier, (value & 0xFFFF) * multiplier + nudge
            if shift >= 16:
                rows[row, column] = flip * (high + (low >> 16) >> shift - 16)
            else:
                rows[row, column] = flip * ((min(max(high, -(2**45)), 2**45) << 16 - shift) + (low >> shift))


def is_linear(kernel: ops.Kernel) -> bool:
    """Whether each output is a scaled sum of weight times input, to which padding adds nothing."""
    if isinstance(kernel, ops.Pooling):
        summing_mode = ops.PoolingMode.WINDOW_SUM if kernel.engine else ops.PoolingMode.AVG
        is_sum = (
            kernel.mode is summing_mode and bool(kernel.ofm_scale) and not kernel.scales and not any(kernel.padding)
        )
    else:
        is_sum = isinstance(kernel, ops.WeightedKernel)
    is_whole = ops.accumulator_of(kernel) is not ops.Accumulator.FLOAT16 and kernel.ifm.element_bytes <= 2
    return is_sum and is_whole and is_regular(kernel) and not kernel.upscale


def output_bounds(kernel: ops.Kernel, sums: np.ndarray, multiplier: np.ndarray, shift: np.ndarray) -> np.ndarray | None:
    """Returns a linear kernel's outputs for its lowest and its highest sums, if those bound all others.

    Both lie along the first axis, with the bias added. Only kernels of 8 bits without a table get bounds.
    """
    is_plain = kernel.activation.function is ops.Function.CLIP and kernel.clip_range is ops.ClipRange.OFM
    if not is_plain or not kernel.routing.is_clamped or max(kernel.ifm.element_bytes, kernel.ofm.element_bytes) > 1:
        return None
    limits = ops.FULL_CLAMP[kernel.ofm.dtype]
    values = rescale(sums, multiplier, shift, kernel.rounding) + kernel.ofm.zero_point
    return np.asarray(values.clip(max(kernel.activation.low, limits[0]), min(kernel.activation.high, limits[1])))
