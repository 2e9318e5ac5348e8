"""Rewrites copies, allocations and operands so that kernels read the encoded pieces.

A copy that only feeds streams is *repacked*: it moves just the pieces that are read, end to end. In the
caller's memory the new bytes lie within the old ones, so nothing else can be harmed. An allocation that holds
only such copies is laid out anew. Any other copy stays as it is, and raw pieces get a copy of their own.
"""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from npu_encode.constants.pieces import Piece
from npu_encode.constants.trace import Trace
from npu_encode.npu.addressing import accesses, buffer_of
from npu_encode.npu.memory import ALIGNMENT, Address, Buffer, Space, Span, aligned, encoded_constant, padded
from npu_encode.npu.operations import Copy, Kernel, Operation
from npu_encode.npu.program import Program, feature_maps, relocated, with_operands


def stage_pieces(program: Program, trace: Trace, pieces: list[Piece]) -> Program:
    return _Stager(program, trace, pieces).rewritten()


def _payload(pieces: list[Piece]) -> dict[bytes, int]:
    """The offset of each distinct content, in the order in which the old bytes lay."""
    offsets: dict[bytes, int] = {}
    end = 0
    for piece in sorted(pieces, key=lambda piece: piece.read.span.offset):
        if piece.content not in offsets:
            offsets[piece.content], end = end, end + len(piece.content)
    return offsets


def _payload_bytes(pieces: list[Piece]) -> int:
    return sum(map(len, _payload(pieces)))


