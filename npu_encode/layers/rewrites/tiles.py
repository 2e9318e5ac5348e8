"""Transposes a matrix with convolutions of zeros and ones, which read and write at least 8 elements at a time.

A few rows, such as the planes of an image, are the rows of one window. Any other matrix is first copied into tiles of
8 x 8, each of which is one pixel. A convolution for each column of the tiles then writes that column as rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from npu_encode.codec.scales import ScaleRecords, pack_records
from npu_encode.errors import InputError
from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.strided import Box, Step, kernel_boxes, pixel_boxes
from npu_encode.layers.views import EXACT_ONE, copy_of, unclamped, view
from npu_encode.npu import operations as ops
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import Address

_TILE, _MOST_PLANES = 8, 16
_MOST_KERNELS = 64
_FLASH_WEIGHT = 0.25  # of a kernel's usual worth, since a lowering may add a little to the file

Kernels = list[ops.Kernel]


class Transposer:
    """A box's *rows* are the axis that is consecutive in the target, and its *columns* that which is in the source."""

    def __init__(self, draft: Draft, dtype: str, source: Address, target: Address) -> None:
        self._draft, self._dtype, self._source, self._target = draft, dtype, source, target
        self._size = ops.ELEMENT_BYTES[dtype]

    def cost(self, kernels: Sequence[ops.Kernel]) -> float:
        cycles = self._draft.cycles(kernels) @ list(map(times_of, kernels))
        return float(cycles + _FLASH_WEIGHT * self._draft.kernel_cycles * len(kernels))

    def best(self, box: Box) -> Kernels | None:
        """Returns None if no form has few enough kernels."""
        forms = (self._finished(each) for each in self._forms(box))
        return min(filter(None, forms), key=self.cost, default=None)

    def _finished(self, form: Iterator[ops.Kernel | None]) -> Kernels | None:
        kernels: list[Any] = list(islice(form, _MOST_KERNELS + 1))
        if len(kernels) > _MOST_KERNELS or not all(kernels):
            return None
        kernels = [each if each.block else self._draft.reshaped(each) for each in kernels]
        try:
            for kernel in (each for each in kernels if isinstance(each, ops.Pooling)):
                self._draft.accelerator.family.check_operation(kernel, self._draft.accelerator)
        except InputError:
            return None
        return kernels if all(kernels) else None

    def _forms(self, box: Box) -> Iterator[Iterator[ops.Kernel | None]]:
        yield self._copies(box, self._source, self._target)
        rows = next((step for step in box.steps if step.target == 1), None)
        columns = next((step for step in box.steps if step.source == 1), None)
        if not rows or not columns or rows is columns:
            return
        if rows.times <= _MOST_PLANES:
            yield self._by_planes(box, rows, columns, 1)
            if columns.target == rows.times and columns.times >= _TILE:
                yield self._by_planes(box, rows, columns, _TILE)
        if rows.times >= _TILE:
            is_packed = rows.source == columns.times <= 2 * _TILE  # its tiles are there already
            yield self._by_tiles(box, rows, columns, columns.times if is_packed else min(columns.times, _TILE))

    def _view(self, start: Address, first: int, shape: Sequence[int], steps: Sequence[int]) -> ops.FeatureMap:
        return view(self._dtype, start.plus(first * self._size), shape, steps)

    def _copies(self, box: Box, source: Address, target: Address) -> Iterator[ops.Kernel]:
        for part in kernel_boxes(box):
            shape, reading, writing = zip(*part.steps, strict=True)
            yield copy_of(
                self._view(source, part.source, shape, reading), self._view(target, part.target, shape, writing)
            )

    def _picking(self, ifm: ops.FeatureMap, ofm: ops.FeatureMap, rows: int, picks: np.ndarray) -> ops.Kernel:
        """Each output channel is one of the elements under a window of so many rows."""
        weights = np.eye(rows * ifm.depth, dtype=np.int16)[picks].reshape(len(picks), rows, 1, ifm.depth)
        records = pack_records(*ScaleRecords(*(np.full(len(picks), each) for each in (0, *EXACT_ONE))))
        own_weights, scales = map(self._draft.constants.span_of, (weights, records))
        kernel = ops.Convolution(ifm=ifm, ofm=ofm, activation=unclamped(self._dtype), weights=(own_weights,))
        return replace(kernel, window=ops.Window(1, rows), scales=(scales,))

    def _rest(self, box: Box, axis: Step, first: int) -> Iterator[ops.Kernel | None]:
        """Yields the kernels for what lies beyond an index of one axis."""
        if first < axis.times:
            steps = (each._replace(times=each.times - first) if each is axis else each for each in box.steps)
            start = box.source + first * axis.source, box.target + first * axis.target
            kernels = self.best(Box(*start, tuple(each for each in steps if each.times > 1)))
            yield from kernels if kernels else (None,)

    def _by_planes(self, box: Box, rows: Step, columns: Step, fold: int) -> Iterator[ops.Kernel | None]:
        """Each pixel has `fold` columns."""
        pixels = Step(columns.times // fold, fold, fold * columns.target)
        steps = tuple(pixels if each is columns else each for each in box.steps if each is not rows)
        picks = np.arange(rows.times * fold).reshape(rows.times, fold).T.ravel()
        for part in pixel_boxes(box._replace(steps=steps), 1):
            [(count, reading, writing)] = part.steps
            ifm = self._view(self._source, part.source, (rows.times, count, fold), (rows.source, reading))
            yield self._picking(
                ifm, self._view(self._target, part.target, (1, count, len(picks)), (0, writing)), rows.times, picks
            )
        yield from self._rest(box, columns, pixels.times * fold)

    def _by_tiles(self, box: Box, rows: Step, columns: Step, width: int) -> Iterator[ops.Kernel | None]:
        """A tile has `width` columns. The tiles lie in the order in which the target has them."""
        down = Step(rows.times // _TILE, _TILE * rows.source, _TILE)
        across = Step(columns.times // width, width, width * columns.target)
        steps = [down if each is rows else across if each is columns else each for each in box.steps]
        yield from self._rest(box, rows, down.times * _TILE)
        whole_rows = rows._replace(times=down.times * _TILE)
        others = tuple(whole_rows if each is rows else each for each in box.steps)
        yield from self._rest(box._replace(steps=others), columns, across.times * width)
        tiles, first, depth = self._source, box.source, _TILE * width
        if rows.source != width:
            *places, total = (np.cumprod([depth, *(each.times for each in steps[::-1])])).tolist()
            places, tiles, first = places[::-1], self._draft.new_tensor(total * self._size), 0
            gathering = [each._replace(target=place) for each, place in zip(steps, places, strict=True)]
            inside = Step(_TILE, rows.source, width), Step(width, 1, 1)
            yield from self._copies(Box(box.source, 0, (*gathering, *inside)), self._source, tiles)
            steps = [each._replace(source=place) for each, place in zip(steps, places, strict=True)]
        for column in range(width):
            for part in pixel_boxes(Box(first, box.target + column * columns.target, tuple(steps)), 2):
                plane, reading, writing = zip(*part.steps, strict=True)
                ifm = self._view(tiles, part.source, (*plane, depth), reading)
                ofm = self._view(self._target, part.target, (*plane, _TILE), writing)
                yield self._picking(ifm, ofm, 1, np.arange(column, depth, width))
