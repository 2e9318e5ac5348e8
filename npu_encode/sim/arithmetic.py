"""The NPU's activation functions over int64 arrays, and TFLite's multipliers."""

from functools import cache
from typing import Any

import numpy as np

INT32_RANGE = (-(2**31), 2**31 - 1)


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
