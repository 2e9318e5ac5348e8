"""Estimates the SRAM that a cascade's tensors take, for several heights of its stripes at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npu_encode.layers.cascading.bands import Band, paces, progress
from npu_encode.layers.cascading.writing import Cuttable
from npu_encode.layers.tensors import FIRST, HIGH, LAST, LOW

_FAR = 1 << 40


class Footprint(NamedTuple):
    """The output takes the place of finished rows of the input. Each array has an element for each height."""

    input_bytes: int  # of the largest tensor whose life ends here
    output_bytes: int  # of the largest whose life begins here, and goes on
    both_bytes: np.ndarray  # that those two take together
    inner_bytes: np.ndarray  # of the tensors that live only here
    other_bytes: int


class Footprints:
    def __init__(self, cuttable: Cuttable) -> None:
        self._cuttable, tensors = cuttable, cuttable.network.tensors
        self._firsts = np.array([each.outline[:, FIRST].min() for each in tensors], np.int64)
        self._lasts = np.array([each.outline[:, LAST].max() for each in tensors], np.int64)
        self._lows = np.array([each.outline[0, LOW] for each in tensors], np.int64)
        self._highs = np.array([each.outline[-1, HIGH] for each in tensors], np.int64)
        self._sizes = np.array([(each.outline[:, HIGH] - each.outline[:, LOW]).sum() for each in tensors], np.int64)
        self._may_move = np.array([each.buffer is not cuttable.network.sram for each in tensors], bool)

    def whole(self, index: int) -> Footprint:
        in_use = int(self._cuttable.network.bytes_in_use[index])
        sizes = [0 if each is None else int(self._sizes[each]) for each in self._ends(index, index)]
        both = min(sum(sizes), in_use)
        return Footprint(sizes[0], sizes[1], np.array([both]), np.zeros(1, np.int64), in_use - both)

    def _ends(self, first: int, last: int) -> tuple[int | None, int | None]:
        """Returns the numbers of the input and the output of some operations."""
        ends = (self._firsts < first) & (self._lasts >= first) & (self._lasts <= last)
        begins = (self._firsts >= first) & (self._firsts <= last) & (self._lasts > last)
        taken, given = (self._sizes * (each & self._may_move) for each in (ends, begins))
        return int(taken.argmax()) if taken.any() else None, int(given.argmax()) if given.any() else None

    def growing(self, last_first: Sequence[int], heights: Sequence[int]) -> Iterator[tuple[Footprint, np.ndarray]]:
        """Takes ever earlier layers into a cascade. Yields its footprint, and the new layer's count of stripes."""
        cuttable, last = self._cuttable, last_first[0]
        layers, places = [cuttable.layers[n] for n in last_first], {n: place for place, n in enumerate(last_first)}
        reaches: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by tensor, the bytes between which each step works
        inner = np.zeros((len(layers), len(heights)), np.int64)  # during each layer
        is_other = self._firsts <= last
        for place, done in enumerate(progress(layers, paces(layers[0].rows, heights))):
            index, before = last_first[place], np.concatenate([np.zeros_like(done[:, :1]), done[:, :-1]], axis=1)
            own = [(number, band) for number, band in cuttable.bands[index] if self._may_move[number]]
            for number, band in own:
                low, high = _reach(band, before, done, layers[place].rows)
                others = reaches.get(number, (low, high))
                reaches[number] = np.minimum(low, others[0]), np.maximum(high, others[1])
            for number in {n for n, _ in own if index <= self._firsts[n] and self._lasts[n] <= last}:
                size, waits = self._inner_bytes(number, *reaches[number])
                inner += np.where(waits, size, 0)
                inner[places[self._lasts[number]] : place + 1] += np.where(waits, 0, size)
                is_other[number] = False
            taken, given = (each if each in reaches else None for each in self._ends(index, last))
            both, sizes = (
                np.zeros_like(done),
                [0 if each is None else int(self._sizes[each]) for each in (taken, given)],
            )
            if taken is not None:
                both += np.maximum(self._highs[taken] - reaches[taken][0], 0)
            if given is not None:
                both += np.maximum(reaches[given][1] - self._lows[given], 0)
            others_bytes = int(self._sizes[is_other & (self._lasts >= index)].sum()) - sum(sizes)
            footprint = Footprint(sizes[0], sizes[1], both.max(axis=1), inner[: place + 1].max(axis=0), others_bytes)
            yield footprint, (done > before).sum(axis=1)

    def _inner_bytes(self, number: int, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the bytes of a tensor inside the cascade, and whether its rows wait from one step to another."""
        size, waits = (high - low).max(axis=1), (high[:, :-1] > low[:, 1:]).any(axis=1)
        form, whole = self._cuttable.formats[number], self._sizes[number]
        if not form:
            return np.full_like(size, whole), waits
        return np.minimum(-(-size // form.given_row_bytes) * form.row_bytes, whole), waits


def _reach(band: Band, before: np.ndarray, done: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each step, the first byte that a layer still needs and the end of those that it has come to."""
    low = band.start + np.maximum(band.first_row(before), 0) * band.row_bytes
    high = band.end_of(np.minimum(band.end_row(done), band.rows))
    return np.where(before < rows, low, _FAR), np.where(done > 0, high, -_FAR)
