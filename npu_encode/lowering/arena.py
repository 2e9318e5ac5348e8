"""Gives buffers their addresses in one region. Those that are never alive together share memory."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from npu_encode.npu.memory import Address, Buffer, Space, aligned
from npu_encode.npu.program import Program, addresses, relocated


def plan_arena(
    program: Program, inputs: Collection[Buffer] = (), outputs: Collection[Buffer] = ()
) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer that has no region yet, and the bytes that they need together."""
    lives = dict.fromkeys(inputs, (-1, -1))
    for index, operation in enumerate(program.operations):
        for buffer in (address.buffer for address in addresses(operation)):
            if buffer.region is None and buffer.space in (Space.CALLER, Space.ALLOCATION):
                lives[buffer] = lives.get(buffer, (index,))[0], index
    lives |= {buffer: (lives.get(buffer, (-1,))[0], len(program.operations)) for buffer in outputs}
    offsets: dict[Buffer, int] = {}
    for buffer in sorted(lives, key=lambda buffer: -buffer.size_bytes):
        first, last = lives[buffer]
        rivals = [other for other in offsets if lives[other][0] <= last and first <= lives[other][1]]
        offset = 0
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offset + buffer.size_bytes <= offsets[rival]:
                break
            offset = max(offset, aligned(offsets[rival] + rival.size_bytes))
        offsets[buffer] = offset
    return offsets, max((aligned(offset + buffer.size_bytes) for buffer, offset in offsets.items()), default=0)


def moved_into(program: Program, region: Buffer, offsets: Mapping[Buffer, int]) -> Program:
    def move(address: Address) -> Address:
        return Address(region, offsets[address.buffer] + address.offset) if address.buffer in offsets else address

    return replace(
        program,
        parameters=(region, *(buffer for buffer in program.parameters if buffer not in offsets)),
        operations=tuple(relocated(operation, move) for operation in program.operations),
    )
