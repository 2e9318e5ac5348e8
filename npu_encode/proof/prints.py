"""The hash functions that symbols are made with."""

import hashlib
from functools import cache

import numpy as np

COMPUTED = np.uint64(1 << 63)  # set in every fingerprint
CONSTANT_END = 256  # a symbol below this is the value of a byte


def fingerprint(*parts: object) -> np.uint64:
    return np.frombuffer(hashlib.sha256(repr(parts).encode()).digest(), np.uint64)[0]


def mixed(symbols: np.ndarray) -> np.ndarray:
    """Scrambles an array in place, so that sums of the results keep their terms apart."""
    symbols ^= symbols >> np.uint64(31)
    symbols *= np.uint64(0x9E3779B97F4A7C15)
    symbols ^= symbols >> np.uint64(29)
    symbols |= COMPUTED
    return symbols


@cache
def factors(purpose: str, count: int) -> np.ndarray:
    return np.random.default_rng(int(fingerprint(purpose))).integers(0, 2**64, count, np.uint64) | np.uint64(1)


def folded(symbols: np.ndarray, purpose: str) -> np.ndarray:
    """Sums the last axis, with another factor for each place."""
    return symbols @ factors(purpose, symbols.shape[-1])
