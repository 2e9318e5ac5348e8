"""Finds the bytes of a region that are free over a span of operations."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from npu_encode.layers.tensors import FIRST, LAST, LOW
from npu_encode.npu.memory import ALIGNMENT, aligned

_PERIOD_OPERATIONS = 64
Stretch = tuple[int, int]


class Holes:
    def __init__(self, rectangles: np.ndarray, limit: int) -> None:
        """`rectangles` are in use. They are kept by period, so that a question about a short span is quick."""
        self._limit = limit - limit % ALIGNMENT
        self._periods: dict[int, np.ndarray] = defaultdict(lambda: np.zeros((0, 4), np.int64))
        periods = rectangles[:, :LOW] // _PERIOD_OPERATIONS
        for period in range(-1, periods.max(initial=0) + 1):
            self._periods[period] = rectangles[(periods[:, FIRST] <= period) & (period <= periods[:, LAST])]

    def take(self, first: int, last: int, low: int, high: int) -> None:
        for period in range(first // _PERIOD_OPERATIONS, last // _PERIOD_OPERATIONS + 1):
            self._periods[period] = np.vstack([self._periods[period], (first, last, low, high)])

    def during(self, first: int, last: int, avoided: Collection[Stretch] = ()) -> list[Stretch]:
        """Returns the start and the end of each hole, lowest first."""
        assert first <= last
        near = np.concatenate(
            [self._periods[n] for n in range(first // _PERIOD_OPERATIONS, last // _PERIOD_OPERATIONS + 1)]
        )
        busy = near[(near[:, FIRST] <= last) & (first <= near[:, LAST]), LOW:].tolist()
        holes, free_from = [], 0
        for low, high in sorted([*map(tuple, busy), *avoided, (self._limit, self._limit)]):
            if free_from < (end := min(low - low % ALIGNMENT, self._limit)):
                holes.append((free_from, end))
            free_from = max(free_from, aligned(high))
        return holes

    def largest(self, first: int, last: int) -> int:
        return max((end - start for start, end in self.during(first, last)), default=0)
