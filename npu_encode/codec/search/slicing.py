"""The cheapest way to cut codes into slices, given some palettes, by dynamic programming.

A state is a palette, a mode and a divisor for zero runs. Between two groups of weights the coder may stay in its
state, pay for a slice header to change within its palette, or pay for a palette too.
"""

import numpy as np

from npu_encode.codec.search.palettes import CODES, HAS_RUNS, MODES, fill_indices, header_bits, index_bits
from npu_encode.jit import compiled

GROUP = 4  # weights between two places where a slice may start
RUN_DIVISORS = 4
SLICE_BITS = 23 + 6  # the header, and on average half a chunk of padding
# What a header costs the hardware's decoder is unknown, so a cut must save this much more than it takes.
MARGIN_BITS = 6
_RUN_PADDING_BITS = 8
_STATE_BITS = 9  # a cost carries its state in its low bits, so that a minimum tells which state it is
_FORBIDDEN = 4096


@compiled("i4[:, ::1](i8[:, ::1], i8[::1])")
def _cost_table(palettes: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Bits by symbol and state. The symbols after the codes are zeros, by how many 2s divide their place in a run."""
    table = np.zeros((CODES + RUN_DIVISORS + 1, firsts[-1]), np.int32)
    every_code, indices = np.arange(CODES), np.empty(CODES, np.int64)
    for number in range(len(palettes)):
        palette = palettes[number]
        fill_indices(palette, every_code, indices)
        for symbol in range(CODES + RUN_DIVISORS):
            for mode in range(MODES):
                bits = min(index_bits(indices[symbol if symbol < CODES else 0], mode, palette), _FORBIDDEN)
                if not palette[HAS_RUNS]:
                    table[symbol, firsts[number] + mode] = bits << _STATE_BITS
                    continue
                for divisor in range(RUN_DIVISORS):
                    with_run = bits + divisor + 1 if symbol < CODES else int(symbol - CODES >= divisor)
                    table[symbol, firsts[number] + divisor * MODES + mode] = with_run << _STATE_BITS
    return table


@compiled("i2[::1](i2[::1])")
def _symbols(codes: np.ndarray) -> np.ndarray:
    symbols = np.full(-(-len(codes) // GROUP) * GROUP, CODES + RUN_DIVISORS, np.int16)
    run = 0
    for place in range(len(codes)):
        run = 0 if codes[place] else run + 1
        symbols[place] = codes[place] if codes[place] else CODES + (run % 2 == 0) + (run % 4 == 0) + (run % 8 == 0)
    return symbols


@compiled("i8[:, ::1](i2[::1], i8[:, ::1])")
def cheapest_slices(codes: np.ndarray, palettes: np.ndarray) -> np.ndarray:
    """For each slice: its start, its end, its palette's number and its mode."""
    count = len(palettes)
    firsts = np.zeros(count + 1, np.int64)
    slice_cost, palette_cost = np.empty(count, np.int64), np.empty(count, np.int64)
    for number in range(count):
        has_runs = palettes[number, HAS_RUNS]
        firsts[number + 1] = firsts[number] + MODES * (RUN_DIVISORS if has_runs else 1)
        slice_cost[number] = SLICE_BITS + MARGIN_BITS + _RUN_PADDING_BITS * has_runs
        palette_cost[number] = slice_cost[number] + header_bits(palettes[number])
    table, symbols, states = _cost_table(palettes, firsts), _symbols(codes), firsts[-1]
    groups = len(symbols) // GROUP
    costs, began = np.full(states, _FORBIDDEN << _STATE_BITS, np.int32), np.zeros(states, np.int32)
    entering, labels = np.empty(states, np.int32), np.arange(states).astype(np.int32)
    # For a slice of each palette that begins at each group: the state before it, and where that one began.
    before, before_began = np.zeros((groups + 1, count), np.int16), np.zeros((groups + 1, count), np.int32)
    own_best, best, mask = np.full(count, _FORBIDDEN << _STATE_BITS, np.int64), 0, (1 << _STATE_BITS) - 1
    for group in range(groups):
        floor = best & ~mask  # costs are kept relative to the best, so that they fit 32 bits
        for number in range(count):
            staying = own_best[number] + (slice_cost[number] << _STATE_BITS)
            cheapest = min(staying, best + (palette_cost[number] << _STATE_BITS))
            before[group, number], before_began[group, number] = cheapest & mask, began[cheapest & mask]
            entering[firsts[number] : firsts[number + 1]] = cheapest & ~mask
        at, now, base = GROUP * group, np.int32(group), np.int32(floor)
        a, b, c, d = table[symbols[at]], table[symbols[at + 1]], table[symbols[at + 2]], table[symbols[at + 3]]
        for state in range(states):
            fresh = np.int32(entering[state] | labels[state])
            began[state] = now if fresh < costs[state] else began[state]
            costs[state] = np.int32(min(fresh, costs[state]) - base + a[state] + b[state] + c[state] + d[state])
        best = 1 << 31
        for number in range(count):
            least, own = np.int32(2**31 - 1), costs[firsts[number] : firsts[number + 1]]
            for state in range(len(own)):
                least = min(least, own[state])
            own_best[number], best = least, min(best, int(least))
    slices, used = np.empty((groups, 4), np.int64), groups
    state, start, end = best & mask, began[best & mask], groups
    while end:
        number, used = 0, used - 1
        while firsts[number + 1] <= state:
            number += 1
        slices[used, 0], slices[used, 1] = start * GROUP, min(end * GROUP, len(codes))
        slices[used, 2], slices[used, 3] = number, (state - firsts[number]) % MODES
        state, start, end = before[start, number], before_began[start, number], start
    return slices[used:].copy()
