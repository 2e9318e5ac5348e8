"""Transposes a matrix with convolutions of zeros and ones, which read and write at least 8 elements at a time.

A few rows, such as the planes of an image, are the rows of one window. Any other matrix is first copied into tiles of
8 x 8, each of which is one pixel. A convolution for each column of the tiles then writes that column as rows.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, islice
from typing import NamedTuple, cast

import numpy as np

from npu_encode.codec.scales import ScaleRecords, pack_records
from npu_encode.errors import InputError
from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.strided import LONGEST_AXIS, Box, Step, kernel_boxes, merged, pixel_boxes
from npu_encode.layers.views import EXACT_ONE, copy_of, unclamped, view
from npu_encode.npu import operations as ops
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import Address

_TILE, _MOST_PLANES = 8, 16
_MOST_KERNELS = 64
_FLASH_WEIGHT = 0.25  # of a kernel's usual worth, since a lowering may add a little to the file

Kernels = list[ops.Kernel]


class _Form(NamedTuple):
    """All that reads the source comes first, so that the source and the target need not exist together."""

    reading: Kernels
    writing: Kernels


class Transposer:
    """A box's *rows* are the axis that is consecutive in the target, and its *columns* that which is in the source."""

    def __init__(self, draft: Draft, dtype: str, source: Address, target: Address) -> None:
        self._draft, self._dtype, self._source, self._target = draft, dtype, source, target
        self._size = ops.ELEMENT_BYTES[dtype]

    def cost(self, kernels: Sequence[ops.Kernel]) -> float:
        cycles = self._draft.cycles(kernels) @ list(map(times_of, kernels))
        return float(cycles + _FLASH_WEIGHT * self._draft.kernel_cycles * len(kernels))

    def best(self, box: Box, may_stage: bool = True) -> Kernels:
        """Returns no kernels if every form needs too many. Without `may_stage`, no form has a temporary tensor."""
        options = []
        for make in self._forms(box, may_stage):
            with suppress(InputError):
                options.append(list(map(self._with_block, chain(*make()))))
        return min(options, key=self.cost, default=[])

    def _with_block(self, kernel: ops.Kernel) -> ops.Kernel:
        if not (finished := kernel if kernel.block else self._draft.reshaped(kernel)):
            raise InputError("no block fits")
        if max(*finished.ifm.shape, *finished.ofm.shape) > LONGEST_AXIS:
            raise InputError("an axis is too long")
        return cast(ops.Kernel, finished)

    def _forms(self, box: Box, may_stage: bool) -> Iterator[Callable[[], _Form]]:
        yield lambda: _Form([], self._copies(box, self._source, self._target))
        rows = next((step for step in box.steps if step.target == 1), None)
        columns = next((step for step in box.steps if step.source == 1), None)
        if not rows or not columns or rows is columns:
            return
        if rows.times <= _MOST_PLANES:
            yield partial(self._by_planes, box, rows, columns, 1)
            if columns.target == rows.times and columns.times >= _TILE:
                yield partial(self._by_planes, box, rows, columns, _TILE)
            if may_stage and len(box.steps) > 2:
                yield partial(self._staged, box, [rows, *(each for each in box.steps if each is not rows)])
        is_packed = rows.source == columns.times <= 2 * _TILE  # its tiles are there already
        if rows.times >= _TILE and (may_stage or (is_packed and not rows.times % _TILE)):
            yield partial(self._by_tiles, box, rows, columns, columns.times if is_packed else min(columns.times, _TILE))

    def _view(self, start: Address, first: int, shape: Sequence[int], steps: Sequence[int]) -> ops.FeatureMap:
        return view(self._dtype, start.plus(first * self._size), shape, steps)

    def _copies(self, box: Box, source: Address, target: Address) -> Kernels:
        kernels: Kernels = []
        for part in _few(kernel_boxes(box)):
            shape, reading, writing = zip(*part.steps, strict=True)
            ifm, ofm = self._view(source, part.source, shape, reading), self._view(target, part.target, shape, writing)
            kernels.append(copy_of(ifm, ofm))
        return kernels

    def _gathered(self, first: int, order: Sequence[Step]) -> tuple[Kernels, Address, list[Step]]:
        """Copies elements into a dense tensor with its axes in this order. The steps lead from there to the target."""
        *places, total = accumulate((each.times for each in reversed(order)), operator.mul, initial=1)
        pairs, tensor = list(zip(order, reversed(places), strict=True)), self._draft.new_tensor(total * self._size)
        copies = self._copies(
            Box(first, 0, tuple(each._replace(target=at) for each, at in pairs)), self._source, tensor
        )
        return copies, tensor, [each._replace(source=at) for each, at in pairs]

    def _staged(self, box: Box, order: Sequence[Step]) -> _Form:
        copies, tensor, steps = self._gathered(box.source, order)
        by_target = sorted((each for each in steps if each.times > 1), key=lambda each: -each.target)
        return _Form(copies, self._moved_on(tensor, Box(0, box.target, tuple(merged(by_target)))))

    def _moved_on(self, source: Address, box: Box) -> Kernels:
        if not (kernels := Transposer(self._draft, self._dtype, source, self._target).best(box, may_stage=False)):
            raise InputError("what is left over has no form")
        return kernels

    def _picking(self, ifm: ops.FeatureMap, ofm: ops.FeatureMap, rows: int, picks: np.ndarray) -> ops.Kernel:
        """Each output channel is one of the elements under a window of so many rows."""
        weights = np.eye(rows * ifm.depth, dtype=np.int16)[picks].reshape(len(picks), rows, 1, ifm.depth)
        records = pack_records(*ScaleRecords(*(np.full(len(picks), each) for each in (0, *EXACT_ONE))))
        own_weights, scales = map(self._draft.constants.span_of, (weights, records))
        kernel = ops.Convolution(ifm=ifm, ofm=ofm, activation=unclamped(self._dtype), weights=(own_weights,))
        return replace(kernel, window=ops.Window(1, rows), scales=(scales,))

    def _by_planes(self, box: Box, rows: Step, columns: Step, fold: int) -> _Form:
        """Each pixel has `fold` columns."""
        pixels = Step(columns.times // fold, fold, fold * columns.target)
        steps = tuple(pixels if each is columns else each for each in box.steps if each is not rows)
        picks, kernels = np.arange(rows.times * fold).reshape(rows.times, fold).T.ravel(), []
        for part in _few(pixel_boxes(box._replace(steps=steps), 1)):
            [(count, reading, writing)] = part.steps
            ifm = self._view(self._source, part.source, (rows.times, count, fold), (rows.source, reading))
            ofm = self._view(self._target, part.target, (1, count, len(picks)), (0, writing))
            kernels.append(self._picking(ifm, ofm, rows.times, picks))
        if columns.times % fold:
            rest = _cut(box, columns, pixels.times * fold, columns.times)
            kernels += self._copies(rest, self._source, self._target)
        return _Form([], kernels)

    def _by_tiles(self, box: Box, rows: Step, columns: Step, width: int) -> _Form:
        """A tile has `width` columns. The tiles lie in the order in which the target has them."""
        down = Step(rows.times // _TILE, _TILE * rows.source, _TILE)
        across = Step(columns.times // width, width, width * columns.target)
        steps = [down if each is rows else across if each is columns else each for each in box.steps]
        tiles, first, depth, form = self._source, box.source, _TILE * width, _Form([], [])
        if rows.source != width:
            copies, tiles, steps = self._gathered(first, [*steps, Step(_TILE, rows.source, 0), Step(width, 1, 0)])
            first, steps, form = 0, steps[:-2], _Form(copies, [])
        for column in range(width):
            for part in _few(pixel_boxes(Box(first, box.target + column * columns.target, tuple(steps)), 2), width):
                plane, reading, writing = zip(*part.steps, strict=True)
                ifm = self._view(tiles, part.source, (*plane, depth), reading)
                ofm = self._view(self._target, part.target, (*plane, _TILE), writing)
                form.writing.append(self._picking(ifm, ofm, 1, np.arange(column, depth, width)))
        for edge in self._edges(box, rows, columns, down.times * _TILE, across.times * width):
            form = _Form(form.reading + edge.reading, form.writing + edge.writing)
        return form

    def _edges(self, box: Box, rows: Step, columns: Step, height: int, width: int) -> Iterator[_Form]:
        """Yields the forms for the rows and the columns that fill no tile."""
        down, across = box.steps.index(rows), box.steps.index(columns)
        if height < rows.times:
            low = _cut(box, rows, height, rows.times)
            yield self._staged(low, [low.steps[down], *(each for each in box.steps if each is not rows)])
        if width < columns.times:
            right = _cut(_cut(box, rows, 0, height), columns, width, columns.times)
            yield self._staged(right, [*right.steps[:across], *right.steps[across + 1 :], right.steps[across]])


def _cut(box: Box, axis: Step, first: int, end: int) -> Box:
    steps = tuple(each._replace(times=end - first) if each is axis else each for each in box.steps)
    return Box(box.source + first * axis.source, box.target + first * axis.target, steps)


def _few(boxes: Iterator[Box], kernels_each: int = 1) -> list[Box]:
    if len(found := list(islice(boxes, _MOST_KERNELS + 1))) * kernels_each > _MOST_KERNELS:
        raise InputError("it needs too many kernels")
    return found