class _Stager:
    def __init__(self, program: Program, trace: Trace, pieces: list[Piece]) -> None:
        self._program, self._trace, self._pieces = program, trace, pieces
        self._copies = {index: op for index, op in enumerate(program.operations) if isinstance(op, Copy)}
        self._fed: dict[int, list[Piece]] = defaultdict(list)
        for piece in pieces:
            for copy in piece.read.copies:
                self._fed[copy].append(piece)
        self._constants: dict[bytes, Buffer] = {}
        self._operands: dict[int, dict[str, Any]] = defaultdict(dict)

    def rewritten(self) -> Program:
        repacked, kept = self._classify()
        destinations = self._lay_out(repacked, kept)
        kept |= {index for index in repacked - destinations.keys() if self._feeds_encoded(index)}
        copies: dict[int, list[Operation]] = {
            index: [self._copies[index]] if index in kept else [] for index in self._copies
        }
        for index, destination in destinations.items():
            copies[index].append(self._copy_of(self._fed[index], destination))
        strays: dict[int, list[Piece]] = defaultdict(list)
        for piece in self._pieces:
            if not piece.read.copies:
                self._point(piece, Address(self._constant(piece.content), 0))
            elif piece.was_raw and piece.read.copies[-1] not in destinations:
                strays[piece.read.copies[-1]].append(piece)
        for index, pieces in strays.items():
            buffer = Buffer(f"{pieces[0].read.span.buffer.name}_encoded", Space.ALLOCATION, (_payload_bytes(pieces),))
            copies[index].append(self._copy_of(pieces, Address(buffer, 0)))
        operations: list[Operation] = []
        for index, operation in enumerate(self._program.operations):
            if index in copies:
                operations += copies[index]
            else:
                operations.append(with_operands(operation, self._operands.get(index, {})))
        return replace(self._program, operations=self._with_whole_bursts(operations))

    def _feeds_encoded(self, index: int) -> bool:
        return any(not piece.was_raw for piece in self._fed[index])

    def _classify(self) -> tuple[set[int], set[int]]:
        """The copies that could be repacked, and those that must stay. Nothing needs the rest."""
        repacked, kept = set(), set(self._trace.fixed) | set(self._trace.other_copies)
        for index, copy in reversed(self._copies.items()):
            is_plain = (
                copy.source.buffer.space is Space.CONSTANT and index not in kept and index not in self._trace.torn
            )
            if is_plain and self._fed[index] and all(piece.read.copies == (index,) for piece in self._fed[index]):
                repacked.add(index)
            elif index in kept or self._feeds_encoded(index):
                kept.add(index)
                kept |= self._trace.constant_copies.get(index) or self._trace.other_copies.get(index, set())
        return repacked, kept

    def _lay_out(self, repacked: set[int], kept: set[int]) -> dict[int, Address]:
        """A destination for each repacked copy for which there is room."""
        rigid = {
            address.buffer
            for index in kept
            for address in (self._copies[index].source, self._copies[index].destination)
        }
        for kernel in self._program.operations:
            if isinstance(kernel, Kernel):
                rigid.update(buffer_of(feature_map) for feature_map in feature_maps(kernel).values())
        destinations: dict[int, Address] = {}
        flexible: dict[Buffer, list[int]] = defaultdict(list)
        for index in sorted(repacked):
            copy = self._copies[index]
            buffer, offset = copy.destination
            if buffer.space is Space.ALLOCATION and buffer not in rigid:
                flexible[buffer].append(index)
            elif _payload_bytes(self._fed[index]) <= copy.length and offset % ALIGNMENT == 0:
                destinations[index] = copy.destination
        for buffer, indices in flexible.items():
            destinations |= self._resized(buffer, indices)
        return destinations

    def _resized(self, buffer: Buffer, indices: list[int]) -> dict[int, Address]:
        """Copies that did not overlap before do not overlap afterwards, which keeps double buffers apart."""
        events = []
        for index in indices:
            start = self._copies[index].destination.offset
            events += [(start, True, index), (start + self._copies[index].length, False, index)]
        offsets, free_from = {}, 0
        for _, begins, index in sorted(events):
            if begins:
                offsets[index] = free_from
            else:
                free_from = max(free_from, offsets[index] + _payload_bytes(self._fed[index]))
        resized = Buffer(buffer.name, Space.ALLOCATION, (free_from,))
        return {index: Address(resized, offset) for index, offset in offsets.items()}

    def _constant(self, content: bytes) -> Buffer:
        if content not in self._constants:
            self._constants[content] = encoded_constant("encoded", content)
        return self._constants[content]

    def _point(self, piece: Piece, address: Address) -> None:
        self._operands[piece.read.kernel][piece.operand] = address.span(len(piece.content))

    def _copy_of(self, pieces: list[Piece], destination: Address) -> Copy:
        offsets = _payload(pieces)
        for piece in pieces:
            self._point(piece, destination.plus(offsets[piece.content]))
        constant = self._constant(b"".join(offsets))
        return Copy(source=Address(constant, 0), length=constant.size_bytes, destination=destination)

    def _with_whole_bursts(self, operations: list[Operation]) -> tuple[Operation, ...]:
        """Rounds a small constant's copy up for the DMA, where nothing else uses the bytes after it."""
        grown: dict[Buffer, Buffer] = {}
        for index, copy in enumerate(operations):
            if isinstance(copy, Copy) and copy.source.buffer.space is Space.CONSTANT and not copy.rows:
                content, (buffer, offset) = copy.source.span(copy.length).content, copy.destination
                if copy.length % ALIGNMENT and buffer.space is Space.ALLOCATION:
                    tail = Span(buffer, offset + copy.length, aligned(copy.length) - copy.length)
                    others = (each for operation in operations for each in accesses(operation))
                    if not any(each.extent.overlaps(tail) for each in others):
                        content, size = padded(content), max(buffer.size_bytes, aligned(tail.end))
                        if size > grown.get(buffer, buffer).size_bytes:
                            grown[buffer] = Buffer(buffer.name, Space.ALLOCATION, (size,))
                if copy.source.offset % ALIGNMENT or len(content) != copy.length:
                    operations[index] = replace(copy, source=Address(self._constant(content), 0), length=len(content))
        if grown:
            operations = [
                relocated(op, lambda at: Address(grown.get(at.buffer, at.buffer), at.offset)) for op in operations
            ]
        return tuple(operations)
