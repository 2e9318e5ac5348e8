"""Palettes, what an index costs in each mode, and the cheapest palette for given counts."""

import numpy as np

from npu_encode.jit import compiled

CODES = 512
DIVISORS = 6
FIXED = 2 * DIVISORS
MODES = FIXED + 1
IMPOSSIBLE = 1 << 40

# A palette is one row of integers: these fields, then its entries.
HAS_RUNS, DIRECT_OFFSET, SIZE, ENTRY_BITS, ENTRIES = range(5)
PALETTE_WIDTH = ENTRIES + 32
_SIZES_TRIED = (0, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 28, 32)


@compiled("i8(i8)")
def bit_length(value: int) -> int:
    bits = 0
    while value >> bits:
        bits += 1
    return bits


@compiled("i8(i8[::1])")
def header_bits(palette: np.ndarray) -> int:
    return 13 + palette[SIZE] * palette[ENTRY_BITS]


@compiled("i8(i8[::1])")
def fixed_width(palette: np.ndarray) -> int:
    return bit_length(palette[SIZE] - 1) if palette[SIZE] else palette[ENTRY_BITS]


@compiled("void(i8[::1], i8[::1], i8[::1])")
def fill_indices(palette: np.ndarray, codes: np.ndarray, indices: np.ndarray) -> None:
    """Sets `indices[code]` for the given codes. One that the palette cannot reach gets an index that no mode takes."""
    for code in codes:
        index = code - palette[DIRECT_OFFSET] + palette[SIZE]
        indices[code] = index if palette[SIZE] <= index < CODES else 32 * CODES
    for entry in range(palette[SIZE] - 1, -1, -1):
        indices[palette[ENTRIES + entry]] = entry


@compiled("i8(i8, i8, i8[::1])")
def index_bits(index: int, mode: int, palette: np.ndarray) -> int:
    if mode == FIXED:
        width = fixed_width(palette)
        return width if index < (palette[SIZE] if palette[SIZE] else 1 << width) else IMPOSSIBLE
    divisor = mode % DIVISORS
    quotient = index >> divisor
    if mode < DIVISORS:
        return divisor + quotient + 1 if quotient <= 31 else IMPOSSIBLE
    return divisor + min(quotient + 1, 2) if quotient <= 2 else IMPOSSIBLE


@compiled("UniTuple(i8, 2)(i8[::1], i8[::1], i8[::1], i8[::1])")
def best_mode(palette: np.ndarray, codes: np.ndarray, counts: np.ndarray, indices: np.ndarray) -> tuple[int, int]:
    """The mode and its bits, for `counts[code]` weights of each of the codes."""
    total = largest = 0
    for code in codes:
        if counts[code]:
            total, largest = total + counts[code], max(largest, indices[code])
    best, least = FIXED, min(index_bits(largest, FIXED, palette), IMPOSSIBLE // max(total, 1)) * total
    for divisor in range(DIVISORS):
        if largest >> divisor <= 31:
            is_truncated = largest >> divisor <= 2
            most, bits = 1 if is_truncated else 31, total * (divisor + 1)
            for code in codes:
                bits += counts[code] * min(indices[code] >> divisor, most)
            if bits < least:
                best, least = divisor + DIVISORS * is_truncated, bits
    return best, least


@compiled("void(i8[::1], i8[::1], i8[::1], i8)")
def _take(palette: np.ndarray, ranked: np.ndarray, totals: np.ndarray, size: int) -> None:
    """Makes the first `size` of the ranked codes the entries, the most frequent first."""
    for entry in range(size):
        code, place = ranked[min(entry, len(ranked) - 1)], entry
        while place and totals[palette[ENTRIES + place - 1]] < totals[code]:
            palette[ENTRIES + place] = palette[ENTRIES + place - 1]
            place -= 1
        palette[ENTRIES + place] = code
    offset, widest = 31 if size < len(ranked) else 0, 3
    for code in ranked[size:]:
        offset = min(offset, code)
    for code in ranked[:size] if size else ranked:
        widest = max(widest, code if size else code - offset)
    palette[DIRECT_OFFSET], palette[SIZE], palette[ENTRY_BITS] = offset, size, bit_length(widest)


@compiled("i8(i8[::1], i8[:, ::1], i8, i8)")
def fit_palette(palette: np.ndarray, counts: np.ndarray, fewest_entries: int, most_entries: int) -> int:
    """Overwrites all of `palette` but HAS_RUNS, and returns the bits. Each row of `counts` gets its own mode."""
    totals, by_code, distinct = np.zeros(CODES, np.int64), np.empty(CODES, np.int64), 0
    for row in range(len(counts)):
        for code in range(CODES):
            totals[code] += counts[row, code]
    for code in range(CODES):
        by_code[distinct] = code
        distinct += totals[code] > 0
    by_code = by_code[: max(distinct, 1)] if distinct else np.zeros(1, np.int64)
    # The most frequent codes make the best entries, unless chance picked them and they leave gaps behind.
    by_count = by_code.copy()
    for place in range(min(len(by_count), 32)):
        most = place
        for other in range(place + 1, len(by_count)):
            if totals[by_count[other]] > totals[by_count[most]]:
                most = other
        by_count[place], by_count[most] = by_count[most], by_count[place]
    trial, indices, least = palette.copy(), np.empty(CODES, np.int64), 2 * MODES * IMPOSSIBLE
    for ranked in (by_count, by_code):
        for wanted in _SIZES_TRIED:
            size = min(wanted, max(len(ranked), 2))
            if size > most_entries:
                break
            if size < fewest_entries:
                continue
            _take(trial, ranked, totals, size)
            fill_indices(trial, by_code, indices)
            bits = header_bits(trial)
            for row in range(len(counts)):
                bits += best_mode(trial, by_code, counts[row], indices)[1]
            if bits < least:
                least = bits
                for field in range(PALETTE_WIDTH):
                    palette[field] = trial[field]
            if size >= len(ranked):
                break
    return least
