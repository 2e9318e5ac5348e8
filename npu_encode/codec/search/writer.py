"""Writes slices as bits. `out` has a byte for each bit."""

import numpy as np

from npu_encode.codec.decoder import FIXED_WIDTH, NO_ZERO_RUNS
from npu_encode.codec.search.palettes import DIRECT_OFFSET, DIVISORS, ENTRIES, ENTRY_BITS, FIXED, SIZE, fixed_width
from npu_encode.jit import compiled


@compiled("i8(u1[::1], i8, i8, i8)")
def _put(out: np.ndarray, position: int, value: int, width: int) -> int:
    for bit in range(width):
        out[position + bit] = value >> bit & 1
    return position + width


@compiled("i8(u1[::1], i8, i8[::1], i8, i8, i8, i8[::1], i8[::1])")
def write_slice(
    out: np.ndarray,
    position: int,
    palette: np.ndarray,
    is_new: int,
    mode: int,
    run_bits: int,
    indices: np.ndarray,
    runs: np.ndarray,
) -> int:
    """Returns the position after the slice. Without zero runs, `runs` is empty."""
    is_fixed, is_truncated = mode == FIXED, DIVISORS <= mode < FIXED
    index_bits = fixed_width(palette) if is_fixed else mode % DIVISORS
    header = (
        (run_bits if len(runs) else NO_ZERO_RUNS)
        | len(indices) - 1 << 3
        | (FIXED_WIDTH if is_fixed else index_bits) << 18
    )
    position = _put(out, position, header | is_truncated << 21 | is_new << 22, 23)
    if is_new:
        position = _put(
            out, position, palette[DIRECT_OFFSET] | max(palette[SIZE] - 1, 0) << 5 | palette[ENTRY_BITS] - 2 << 10, 13
        )
        for entry in range(palette[SIZE]):
            position = _put(out, position, palette[ENTRIES + entry], palette[ENTRY_BITS])
    index_lanes, run_lanes = 8 if is_fixed and index_bits > 5 else 12, 8 if run_bits == 3 else 12
    # As in the decoder, a symbol is opened by its unary part and closed by its remainder one chunk later.
    indices_opened = indices_closed = index_sent = runs_opened = runs_closed = run_sent = 0
    while indices_closed < len(indices) or runs_closed < len(runs):
        indices_due, runs_due, lead = indices_opened, runs_opened, indices_opened - runs_opened
        first_bits = second_bits = second_count = 0
        if indices_opened < len(indices) and (len(runs) == 0 or lead < 8):
            for lane in range(index_lanes):
                if indices_opened < len(indices):
                    step = min((indices[indices_opened] >> index_bits) - index_sent, 2)
                    first_bits |= (step > 0) << lane
                    second_bits |= (step > 1) << second_count
                    second_count += step > 0
                    goes_on = step == 2 and not is_truncated
                    indices_opened, index_sent = indices_opened + 1 - goes_on, (index_sent + 2) * goes_on
            position = _put(out, position, first_bits, 0 if is_fixed else 12)
        if runs_opened < len(runs) and lead >= 0:
            for _ in range(run_lanes):
                goes_on = runs_opened < len(runs) and run_sent < runs[runs_opened] >> run_bits
                position = _put(out, position, goes_on, 1)
                runs_opened, run_sent = min(runs_opened + 1 - goes_on, len(runs)), (run_sent + 1) * goes_on
        position = _put(out, position, second_bits, second_count)
        for symbol in range(indices_closed, indices_due):
            position = _put(out, position, indices[symbol], index_bits)
        for symbol in range(runs_closed, runs_due):
            position = _put(out, position, runs[symbol], run_bits)
        indices_closed, runs_closed = indices_due, runs_due
    return position
