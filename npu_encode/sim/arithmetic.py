"""The NPU's scaling, rounding and activation functions, over int64 arrays."""

from functools import cache
from typing import Any

import numpy as np

from npu_encode.jit import compiled
from npu_encode.npu.operations import Rounding

INT32_RANGE = (-(2**31), 2**31 - 1)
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


@cache
def _logistic_table() -> np.ndarray:
    """65536 * sigmoid(i / 24), each entry raised by half the error of interpolating to the next."""
    here, middle, following = (65536 / (1 + np.exp(-(np.arange(256) + step) / 24)) for step in (0, 0.5, 1))
    table = np.round(here + (middle - (here + following) / 2) / 2).astype(np.int64)
    table[-1] = 65535
    return table


def _interpolated(values: np.ndarray, fraction_bits: int, saturated: int) -> np.ndarray:
    index, fraction = np.divmod(np.abs(values), 1 << fraction_bits)
    table, inside = _logistic_table(), np.minimum(index, 254)
    between = (table[inside] << fraction_bits) + fraction * (table[inside + 1] - table[inside])
    return np.where(index > 254, saturated << fraction_bits, between)


def sigmoid(values: np.ndarray) -> np.ndarray:
    """From units of 1/12288 to units of 1/32768, as TFLite's int16 kernel computes it."""
    upper = _interpolated(values, 9, 65534)
    return np.where(values >= 0, upper + 512, (1 << 25) - upper + 511) >> 10


def tanh(values: np.ndarray) -> np.ndarray:
    """In the units of `sigmoid`."""
    upper = _interpolated(values, 8, 65535) - (1 << 23)
    return np.where(values >= 0, upper + 128, 127 - upper) >> 8


def quantise_multiplier(real: float | np.ndarray) -> tuple[Any, Any]:
    """TFLite's 31-bit multiplier for each real factor, and the right shift that goes with it."""
    fraction, exponent = np.frexp(np.asarray(real, np.float64))
    multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = multiplier == 2**31
    is_kept = exponent + carry >= -31
    return np.where(is_kept, multiplier >> carry, 0).tolist(), np.where(is_kept, 31 - exponent - carry, 31).tolist()
