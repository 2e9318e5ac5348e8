"""Scale records: ten little-endian bytes for each channel, holding a bias, a multiplier and a shift."""

from typing import NamedTuple

import numpy as np

from npu_encode.errors import InputError

RECORD_BYTES = 10
_BIAS_BITS = 40


class ScaleRecords(NamedTuple):
    bias: np.ndarray
    multiplier: np.ndarray
    shift: np.ndarray


def pack_records(bias: np.ndarray, multiplier: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """An array of (channels, 10) uint8."""
    fields = (("bias", bias, -(2**39), 2**39, 5), ("multiplier", multiplier, 0, 2**32, 4), ("shift", shift, 0, 64, 1))
    columns = []
    for name, values, low, high, width in fields:
        wide = np.ascontiguousarray(values, "<i8")
        if wide.min() < low or wide.max() >= high:
            raise InputError(f"a channel's {name} lies outside {low}..{high - 1}")
        columns.append(wide.view(np.uint8).reshape(-1, 8)[:, :width])
    return np.hstack(columns)


def unpack_records(records: np.ndarray) -> ScaleRecords:
    wide = records.astype(np.int64)
    bias = wide[:, :5] @ (1 << 8 * np.arange(5))
    sign = 1 << _BIAS_BITS - 1
    return ScaleRecords((bias ^ sign) - sign, wide[:, 5:9] @ (1 << 8 * np.arange(4)), wide[:, 9] & 63)
