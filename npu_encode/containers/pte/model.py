"""ExecuTorch `.pte` files. Each Ethos-U delegate is an NPU call, stored in the flatbuffer or in a segment after it."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from npu_encode import limits
from npu_encode.containers.container import CallContent, CpuOperator, NpuCall
from npu_encode.containers.flatbuffer import Flatbuffer, Table, Vector
from npu_encode.containers.payload import read_payload
from npu_encode.containers.pte.blocks import Blocks
from npu_encode.containers.pte.schema import PROGRAM
from npu_encode.containers.raw import Port, Ports, RawContainer, raw_call
from npu_encode.errors import InputError
from npu_encode.npu.addressing import accesses
from npu_encode.npu.memory import ALIGNMENT, ARENA_REGION, FAST_REGION, STATE_REGION

_BACKENDS = (b"EthosUBackend", b"ArmBackend")
# The extended header: its tag, its length, the flatbuffer's size, the segments' start, and perhaps their size.
_EXTENDED_TAG, _PROGRAM_SIZE_AT, _SEGMENTS_START_AT, _SEGMENTS_SIZE_AT = b"eh00", 16, 24, 32
_SEGMENT_OFFSET, _SEGMENT_SIZE = 0, 1  # slots
_SEGMENT_ALIGNMENTS = (4096, 128, ALIGNMENT)


class _Delegate(NamedTuple):
    blocks: Blocks
    place: Vector
    segment: Table | None


class PteModel(RawContainer):
    format = "pte"
    run_notices = ("only the NPU delegate was run, on its own quantised inputs, and none of ExecuTorch's operators",)

    def __init__(self, data: bytes) -> None:
        self.data, self._flatbuffer = data, Flatbuffer(data, PROGRAM)
        self._root, self._is_extended = self._flatbuffer.root, data[8:12] == _EXTENDED_TAG
        self._segments_start = self._flatbuffer.number("Q", _SEGMENTS_START_AT) if self._is_extended else 0
        found: dict[Vector, _Delegate] = {}
        for plan in self._root["plans"] or ():
            for delegate in plan["delegates"] or ():
                if self._flatbuffer.content(delegate["id"]) in _BACKENDS and delegate["processed"]:
                    place, segment = self._locate(delegate["processed"])
                    if place not in found:
                        found[place] = _Delegate(Blocks(self._flatbuffer.content(place)), place, segment)
        if not found:
            raise InputError("this ExecuTorch program has no Ethos-U delegate", "export it with EthosUPartitioner")
        self._delegates, self.ports = {}, {}
        for number, each in enumerate(found.values()):
            call, ports = _call(f"npu_{number}" if len(found) > 1 else "main", each.blocks)
            self._delegates[call], self.ports[call] = each, ports
        self.calls = list(self._delegates)

    def _segment(self, table: Table) -> Vector:
        offset, size = (self._flatbuffer.field(table, slot, "Q") for slot in (_SEGMENT_OFFSET, _SEGMENT_SIZE))
        if self._segments_start + offset + size > len(self.data) and size:
            raise InputError("it is cut short: a segment lies past its end")
        return Vector(self._segments_start + offset, size)

    def _locate(self, reference: Table) -> tuple[Vector, Table | None]:
        in_segment, index = self._flatbuffer.field(reference, 0, "b"), self._flatbuffer.field(reference, 1, "I")
        tables = self._root["segments" if in_segment else "delegate_data"] or ()
        if index >= len(tables) or not (self._is_extended if in_segment else tables[index]["data"]):
            raise InputError("it is damaged: a delegate's data is missing")
        return (self._segment(tables[index]), tables[index]) if in_segment else (tables[index]["data"], None)

    @property
    def cpu_operators(self) -> list[CpuOperator]:
        names = [operator["first"] for plan in self._root["plans"] for operator in plan["operators"] or ()]
        return [CpuOperator(self._flatbuffer.content(name).decode(errors="replace"), ()) for name in names]

    def room_for(self, region: int, sram_bytes: int) -> int:
        """Only a scratch size that the delegate alone records can grow."""
        chains = [chain for plan in self._root["plans"] for chain in plan["chains"] or ()]
        is_planned = any(
            step["call"] and step["call"]["scratch"] for chain in chains for step in chain["instructions"] or ()
        )
        can_grow = region == ARENA_REGION and all("scratch_size" in each.blocks for each in self._delegates.values())
        return sram_bytes if can_grow and not is_planned else 0

    def rewritten(self, contents: Mapping[NpuCall, CallContent]) -> bytes:
        inline: dict[Vector, bytes] = {}
        apart: dict[Vector, bytes] = {}
        for call, (blocks, place, segment) in self._delegates.items():
            commands, constants, sizes, _ = contents[call]
            changed = {"cmd_data": call.payload.with_commands(commands), "weight_data": constants}
            if sizes.get(ARENA_REGION) not in (None, call.regions[ARENA_REGION].size_bytes) and self.room_for(
                ARENA_REGION, 1
            ):
                changed["scratch_size"] = struct.pack("<I", sizes[ARENA_REGION]) + blocks["scratch_size"][4:]
            (apart if segment else inline)[place] = blocks.replaced(changed)
        segments = [(self._segment(table), table) for table in self._root["segments"] or () if self._segments_start]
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
        data = bytearray(self._flatbuffer.edited(inline, patches, alignment))
        front = len(data) - len(self.data)
        for place, new in sorted(sized.items(), reverse=True):
            data[front + place.start : front + place.start + place.length] = new
        for position, change in zip(
            self._header_fields, (front, front, len(data) - len(self.data) - front), strict=False
        ):
            if old := self._flatbuffer.number("Q", position):
                struct.pack_into("<Q", data, position, (old + change) % 2**64)
        return bytes(data)

    @property
    def _header_fields(self) -> list[int]:
        end = 8 + self._flatbuffer.number("I", 12) if self._is_extended else 0
        return [
            position for position in (_PROGRAM_SIZE_AT, _SEGMENTS_START_AT, _SEGMENTS_SIZE_AT) if position + 8 <= end
        ]

    def surroundings(self) -> object:
        own = {each.place: each.blocks for each in self._delegates.values()}
        tables = self._root["segments"] or []
        places = [self._segment(table) for table in tables if self._segments_start]
        emptied = dict.fromkeys(("cmd_data", "weight_data", "scratch_size"), b"")
        return (
            self._flatbuffer.fingerprint(own.keys(), tables),
            [(place.start % ALIGNMENT, blocks.replaced(emptied)) for place, blocks in own.items()],
            [
                (place.start % ALIGNMENT, self._flatbuffer.content(place))
                for place in places
                if place not in own and place.length
            ],
        )


def _call(name: str, blocks: Blocks) -> tuple[NpuCall, Ports]:
    payload, constants = read_payload(blocks["cmd_data"]), blocks["weight_data"]
    sizes = {ARENA_REGION: blocks.number("scratch_size") if "scratch_size" in blocks else len(blocks["scratch_data"])}
    ports = Ports(blocks.ports("inputs"), blocks.ports("outputs"))
    if "persistent_size" in blocks:
        images = [
            key.decode(errors="replace")
            for key in blocks.blocks
            if key.startswith(b"persistent_") and key != b"persistent_size"
        ]
        size = blocks.number("persistent_size")
        initial = {STATE_REGION: blocks[images[0]][:size] if images else b""}
        ports = ports._replace(variables=[Port((size,), 1, 0, STATE_REGION)], initial_state=initial)
    if any(
        key.endswith("_REGION") and value & 0x1FF == FAST_REGION
        for _, key, value in payload.accelerator.family.read_commands(payload.commands)
    ):
        # The application provides the dedicated SRAM, and the file does not say how much the stream uses.
        trial = raw_call(
            name, payload, constants, sizes | {FAST_REGION: limits.TENSOR_BYTES.most}, ports
        ).stream.program()
        used = [
            access.extent for op in trial.operations for access in accesses(op) if access.buffer.region == FAST_REGION
        ]
        sizes[FAST_REGION] = max((span.end for span in used), default=0)
    return raw_call(name, payload, constants, sizes, ports), ports
