"""Decodes weight streams. Vela's decoder ends the process on a bad stream; this one raises."""

import numpy as np

from npu_encode import limits
from npu_encode.errors import InputError
from npu_encode.jit import compiled

MAX_SLICE_WEIGHTS = 32767
NO_ZERO_RUNS, END_OF_STREAM = 6, 7  # values of ZDIV
FIXED_WIDTH = 7  # a value of WDIV
SLICE = np.dtype(
    [(name, "i4") for name in ("weights", "wdiv", "is_truncated", "is_new", "palette_size", "largest_index")]
)
_SLACK_BYTES = 128  # more than a header or a chunk can read between two bounds checks

_TRUNCATED, _BAD_HEADER, _NO_PALETTE, _BAD_VALUE, _TOO_MANY, _TRAILING = range(1, 7)
_PROBLEMS = {
    _TRUNCATED: "it ends without an end marker",
    _BAD_HEADER: "a slice header is invalid",
    _NO_PALETTE: "a slice lacks the new palette that it needs",
    _BAD_VALUE: "a weight lies outside -255..255",
    _TOO_MANY: "it holds more weights than the kernel reads",
    _TRAILING: "data follows its end marker",
}


def decode_weights(stream: bytes, count: int) -> np.ndarray:
    """The stream's weights as int16, in stream order. It must hold exactly `count`."""
    return decode_with_slices(stream, count)[0]


