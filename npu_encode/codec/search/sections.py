"""Refines palettes and slices in turn, then gives each section its own best palette and writes it."""

import numpy as np

from npu_encode.codec.decoder import MAX_SLICE_WEIGHTS
from npu_encode.codec.search.palettes import (
    CODES,
    DIVISORS,
    FIXED,
    HAS_RUNS,
    MODES,
    PALETTE_WIDTH,
    best_mode,
    fill_indices,
    fit_palette,
)
from npu_encode.codec.search.slicing import RUN_DIVISORS, cheapest_slices
from npu_encode.codec.search.writer import write_slice
from npu_encode.jit import compiled

# The first palettes on offer: whether each has zero runs, and its fewest and most entries. Small ones are cheap
# to switch to, and only one without entries can write any weight at a fixed width.
_OFFERS = ((0, 0, 32), (1, 0, 32), (0, 0, 0), (1, 0, 0), (0, 2, 2))
# Then one more for each kind of slice that the first search made: by zero runs, and a range of divisors.
_SPECIALISTS = ((0, 0, 1), (0, 2, 3), (0, 4, 4), (0, 5, 5), (0, 0, 5), (1, 0, 5))
_MOST_BITS_PER_WEIGHT = 64


@compiled("i8[:, ::1](i2[::1], i8[:, ::1], i8)")
def _counts_by_mode(codes: np.ndarray, slices: np.ndarray, has_runs: int) -> np.ndarray:
    """A row of counts for each mode that the slices use."""
    rows, used = np.full(MODES, -1, np.int64), 0
    for mode in slices[:, 3]:
        if rows[mode] < 0:
            rows[mode], used = used, used + 1
    counts = np.zeros((used, CODES), np.int64)
    for number in range(len(slices)):
        row = rows[slices[number, 3]]
        for place in range(slices[number, 0], slices[number, 1]):
            counts[row, codes[place]] += codes[place] != 0 or not has_runs
    return counts


@compiled("i8[:, ::1](i2[::1])")
def _search(codes: np.ndarray) -> np.ndarray:
    """Slices as `cheapest_slices` gives them, with the palette's HAS_RUNS added to twice its number."""
    palettes = np.zeros((len(_OFFERS) + len(_SPECIALISTS), PALETTE_WIDTH), np.int64)
    whole = np.zeros((1, 4), np.int64)
    whole[0, 1] = len(codes)
    for number, (has_runs, fewest, most) in enumerate(_OFFERS):
        palettes[number, HAS_RUNS] = has_runs
        fit_palette(palettes[number], _counts_by_mode(codes, whole, has_runs), fewest, most)
    slices, count = cheapest_slices(codes, palettes[: len(_OFFERS)]), len(_OFFERS)
    if len(slices) > 1:
        for has_runs, lowest, highest in _SPECIALISTS:
            own, used = slices.copy(), 0
            for row in range(len(slices)):
                if palettes[slices[row, 2], HAS_RUNS] == has_runs and lowest <= slices[row, 3] % DIVISORS <= highest:
                    own[used, 0], own[used, 1], own[used, 3] = slices[row, 0], slices[row, 1], slices[row, 3]
                    used += slices[row, 3] != FIXED
            if used:
                palettes[count, HAS_RUNS] = has_runs
                fit_palette(palettes[count], _counts_by_mode(codes, own[:used], has_runs), 0, 32)
                count += 1
        slices = cheapest_slices(codes, palettes[:count])
    for row in range(len(slices)):
        slices[row, 2] = 2 * slices[row, 2] + palettes[slices[row, 2], HAS_RUNS]
    return slices


@compiled("i8(i8[::1])")
def _best_run_divisor(runs: np.ndarray) -> int:
    best, least = 0, 1 << 62
    for divisor in range(RUN_DIVISORS):
        unary, lanes = len(runs), 8 if divisor == 3 else 12
        for run in runs:
            unary += run >> divisor
        bits = -(-unary // lanes) * lanes + divisor * len(runs)
        if bits < least:
            best, least = divisor, bits
    return best


@compiled("i8(u1[::1], i8, i2[::1], i8[:, ::1])")
def _write_section(out: np.ndarray, position: int, codes: np.ndarray, slices: np.ndarray) -> int:
    has_runs, start, end = slices[0, 2] & 1, slices[0, 0], slices[-1, 1]
    palette = np.zeros(PALETTE_WIDTH, np.int64)
    fit_palette(palette, _counts_by_mode(codes, slices, has_runs), 0, 32)
    places, coded = np.empty(end - start + 1, np.int64), 0
    for place in range(start, end):
        places[coded] = place
        coded += codes[place] != 0 or not has_runs
    if coded == 0:  # a slice cannot be empty, so one zero is coded as a weight
        places[0], coded = start, 1
    places[coded] = end
    index_of, counts, present = np.empty(CODES, np.int64), np.zeros(CODES, np.int64), np.empty(CODES + 1, np.int64)
    fill_indices(palette, np.arange(CODES), index_of)
    first = 0
    for limit in slices[:, 1]:
        while places[first] < limit:
            last, distinct, is_new = first, 0, int(first == 0)
            while places[last] < limit and last - first < MAX_SLICE_WEIGHTS:
                last += 1
            indices, runs = np.empty(last - first, np.int64), np.empty((last - first + is_new) * has_runs, np.int64)
            if has_runs and is_new:
                runs[0] = places[0] - start
            for symbol in range(first, last):
                code = present[distinct] = codes[places[symbol]]
                distinct += counts[code] == 0
                counts[code] += 1
                indices[symbol - first] = index_of[code]
                if has_runs:
                    runs[symbol - first + is_new] = places[symbol + 1] - places[symbol] - 1
            mode = best_mode(palette, present[:distinct], counts, index_of)[0]
            position = write_slice(out, position, palette, is_new, mode, _best_run_divisor(runs), indices, runs)
            for code in present[:distinct]:
                counts[code] = 0
            first = last
    return position


@compiled("u1[::1](i2[::1])", nogil=True)
def encode_codes(codes: np.ndarray) -> np.ndarray:
    """Slices that start with a new palette and have no end marker, as a byte for each bit."""
    slices = _search(codes)
    out, position, first = np.empty(_MOST_BITS_PER_WEIGHT * len(codes) + 1024, np.uint8), 0, 0
    for last in range(1, len(slices) + 1):
        if last == len(slices) or slices[last, 2] != slices[first, 2]:
            position, first = _write_section(out, position, codes, slices[first:last]), last
    return out[:position].copy()
