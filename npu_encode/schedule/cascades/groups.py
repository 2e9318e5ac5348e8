"""The ways to run some neighbouring layers, each with its need of SRAM and its rough cycles."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from npu_encode.cycles.alone import FastMemory, cycles_per_byte
from npu_encode.layers.cascading.writing import Cuttable
from npu_encode.layers.weights import estimated_bytes
from npu_encode.npu import operations as ops
from npu_encode.npu.loops import times_of
from npu_encode.schedule import thresholds
from npu_encode.schedule.cascades.footprints import Footprint, Footprints
from npu_encode.schedule.prices import Prices

_HEIGHTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


class Timing(NamedTuple):
    cycles: np.ndarray
    kept: np.ndarray  # how many of the group's `by_saving` have their weights in SRAM
    held_bytes: np.ndarray  # that those take all through a cascade


class Group(NamedTuple):
    """A cascade with several heights of its stripes, or one layer that stays whole."""

    layers: tuple[int, ...]
    heights: list[int]  # none if it stays whole
    footprint: Footprint
    by_saving: list[int]  # the layers whose weights are worth SRAM, the most deserving first
    timing: Callable[[np.ndarray], Timing]  # of the bytes that are spare, whose last axes are heights and rooms


class Groups:
    def __init__(self, cuttable: Cuttable, prices: Prices, memory: FastMemory, cycles_per_flash_byte: float) -> None:
        """`cycles_per_flash_byte` is what a byte of the file is worth."""
        self._cuttable, self._prices, self._memory = cuttable, prices, memory
        self._accelerator, self._in_use = cuttable.network.program.accelerator, cuttable.network.bytes_in_use
        self._rate, self._footprints = cycles_per_byte(self._accelerator, memory), Footprints(cuttable)
        self._stripe_cycles = thresholds.STRIPE_COMMAND_BYTES * cycles_per_flash_byte
        self._waits: list[float] = []  # by how much each layer's weights take longer than its work
        self.peak_bytes = max(int(self._in_use.max(initial=0)), 1)
        uncut = (self._in_use[index] for index in cuttable.tables.layers if index not in cuttable.layers)
        self.least_bytes = max([self.peak_bytes / thresholds.MOST_SHRINKING, *uncut])

    def ending_with(self, order: list[int]) -> Iterator[Group]:
        """Yields each group that ends with the last of these layers."""
        yield self._single(order[-1])
        layers = self._cuttable.layers
        run = list(takewhile(layers.__contains__, order[: -thresholds.LONGEST_CASCADE - 1 : -1]))
        crowded = [
            place for place, index in enumerate(run) if self._in_use[index] > thresholds.CROWDED * self.least_bytes
        ]
        if crowded and crowded[0] <= thresholds.LONGEST_CASCADE // 4:
            yield from self._cascades(run[: crowded[-1] + 1])

    def prefetching_gain(self, spare_bytes: float) -> float:
        """Guesses at what fetching across layers saves with so much more room, of the layers that were asked for."""
        waits = np.array(self._waits)
        return float(
            min(
                waits[waits > 0].sum(), -waits[waits < 0].sum(), spare_bytes * self._rate * self._memory.holds_constants
            )
        )

    def _weight_bytes(self, index: int) -> float:
        layer = self._cuttable.operations[index]
        if not isinstance(layer, ops.WeightedKernel):
            return 0
        return float(estimated_bytes(layer, self._accelerator)[-1]) * thresholds.STREAM_MARGIN

    def _single(self, index: int) -> Group:
        """A whole layer needs room for two slices of its weights, and the flash then works beside the MACs."""
        layer, footprint = self._cuttable.operations[index], self._footprints.whole(index)
        if not isinstance(layer, ops.Kernel):
            return Group((index,), [], footprint, [], lambda spare: Timing(0.0 * spare, 0 * spare, 0 * spare))
        size, (near, far) = self._weight_bytes(index), self._prices.whole(layer)
        self._waits.append(size * self._rate - near)
        unhindered, bricks = max(near, size * self._rate), -(-layer.ofm.depth // ops.BRICK_DEPTH)
        gains = bool(size) and self._memory.holds_constants and far > thresholds.WORTH_SRAM * unhindered

        def timing(spare: np.ndarray) -> Timing:
            slices = np.where(spare >= size, 1, np.ceil(2 * size / np.maximum(spare, 1)))
            copied = unhindered + (slices - 1) * (thresholds.COPY_CYCLES + self._stripe_cycles)
            is_copied = (slices <= bricks) & (copied < far) & self._memory.holds_constants
            return Timing(np.where(is_copied, copied, far) * times_of(layer), is_copied, 0 * spare)

        return Group((index,), [], footprint, [index] if gains and index in self._cuttable.layers else [], timing)

    def _cascades(self, run: list[int]) -> Iterator[Group]:
        """`run` has the last layer first. A cascade's weights stay in SRAM as far as they fit."""
        rows = self._cuttable.layers[run[0]].rows
        heights = sorted({*(each for each in _HEIGHTS if 2 * each <= rows), *(-(-rows // n) for n in (2, 3, 4))})
        in_flash, savings, sizes = np.zeros(len(heights)), list[np.ndarray](), list[float]()
        for count, (footprint, stripes) in enumerate(self._footprints.growing(run, heights), 1):
            price, size = self._prices.of(self._cuttable.operations[run[count - 1]]), self._weight_bytes(run[count - 1])
            near, far = (stripes * np.interp(price.heights[-1] / stripes, price.heights, own) for own in price[1:])
            in_flash = in_flash + far + (stripes - 1) * self._stripe_cycles
            savings.append(np.maximum(far - near - size * self._rate, 0) * self._memory.holds_constants)
            sizes.append(size)
            worth = sorted((n for n in range(count) if savings[n].any()), key=lambda n: -savings[n].sum() / sizes[n])
            cycles = np.cumsum([in_flash, *(-savings[n] for n in worth)], axis=0)
            timing = partial(_with_weights, cycles, np.cumsum([0, *(sizes[n] for n in worth)]))
            yield Group(tuple(run[count - 1 :: -1]), heights, footprint, [run[n] for n in worth], timing)


def _with_weights(cycles: np.ndarray, held_bytes: np.ndarray, spare: np.ndarray) -> Timing:
    """The first two have a row for each count of layers whose weights are kept."""
    kept = np.searchsorted(held_bytes[1:], spare, "right")
    return Timing(cycles[kept, np.arange(cycles.shape[1])[:, None]], kept, held_bytes[kept])
