"""Lays the constants of several programs end to end, as the one pool that a file holds."""

from collections.abc import Sequence
from dataclasses import replace

from npu_encode.npu.memory import CONSTANT_REGION, Address, Space, encoded_constant, padded
from npu_encode.npu.operations import Operation
from npu_encode.npu.program import Program, reads_constants, relocated
from npu_encode.npu.stream import STOP_MASK, Assembly, assemble


def link_constants(programs: Sequence[Program]) -> tuple[bytes, list[Program]]:
    """The pool, in order of first use, and the programs that refer to it."""
    offsets: dict[bytes, int] = {}
    end = 0
    for program in programs:
        for buffer in program.buffers():
            if buffer.space is Space.CONSTANT and buffer.content not in offsets:
                offsets[buffer.content], end = end, end + len(padded(buffer.content))
    pool = encoded_constant("constants", b"".join(map(padded, offsets)), CONSTANT_REGION)

    def move(address: Address) -> Address:
        is_constant = address.buffer.space is Space.CONSTANT
        return Address(pool, offsets[address.buffer.content] + address.offset) if is_constant else address

    def linked(operation: Operation) -> Operation:
        return relocated(operation, move) if reads_constants(operation) else operation

    return pool.content, [replace(program, operations=tuple(map(linked, program.operations))) for program in programs]


def assemble_pool(programs: Sequence[Program], stop_masks: Sequence[int] = ()) -> tuple[bytes, list[Assembly]]:
    """Returns the constants and the commands of programs that share a pool, as a file would hold them."""
    constants, linked = link_constants(programs)
    masks = stop_masks or [STOP_MASK] * len(linked)
    return constants, [
        assemble(p.accelerator.family.reuse_idle_registers(p), mask) for p, mask in zip(linked, masks, strict=True)
    ]
