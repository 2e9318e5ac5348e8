"""Chooses which constants to keep in which holes of the fast memory, and rewrites a program to match."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from npu_encode.constants.fetches import Fetch
from npu_encode.constants.liveness import Holes
from npu_encode.npu.accelerators import KERNELS_IN_FLIGHT
from npu_encode.npu.memory import Address, Buffer, Span
from npu_encode.npu.operations import Copy, FeatureMap, Kernel, Operation
from npu_encode.npu.program import Program, relocated
from npu_encode.sim.cycles.model import Estimate

LEAST_SAVING_BYTES = 128  # a copy's own commands come from flash too
_LONGEST_LEAD = 16  # operations
_FLASH_BOUND = ("weights", "scales", "copy")


class Move(NamedTuple):
    source: Span
    offset: int  # in the fast memory
    issued: int  # the operation before which it is copied
    fetches: tuple[Fetch, ...]  # that it replaces

    @property
    def last(self) -> int:
        return max(fetch.last for fetch in self.fetches)

    @property
    def saved_bytes(self) -> int:
        return saving(self.source, self.fetches)


def saving(source: Span, fetches: Sequence[Fetch]) -> int:
    return sum(fetch.flash_bytes for fetch in fetches) - source.length


class Planner:
    def __init__(self, program: Program, fast: Buffer, limit: int, timing: Estimate, cycles_per_byte: float) -> None:
        self._program, self._fast, self._limit = program, fast, limit
        self._timing, self._cycles_per_byte = timing, cycles_per_byte
        self._kernels = np.flatnonzero([isinstance(operation, Kernel) for operation in program.operations])
        self._size = fast.size_bytes

    def moves(self, candidates: dict[Span, list[Fetch]]) -> list[Move]:
        """Where room is short, the constants that hold up the NPU for longest, for their size, go first."""

        def urgency(source: Span) -> tuple[float, float]:
            waiting = {
                index for fetch in candidates[source] for index in (fetch.first, fetch.copy) if index is not None
            }
            stalls = sum(self._timing.cycles[index] for index in waiting if self._timing.bounds[index] in _FLASH_BOUND)
            return stalls / source.length, saving(source, candidates[source]) / source.length

        ends = {fetch.last for fetches in candidates.values() for fetch in fetches}
        holes = Holes(self._program, self._fast, self._limit, ends)
        moves: list[Move] = []
        for source in sorted(candidates, key=urgency, reverse=True):
            fetches = candidates[source]
            while saving(source, fetches) >= LEAST_SAVING_BYTES:
                count = self._most_that_fit(holes, source, fetches)
                if saving(source, fetches[:count]) >= LEAST_SAVING_BYTES:
                    moves.append(self._placed(holes, source, tuple(fetches[:count])))
                    fetches = fetches[count:]
                else:
                    fetches = fetches[1:]
        return [self._hoisted(holes, move) for move in moves]

    def _most_that_fit(self, holes: Holes, source: Span, fetches: list[Fetch]) -> int:
        """How many of the leading fetches one hole can serve."""
        low, high = 0, len(fetches)
        while low < high:
            count = high if high == len(fetches) and not low else (low + high + 1) // 2
            found = holes.during(fetches[0].first, max(fetch.last for fetch in fetches[:count]))
            low, high = (count, high) if (found[:, 1] - found[:, 0] >= source.length).any() else (low, count - 1)
        return low

    def _back(self, index: int, kernels: int) -> int:
        """The index of the kernel that many before an operation."""
        place = int(np.searchsorted(self._kernels, index)) - kernels
        return index if not kernels else int(self._kernels[place]) if place >= 0 else 0

    def _placed(self, holes: Holes, source: Span, fetches: tuple[Fetch, ...]) -> Move:
        """A hole that the running kernels do not touch lets the copy start without waiting for them."""
        move = Move(source, 0, fetches[0].first, fetches)
        choices = []
        for running in range(KERNELS_IN_FLIGHT + 1):
            first = self._back(move.issued, running)
            for start, end in holes.during(first, move.last).tolist():
                if end - start >= source.length:
                    growth = max(start + source.length - self._size, 0)
                    choices.append((-running, growth, end - start, start, first))
        *_, offset, first = min(choices)
        holes.take(first, move.last, offset, offset + source.length)
        self._size = max(self._size, offset + source.length)
        return move._replace(offset=offset)

    def _hoisted(self, holes: Holes, move: Move) -> Move:
        """Starts the copy earlier, while its hole is free, until the kernels in between hide it."""
        end, needed = move.offset + move.source.length, move.source.length * self._cycles_per_byte
        issued, free_until = move.issued, self._back(move.issued, KERNELS_IN_FLIGHT)
        while issued > max(move.issued - _LONGEST_LEAD, 0) and isinstance(self._program.operations[issued - 1], Kernel):
            earlier = self._back(issued - 1, KERNELS_IN_FLIGHT)
            if self._timing.cycles[issued - 1 : move.issued].sum() >= needed:
                break
            if not holes.is_untouched(earlier, free_until - 1, move.offset, end):
                break
            holes.take(earlier, free_until - 1, move.offset, end)
            issued, free_until = issued - 1, earlier
        return move._replace(issued=issued)


def apply_moves(program: Program, fast: Buffer, moves: Sequence[Move]) -> Program:
    size = max(fast.size_bytes, *(move.offset + move.source.length for move in moves))
    grown = fast if size == fast.size_bytes else replace(fast, shape=(size,), dtype="uint8")
    added: dict[int, list[Operation]] = defaultdict(list)
    changes: dict[int, dict[str, Any]] = defaultdict(dict)
    for move in sorted(moves, key=lambda move: move.fetches[0].first):
        home = Address(fast, move.offset)
        added[move.issued].append(Copy(source=move.source.start, length=move.source.length, destination=home))
        for index, operand, shift in (reader for fetch in move.fetches for reader in fetch.readers):
            changes[index][operand] = _redirected(getattr(program.operations[index], operand), home.plus(-shift))
    dropped = {fetch.copy for move in moves for fetch in move.fetches}
    operations: list[Operation] = []
    for index, operation in enumerate(program.operations):
        operations += added.get(index, ())
        if index not in dropped:
            operations.append(replace(operation, **changes[index]) if index in changes else operation)
    if grown is not fast:
        operations = [
            relocated(op, lambda at: Address(grown, at.offset) if at.buffer is fast else at) for op in operations
        ]
    parameters = tuple(grown if buffer is fast else buffer for buffer in program.parameters)
    return replace(program, parameters=parameters, operations=tuple(operations))


def _redirected(operand: Address | Span | FeatureMap, origin: Address) -> Address | Span | FeatureMap:
    if isinstance(operand, FeatureMap):
        return operand._replace(tiles=tuple(tile and origin.plus(tile.offset) for tile in operand.tiles))
    return operand._replace(buffer=origin.buffer, offset=origin.offset + operand.offset)
