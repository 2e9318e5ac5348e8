"""Which bytes of a region hold something that is still needed, and where that leaves holes."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from npu_encode.npu.addressing import accesses
from npu_encode.npu.memory import ALIGNMENT, Buffer, aligned
from npu_encode.npu.program import Program

_PERIOD_OPERATIONS = 64


def live_bytes(program: Program, buffer: Buffer, size: int) -> Iterator[tuple[int, np.ndarray, int]]:
    """From the last operation to the first: its index, the bytes that are needed after it, and how many those are.

    The array is the same one each time. It covers `size` bytes, since the caller's tensors may lie beyond the buffer.
    """
    live = np.zeros(aligned(max(size, buffer.size_bytes)), bool)
    for start, end in buffer.spans_read_later:
        live[start:end] = True
    count = int(np.count_nonzero(live))
    for index in reversed(range(len(program.operations))):
        yield index, live, count
        for access in reversed(accesses(program.operations[index])):
            if access.buffer is buffer:
                cells = access.view(live)
                count += (0 if access.writes else cells.size) - int(np.count_nonzero(cells))
                cells[...] = not access.writes


class Holes:
    """Free stretches of a buffer over spans of operations. Stretches are whole multiples of the alignment."""

    def __init__(self, program: Program, buffer: Buffer, limit: int, ends: Collection[int]) -> None:
        """Spans may end at the operations in `ends`, and stretches at `limit` bytes."""
        self._limit = limit - limit % ALIGNMENT
        touched = [
            (index, access.base + access.box.low, access.base + access.box.high)
            for index, operation in enumerate(program.operations)
            for access in accesses(operation)
            if access.buffer is buffer
        ]
        self._touched = np.array(touched, np.int64).reshape(-1, 3)[:, 1:]
        self._first_rows = np.searchsorted([index for index, _, _ in touched], range(len(program.operations) + 1))
        # First and last operation, start and end, under each period that they reach into.
        self._taken: dict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
        self._live_after: dict[int, np.ndarray] = {}
        reach = min(limit, max((end for _, end in buffer.spans_read_later), default=0))
        for index, live, _ in live_bytes(program, buffer, reach):
            if index in ends:
                rows = live.view(np.uint64)
                edges = np.flatnonzero(np.diff((rows[::2] | rows[1::2]) != 0, prepend=False, append=False))
                self._live_after[index] = ALIGNMENT * edges.reshape(-1, 2)

    def during(self, first: int, last: int, avoided: Collection[tuple[int, int]] = ()) -> np.ndarray:
        """Rows of start and end. A byte that is needed at some time in between is touched then, or needed after."""
        busy = np.concatenate(
            [self._in_use(first, last), self._live_after[last], [*avoided, (self._limit, self._limit)]]
        )
        busy = busy[busy[:, 0].argsort()]
        starts = -(-np.maximum.accumulate(np.concatenate([[0], busy[:-1, 1]])) // ALIGNMENT) * ALIGNMENT
        ends = np.minimum(busy[:, 0] // ALIGNMENT * ALIGNMENT, self._limit)
        return np.stack([starts, ends], axis=1)[starts < ends]

    def take(self, first: int, last: int, start: int, end: int) -> None:
        for period in _periods(first, last):
            self._taken[period].append((first, last, start, end))

    def is_untouched(self, first: int, last: int, start: int, end: int) -> bool:
        """For bytes that are known to be free after `last`, this means that they are free all along."""
        busy = self._in_use(first, last)
        return not ((busy[:, 0] < end) & (busy[:, 1] > start)).any()

    def _in_use(self, first: int, last: int) -> np.ndarray:
        taken = [
            (start, end)
            for period in _periods(first, last)
            for since, until, start, end in self._taken[period]
            if since <= last and until >= first
        ]
        touched = self._touched[self._first_rows[first] : self._first_rows[last + 1]]
        return np.concatenate([touched, np.array(taken, np.int64).reshape(-1, 2)])


def _periods(first: int, last: int) -> range:
    return range(min(first, last) // _PERIOD_OPERATIONS, max(first, last) // _PERIOD_OPERATIONS + 1)
