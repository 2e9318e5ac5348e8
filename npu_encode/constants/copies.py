"""Two plain changes to the copies of constants, which TVM 0.18 had as passes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from npu_encode.constants.pack import pack_constants
from npu_encode.constants.trace import Read, trace_constants
from npu_encode.npu.addressing import accesses
from npu_encode.npu.memory import TABLES, Address, Buffer, Space, encoded_constant
from npu_encode.npu.operations import Copy, HostStep, Kernel, Operation
from npu_encode.npu.program import Program, with_operands


def merge_copies(programs: Sequence[Program]) -> list[Program]:
    """Makes one constant and one copy of the encoded streams that several copies bring to the same kernels."""
    return pack_constants([_merged(program) for program in programs])


def _merged(program: Program) -> Program:
    trace, operations = trace_constants(program), dict(enumerate(program.operations))
    fed: dict[int, list[Read]] = defaultdict(list)
    for read in trace.streams:
        for index in read.copies:
            fed[index].append(read)
    sources = {index for own in (*trace.constant_copies.values(), *trace.other_copies.values()) for index in own}
    bound = trace.fixed | trace.torn | sources | {index for index in fed if any(r.copies[1:] for r in fed[index])}
    groups: dict[frozenset[int], list[int]] = defaultdict(list)
    for index in sorted(fed.keys() - bound):
        if isinstance(copy := operations[index], Copy) and copy.destination.buffer.space is Space.ALLOCATION:
            groups[frozenset(read.kernel for read in fed[index])].append(index)
    for first, *others in (group for group in groups.values() if len(group) > 1):
        reads = sorted((read for index in (first, *others) for read in fed[index]), key=lambda r: r.kind != "weights")
        contents = list(dict.fromkeys(read.origin.content for read in reads))
        constant = encoded_constant("merged", b"".join(contents))
        near = Address(Buffer("near", Space.ALLOCATION, constant.shape), 0)
        for read in reads:
            span = near.plus(sum(map(len, contents[: contents.index(read.origin.content)]))).span(read.span.length)
            operations[read.kernel] = with_operands(operations[read.kernel], {read.operand: span})
        operations[first] = Copy(source=Address(constant, 0), length=constant.size_bytes, destination=near)
        for index in others:
            del operations[index]
    return replace(program, operations=tuple(operations.values()))


def copy_earlier(programs: Sequence[Program], most_kernels: int) -> list[Program]:
    """Moves each copy ahead of up to so many kernels, so that it runs beside them. Tables stay where they are."""
    return [replace(each, operations=_reordered(each.operations, most_kernels)) for each in programs]


def _reordered(given: Sequence[Operation], most_kernels: int) -> tuple[Operation, ...]:
    result: list[Operation] = []
    for operation in given:
        place, passed = len(result), 0
        if isinstance(operation, Copy) and operation.destination.buffer is not TABLES:
            for at in reversed(range(len(result))):
                if passed == most_kernels or _must_follow(operation, result[at]):
                    break
                if isinstance(result[at], Kernel):
                    place, passed = at, passed + 1
        result.insert(place, operation)
    return tuple(result)


def _must_follow(copy: Copy, earlier: Operation) -> bool:
    pairs = product(accesses(copy), accesses(earlier))
    return isinstance(earlier, HostStep) or any(
        (a.writes or b.writes) and a.extent.overlaps(b.extent) for a, b in pairs
    )
