"""Follows every stream and table that a kernel reads back, through copies, to its constant."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from npu_encode.errors import InputError
from npu_encode.npu.addressing import accesses, destination_box
from npu_encode.npu.memory import ALIGNMENT, TABLES, Buffer, Space, Span
from npu_encode.npu.operations import Copy, IndexedCopy, Kernel, Operation
from npu_encode.npu.program import Program, blaming, streams, tables

_NO_COPY = -1
_LARGEST_BRICK_BYTES = 64  # less could lie in a brick's unused channels, which a kernel may overwrite


class Read(NamedTuple):
    kernel: int  # an index into the program's operations, like each of `copies`
    operand: str
    span: Span  # where the kernel finds the bytes
    origin: Span  # where they are stored
    copies: tuple[int, ...]  # what put them at `span`; empty for a direct read

    @property
    def kind(self) -> str:
        """The operand without the number of its stream."""
        return self.operand.rstrip("0123456789")


@dataclass
class Trace:
    streams: list[Read] = field(default_factory=list)
    tables: list[Read] = field(default_factory=list)
    # Feature maps, and sources of tables, that are nothing but a copy of one constant.
    staged: list[Read] = field(default_factory=list)
    # Copies whose bytes are read as a feature map or a table, or by the caller, so that none may move.
    fixed: set[int] = field(default_factory=set)
    # Copies that are read while or after a part of their destination is overwritten.
    torn: set[int] = field(default_factory=set)
    # Copies of constants that their destination holds already.
    repeats: set[int] = field(default_factory=set)
    # For each copy of nothing but constant bytes, and each other copy: the copies that wrote its source.
    constant_copies: dict[int, set[int]] = field(default_factory=dict)
    other_copies: dict[int, set[int]] = field(default_factory=dict)


class _Run(NamedTuple):
    """Consecutive bytes that one copy wrote last."""

    span: Span
    copy: int


def trace_constants(program: Program) -> Trace:
    return _Tracer(program).run()


class _Tracer:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._copies = {index: op for index, op in enumerate(program.operations) if isinstance(op, Copy)}
        self._reach: dict[Buffer, tuple[int, int]] = {}  # from the first to the last byte that any copy writes
        for written in (accesses(copy)[-1].extent for copy in self._copies.values()):
            start, end = self._reach.get(written.buffer, (written.offset, written.end))
            self._reach[written.buffer] = min(start, written.offset), max(end, written.end)
        self._last_copy = {buffer: np.full(buffer.size_bytes, _NO_COPY, np.int32) for buffer in self._reach}
        self._origins: dict[int, list[Span] | None] = {}  # the constant bytes that each copy moved, in order
        self._trace = Trace()

    def run(self) -> Trace:
        for index, operation in enumerate(self._program.operations):
            if isinstance(operation, IndexedCopy):  # what it moves depends on data, so it stays as it is
                self._trace.fixed.add(index)
                self._touch(index, operation)
            elif isinstance(operation, Copy):
                self._copy(index, operation)
            elif isinstance(operation, Kernel):
                self._kernel(index, operation)
            else:
                self._forget_tables()
                self._touch(index, operation)
        for buffer, cells in self._last_copy.items():
            for start, end in buffer.spans_read_later:
                self._fix(cells[start:end])
        return self._trace

    def _fix(self, cells: np.ndarray) -> bool:
        """Returns whether a copy wrote any of the bytes."""
        if is_copied := bool(cells.size and cells.max() != _NO_COPY):
            self._trace.fixed.update(np.unique(cells[cells != _NO_COPY]).tolist())
        return is_copied

    def _runs(self, span: Span) -> list[_Run]:
        if span.buffer not in self._last_copy:
            return [_Run(span, _NO_COPY)]
        cells = self._last_copy[span.buffer][span.offset : span.end]
        edges = [0, *(np.flatnonzero(cells[1:] != cells[:-1]) + 1).tolist(), span.length]
        return [_Run(Span(span.buffer, span.offset + a, b - a), int(cells[a])) for a, b in pairwise(edges)]

    def _resolve(self, runs: list[_Run]) -> list[Span] | None:
        """The constant bytes that the runs hold, neighbours joined, or None if any byte is no constant's."""
        found: list[Span] = []
        for span, copy in runs:
            if span.buffer.space is Space.CONSTANT:
                return [span]
            origins = self._origins.get(copy)
            if origins is None or self._copies[copy].rows:
                return None
            for piece in _cut(origins, span.offset - self._copies[copy].destination.offset, span.length):
                if found and found[-1].buffer is piece.buffer and found[-1].end == piece.offset:
                    found[-1] = found[-1]._replace(length=found[-1].length + piece.length)
                else:
                    found.append(piece)
        return found

    def _copy(self, index: int, copy: Copy) -> None:
        runs = self._runs(copy.source.span(copy.total_bytes))
        self._origins[index] = self._resolve(runs)
        if copy.destination.buffer is TABLES and runs[0].copy != _NO_COPY:
            self._note_staged(index, "source", copy.source.span(copy.length))
        if self._origins[index] and not copy.rows and copy.length >= _LARGEST_BRICK_BYTES:
            held = self._resolve(self._runs(copy.destination.span(copy.length)))
            self._trace.repeats.update([index] * (held == self._origins[index]))
        kind = self._trace.constant_copies if self._origins[index] else self._trace.other_copies
        kind[index] = {run.copy for run in runs} - {_NO_COPY}
        destination_box(copy).view(self._last_copy[copy.destination.buffer], copy.destination.offset)[...] = index

    def _kernel(self, index: int, kernel: Kernel) -> None:
        known = len(self._trace.streams)
        for operand, span in streams(kernel).items():
            with blaming(self._program, index):
                self._stream(index, operand, span)
        for table in tables(kernel).values():
            with blaming(self._program, index):
                self._table(index, table)
        if self._program.accelerator.kernels_destroy_tables and not kernel.table:
            self._forget_tables()
        self._touch(index, kernel)
        for copy in {copy for read in self._trace.streams[known:] for copy in read.copies}:
            if len(self._runs(self._copies[copy].destination.span(self._copies[copy].length))) > 1:
                self._trace.torn.add(copy)

    def _forget_tables(self) -> None:
        if TABLES in self._last_copy:
            self._last_copy[TABLES][:] = _NO_COPY

    def _touch(self, index: int, operation: Operation) -> None:
        """Follows what an operation does to feature maps and to the CPU's tensors."""
        for access in accesses(operation):
            start, end = self._reach.get(access.buffer, (0, 0))
            is_near = access.base + access.box.low < end and start < access.base + access.box.high
            if is_near and not access.operand.startswith(("weights", "scales", "table")):
                cells = access.view(self._last_copy[access.buffer])
                if access.writes:
                    cells[...] = _NO_COPY
                elif self._fix(cells) and isinstance(operation, Kernel):
                    extents = [each.extent for each in accesses(operation) if each.operand == access.operand]
                    first, last = min(each.offset for each in extents), max(each.end for each in extents)
                    self._note_staged(index, access.operand, Span(access.buffer, first, last - first))

    def _note_staged(self, index: int, operand: str, span: Span) -> None:
        origins = self._resolve(runs := self._runs(span))
        if origins and len(origins) == 1 and (origins[0].offset - span.offset) % ALIGNMENT == 0:
            self._trace.staged.append(Read(index, operand, span, origins[0], _copies_of(runs)))

    def _stream(self, index: int, operand: str, span: Span) -> None:
        runs = self._runs(span)
        origins = self._resolve(runs)
        if origins is None:
            raise InputError(
                f"{operand}: {_place(span)} hold no constant", "read one directly, or copy one there first"
            )
        if len(origins) > 1:
            raise InputError(
                f"{operand}: {_place(span)} are pieced together from several constants", "copy them as one"
            )
        self._trace.streams.append(Read(index, operand, span, origins[0], _copies_of(runs)))

    def _table(self, index: int, table: Span) -> None:
        runs = self._runs(table)
        copies = tuple(run.copy for run in runs)
        if _NO_COPY in copies:
            raise InputError(
                f"activation: {_place(table)} hold no table", "copy one there after any kernel that destroys it"
            )
        self._trace.fixed.update(copies)
        self._trace.tables += [Read(index, "table", table, origin, copies) for origin in self._resolve(runs) or ()]


def _copies_of(runs: list[_Run]) -> tuple[int, ...]:
    return tuple(sorted({run.copy for run in runs} - {_NO_COPY}))


def _place(span: Span) -> str:
    return f"bytes {span.offset}..{span.end} of {span.buffer.name!r}"


def _cut(spans: list[Span], start: int, length: int) -> list[Span]:
    """Bytes `start` to `start + length` of the spans laid end to end."""
    pieces = []
    for span in spans:
        low, high = max(start, 0), min(start + length, span.length)
        if low < high:
            pieces.append(Span(span.buffer, span.offset + low, high - low))
        start -= span.length
    return pieces
