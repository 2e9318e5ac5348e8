"""What a program takes from flash, as loads: sets of constants that the same operations read."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from npu_encode.constants.pack import constant_extents, merge_overlaps
from npu_encode.constants.usage import direct_reads, stream_passes
from npu_encode.npu import operations as ops
from npu_encode.npu.memory import ALIGNMENT, TABLES, Address, Buffer, aligned, padded
from npu_encode.npu.program import operand_of, with_operands
from npu_encode.schedule.layers import Layers, depth_slice, weights_key

_MOST_SCALARS = 16


@dataclass(eq=False)
class Unit:
    """One operation of the result. A weighted kernel stands for the channels from `first` to `end` only."""

    index: int  # in the program before it was cut
    operation: Any
    cycles: float  # if it had to wait for nothing
    first: int = 0
    end: int = 0
    loads: list["Load"] = field(default_factory=list)
    operands: dict[str, Any] = field(default_factory=dict)  # where it will find its constants

    def cut(self, end: int) -> "Unit":
        """Keeps the channels before `end`, and returns the others as a new unit."""
        rest = Unit(self.index, self.operation, self.cycles * (self.end - end) / (self.end - self.first), end, self.end)
        self.cycles, self.end = self.cycles - rest.cycles, end
        return rest

    def finished(self) -> ops.Operation:
        is_cut = self.end and self.end - self.first < self.operation.ofm.depth
        whole = depth_slice(self.operation, self.first, self.end) if is_cut else self.operation
        return with_operands(whole, self.operands, keeps_streams=not self.end)


class Reader(NamedTuple):
    unit: Unit
    operand: str
    part: int
    start: int  # the address of that part as the operand has it now; 0 for a stream
    flash_bytes: float  # that it reads if it goes to flash for the part


@dataclass(eq=False)
class Load:
    """Without `parts`, it is all the streams of one unit, which may still be cut and are not encoded yet."""

    units: list[Unit]
    parts: list[bytes] = field(default_factory=list)
    readers: list[Reader] = field(default_factory=list)
    is_shared: bool = False  # whether other loads have the same bytes, so that they must be stored by themselves
    offset: int | None = None  # in the fast memory
    reserved_from: int = 0  # the operation from which a resident has that place
    ready: float = 0  # the time at which it arrives there

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self.parts))

    def encode(self, layers: Layers) -> None:
        [unit] = self.units
        streams, passes = layers.encoded(unit.operation, unit.first, unit.end), stream_passes(unit.operation)
        self.parts = list(streams.values())
        self.readers = [Reader(unit, name, n, 0, passes * len(part)) for n, (name, part) in enumerate(streams.items())]

    def point_at(self, places: list[Address]) -> None:
        """Tells the readers where each part lies."""
        for unit, operand, part, start, _ in self.readers:
            old = None if operand.startswith(("scales", "weights")) else operand_of(unit.operation, operand)
            if isinstance(old, ops.FeatureMap):
                unit.operands[operand] = old._replace(
                    tiles=tuple(t and places[part].plus(t.offset - start) for t in old.tiles)
                )
            elif isinstance(old, Address):
                unit.operands[operand] = places[part].plus(old.offset - start)
            else:
                unit.operands[operand] = places[part].span(len(self.parts[part]))


def find_loads(units: list[Unit], layers: Layers, latency_bytes: float) -> list[Load]:
    """Returns the loads in the order in which they are first needed. A read's latency counts as so many bytes."""
    weighted, uses, loads = [unit for unit in units if unit.end], defaultdict(list), []
    for unit in weighted:
        uses[weights_key(unit.operation)].append(unit)
    readers: dict[tuple[bytes, ...], list[Reader]] = defaultdict(list)
    for unit in weighted:
        if len(uses[weights_key(unit.operation)]) == 1 and not (
            unit.operation.loop or layers.must_keep(unit.operation)
        ):
            loads.append(Load([unit]))
            continue
        streams, passes = layers.encoded(unit.operation, unit.first, unit.end), stream_passes(unit.operation)
        for kind in ("scales", "weights"):  # the streams of one kind share a region register
            own = {name: part for name, part in streams.items() if name.startswith(kind)}
            readers[tuple(own.values())] += [
                Reader(unit, name, n, 0, passes * len(own[name])) for n, name in enumerate(own)
            ]
    _add_other_constants(units, readers, latency_bytes)
    together: dict[tuple[Unit, ...], Load] = {}
    for parts, own_readers in readers.items():
        users = tuple(dict.fromkeys(reader.unit for reader in own_readers))
        load = together.setdefault(users, Load(list(users), is_shared=len(users) > 1))
        load.readers += [reader._replace(part=reader.part + len(load.parts)) for reader in own_readers]
        load.parts += parts
    order = {unit: number for number, unit in enumerate(units)}
    return sorted([*loads, *together.values()], key=lambda load: order[load.units[0]])


def _add_other_constants(
    units: list[Unit], readers: dict[tuple[bytes, ...], list[Reader]], latency_bytes: float
) -> None:
    """Adds constant feature maps and the sources of tables. Those that overlap are one part, and so are all scalars."""
    reads = [
        (unit, operand, span, fetched)
        for unit in units
        if not isinstance(unit.operation, ops.Copy) or unit.operation.destination.buffer is TABLES
        if constant_extents(unit.operation)
        for (operand, span), fetched in direct_reads(unit.operation).items()
        if operand.startswith(("ifm", "source")) and not unit.end
    ]
    ranges: dict[Buffer, list[tuple[int, int]]] = defaultdict(list)
    for _, _, span, _ in reads:
        ranges[span.buffer].append((span.offset - span.offset % ALIGNMENT, aligned(span.end)))
    stretches = {buffer: merge_overlaps(found) for buffer, found in ranges.items()}
    scalars: dict[bytes, int] = {}
    of_scalars = []
    for unit, operand, span, fetched in reads:
        start, end = next(each for each in stretches[span.buffer] if each[0] <= span.offset < each[1])
        content = padded(span.buffer.content[start:end])
        if len(content) == ALIGNMENT and (content in scalars or len(scalars) < _MOST_SCALARS):
            start -= scalars.setdefault(content, len(scalars) * ALIGNMENT)
            of_scalars.append(Reader(unit, operand, 0, start, fetched + latency_bytes))
        else:
            readers[(content,)].append(Reader(unit, operand, 0, start, fetched + latency_bytes))
    if scalars:
        readers[(b"".join(scalars),)] += of_scalars
