"""Times each layer for a few heights of its stripes, with its weights in SRAM and in flash."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from npu_encode.cycles.alone import FastMemory, cycles_alone, stand_in
from npu_encode.cycles.shortlist import flash_cycles, rough_cycles
from npu_encode.layers.slices import depth_slice
from npu_encode.layers.stripes import stripe
from npu_encode.layers.weights import rough_stream_bytes
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.blocks import Blocks, fitting_blocks
from npu_encode.npu.chains import is_regular
from npu_encode.schedule.thresholds import BLOCKS_PRICED, BLOCKS_TRIED_FOR_STRIPES, FLASH_WEIGHT_OF_A_BLOCK

_HEIGHTS = (1, 2, 4, 8, 16, 32)


class Price(NamedTuple):
    """The cycles of one stripe, for each of some heights. The last is the whole layer's."""

    heights: np.ndarray
    in_sram: np.ndarray
    in_flash: np.ndarray


class Prices:
    """Networks repeat their shapes, so it remembers each answer."""

    def __init__(self, accelerator: Accelerator, memory: FastMemory) -> None:
        self._accelerator, self._memory = accelerator, memory
        self._prices: dict[ops.Kernel, Price] = {}
        self._wholes: dict[ops.Kernel, tuple[float, float]] = {}
        self._slices: dict[Hashable, float] = {}
        self._blocks: dict[tuple[ops.Kernel, int, bool], ops.Block | None] = {}

    def of(self, layer: ops.Kernel) -> Price:
        if (kernel := self._stand_in(layer)) not in self._prices:
            heights = [each for each in _HEIGHTS if 1.5 * each <= kernel.ofm.height]
            options = [self._options(kernel, height, BLOCKS_PRICED) for height in heights]
            near = far = self._least_cycles([own[False] for own in options], False)
            if isinstance(kernel, ops.WeightedKernel):
                far = self._least_cycles([own[True] for own in options], True)
            whole_near, whole_far = self.whole(layer)
            near, far = np.append(np.minimum(near, far), whole_near), np.append(far, whole_far)
            self._prices[kernel] = Price(np.append(heights, kernel.ofm.height), near, far)
        return self._prices[kernel]

    def whole(self, layer: ops.Kernel) -> tuple[float, float]:
        """Returns the cycles of a layer that is not cut, with its weights in SRAM and in flash."""
        if (kernel := self._stand_in(layer)) not in self._wholes:
            options = (
                self._options(kernel, kernel.ofm.height, BLOCKS_PRICED)
                if is_regular(kernel) and not layer.loop
                else ([kernel],) * 2
            )
            [near] = [far] = self._least_cycles([options[False]], False)
            if isinstance(kernel, ops.WeightedKernel):
                [far] = self._least_cycles([options[True]], True)
            self._wholes[kernel] = min(near, far), far
        return self._wholes[kernel]

    def thinnest_slice(self, layer: ops.Operation) -> float:
        """Returns the cycles of one brick of a convolution's channels. Other layers lose nothing by slices."""
        if (
            not isinstance(layer, ops.Convolution)
            or layer.ofm.depth <= ops.BRICK_DEPTH
            or layer.ofm.shape[:2] == (1, 1)
        ):
            return 0
        if (key := (layer.ifm.shape, layer.ofm.shape, layer.ifm.layout, layer.window, layer.block)) not in self._slices:
            size = rough_stream_bytes(layer, self._accelerator) * ops.BRICK_DEPTH // layer.ofm.depth
            part = stand_in(depth_slice(layer, 0, ops.BRICK_DEPTH) if is_regular(layer) else layer, size, self._memory)
            self._slices[key] = cycles_alone([part], self._accelerator, self._memory.system)[0]
        return self._slices[key]

    def with_best_block(self, layer: ops.Kernel, height: int, is_in_flash: bool) -> ops.Kernel:
        """Returns the whole layer with the block that suits its stripes of that height."""
        kernel, accelerator = self._stand_in(layer), self._accelerator
        if (key := (kernel, height, is_in_flash)) not in self._blocks:
            options = self._options(kernel, height, BLOCKS_TRIED_FOR_STRIPES)[is_in_flash]
            cycles = cycles_alone(options, accelerator, self._memory.system, is_in_flash)
            self._blocks[key] = options[int(cycles.argmin())].block
        block = self._blocks[key]
        assert block
        return accelerator.family.with_block(layer, block, accelerator)

    def _stand_in(self, layer: ops.Kernel) -> ops.Kernel:
        return stand_in(layer, rough_stream_bytes(layer, self._accelerator), self._memory)

    def _options(self, kernel: ops.Kernel, height: int, count: int) -> tuple[list[ops.Kernel], list[ops.Kernel]]:
        """Returns a stripe with each block that a rough formula likes best: for weights in SRAM, and in flash."""
        accelerator, memory, family = self._accelerator, self._memory, self._accelerator.family
        first = (kernel.ofm.height - height) // 2
        part = stripe(kernel, first, first + height) if height < kernel.ofm.height else kernel
        blocks = fitting_blocks(part, accelerator)
        if height == 1:  # the block must suit taller stripes too
            blocks = Blocks(*(axis[family.blocks_fit(kernel, blocks, accelerator)] for axis in blocks))
        near, far = (guess(part, blocks, accelerator, memory) for guess in (rough_cycles, flash_cycles))
        own = [part] if part is kernel or not len(near) else []
        in_sram, in_flash = (
            own
            + [family.with_block(part, blocks.at(n), accelerator) for n in np.argsort(scores, kind="stable")[:count]]
            for scores in (near + FLASH_WEIGHT_OF_A_BLOCK * far, np.maximum(near, far) + (near + far) / 8)
        )
        return in_sram, in_flash

    def _least_cycles(self, options: list[list[ops.Kernel]], is_in_flash: bool) -> np.ndarray:
        kernels = [kernel for own in options for kernel in own]
        cycles = cycles_alone(kernels, self._accelerator, self._memory.system, is_in_flash)
        return np.minimum.reduceat(cycles, np.cumsum([0, *map(len, options[:-1])]))
