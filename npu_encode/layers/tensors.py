"""Finds a program's tensors, and when each of their bytes is alive.

A tensor is a write, whatever reads it, and whatever else those reads take in. So a concatenation is one tensor, and a
slice or a reshape is a view of it. A tensor moves as one piece. Its outline in time and address is a few rectangles, so
rows that a stripe has finished with are free while the rest is still needed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import Access, accesses, in_whole_bricks, run_of
from npu_encode.npu.memory import Address, Buffer
from npu_encode.npu.program import Program, feature_maps, operand_of, with_operands

FIRST, LAST, LOW, HIGH = range(4)  # a rectangle's operations, both included, and its bytes
_MOST_STEPS = 128  # of one tensor's outline
_NOBODY = -1


@dataclass(eq=False)
class Use:
    """One operand of one operation, or one tile of it."""

    index: int
    operand: str
    accesses: list[Access]
    low: int
    high: int  # with the spare lanes of its last brick
    of_the_cpu: ops.HostTensor | None = None
    is_pinned: bool = False
    reads_old_bytes: bool = False  # that were there before the program started
    sources: set["Use"] = field(default_factory=set)  # the writes that a read takes its bytes from
    readers: list["Use"] = field(default_factory=list)

    @property
    def writes(self) -> bool:
        return self.accesses[0].writes

    @property
    def buffer(self) -> Buffer:
        return self.accesses[0].buffer

    def overlaps(self, other: "Use") -> bool:
        return self.buffer is other.buffer and self.low < other.high and other.low < self.high


class Tensor(NamedTuple):
    uses: list[Use]
    outline: np.ndarray

    @property
    def buffer(self) -> Buffer:
        return self.uses[0].buffer

    @property
    def is_pinned(self) -> bool:
        """Whether the caller knows its address."""
        return any(use.is_pinned or use.reads_old_bytes for use in self.uses)

    @property
    def is_shared_with_the_cpu(self) -> bool:
        return any(use.of_the_cpu for use in self.uses)


def uses_of(program: Program, buffers: Collection[Buffer], by_tile: bool = False) -> list[Use]:
    """Lists in order all that reads or writes some buffers. Each read knows the writes that it gets its bytes from."""
    uses = [use for index, each in enumerate(program.operations) for use in _uses_by(index, each, buffers, by_tile)]
    for buffer in buffers:
        for start, end in (span for span in buffer.spans_read_later if span[0] < span[1]):
            access = Access("later", buffer, start, run_of(end - start), False)
            uses.append(Use(len(program.operations), "later", [access], start, end, is_pinned=True))
    by_buffer = defaultdict(list)
    for use in uses:
        by_buffer[use.buffer].append(use)
    for own in by_buffer.values():
        _follow_writes(own)
    return uses


def _uses_by(index: int, operation: ops.Operation, buffers: Collection[Buffer], by_tile: bool) -> Iterable[Use]:
    def key(access: Access) -> tuple[str, int, bool]:
        return access.operand, access.base if by_tile else 0, access.writes

    padded = operation
    if isinstance(operation, ops.Kernel):
        maps = feature_maps(operation)
        whole: dict[str, Any] = {name: in_whole_bricks(each) for name, each in maps.items()}
        padded = with_operands(operation, whole) if whole != maps else operation
    for own, group in groupby((each for each in accesses(operation) if each.buffer in buffers), key):
        extents = [access.extent for access in accesses(padded) if key(access) == own]
        use = Use(index, own[0], list(group), min(each.offset for each in extents), max(each.end for each in extents))
        if isinstance(operation, ops.HostStep):
            use.of_the_cpu = (operation.writes if use.writes else operation.reads)[int(use.operand.split()[1])]
            use.is_pinned = use.of_the_cpu.role is ops.Role.PINNED
        yield use


def _follow_writes(uses: list[Use]) -> None:
    writers = np.full(max(use.high for use in uses), _NOBODY, np.int32)
    for number, use in enumerate(uses):
        for access in use.accesses:
            cells = access.view(writers)
            if access.writes:
                cells[...] = number
                continue
            low, high = int(cells.min()), int(cells.max())
            found = [low] if low == high else (np.flatnonzero(np.bincount(cells.ravel() - low)) + low).tolist()
            use.reads_old_bytes |= low == _NOBODY
            use.sources.update(uses[each] for each in found if each != _NOBODY)
        for source in use.sources:
            source.readers.append(use)


def tensors_of(uses: list[Use]) -> list[Tensor]:
    roots = {use: use for use in uses}

    def root(use: Use) -> Use:
        while roots[use] is not use:
            roots[use] = use = roots[roots[use]]
        return use

    by_number: dict[int, Use] = {}
    for _, group in groupby(uses, lambda use: use.index):
        for use in (together := list(group)):
            linked = list(use.sources)
            if use.of_the_cpu:
                linked.append(by_number.setdefault(use.of_the_cpu.number, use))
            if use.writes:  # an operation that works in place must go on doing so
                linked += [other for other in together if not other.writes and use.overlaps(other)]
            for other in linked:
                roots[root(other)] = root(use)
    members = defaultdict(list)
    for use in uses:
        members[root(use)].append(use)
    return [Tensor(own, _outline(own)) for own in members.values()]


def _outline(uses: list[Use]) -> np.ndarray:
    """Cuts a tensor's addresses into steps, and finds when each is first and last used."""
    rows = np.array([(-1 if u.reads_old_bytes else u.index, u.index, u.low, u.high) for u in uses], np.int64)
    edges = np.unique(rows[:, LOW:])
    if len(edges) > _MOST_STEPS:
        edges = edges[np.linspace(0, len(edges) - 1, _MOST_STEPS).round().astype(int)]
    steps: list[list[int]] = []
    for low, high in zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True):
        own = rows[(rows[:, LOW] < high) & (rows[:, HIGH] > low)]
        if len(own):
            life = [int(own[:, FIRST].min()), int(own[:, LAST].max())]
            if steps and steps[-1][:LOW] == life and steps[-1][HIGH] == low:
                steps[-1][HIGH] = high
            else:
                steps.append([*life, low, high])
    return np.array(steps, np.int64)


