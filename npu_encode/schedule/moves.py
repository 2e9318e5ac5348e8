"""Chooses which constants to keep in which holes of the fast memory, and rewrites a program to match."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np

from npu_encode.cycles.model import Estimate
from npu_encode.npu.memory import Address, Buffer, Span
from npu_encode.npu.operations import Copy, FeatureMap, Kernel, Operation
from npu_encode.npu.program import Program, relocated, streams, with_operands
from npu_encode.schedule.fetches import Fetch
from npu_encode.schedule.liveness import Holes

LEAST_SAVING_BYTES = 128  # a copy's own commands come from flash too
_LONGEST_LEAD = 16  # operations
_FLASH_BOUND = ("weights", "scales", "copy")


class Move(NamedTuple):
    source: Span
    offset: int  # in the fast memory
    free_from: int  # the first operation for which its hole is known to be free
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
    def __init__(
        self,
        program: Program,
        fast: Buffer,
        limit: int,
        fetches: dict[Span, list[Fetch]],
        timing: Estimate,
        cycles_per_byte: float,
    ) -> None:
        self._program, self._fast, self._fetches = program, fast, dict(fetches)
        self._holes = Holes(program, fast, limit, {fetch.last for found in fetches.values() for fetch in found})
        self._timing, self._cycles_per_byte = timing, cycles_per_byte
        self._kernels = np.flatnonzero([isinstance(operation, Kernel) for operation in program.operations])
        self._size, self._in_flight = fast.size_bytes, program.accelerator.family.kernels_in_flight

    def moves(self, sources: Collection[Span]) -> list[Move]:
        """Where room is short, the constants that hold up the NPU for longest, for their size, go first."""

        def urgency(source: Span) -> tuple[float, float]:
            fetches = self._fetches[source]
            return sum(map(self._stall, fetches)) / source.length, saving(source, fetches) / source.length

        moves: list[Move] = []
        for source in sorted(sources, key=urgency, reverse=True):
            fetches, done = self._fetches[source], 0
            fetched = [0, *accumulate(fetch.flash_bytes for fetch in fetches)]
            while fetched[-1] - fetched[done] - source.length >= LEAST_SAVING_BYTES:
                end = self._last_that_fits(source, fetches, done)
                if fetched[end] - fetched[done] - source.length >= LEAST_SAVING_BYTES:
                    moves.append(self._placed(source, tuple(fetches[done:end])))
                    done = end
                else:
                    done += 1
        return [self._hoisted(move) for move in moves]

    def prefetches(self, cycles: int) -> list[Move]:
        """Moves that save no reads, but may win about so many cycles by fetching early what the NPU waits for."""
        once = {
            source: found[0] for source, found in self._fetches.items() if len(found) == 1 and not saving(source, found)
        }
        moves = []
        for source in sorted(once, key=lambda each: self._stall(once[each]), reverse=True):
            fetch = once[source]
            if cycles <= 0 or not self._stall(fetch):
                break
            was = fetch.first if fetch.copy is None else fetch.copy
            # A copy that stood here before may have waited for the running kernels, so even no lead can help.
            for issued in range(self._earliest(source, was), was + 1):
                if offsets := self._offsets(source, self._back(issued, self._in_flight), fetch.last, True):
                    del self._fetches[source]  # it is offered only once
                    self._take(source, self._back(issued, self._in_flight), fetch.last, min(offsets)[-1])
                    moves.append(Move(source, min(offsets)[-1], issued, issued, (fetch,)))
                    cycles -= min(self._stall(fetch), int(self._timing.cycles[self._back(issued, 1) : was].sum()))
                    break
        return moves

    def _stall(self, fetch: Fetch) -> int:
        waiting = {fetch.first, fetch.first if fetch.copy is None else fetch.copy}
        return sum(int(self._timing.cycles[index]) for index in waiting if self._timing.bounds[index] in _FLASH_BOUND)

    def _last_that_fits(self, source: Span, fetches: list[Fetch], start: int) -> int:
        """Where the fetches from `start` on that one hole can serve end. The time is in proportion to their number."""

        def is_too_many(end: int) -> bool:
            found = self._holes.during(fetches[start].first, max(fetch.last for fetch in fetches[start:end]))
            return not (found[:, 1] - found[:, 0] >= source.length).any()

        fitting, step = start, 1
        while fitting + step <= len(fetches) and not is_too_many(fitting + step):
            fitting, step = fitting + step, 2 * step
        return fitting + bisect_left(range(fitting + 1, min(fitting + step, len(fetches) + 1)), True, key=is_too_many)

    def _back(self, index: int, kernels: int) -> int:
        """The index of the kernel that many before an operation."""
        place = int(np.searchsorted(self._kernels, index)) - kernels
        return index if not kernels else int(self._kernels[place]) if place >= 0 else 0

    def _offsets(self, source: Span, first: int, last: int, spares_copies: bool) -> list[tuple[int, int, int]]:
        """For each hole that is large enough: by how much the region must grow, the hole's size, and its start."""
        avoided = []
        if spares_copies:  # one that overwrote the constant just after its last reader would have to wait for that
            place = int(np.searchsorted(self._kernels, last, "right")) + self._in_flight - 1
            soon = self._program.operations[last + 1 : self._kernels[place] if place < len(self._kernels) else None]
            spans = [op.destination.span(op.length) for op in soon if isinstance(op, Copy)]
            avoided = [(span.offset, span.end) for span in spans if span.buffer is self._fast]
        holes = [
            (start, end)
            for start, end in self._holes.during(first, last, avoided).tolist()
            if end - start >= source.length
        ]
        return [(max(start + source.length - self._size, 0), end - start, start) for start, end in holes]

    def _take(self, source: Span, first: int, last: int, offset: int) -> None:
        self._holes.take(first, last, offset, offset + source.length)
        self._size = max(self._size, offset + source.length)

    def _placed(self, source: Span, fetches: tuple[Fetch, ...]) -> Move:
        """A hole that the running kernels do not touch lets the copy start without waiting for them."""
        move = Move(source, 0, 0, fetches[0].first, fetches)
        for running, spares_copies in product(reversed(range(self._in_flight + 1)), (True, False)):
            first = self._back(move.issued, running)
            if offsets := self._offsets(source, first, move.last, spares_copies):
                break
        self._take(source, first, move.last, min(offsets)[-1])
        return move._replace(offset=min(offsets)[-1], free_from=first)

    def _earliest(self, source: Span, index: int) -> int:
        """Where a copy must be issued for the kernels up to `index` to hide it. It passes no other copy."""
        issued, needed = index, source.length * self._cycles_per_byte
        while issued > max(index - _LONGEST_LEAD, 0) and isinstance(self._program.operations[issued - 1], Kernel):
            if self._timing.cycles[issued - 1 : index].sum() >= needed:
                break
            issued -= 1
        return issued

    def _hoisted(self, move: Move) -> Move:
        end, free_from = move.offset + move.source.length, move.free_from
        for issued in range(self._earliest(move.source, move.issued), move.issued):
            first = self._back(issued, self._in_flight)
            if self._holes.is_untouched(first, free_from - 1, move.offset, end):
                self._take(move.source, first, free_from - 1, move.offset)
                return move._replace(issued=issued)
        return move


def apply_moves(program: Program, fast: Buffer, moves: Sequence[Move]) -> Program:
    size = max(fast.size_bytes, *(move.offset + move.source.length for move in moves))
    grown = fast if size == fast.size_bytes else replace(fast, shape=(size,), dtype="uint8")
    added: dict[int, list[Operation]] = defaultdict(list)
    changes: dict[int, dict[str, Any]] = defaultdict(dict)
    for move in sorted(moves, key=lambda move: move.fetches[0].first):
        home = Address(fast, move.offset)
        added[move.issued].append(Copy(source=move.source.start, length=move.source.length, destination=home))
        for index, operand, shift in (reader for fetch in move.fetches for reader in fetch.readers):
            reader = program.operations[index]
            old = streams(reader).get(operand) if isinstance(reader, Kernel) else None
            changes[index][operand] = _redirected(old or getattr(reader, operand), home.plus(-shift))
    dropped = {fetch.copy for move in moves for fetch in move.fetches}
    operations: list[Operation] = []
    for index, operation in enumerate(program.operations):
        operations += added.get(index, ())
        if index not in dropped:
            operations.append(with_operands(operation, changes.get(index, {})))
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
