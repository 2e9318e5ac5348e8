"""A `.pte` file's bytes: where its Ethos-U delegates lie, in the flatbuffer or in segments after it."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from npu_encode.containers.flatbuffer import Flatbuffer, Table, Vector
from npu_encode.containers.pte.blocks import Blocks
from npu_encode.containers.pte.schema import PROGRAM
from npu_encode.errors import InputError
from npu_encode.npu.memory import ALIGNMENT

_BACKENDS = (b"EthosUBackend", b"ArmBackend")
# The extended header: its tag, its length, the flatbuffer's size, the segments' start, and perhaps their size.
_EXTENDED_TAG, _PROGRAM_SIZE_AT, _SEGMENTS_START_AT, _SEGMENTS_SIZE_AT = b"eh00", 16, 24, 32
_SEGMENT_OFFSET, _SEGMENT_SIZE = 0, 1  # slots
_SEGMENT_ALIGNMENTS = (4096, 128, ALIGNMENT)


class Delegate(NamedTuple):
    blocks: Blocks
    place: Vector
    segment: Table | None


class ProgramFile:
    def __init__(self, data: bytes) -> None:
        self.data, self.flatbuffer = data, Flatbuffer(data, PROGRAM)
        self.root, self._is_extended = self.flatbuffer.root, data[8:12] == _EXTENDED_TAG
        self._segments_start = self.flatbuffer.number("Q", _SEGMENTS_START_AT) if self._is_extended else 0
        found: dict[Vector, Delegate] = {}
        for plan in self.root["plans"] or ():
            for table in plan["delegates"] or ():
                if (located := self.place_of(table)) and located[0] not in found:
                    found[located[0]] = Delegate(Blocks(self.flatbuffer.content(located[0])), *located)
        self.delegates = list(found.values())

    def place_of(self, delegate: Table) -> tuple[Vector, Table | None] | None:
        """Returns None for a delegate of another backend."""
        is_ours = self.flatbuffer.content(delegate["id"]) in _BACKENDS and delegate["processed"]
        return self._locate(delegate["processed"]) if is_ours else None

    def planned_bytes(self, plan: Table) -> int:
        """Counts the buffers that a runner sets aside for a method's own tensors. The runtime skips the first."""
        sizes = [size for (size,) in struct.iter_unpack("<q", self.flatbuffer.plain(plan["buffer_sizes"]) or b"")][1:]
        if min(sizes, default=0) < 0:
            raise InputError("it is damaged: a method plans a buffer of a negative size")
        return sum(sizes)

    def segment_content(self, index: int) -> bytes:
        if index >= len(self.root["segments"] or ()):
            raise InputError("it is damaged: a segment is missing", "export it again")
        return self.flatbuffer.content(self._segment(self.root["segments"][index]))

    def data_of(self, delegate: Table) -> bytes:
        """Returns what a delegate of any backend is given."""
        return self.flatbuffer.content(self._locate(delegate["processed"])[0]) if delegate["processed"] else b""

    def _segment(self, table: Table) -> Vector:
        offset, size = (self.flatbuffer.field(table, slot, "Q") for slot in (_SEGMENT_OFFSET, _SEGMENT_SIZE))
        if self._segments_start + offset + size > len(self.data) and size:
            raise InputError("it is cut short: a segment lies past its end")
        return Vector(self._segments_start + offset, size)

    def _locate(self, reference: Table) -> tuple[Vector, Table | None]:
        in_segment, index = self.flatbuffer.field(reference, 0, "b"), self.flatbuffer.field(reference, 1, "I")
        tables = self.root["segments" if in_segment else "delegate_data"] or ()
        if index >= len(tables) or not (self._is_extended if in_segment else tables[index]["data"]):
            raise InputError("it is damaged: a delegate's data is missing")
        return (self._segment(tables[index]), tables[index]) if in_segment else (tables[index]["data"], None)

    def with_blobs(self, blobs: Sequence[bytes]) -> bytes:
        """Returns the file with new data for each delegate."""
        inline: dict[Vector, bytes] = {}
        apart: dict[Vector, bytes] = {}
        for (_, place, segment), blob in zip(self.delegates, blobs, strict=True):
            (apart if segment else inline)[place] = blob
        segments = [(self._segment(table), table) for table in self.root["segments"] or () if self._segments_start]
        starts = [place.start for place, _ in segments if place.length]
        alignment = next(
            (step for step in _SEGMENT_ALIGNMENTS if starts and not any(at % step for at in starts)), ALIGNMENT
        )
        # A later segment moves by whole multiples of the alignment. The last needs no padding after it.
        sized = {
            place: new + bytes((place.length - len(new)) % alignment * (place.start < max(starts)))
            for place, new in apart.items()
        }
        patches: dict[int, bytes] = {}
        for place, table in segments:
            shift = sum(len(new) - other.length for other, new in sized.items() if other.start < place.start)
            if shift and _SEGMENT_OFFSET in table.positions:
                patches[table.positions[_SEGMENT_OFFSET]] = struct.pack(
                    "<Q", max(place.start - self._segments_start + shift, 0)
                )
            if place in apart:
                patches[table.positions[_SEGMENT_SIZE]] = struct.pack("<Q", len(apart[place]))
        data = bytearray(self.flatbuffer.edited(inline, patches, alignment))
        front = len(data) - len(self.data)
        for place, new in sorted(sized.items(), reverse=True):
            data[front + place.start : front + place.start + place.length] = new
        for position, change in zip(
            self._header_fields, (front, front, len(data) - len(self.data) - front), strict=False
        ):
            if old := self.flatbuffer.number("Q", position):
                struct.pack_into("<Q", data, position, (old + change) % 2**64)
        return bytes(data)

    @property
    def _header_fields(self) -> list[int]:
        end = 8 + self.flatbuffer.number("I", 12) if self._is_extended else 0
        return [
            position for position in (_PROGRAM_SIZE_AT, _SEGMENTS_START_AT, _SEGMENTS_SIZE_AT) if position + 8 <= end
        ]

    def surroundings(self) -> object:
        """Returns all but the data of the Ethos-U delegates."""
        own = [each.place for each in self.delegates]
        tables = self.root["segments"] or []
        places = [self._segment(table) for table in tables if self._segments_start]
        return (
            self.flatbuffer.fingerprint(own, tables),
            [place.start % ALIGNMENT for place in own],
            [
                (place.start % ALIGNMENT, self.flatbuffer.content(place))
                for place in places
                if place not in own and place.length
            ],
        )
