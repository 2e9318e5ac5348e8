"""What a program takes from flash, as loads: sets of constants that the same operations read."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from npu_encode.constants.pack import constant_extents, merge_overlaps
from npu_encode.constants.usage import direct_reads, stream_passes
from npu_encode.layers.weights import estimated_bytes, weights_key
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.chains import is_regular
from npu_encode.npu.memory import ALIGNMENT, TABLES, Address, Buffer, aligned, padded
from npu_encode.npu.program import operand_of
from npu_encode.schedule.fetching.streams import Cuts, LayerStreams

_MOST_SCALARS = 16


@dataclass(eq=False)
class Slice:
    """One operation of the result. A weighted kernel stands for the channels from `first` to `end` only."""

    index: int  # in the program before it was cut
    operation: Any
    cycles: float  # if it had to wait for nothing
    first: int = 0
    end: int = 0
    sizes: np.ndarray = field(default_factory=lambda: np.zeros(1))  # the estimated bytes before each channel
    is_fixed: bool = False  # whether it must not be cut any further
    least_cycles: float = 0  # of any slice, since each reads the whole input again
    loads: list["Load"] = field(default_factory=list)
    constants: dict[str, Any] = field(default_factory=dict)  # by operand, where it will find them

    @staticmethod
    def of(
        index: int, layer: ops.Operation, cycles: tuple[float, float], accelerator: Accelerator, kept_cuts: Cuts
    ) -> "Slice":
        """`cycles` are those of the layer, and of its thinnest slice."""
        if not isinstance(layer, ops.WeightedKernel):
            return Slice(index, layer, cycles[0])
        is_fixed = bool(layer.loop) or not is_regular(layer) or weights_key(layer) in kept_cuts
        return Slice(
            index, layer, cycles[0], 0, layer.ofm.depth, estimated_bytes(layer, accelerator), is_fixed, cycles[1]
        )

    def cut(self, end: int) -> "Slice":
        """Keeps the channels before `end`, and returns the others as a new slice."""
        own, others = self._cycles_of(end - self.first), self._cycles_of(self.end - end)
        rest = Slice(self.index, self.operation, others, end, self.end, self.sizes, self.is_fixed, self.least_cycles)
        self.cycles, self.end = own, end
        return rest

    def loss_by_slices(self, depth: float) -> float:
        """Returns the cycles that each slice of this depth takes beyond its share."""
        return self._cycles_of(depth) - self.cycles * depth / (self.end - self.first)

    def _cycles_of(self, depth: float) -> float:
        return max(self.cycles * depth / (self.end - self.first), min(self.least_cycles, self.cycles))


class Reader(NamedTuple):
    piece: Slice
    operand: str
    part: int
    start: int  # the address of that part as the operand has it now; 0 for a stream
    flash_bytes: float  # that it reads if it goes to flash for the part


@dataclass(eq=False)
class Load:
    """Without `parts`, it is all the streams of one piece, which may still be cut and are not encoded yet."""

    slices: list[Slice]
    parts: list[bytes] = field(default_factory=list)
    readers: list[Reader] = field(default_factory=list)
    is_shared: bool = False  # whether other loads have the same bytes, so that they must be stored by themselves
    offset: int | None = None  # in the fast memory
    reserved_from: int = 0  # the operation from which one with several readers has that place
    ready: float = 0  # the time at which it arrives there

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self.parts))

    def encode(self, streams: LayerStreams) -> None:
        [piece] = self.slices
        encoded, passes = streams.encoded(piece.operation, piece.first, piece.end), stream_passes(piece.operation)
        self.parts = list(encoded.values())
        self.readers = [Reader(piece, name, n, 0, passes * len(part)) for n, (name, part) in enumerate(encoded.items())]

    def point_at(self, places: list[Address]) -> None:
        """Tells the readers where each part lies."""
        for piece, operand, part, start, _ in self.readers:
            old = None if operand.startswith(("scales", "weights")) else operand_of(piece.operation, operand)
            if isinstance(old, ops.FeatureMap):
                piece.constants[operand] = old._replace(
                    tiles=tuple(t and places[part].plus(t.offset - start) for t in old.tiles)
                )
            elif isinstance(old, Address):
                piece.constants[operand] = places[part].plus(old.offset - start)
            else:
                piece.constants[operand] = places[part].span(len(self.parts[part]))


def find_loads(slices: list[Slice], streams: LayerStreams, latency_bytes: float) -> list[Load]:
    """Returns the loads in the order in which they are first needed. A read's latency counts as so many bytes."""
    weighted, uses, loads = [piece for piece in slices if piece.end], defaultdict(list), []
    for piece in weighted:
        uses[weights_key(piece.operation)].append(piece)
    readers: dict[tuple[bytes, ...], list[Reader]] = defaultdict(list)
    for piece in weighted:
        if len(uses[weights_key(piece.operation)]) == 1 and not piece.is_fixed:
            loads.append(Load([piece]))
            continue
        encoded, passes = streams.encoded(piece.operation, piece.first, piece.end), stream_passes(piece.operation)
        for kind in ("scales", "weights"):  # the streams of one kind share a region register
            own = {name: part for name, part in encoded.items() if name.startswith(kind)}
            readers[tuple(own.values())] += [
                Reader(piece, name, n, 0, passes * len(own[name])) for n, name in enumerate(own)
            ]
    _add_other_constants(slices, readers, latency_bytes)
    together: dict[tuple[Slice, ...], Load] = {}
    for parts, own_readers in readers.items():
        users = tuple(dict.fromkeys(reader.piece for reader in own_readers))
        load = together.setdefault(users, Load(list(users), is_shared=len(users) > 1))
        load.readers += [reader._replace(part=reader.part + len(load.parts)) for reader in own_readers]
        load.parts += parts
    order = {piece: number for number, piece in enumerate(slices)}
    return sorted([*loads, *together.values()], key=lambda load: order[load.slices[0]])


def _add_other_constants(
    slices: list[Slice], readers: dict[tuple[bytes, ...], list[Reader]], latency_bytes: float
) -> None:
    """Adds constant feature maps and the sources of tables. Those that overlap are one part, and so are all scalars."""
    reads = [
        (piece, operand, span, fetched)
        for piece in slices
        if not isinstance(piece.operation, ops.Copy) or piece.operation.destination.buffer is TABLES
        if constant_extents(piece.operation)
        for (operand, span), fetched in direct_reads(piece.operation).items()
        if operand.startswith(("ifm", "source")) and not piece.end
    ]
    ranges: dict[Buffer, list[tuple[int, int]]] = defaultdict(list)
    for _, _, span, _ in reads:
        ranges[span.buffer].append((span.offset - span.offset % ALIGNMENT, aligned(span.end)))
    stretches = {buffer: merge_overlaps(found) for buffer, found in ranges.items()}
    scalars: dict[bytes, int] = {}
    of_scalars = []
    for piece, operand, span, fetched in reads:
        start, end = next(each for each in stretches[span.buffer] if each[0] <= span.offset < each[1])
        content = padded(span.buffer.content[start:end])
        if len(content) == ALIGNMENT and (content in scalars or len(scalars) < _MOST_SCALARS):
            start -= scalars.setdefault(content, len(scalars) * ALIGNMENT)
            of_scalars.append(Reader(piece, operand, 0, start, fetched + latency_bytes))
        else:
            readers[(content,)].append(Reader(piece, operand, 0, start, fetched + latency_bytes))
    if scalars:
        readers[(b"".join(scalars),)] += of_scalars
