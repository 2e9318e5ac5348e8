"""Gives tensors their addresses, in as few bytes as it can."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from npu_encode.layers.network import Network
from npu_encode.layers.tensors import moved
from npu_encode.npu.memory import ALIGNMENT, Address, Buffer, Space, aligned
from npu_encode.npu.program import Program, addresses, relocated
from npu_encode.schedule.arena.packing import footprint, pack, placed


class Side(IntEnum):
    """The end of the SRAM at which a tensor had best lie."""

    LOW, HIGH, EITHER = range(3)


@dataclass(frozen=True, eq=False)
class Layout:
    network: Network
    addresses: tuple[int, ...] = field(repr=False)  # for each tensor, where its buffer starts
    reserved_end: int = 0  # of the holes that are left for weights
    settled: frozenset[int] = frozenset()  # the operations whose blocks were chosen with their stripes

    @property
    def needed_bytes(self) -> int:
        return max(self.size_bytes, self.reserved_end)

    @cached_property
    def rectangles(self) -> np.ndarray:
        return placed([tensor.outline for tensor in self.network.tensors], np.array(self.addresses, np.int64))

    @cached_property
    def size_bytes(self) -> int:
        """What only the caller reads may lie beyond the region's end."""
        network, ends = self.network, [0]
        for tensor, address in zip(network.tensors, self.addresses, strict=True):
            for use in tensor.uses:
                ends.append(min(use.high, network.sram.size_bytes) if use.operand == "later" else use.high + address)
        size = max(ends)
        return min(size, network.sram.size_bytes) if self.addresses == _given_addresses(network) else size

    @cached_property
    def program(self) -> Program:
        pairs = zip(self.network.tensors, self.addresses, strict=True)
        origins = {use: Address(self.network.sram, address) for tensor, address in pairs for use in tensor.uses}
        return moved(self.network.program, origins)


def given_layout(network: Network) -> Layout:
    """Returns the input's own layout. No rewrite must have changed the network."""
    given = _given_addresses(network)
    assert given is not None
    return Layout(network, given)


def packed_layout(
    network: Network,
    sides: Mapping[Buffer, Side] | None = None,
    reserved: Sequence[np.ndarray] = (),
    settled: frozenset[int] = frozenset(),
) -> Layout:
    """Keeps the input's own layout unless a new one is lower. It leaves a hole for each of the `reserved` shapes."""
    outlines, alignments = defaultdict[Buffer, list[np.ndarray]](list), dict[Buffer, int]()
    for tensor in network.tensors:
        outlines[tensor.buffer].append(tensor.outline)
        alignments[tensor.buffer] = max(alignments.get(tensor.buffer, 0), network.alignment_of(tensor))
    shapes, others = [*map(np.concatenate, outlines.values()), *reserved], len(reserved)
    is_pinned = np.array([buffer is network.sram for buffer in outlines] + [False] * others, bool)
    own_sides = np.array([(sides or {}).get(buffer, Side.EITHER) for buffer in outlines] + [Side.EITHER] * others)
    ranks = [own_sides, (own_sides + 1) % len(Side)] if sides else []
    distances = pack(shapes, is_pinned, np.array([*alignments.values()] + [ALIGNMENT] * others, np.int64), ranks)
    starts = dict(zip(outlines, distances.tolist(), strict=False))
    top = footprint(placed(list(reserved), distances[len(outlines) :]))[0]
    packed = Layout(network, tuple(starts[tensor.buffer] for tensor in network.tensors), top, settled)
    if network.given_addresses is None:
        return packed
    return min(given_layout(network), packed, key=lambda layout: footprint(layout.rectangles))


def _given_addresses(network: Network) -> tuple[int, ...] | None:
    if network.given_addresses is None:
        return None
    return tuple(network.given_addresses.get(tensor.buffer, 0) for tensor in network.tensors)


def arena_for(
    program: Program, inputs: Collection[Buffer] = (), outputs: Collection[Buffer] = ()
) -> tuple[dict[Buffer, int], int]:
    """Lays out a hand-written program's buffers that have no region. Returns their offsets and their bytes."""
    lives = dict.fromkeys(inputs, (-1, -1))
    for index, operation in enumerate(program.operations):
        for buffer in (address.buffer for address in addresses(operation)):
            if buffer.region is None and buffer.space in (Space.CALLER, Space.ALLOCATION):
                lives[buffer] = lives.get(buffer, (index,))[0], index
    lives |= {buffer: (lives.get(buffer, (-1,))[0], len(program.operations)) for buffer in outputs}
    shapes = [np.array([[*life, 0, aligned(buffer.size_bytes)]]) for buffer, life in lives.items()]
    starts = pack(shapes, np.zeros(len(shapes), bool), np.full(len(shapes), ALIGNMENT))
    return dict(zip(lives, starts.tolist(), strict=True)), footprint(placed(shapes, starts))[0]


def moved_into(program: Program, region: Buffer, offsets: Mapping[Buffer, int]) -> Program:
    def move(address: Address) -> Address:
        return Address(region, offsets[address.buffer] + address.offset) if address.buffer in offsets else address

    return replace(
        program,
        parameters=(region, *(buffer for buffer in program.parameters if buffer not in offsets)),
        operations=tuple(relocated(operation, move) for operation in program.operations),
    )
