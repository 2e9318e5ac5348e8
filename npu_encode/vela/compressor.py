"""Vela's weight compressor."""

import numpy as np
from ethosu import mlw_codec

MAX_WEIGHT = 255


def compress(weights: np.ndarray) -> bytes:
    """Encodes weights that are in stream order already."""
    # The C code trusts its input, and answers an empty list with a malformed slice.
    assert weights.ndim == 1 and weights.size and weights.min() >= -MAX_WEIGHT and weights.max() <= MAX_WEIGHT
    return bytes(mlw_codec.encode(weights.tolist()))
