"""Finds each time that a program takes a constant from flash, and who would have to read it elsewhere instead."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from npu_encode.constants.trace import Read, Trace
from npu_encode.constants.usage import direct_reads
from npu_encode.npu.memory import ALIGNMENT, Buffer, Space, Span, aligned, encoded_constant
from npu_encode.npu.operations import Copy
from npu_encode.npu.program import Program


class Reader(NamedTuple):
    operation: int
    operand: str
    shift: int  # from the operand's present address to the start of the constant


class Fetch(NamedTuple):
    first: int  # the operations over which the constant is needed
    last: int
    flash_bytes: int
    readers: tuple[Reader, ...]
    copy: int | None = None  # one that is needless once the readers look elsewhere


def find_fetches(program: Program, trace: Trace, fast: Buffer) -> dict[Span, list[Fetch]]:
    """By the aligned bytes that one copy would have to move, in program order."""
    fetches: dict[Span, list[Fetch]] = defaultdict(list)
    staged = _staging_copies(program, trace, fast)
    streams: dict[Span, list[tuple[int, str, int]]] = defaultdict(list)
    for index, operation in enumerate(program.operations):
        for (operand, span), fetched in direct_reads(operation).items():
            if index in staged:
                assert isinstance(operation, Copy)
                readers = tuple(
                    Reader(read.kernel, read.operand, operation.destination.offset) for read in staged[index]
                )
                fetches[span].append(Fetch(readers[0].operation, readers[-1].operation, fetched, readers, index))
            elif operand.startswith(("weights", "scales")):
                streams[span].append((index, operand, fetched))
            elif aligned(span.end) <= span.buffer.size_bytes:
                start = span.offset - span.offset % ALIGNMENT
                fetch = Fetch(index, index, fetched, (Reader(index, operand, start),))
                fetches[Span(span.buffer, start, aligned(span.end) - start)].append(fetch)
    # Streams that are always read together travel in one copy.
    by_readers: dict[tuple[int, ...], list[Span]] = defaultdict(list)
    for span, reads in streams.items():
        by_readers[tuple(index for index, _, _ in reads)].append(span)
    for kernels, spans in by_readers.items():
        for whole, shifts in _joined(spans):
            for turn, kernel in enumerate(kernels):
                readers = tuple(Reader(kernel, streams[span][turn][1], shift) for span, shift in shifts.items())
                fetches[whole].append(Fetch(kernel, kernel, sum(streams[span][turn][2] for span in shifts), readers))
    return {span: sorted(found, key=lambda fetch: fetch[:2]) for span, found in fetches.items()}


def _staging_copies(program: Program, trace: Trace, fast: Buffer) -> dict[int, list[Read]]:
    """Copies from flash to the fast memory that do nothing but feed streams, with those reads."""
    fed: dict[int, list[Read]] = defaultdict(list)
    needed = trace.fixed.union(*trace.constant_copies.values(), *trace.other_copies.values())
    for read in trace.streams:
        needed.update(read.copies if len(read.copies) > 1 else ())
        for copy in read.copies:
            fed[copy].append(read)
    return {
        index: fed[index]
        for index, step in enumerate(program.operations)
        if index in fed
        and index not in needed
        and isinstance(step, Copy)
        and (step.source.buffer.space, step.destination.buffer) == (Space.CONSTANT, fast)
        and (step.source.offset | step.length) % ALIGNMENT == 0
    }


def _joined(spans: list[Span]) -> list[tuple[Span, dict[Span, int]]]:
    """Ways to copy the spans without storing any twice, each with the shift of every span in it."""
    if len(spans) > 1 and all(span.length == span.buffer.size_bytes for span in spans):
        whole = encoded_constant("joined", b"".join(span.content for span in spans))
        shifts = {span: -sum(other.length for other in spans[:place]) for place, span in enumerate(spans)}
        return [(Span(whole, 0, whole.size_bytes), shifts)]
    spans = sorted(spans, key=lambda span: span.offset)
    if all(a.buffer is b.buffer and a.end == b.offset for a, b in pairwise(spans)):
        return [(spans[0]._replace(length=spans[-1].end - spans[0].offset), dict.fromkeys(spans, spans[0].offset))]
    return [(span, {span: span.offset}) for span in spans]
