"""Encodes streams on all cores. The bytes do not depend on how many there are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from npu_encode.npu.memory import ALIGNMENT
from npu_encode.parallel import threads

# Longer streams are searched in parts, each with palettes of its own, which bounds memory and shares out the work.
_PART_WEIGHTS = 1 << 17
_END_MARKER_BITS = 3


@contextmanager
def searched(streams: Sequence[np.ndarray], cores: int | None = None) -> Iterator[Iterator[bytes]]:
    """Starts on the streams at once, and gives their encodings in order."""
    from npu_encode.codec.search.sections import encode_codes  # importing it loads or compiles the machine code

    def encode(weights: np.ndarray) -> tuple[np.ndarray, int]:
        bits = encode_codes((2 * np.abs(weights) + (weights < 0)).astype(np.int16))
        return np.packbits(bits), len(bits)

    with threads(cores) as pool:
        jobs = [[pool.submit(encode, part) for part in np.array_split(s, -(-len(s) // _PART_WEIGHTS))] for s in streams]
        yield (_joined([job.result() for job in parts]) for parts in jobs)


def _joined(parts: list[tuple[np.ndarray, int]]) -> bytes:
    length = sum(count for _, count in parts)
    ones = np.ones(_END_MARKER_BITS + -(length + _END_MARKER_BITS) % (8 * ALIGNMENT), np.uint8)
    bits = np.concatenate([*(np.unpackbits(packed, count=count) for packed, count in parts), ones])
    return np.packbits(bits, bitorder="little").tobytes()
