"""Writes a network's cascades out as stripes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from npu_encode.layers.cascading.bands import Band, RowLayer, paces, progress, row_layer
from npu_encode.layers.cascading.rolling import Ring, RowFormat, row_format, row_of
from npu_encode.layers.cascading.tables import TableLoads
from npu_encode.layers.network import Network, allocation
from npu_encode.layers.stripes import stripe
from npu_encode.layers.tensors import Tensor
from npu_encode.npu import operations as ops
from npu_encode.npu.program import feature_maps, with_operands


class Cascade(NamedTuple):
    layers: tuple[int, ...]  # their indices in the program
    height: int  # of the last one's stripes
    runs_upwards: bool = False  # from the last row to the first, so that its output may lie above its input


class Stripe(NamedTuple):
    layer: int
    step: int
    first: int
    end: int


class Cuttable:
    """A network, and what cascades need to know of it."""

    def __init__(self, network: Network) -> None:
        self.network, self.tables = network, TableLoads(network.program)
        self.operations: Sequence[Any] = network.program.operations
        found = {
            index: row_layer(self.operations[index]) for index in self.tables.layers if self.tables.can_move(index)
        }
        self.layers: dict[int, RowLayer] = {index: layer for index, layer in found.items() if layer}
        numbers = {use: number for number, tensor in enumerate(network.tensors) for use in tensor.uses}
        # By layer, its bands in SRAM, each with the number of its tensor.
        self.bands = {
            index: [(numbers[use], band) for band in layer.bands if (use := network.uses.get((index, band.operand)))]
            for index, layer in self.layers.items()
        }
        self.formats = list(map(self._format, network.tensors))

    def _format(self, tensor: Tensor) -> RowFormat | None:
        if tensor.buffer is self.network.sram or any(use.index not in self.layers for use in tensor.uses):
            return None
        operands = []
        for use in tensor.uses:
            [band] = (each for each in self.layers[use.index].bands if each.operand == use.operand)
            operands.append((band, feature_maps(self.operations[use.index])[use.operand]))
        return row_format(operands)

    def stripes(self, cascade: Cascade) -> list[Stripe]:
        """Lists them in the order in which they run."""
        layers = [self.layers[index] for index in reversed(cascade.layers)]
        seen = [layer.mirrored() for layer in layers] if cascade.runs_upwards else layers
        found, [pace] = [], paces(layers[0].rows, [cascade.height])
        for index, layer, done in zip(reversed(cascade.layers), layers, progress(seen, pace), strict=True):
            for step, (first, end) in enumerate(pairwise([0, *done.tolist()])):
                if first < end:
                    rows = (layer.rows - end, layer.rows - first) if cascade.runs_upwards else (first, end)
                    found.append(Stripe(index, step, *rows))
        return sorted(found, key=lambda each: (each.step, each.layer))

    def written(
        self, cascades: Sequence[Cascade], kernels: Mapping[int, ops.Kernel]
    ) -> list[tuple[int | None, ops.Operation]]:
        """Returns each operation with the index of its layer. `kernels` has those that got another block."""
        starts, inside = {each.layers[0]: each for each in cascades}, {n for each in cascades for n in each.layers}
        steps: list[tuple[int, ops.Operation]] = []
        for index in self.tables.layers:
            if index in starts:
                steps += self._kernels(starts[index], kernels)
            elif index not in inside:
                steps.append((index, kernels.get(index, self.operations[index])))
        return list(self.tables.with_loads(steps))

    def _kernels(self, cascade: Cascade, kernels: Mapping[int, ops.Kernel]) -> Iterator[tuple[int, ops.Kernel]]:
        stripes = self.stripes(cascade)
        rings, accelerator = self._rings(cascade, stripes), self.network.program.accelerator
        for index, _, first, end in stripes:
            whole: Any = kernels.get(index, self.operations[index])
            own = [(rings[number], band) for number, band in self.bands[index] if number in rings]
            for rows in _between_wraps(own, first, end)[:: -1 if cascade.runs_upwards else 1]:
                kernel = stripe(whole, *rows)
                maps = feature_maps(kernel)
                kernel = with_operands(kernel, {band.operand: ring.holding(maps[band.operand]) for ring, band in own})
                if (kernel.ofm.height == 1) != (whole.ofm.height == 1):  # the NPU divides its memory otherwise
                    kernel = accelerator.family.with_block(kernel, whole.block, accelerator)
                yield index, kernel

    def _rings(self, cascade: Cascade, stripes: list[Stripe]) -> dict[int, Ring]:
        """Gives a ring to each tensor inside the cascade that can roll."""
        touches: dict[int, list[tuple[int, int, bool]]] = defaultdict(list)
        for index, _, first, end in stripes:
            # A kernel needs the rows that it reads until it has written, so its write counts first.
            for number, band in sorted(self.bands[index], key=lambda each: not each[1].writes):
                if form := self.formats[number]:
                    low, high = max(band.first_row(first), 0), min(band.end_row(end), band.rows)
                    touches[number].append((row_of(band, form) + low, row_of(band, form) + high, band.writes))
        rings = {}
        for number, own in touches.items():
            tensor, form = self.network.tensors[number], self.formats[number]
            is_inside = cascade.layers[0] <= tensor.uses[0].index and tensor.uses[-1].index <= cascade.layers[-1]
            if form and is_inside and (size := _ring_size(np.array(own), form, cascade.runs_upwards)):
                rings[number] = Ring(form, allocation(size[0] * form.row_bytes, self.network.sram), *size)
        return rings


def _ring_size(touches: np.ndarray, form: RowFormat, runs_upwards: bool) -> tuple[int, int] | None:
    """Returns its rows and one that lies at its start, or None where a ring saves nothing."""
    lows, highs, writes = touches.T
    heights = (highs - lows)[writes > 0]
    first_row = int((lows if runs_upwards else highs)[writes > 0][0])  # where the first stripe, of any height, ends
    if runs_upwards:
        lows, highs = -highs, -lows
    reached, needed = np.maximum.accumulate(highs), np.minimum.accumulate(lows[::-1])[::-1]
    rows = int((reached - needed).max())
    if not form.has_tiles:  # whole stripes fit, so that the writer need not be cut
        rows += -rows % int(np.sort(heights)[len(heights) // 2])
    return (rows, first_row) if rows * form.row_bytes < (reached[-1] - needed[0]) * form.given_row_bytes else None


def _between_wraps(rings: list[tuple[Ring, Band]], first: int, end: int) -> list[tuple[int, int]]:
    """Cuts a stripe where a ring without tiles wraps."""
    rows, cuts = np.arange(first, end), {first, end}
    for ring, band in rings:
        if not ring.format.has_tiles:
            cuts.update(rows[1:][np.diff(ring.laps(band, rows)) > 0].tolist())
    return list(pairwise(sorted(cuts)))


def as_network(network: Network, steps: Sequence[tuple[int | None, ops.Operation]]) -> Network:
    return network.with_program(replace(network.program, operations=tuple(operation for _, operation in steps)))
