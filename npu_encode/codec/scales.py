"""Scale records: ten little-endian bytes for each channel, holding a bias, a multiplier and a shift."""

from typing import NamedTuple

import numpy as np

from npu_encode.errors import InputError
from npu_encode.npu.weight_order import RecordLayout

RECORD_BYTES = 10
_FIRST_LAYOUT = RecordLayout()


class ScaleRecords(NamedTuple):
    bias: np.ndarray
    multiplier: np.ndarray
    shift: np.ndarray


def pack_records(
    bias: np.ndarray, multiplier: np.ndarray, shift: np.ndarray, layout: RecordLayout = _FIRST_LAYOUT
) -> np.ndarray:
    """An array of (channels, 10) uint8."""
    most_bias, spare_bytes = 1 << 8 * layout.bias_bytes - 1, RECORD_BYTES - layout.bias_bytes - layout.multiplier_bytes
    fields = (
        ("bias", bias, -most_bias, most_bias, layout.bias_bytes),
        ("multiplier", multiplier, 0, 1 << 8 * layout.multiplier_bytes, layout.multiplier_bytes),
        ("shift", shift, 0, 64, spare_bytes),
    )
    columns = []
    for name, values, low, high, width in fields:
        wide = np.ascontiguousarray(values, "<i8")
        if wide.min() < low or wide.max() >= high:
            raise InputError(f"a channel's {name} lies outside {low}..{high - 1}")
        columns.append(wide.view(np.uint8).reshape(-1, 8)[:, :width])
    return np.hstack(columns)


def unpack_records(records: np.ndarray, layout: RecordLayout = _FIRST_LAYOUT) -> ScaleRecords:
    wide, middle, end = records.astype(np.int64), layout.bias_bytes, layout.bias_bytes + layout.multiplier_bytes
    bias, multiplier = (part @ (1 << 8 * np.arange(part.shape[1])) for part in (wide[:, :middle], wide[:, middle:end]))
    sign = 1 << 8 * middle - 1
    return ScaleRecords((bias ^ sign) - sign, multiplier, wide[:, end] & 63)