def decode_with_slices(stream: bytes, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and a `SLICE` record for each slice."""
    limits.WEIGHTS.check(count)
    data = np.frombuffer(stream + bytes(_SLACK_BYTES), np.uint8)
    weights, slices = np.zeros(count, np.int16), np.empty((len(stream) // 2 + 1, SLICE.itemsize // 4), np.int32)
    problem, decoded, slice_count = _decode(data, 8 * len(stream), weights, slices)
    if problem:
        raise InputError(f"bad weight stream: {_PROBLEMS[problem]}")
    if decoded != count:
        raise InputError(f"bad weight stream: it holds {decoded} weights, but the kernel reads {count}")
    return weights, slices[:slice_count].view(SLICE).ravel()


@compiled(inline="always")
def _bits(data: np.ndarray, position: int, width: int) -> int:
    """Up to 17 bits, least significant first."""
    byte = position >> 3
    window = np.int64(data[byte]) | np.int64(data[byte + 1]) << 8 | np.int64(data[byte + 2]) << 16
    return window >> (position & 7) & (1 << width) - 1  # type: ignore[return-value]


@compiled(inline="always")
def _read_body(
    data: np.ndarray,
    position: int,
    end: int,
    indices: np.ndarray,
    index_count: int,
    runs: np.ndarray,
    run_count: int,
    index_bits: int,
    run_bits: int,
    is_fixed: bool,
    is_truncated: bool,
) -> int:
    """Fills `indices` and `runs` from a slice's chunks, and returns the position after them."""
    index_lanes = 8 if is_fixed and index_bits > 5 else 12
    run_lanes = 8 if run_bits == 3 else 12
    # A symbol is opened by its unary part, and closed by its remainder one chunk later.
    indices_opened = indices_closed = index_quotient = runs_opened = runs_closed = run_quotient = 0
    while (indices_closed < index_count or runs_closed < run_count) and position <= end:
        indices_due, runs_due = min(indices_opened, index_count), min(runs_opened, run_count)
        lead = indices_opened - runs_opened
        has_indices = indices_opened < index_count and (run_count == 0 or lead < 8)
        first_bits = 0
        if has_indices and not is_fixed:
            first_bits = _bits(data, position, 12)
            position += 12
        if runs_opened < run_count and lead >= 0:
            unary = _bits(data, position, run_lanes)
            position += run_lanes
            for lane in range(run_lanes):
                more = unary >> lane & 1
                runs[runs_opened] = run_quotient
                runs_opened += 1 - more
                run_quotient = (run_quotient + 1) * more
        elif not has_indices and indices_closed == indices_due and runs_closed == runs_due:
            return end + 1  # neither side may advance
        if has_indices:
            second_bits = _bits(data, position, 12)
            for lane in range(index_lanes):
                first = first_bits >> lane & 1
                second = second_bits & first
                second_bits >>= first
                position += first
                index_quotient += first + second
                indices[indices_opened] = index_quotient
                goes_on = 0 if is_truncated else second
                indices_opened += 1 - goes_on
                index_quotient *= goes_on
        for symbol in range(indices_closed, indices_due):
            indices[symbol] = indices[symbol] << index_bits | _bits(data, position, index_bits)
            position += index_bits
        for symbol in range(runs_closed, runs_due):
            runs[symbol] = runs[symbol] << run_bits | _bits(data, position, run_bits)
            position += run_bits
        indices_closed, runs_closed = indices_due, runs_due
    return position


@compiled(nogil=True)
def _decode(data: np.ndarray, end: int, weights: np.ndarray, slices: np.ndarray) -> tuple[int, int, int]:
    """Returns a problem's code, or 0, and the numbers of weights and slices."""
    indices = np.empty(MAX_SLICE_WEIGHTS + 32, np.int64)
    runs = np.empty(MAX_SLICE_WEIGHTS + 32, np.int64)
    palette = np.zeros(32, np.int64)
    position = count = slice_count = palette_size = palette_bits = direct_offset = 0
    had_runs = False
    while position + 3 <= end:
        run_bits = _bits(data, position, 3)
        if run_bits == END_OF_STREAM:
            for bit in range(position, end):
                if not _bits(data, bit, 1):
                    return _TRAILING, count, slice_count
            return 0, count, slice_count
        index_count, index_bits = _bits(data, position + 3, 15) + 1, _bits(data, position + 18, 3)
        is_truncated, is_new = _bits(data, position + 21, 1) == 1, _bits(data, position + 22, 1)
        has_runs, is_fixed = run_bits != NO_ZERO_RUNS, index_bits == FIXED_WIDTH
        if run_bits == 4 or run_bits == 5 or index_bits == 6:
            return _BAD_HEADER, count, slice_count
        if not is_new and (position == 0 or has_runs != had_runs):
            return _NO_PALETTE, count, slice_count
        position, had_runs = position + 23, has_runs
        if is_new:
            direct_offset, palette_size = _bits(data, position, 5), _bits(data, position + 5, 5)
            palette_size += palette_size > 0
            palette_bits = _bits(data, position + 10, 3) + 2
            position += 13
            for entry in range(palette_size):
                palette[entry] = _bits(data, position, palette_bits)
                position += palette_bits
        record = slices[slice_count]
        record[0], record[1], record[2], record[3], record[4], record[5] = (
            index_count,
            index_bits,
            is_truncated,
            is_new,
            palette_size,
            0,
        )
        slice_count += 1
        if is_fixed:
            index_bits = 0 if palette_size else palette_bits
            while 1 << index_bits < palette_size:
                index_bits += 1
        run_count = index_count + is_new if has_runs else 0
        position = _read_body(
            data, position, end, indices, index_count, runs, run_count, index_bits, run_bits, is_fixed, is_truncated
        )
        if position > end:
            break
        if has_runs and is_new:
            count += runs[0]
        for symbol in range(index_count):
            index = indices[symbol]
            code = palette[index] if index < palette_size else index - palette_size + direct_offset
            if index > 511 or code > 511:
                return _BAD_VALUE, count, slice_count
            record[5] = max(record[5], index)
            if count >= len(weights):
                return _TOO_MANY, count, slice_count
            weights[count] = (code >> 1) * (1 - 2 * (code & 1))
            count += 1 + (runs[symbol + is_new] if has_runs else 0)
    return _TRUNCATED, count, slice_count
