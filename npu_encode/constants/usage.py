"""Counts who reads each constant, and how many bytes that takes from flash."""

from collections import defaultdict
from dataclasses import dataclass, field

from npu_encode.constants.pack import constant_extents
from npu_encode.constants.trace import trace_constants
from npu_encode.npu.joining import numbered
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import Span
from npu_encode.npu.operations import Copy, Kernel, Operation, WeightedKernel
from npu_encode.npu.program import Program, input_maps


@dataclass
class Use:
    stream: str  # the name of the NPU operator
    kind: str  # weights, scales, table or feature map
    span: Span
    readers: list[int] = field(default_factory=list)  # its operations, counted with loops unrolled
    flash_read_bytes: int = 0


def stream_passes(kernel: Kernel) -> int:
    """Weights and scales stream in anew for each block of the output plane."""
    if not isinstance(kernel, WeightedKernel) or kernel.block is None:
        return times_of(kernel)
    return times_of(kernel) * -(-kernel.ofm.height // kernel.block.height) * -(-kernel.ofm.width // kernel.block.width)


def direct_reads(operation: Operation) -> dict[tuple[str, Span], int]:
    """The bytes that each operand takes straight from the constants."""
    reads = {}
    for operand, span in constant_extents(operation).items():
        if isinstance(operation, Copy):
            reads[operand, span] = span.length
        elif not isinstance(operation, Kernel):
            continue
        elif fm := input_maps(operation).get(operand):
            reads[operand, span] = times_of(operation) * fm.height * fm.width * fm.depth * fm.element_bytes
        else:
            reads[operand, span] = span.length * stream_passes(operation)
    return reads


def constant_uses(program: Program) -> tuple[list[Use], int]:
    """The uses by offset, and all bytes read from flash, which include any that a copy moves for no reader."""
    trace = trace_constants(program)
    uses: dict[tuple[str, str, Span], Use] = {}
    numbers = numbered(program)

    def note(kind: str, span: Span, reader: int, fetched: int) -> None:
        name, first = numbers[reader]
        use = uses.setdefault((name, kind, span), Use(name, kind, span))
        use.readers += range(first, first + times_of(program.operations[reader]))
        use.flash_read_bytes += fetched

    # A copy of nothing but feature maps counts as their reader, below. One that brings streams too is divided up.
    stream_copies = {copy for read in trace.streams for copy in read.copies}
    maps = [read for read in trace.staged if read.operand != "source" and not stream_copies.isdisjoint(read.copies)]
    delivered: dict[int, set[Span]] = defaultdict(set)
    for read in trace.streams + trace.tables + [read._replace(operand="feature map") for read in dict.fromkeys(maps)]:
        kernel = program.operations[read.kernel]
        assert isinstance(kernel, Kernel)
        if read.copies:
            fetches = int(read.origin not in delivered[read.copies[0]])
            for copy in read.copies:
                delivered[copy].add(read.origin)
        else:
            fetches = stream_passes(kernel)
        note(read.kind, read.origin, read.kernel, fetches * read.origin.length)
    total = 0
    for index, operation in enumerate(program.operations):
        for (operand, span), fetched in direct_reads(operation).items():
            total += fetched
            if operand.startswith("ifm") or (operand == "source" and index in trace.fixed and index not in delivered):
                note("feature map", span, index, fetched)
    return sorted(uses.values(), key=lambda use: use.span[1:]), total
