"""Keeps only the constant bytes that are read, and keeps each of them once."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from npu_encode.constants.containment import find_hosts
from npu_encode.npu.addressing import accesses
from npu_encode.npu.memory import ALIGNMENT, TABLES, Address, Buffer, Space, Span, encoded_constant, padded
from npu_encode.npu.operations import Copy, Operation
from npu_encode.npu.program import Program, reads_constants, relocated

_NAMES = {"source": "copied", "ifm": "feature_map"}


def constant_extents(operation: Operation) -> dict[str, Span]:
    """By operand, from the first to the last constant byte that it reads."""
    if not reads_constants(operation):
        return {}
    extents: dict[str, Span] = {}
    for access in accesses(operation):
        if access.buffer.space is Space.CONSTANT:
            new = access.extent
            old = extents.get(access.operand, new)
            start = min(old.offset, new.offset)
            extents[access.operand] = Span(access.buffer, start, max(old.end, new.end) - start)
    return extents


def merge_overlaps(ranges: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Joins (start, end) pairs that share a byte. Mere neighbours stay apart."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def pack_constants(programs: Sequence[Program]) -> list[Program]:
    """Gives every stretch of constant bytes that is read a buffer of its own, unless another holds it too."""
    extents = [[constant_extents(operation) for operation in program.operations] for program in programs]
    ranges: dict[bytes, list[tuple[int, int]]] = defaultdict(list)
    for span in {span for per_program in extents for by_operand in per_program for span in by_operand.values()}:
        # Starting on a boundary keeps every address's alignment.
        ranges[span.buffer.content].append((span.offset - span.offset % ALIGNMENT, span.end))
    stretches = {whole: [(a, whole[a:b]) for a, b in merge_overlaps(found)] for whole, found in ranges.items()}

    def stretch_at(address: Address | Span) -> tuple[int, bytes]:
        found = stretches[address.buffer.content]
        return found[bisect_right(found, address.offset, key=lambda stretch: stretch[0]) - 1]

    names: dict[bytes, str] = {}  # in order of first use
    for program, per_program in zip(programs, extents, strict=True):
        for operation, by_operand in zip(program.operations, per_program, strict=True):
            is_table = isinstance(operation, Copy) and operation.destination.buffer is TABLES
            for operand, span in by_operand.items():
                names.setdefault(
                    stretch_at(span)[1],
                    "table" if is_table else _NAMES.get(kind := operand.rstrip("@0123456789"), kind),
                )
    hosts = find_hosts(names)
    buffers: dict[bytes, Buffer] = {}
    for content, name in names.items():
        if (host := hosts[content][0]) not in buffers:
            buffers[host] = encoded_constant(f"{name}_{len(buffers)}", padded(host))

    def move(address: Address) -> Address:
        if address.buffer.space is not Space.CONSTANT:
            return address
        start, content = stretch_at(address)
        host, offset = hosts[content]
        return Address(buffers[host], offset + address.offset - start)

    return [
        replace(
            program,
            operations=tuple(
                relocated(op, move) if reads else op for op, reads in zip(program.operations, found, strict=True)
            ),
        )
        for program, found in zip(programs, extents, strict=True)
    ]