def bytes_in_use(rectangles: np.ndarray) -> np.ndarray:
    """Returns the bytes in use at each time, from the time -1 on."""
    changes = np.zeros(rectangles[:, LAST].max() + 3, np.int64)
    np.add.at(changes, rectangles[:, FIRST] + 1, rectangles[:, HIGH] - rectangles[:, LOW])
    np.add.at(changes, rectangles[:, LAST] + 2, rectangles[:, LOW] - rectangles[:, HIGH])
    return np.cumsum(changes)


def moved(program: Program, origins: Mapping[Use, Address]) -> Program:
    """Returns the program in which each of some uses counts its offsets from a new origin."""
    by_index: dict[int, dict[str, Address]] = defaultdict(dict)
    for use, origin in origins.items():
        if origin != (use.buffer, 0):
            by_index[use.index][use.operand] = origin
    operations = (
        with_origins(each, by_index[n]) if n in by_index else each for n, each in enumerate(program.operations)
    )
    return replace(program, operations=tuple(operations))


def with_origins(operation: ops.Operation, origins: Mapping[str, Address]) -> ops.Operation:
    if isinstance(operation, ops.HostStep):
        reads = (_from_origin(t, origins.get(f"read {n}"), operation) for n, t in enumerate(operation.reads))
        writes = (_from_origin(t, origins.get(f"written {n}"), operation) for n, t in enumerate(operation.writes))
        return replace(operation, reads=tuple(reads), writes=tuple(writes))
    changes = {}
    for operand, origin in origins.items():
        old = operand_of(operation, operand)
        if isinstance(old, ops.FeatureMap):
            changes[operand] = old._replace(tiles=tuple(tile and origin.plus(tile.offset) for tile in old.tiles))
        else:
            changes[operand] = old._replace(buffer=origin.buffer, offset=origin.offset + old.offset)
    return with_operands(operation, changes)


def _from_origin(tensor: ops.HostTensor, origin: Address | None, step: ops.HostStep) -> ops.HostTensor:
    if origin is None:
        return tensor
    allocation = None if origin.buffer is step.arena else origin.buffer
    return tensor._replace(offset=origin.offset + tensor.offset, allocation=allocation)
