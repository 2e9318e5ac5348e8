"""Chooses each layer's block by the cycle model, where the gain does not hang on the model's less certain numbers."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from npu_encode.cycles.alone import FastMemory, cycles_alone, other_systems, stand_in
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.shortlist import flash_cycles, rough_cycles
from npu_encode.layers.weights import rough_stream_bytes, weights_key
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.blocks import Blocks, fitting_blocks, reblocked
from npu_encode.npu.chains import is_regular
from npu_encode.npu.loops import times_of
from npu_encode.parallel import in_threads
from npu_encode.schedule import thresholds
from npu_encode.schedule.arena.layouts import Layout
from npu_encode.schedule.fetching.streams import Cuts
from npu_encode.schedule.plan import BlockChoices


class _Question(NamedTuple):
    """Kernels that must get one block."""

    stand_ins: tuple[ops.Kernel, ...]
    counts: tuple[int, ...]
    depth: int | None  # that the block must keep
    memory: FastMemory


class BlockChooser:
    """Networks repeat their shapes, and plans share most of their layers, so it remembers each answer."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._answers: dict[_Question, ops.Block | None] = {}

    def choose(self, layouts: Sequence[Layout], memory: FastMemory, kept_cuts: Cuts) -> list[BlockChoices]:
        """Layers with the same weights get the same block, so that the weights are still stored once."""
        groups: dict[Hashable, list[tuple[int, int, ops.Kernel]]] = defaultdict(list)
        for number, layout in enumerate(layouts):
            for index, kernel in enumerate(layout.network.program.operations):
                if isinstance(kernel, ops.Kernel) and is_regular(kernel) and index not in layout.settled:
                    key = weights_key(kernel) if isinstance(kernel, ops.WeightedKernel) else stand_in(kernel, 0, memory)
                    groups[key].append((number, index, kernel))
        questions = [self._question([k for *_, k in group], memory, key in kept_cuts) for key, group in groups.items()]
        new = [each for each in dict.fromkeys(questions) if each not in self._answers]
        self._answers.update(zip(new, in_threads(self._best_block, new, "choosing blocks"), strict=True))
        choices: list[list[tuple[int, ops.Block]]] = [[] for _ in layouts]
        for group, question in zip(groups.values(), questions, strict=True):
            if block := self._answers[question]:
                for number, index, _ in group:
                    choices[number].append((index, block))
        return list(map(tuple, choices))

    def _question(self, kernels: list[ops.Kernel], memory: FastMemory, keeps_depth: bool) -> _Question:
        size, counts = rough_stream_bytes(kernels[0], self._accelerator), Counter[ops.Kernel]()
        for kernel in kernels:
            counts[stand_in(kernel, size, memory)] += times_of(kernel)
        assert kernels[0].block
        return _Question(tuple(counts), tuple(counts.values()), kernels[0].block.depth if keeps_depth else None, memory)

    def _best_block(self, question: _Question) -> ops.Block | None:
        """Returns a block that beats the kernels' own, or None."""
        accelerator, memory, counts = self._accelerator, question.memory, np.array(question.counts)
        main = question.stand_ins[int(np.argmax([math.prod(each.ofm.shape) for each in question.stand_ins] * counts))]
        if math.prod(main.ofm.shape) < thresholds.FEWEST_ELEMENTS_FOR_A_BLOCK:
            return None
        options = [list(question.stand_ins), *islice(self._promising(main, question), thresholds.BLOCKS_MODELLED)]

        def cycles(chosen: Sequence[list[ops.Kernel]], system: MemorySystem) -> np.ndarray:
            kernels = [kernel for option in chosen for kernel in option]
            found = cycles_alone(kernels, accelerator, system, is_direct=not memory.holds_constants)
            return found.reshape(len(chosen), -1) @ counts

        from_flash = [
            [flash_cycles(each, Blocks.of(each.block or (1, 1, 1)), accelerator, memory)[0] for each in option]
            for option in options
        ]
        scores = _score(cycles(options, memory.system), np.array(from_flash) @ counts)
        most = scores[0] * (1 - accelerator.family.least_block_gain) - thresholds.BLOCK_SWITCH_CYCLES * counts.sum()
        for number in np.argsort(scores, kind="stable")[: np.count_nonzero(scores <= most)]:
            if all(np.diff(cycles([options[0], options[number]], each))[0] <= 0 for each in other_systems(memory)):
                return options[number][0].block
        return None

    def _promising(self, main: ops.Kernel, question: _Question) -> Iterator[list[ops.Kernel]]:
        """Yields the kernels with each block that fits them all, best first by a rough formula."""
        accelerator, memory = self._accelerator, question.memory
        blocks = fitting_blocks(main, accelerator, question.depth)
        scores = _score(*(guess(main, blocks, accelerator, memory) for guess in (rough_cycles, flash_cycles)))
        for number in np.argsort(scores, kind="stable"):
            kernels = [reblocked(each, blocks.at(number), accelerator) for each in question.stand_ins]
            if None not in kernels:
                yield [each for each in kernels if each]


def _score(cycles: np.ndarray, from_flash: np.ndarray) -> np.ndarray:
    return cycles + thresholds.FLASH_WEIGHT_OF_A_BLOCK * np.maximum(from_flash, cycles)
