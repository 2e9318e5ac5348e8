"""Replaces byte vectors inside a flatbuffer, and moves nothing else but by whole multiples of the alignment.

Packing the file anew would lose its alignment and any field that the packer's schema lacks.
"""

import struct
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from npu_encode import limits
from npu_encode.errors import InputError


class TableType(NamedTuple):
    """Only the fields that point elsewhere: slot -> (name, type).

    A type is a table type, a list of one for a vector of tables, or the element size of a plain vector.
    """

    slots: int | None  # how many the schema has; None for a table whose fields are not followed
    pointers: Mapping[int, tuple[str, Any]] = {}


OPAQUE = TableType(None)
_WIDEST_FIELD_BYTES = 8


class Union(NamedTuple):
    type_slot: int
    tables: Mapping[int, TableType]


class Vector(NamedTuple):
    start: int  # of the elements; the length stands just before
    length: int


@dataclass
class Table:
    start: int
    positions: dict[int, int] = field(default_factory=dict)  # of each field that is present, by slot
    children: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.children.get(name)


class Flatbuffer:
    """Construction checks that everything the schema points at lies inside the data."""

    def __init__(self, data: bytes, root: TableType) -> None:
        self.data = data
        self._pointers: dict[int, int] = {}  # position -> target
        self._vtables: dict[int, int] = {}  # table -> its vtable
        self._tables: list[Table] = []
        self._vectors: list[tuple[int, int]] = []  # the start and the bytes of each plain one
        # Tables may be shared, so a small file could otherwise describe a huge tree.
        self._budget_bytes = 4 * len(data) + 1024
        self.root: Table = self._follow(0, root)

    def number(self, code: str, position: int) -> int:
        self._check(position, struct.calcsize(code))
        return int(struct.unpack_from("<" + code, self.data, position)[0])

    def field(self, table: Table, slot: int, code: str) -> int:
        """Reads a scalar field whose default is 0."""
        return self.number(code, table.positions[slot]) if slot in table.positions else 0

    def content(self, vector: Vector | None) -> bytes:
        return self.data[vector.start : vector.start + vector.length] if vector else b""

    def scalars(self, table: Table) -> dict[int, bytes]:
        """Returns the fields that point nowhere and are not 0, by slot, without their high zero bytes.

        The size in a vtable is no guide to where they end, since tables of different sizes may share one.
        """
        found = {}
        for slot, start in table.positions.items():
            end = min(self._starts[bisect_right(self._starts, start)], start + _WIDEST_FIELD_BYTES)
            if start not in self._pointers and (value := self.data[start:end].rstrip(b"\0")):
                found[slot] = value
        return found

    @cached_property
    def _starts(self) -> list[int]:
        """Where each field, table, vtable and vector starts, and where the data ends."""
        fields = (start for table in self._tables for start in table.positions.values())
        return sorted({*fields, *self._pointers.values(), *self._vtables.values(), len(self.data)})

    def plain(self, item: Any, without: Collection[str] = ()) -> Any:
        """Returns all that a table or a vector holds, but for some children, in a form that is free of its layout."""
        if isinstance(item, Table):
            names = (name for name in item.children if name not in without)
            return self.scalars(item), {name: self.plain(item[name], without) for name in names}
        if isinstance(item, Vector):
            return self.data[item.start : item.start + self._vector_bytes[item.start]]
        return [self.plain(each, without) for each in item or ()]

    @cached_property
    def _vector_bytes(self) -> dict[int, int]:
        return dict(sorted(self._vectors))

    def fingerprint(self, other_vectors: Collection[Vector], other_tables: Sequence[Table]) -> list[object]:
        """Returns the content of all tables and vectors but those given, in a form that moving them does not change."""
        skipped = {vector.start for vector in other_vectors} | {table.start for table in other_tables}
        return [
            *(self.scalars(table) for table in self._tables if table.start not in skipped),
            *(self.data[start : start + size] for start, size in self._vectors if start not in skipped),
        ]

    def _check(self, start: int, size: int) -> None:
        if start < 0 or start + size > len(self.data):
            raise InputError(
                f"it is cut short or damaged: it has {len(self.data):,} bytes, but refers to byte {start + size:,}"
            )

    def _follow(self, position: int, kind: Any) -> Any:
        target = self._pointers[position] = position + self.number("I", position)
        self._budget_bytes -= 8
        limits.TABLES.check(len(self._tables) + len(self._vectors))
        if self._budget_bytes < 0:
            raise InputError("it is damaged: its tables refer to each other far more often than its size allows")
        if isinstance(kind, TableType):
            return self._table(target, kind)
        length = self.number("I", target)
        self._check(target + 4, length * (kind if isinstance(kind, int) else 4))
        if isinstance(kind, int):
            self._vectors.append((target + 4, length * kind))
            return Vector(target + 4, length)
        return [self._follow(target + 4 + 4 * index, kind[0]) for index in range(length)]

    def _table(self, position: int, kind: TableType) -> Table:
        vtable = self._vtables[position] = position - self.number("i", position)
        table = Table(position)
        self._tables.append(table)
        for slot in range(min(self.number("H", vtable) // 2 - 2, 64)):
            if offset := self.number("H", vtable + 4 + 2 * slot):
                if kind.slots is not None and slot >= kind.slots:
                    raise InputError("it is damaged, or has a field from a schema newer than this release knows")
                self._check(position + offset, 1)
                table.positions[slot] = position + offset
                if slot in kind.pointers:
                    name, child = kind.pointers[slot]
                    if isinstance(child, Union):
                        child = child.tables.get(self.field(table, child.type_slot, "B"), TableType(0))
                    table.children[name] = self._follow(position + offset, child)
        return table

    def edited(self, vectors: Mapping[Vector, bytes], patches: Mapping[int, bytes], alignment: int) -> bytes:
        """Returns the file with new contents of any length in `vectors`, and `patches` written over its old bytes."""
        data = bytearray(self.data)
        edits = sorted(vectors.items())
        fillers = [(old.length - len(new)) % alignment for old, new in edits]
        ends = [old.start + old.length for old, _ in edits]
        shifts = [
            0,
            *accumulate(len(new) + filler - old.length for (old, new), filler in zip(edits, fillers, strict=True)),
        ]

        def distance(start: int, end: int) -> int:
            return end - start + shifts[bisect_right(ends, end)] - shifts[bisect_right(ends, start)]

        for position, target in self._pointers.items():
            struct.pack_into("<I", data, position, distance(position, target) % 2**32)
        for table, vtable in self._vtables.items():
            struct.pack_into("<i", data, table, distance(vtable, table))
        for position, patch in patches.items():
            data[position : position + len(patch)] = patch
        for (old, new), filler in zip(reversed(edits), reversed(fillers), strict=True):
            data[old.start - 4 : old.start + old.length] = struct.pack("<I", len(new)) + new + bytes(filler)
        return bytes(data)
