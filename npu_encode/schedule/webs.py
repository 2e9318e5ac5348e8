"""Divides all that touches a region into webs: a write, whatever reads it, and whatever else those reads take in.

A web can move as one piece. Its shape in time and address is a few rectangles, so rows that a stripe has finished with
are free while the rest is still needed.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import Access, accesses, in_whole_bricks, run_of
from npu_encode.npu.memory import ALIGNMENT, Address, Buffer
from npu_encode.npu.program import Program, feature_maps, operand_of, with_buffers, with_operands

FIRST, LAST, LOW, HIGH = range(4)  # a rectangle's operations, both included, and its bytes
_MOST_STEPS = 32  # of one web's outline
_NOBODY = -1
_WIDEST_ALIGNMENT = 256


@dataclass(eq=False)
class Touch:
    """One operand of one operation."""

    index: int
    operand: str
    accesses: list[Access]
    low: int
    high: int  # with the spare lanes of its last brick
    sources: set["Touch"] = field(default_factory=set)  # the writes that a read takes its bytes from
    readers: list["Touch"] = field(default_factory=list)
    is_pinned: bool = False
    reads_old_bytes: bool = False  # that were there before the program started

    @property
    def writes(self) -> bool:
        return self.accesses[0].writes


class Web(NamedTuple):
    touches: list[Touch]
    rectangles: np.ndarray
    is_pinned: bool
    alignment: int

    @property
    def low(self) -> int:
        return int(self.rectangles[0, LOW])

    @property
    def high(self) -> int:
        return int(self.rectangles[-1, HIGH])


def find_webs(program: Program, buffer: Buffer) -> list[Web]:
    touches = _touches(program, buffer)
    roots = {touch: touch for touch in touches}

    def root(touch: Touch) -> Touch:
        while roots[touch] is not touch:
            roots[touch] = touch = roots[roots[touch]]
        return touch

    _follow_writes(touches)
    by_tensor: dict[int, Touch] = {}
    for _, group in groupby(touches, lambda touch: touch.index):
        own = list(group)
        for touch in own:
            tensor = _host_tensor(program, touch)
            linked = [*touch.sources, *([by_tensor.setdefault(tensor.number, touch)] if tensor else [])]
            if touch.writes:  # an operation that works in place must go on doing so
                linked += [o for o in own if not o.writes and o.low < touch.high and touch.low < o.high]
            for other in linked:
                roots[root(other)] = root(touch)
    members = defaultdict(list)
    for touch in touches:
        members[root(touch)].append(touch)
    # The file does not say which alignment its tensors were asked to have, so they keep the one that all of them have.
    alignment = max(math.gcd(_WIDEST_ALIGNMENT, *(touch.low for touch in by_tensor.values())), ALIGNMENT)
    return [
        Web(
            own,
            _outline(own),
            any(touch.is_pinned or touch.reads_old_bytes for touch in own),
            alignment if any(_host_tensor(program, touch) for touch in own) else ALIGNMENT,
        )
        for own in members.values()
    ]


def _host_tensor(program: Program, touch: Touch) -> ops.HostTensor | None:
    step = program.operations[touch.index] if touch.index < len(program.operations) else None
    if not isinstance(step, ops.HostStep):
        return None
    return (step.writes if touch.writes else step.reads)[int(touch.operand.split()[1])]


def _touches(program: Program, buffer: Buffer) -> list[Touch]:
    found = []
    for index, operation in enumerate(program.operations):
        padded = operation
        if isinstance(operation, ops.Kernel):
            maps: dict[str, Any] = {name: in_whole_bricks(each) for name, each in feature_maps(operation).items()}
            padded = with_operands(operation, maps) if maps != feature_maps(operation) else operation
        for operand, group in groupby((a for a in accesses(operation) if a.buffer is buffer), lambda a: a.operand):
            extents = [access.extent for access in accesses(padded) if access.operand == operand]
            touch = Touch(index, operand, list(group), min(e.offset for e in extents), max(e.end for e in extents))
            touch.is_pinned = bool((tensor := _host_tensor(program, touch)) and tensor.role is ops.Role.PINNED)
            found.append(touch)
    for start, end in buffer.spans_read_later:
        access = Access("later", buffer, start, run_of(end - start), False)
        found += [Touch(len(program.operations), "later", [access], start, end, is_pinned=True)] * (start < end)
    return found


def _follow_writes(touches: list[Touch]) -> None:
    writers = np.full(max((touch.high for touch in touches), default=0), _NOBODY, np.int32)
    for number, touch in enumerate(touches):
        for access in touch.accesses:
            cells = access.view(writers)
            if access.writes:
                cells[...] = number
                continue
            low, high = int(cells.min()), int(cells.max())
            found = [low] if low == high else (np.flatnonzero(np.bincount(cells.ravel() - low)) + low).tolist()
            touch.reads_old_bytes |= low == _NOBODY
            touch.sources.update(touches[each] for each in found if each != _NOBODY)
        for source in touch.sources:
            source.readers.append(touch)


def _outline(touches: list[Touch]) -> np.ndarray:
    """Cuts a web's addresses into steps, and finds when each is first and last touched."""
    rows = np.array([(-1 if t.reads_old_bytes else t.index, t.index, t.low, t.high) for t in touches], np.int64)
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


def moved(program: Program, buffer: Buffer, distances: Mapping[Touch, int], size: int) -> Program:
    """Returns the program with some operands moved by so many bytes, in a region of a new size."""
    by_index: dict[int, dict[str, int]] = defaultdict(dict)
    for touch, distance in distances.items():
        by_index[touch.index][touch.operand] = distance
    operations = tuple(
        shifted(op, by_index[n]) if any(by_index[n].values()) else op for n, op in enumerate(program.operations)
    )
    return resized(replace(program, operations=operations), buffer, size)


def resized(program: Program, buffer: Buffer, size: int) -> Program:
    return with_buffers(
        program, {buffer: buffer if size == buffer.size_bytes else replace(buffer, shape=(size,), dtype="uint8")}
    )


def shifted(operation: ops.Operation, distances: Mapping[str, int]) -> ops.Operation:
    if isinstance(operation, ops.HostStep):
        reads, writes = (
            tuple(t._replace(offset=t.offset + distances.get(f"{side} {n}", 0)) for n, t in enumerate(tensors))
            for side, tensors in (("read", operation.reads), ("written", operation.writes))
        )
        return replace(operation, reads=reads, writes=writes)
    changes = {}
    for operand, distance in distances.items():
        old = operand_of(operation, operand)
        is_map = isinstance(old, ops.FeatureMap)
        tiles: list[Address | None] = [tile and tile.plus(distance) for tile in old.tiles] if is_map else []
        changes[operand] = old._replace(tiles=tuple(tiles)) if is_map else old._replace(offset=old.offset + distance)
    return with_operands(operation, changes)


def needed_bytes(program: Program, buffer: Buffer, distances: Iterable[tuple[Web, int]]) -> int:
    """Returns a region's size once each web has moved so far. What only the caller reads may lie beyond it."""
    count, ends = len(program.operations), ((t, t.high + far) for web, far in distances for t in web.touches)
    return max((end if touch.index < count else min(end, buffer.size_bytes) for touch, end in ends), default=0)
