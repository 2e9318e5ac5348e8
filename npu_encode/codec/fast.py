"""Reads and writes the streams of Ethos-U85's fast weight decoder (FWD).

After a header of 32 bytes, each weight is a 2-bit or a 4-bit index into the header's table, or a byte with an offset.
"""

import numpy as np

from npu_encode import limits
from npu_encode.errors import InputError
from npu_encode.npu.memory import aligned

HEADER_BYTES = 32
_RAW, _SMALL_TABLE = 1, 2
_OFFSET_BIT, _TABLE_BIT, _ENTRY_BITS, _ENTRIES = 104, 112, 9, 16


def _length(count: int, bits: int) -> int:
    return HEADER_BYTES + aligned(-(-count * bits // 8), HEADER_BYTES)


def decode_fast(stream: bytes, count: int) -> np.ndarray:
    """The stream does not say how many weights it has, so `count` must come from the kernel."""
    limits.WEIGHTS.check(count)
    header = int.from_bytes(stream[:HEADER_BYTES], "little")
    if (flags := header % (1 << _OFFSET_BIT)) > _SMALL_TABLE:
        raise InputError("bad fast weight stream: its header sets bits that Vela never sets")
    bits = 8 if flags == _RAW else 2 if flags == _SMALL_TABLE else 4
    if len(stream) != _length(count, bits):
        raise InputError(
            f"bad fast weight stream: it has {len(stream)} bytes, but the kernel reads {_length(count, bits)}"
        )
    body = np.frombuffer(stream, np.uint8, offset=HEADER_BYTES)
    if flags == _RAW:
        return body[:count].view(np.int8).astype(np.int16) - np.frombuffer(stream, np.int8)[_OFFSET_BIT // 8]
    entries = np.array([header >> _TABLE_BIT + _ENTRY_BITS * n & (1 << _ENTRY_BITS) - 1 for n in range(_ENTRIES)])
    indices = body[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return np.where(entries & 1, -(entries >> 1), entries >> 1).astype(np.int16)[indices.ravel()[:count]]


def encode_fast(weights: np.ndarray, is_sparse: bool) -> bytes:
    """Uses the fewest bits that the values allow. Sparse weights are always bytes, as in Vela."""
    table = np.unique(weights)
    if len(table) > _ENTRIES or is_sparse:
        if table[-1] - table[0] > 255:
            raise InputError(f"they span {table[0]}..{table[-1]}, but a fast stream holds a range of 256 values")
        offset = max(-128 - int(table[0]), 0) + min(127 - int(table[-1]), 0)
        header, bits, body = _RAW | offset % 256 << _OFFSET_BIT, 8, (weights + offset).astype(np.int8).tobytes()
    else:
        header, bits = (_SMALL_TABLE, 2) if len(table) <= 4 else (0, 4)
        for number, value in enumerate(table.tolist()):
            header |= (abs(value) << 1 | (value < 0)) << _TABLE_BIT + _ENTRY_BITS * number
        indices = np.pad(np.searchsorted(table, weights), (0, -len(weights) % (8 // bits))).reshape(-1, 8 // bits)
        body = (indices << np.arange(0, 8, bits)).sum(1).astype(np.uint8).tobytes()
    return (header.to_bytes(HEADER_BYTES, "little") + body).ljust(_length(len(weights), bits), b"\0")


def is_raw(stream: bytes) -> bool:
    return bool(stream[0] & _RAW)
