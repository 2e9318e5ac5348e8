"""Finds which stripes belong to one layer, and where their rows lie in tensors that are stored whole.

A cascade keeps only a few rows of a tensor, and uses their bytes again. So each tile gets a distance from its address
to its place in the whole tensor. A read has the distance of what it reads, and the rows of a layer follow one another.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, fields

from npu_encode.constants.trace import trace_constants
from npu_encode.layers.stripes import first_input_row, rows_of, works_by_rows
from npu_encode.layers.tensors import Use, uses_of
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import parts, tile_address
from npu_encode.npu.chains import members, output_map, own_inputs
from npu_encode.npu.memory import Address, Buffer
from npu_encode.npu.program import Program, feature_maps, tables

# Two stripes of a layer may differ in these, and in their feature maps' heights and addresses.
_OF_A_STRIPE = frozenset(
    "ifm ifm2 ofm padding block shram ifm2_start unit_broadcast block_dependency table_slot chain origin".split()
)
_Piece = Use | Buffer  # a tile in SRAM, or a buffer in which nothing moves


@dataclass
class Layer:
    stripes: list[int]  # their indices in the program, from the top row down
    rows: int
    row_bytes: dict[str, int]  # by operand; 0 for one whose single row is broadcast


def arithmetic_of(program: Program) -> dict[int, Hashable]:
    """Returns a key for each kernel that is equal for the stripes of a layer. The constants must be read directly."""
    contents = defaultdict(list)
    for read in trace_constants(program).tables:
        contents[read.kernel].append(read.origin.content)
    keys: dict[int, Hashable] = {}
    for index, kernel in enumerate(program.operations):
        if isinstance(kernel, ops.Kernel):
            is_known = sum(map(len, contents[index])) == sum(table.length for table in tables(kernel).values())
            keys[index] = (*map(_settings, members(kernel)), *contents[index]) if is_known else index
    return keys


def _settings(member: ops.Kernel) -> tuple[object, ...]:
    maps = [
        (fm.dtype, fm.width, fm.depth, fm.zero_point, fm.layout) for fm in (*own_inputs(member).values(), member.ofm)
    ]
    settings = [getattr(member, each.name) for each in fields(member) if each.name not in _OF_A_STRIPE]
    sides = (member.padding.left, member.padding.right) if isinstance(member, ops.WindowKernel) else ()
    accumulator = member.shram and member.shram.accumulator
    return type(member), *maps, *settings, *sides, accumulator, ops.is_padded_average(member)


class Cascades:
    """`layers` has one for each operation that continues no earlier one, in the order of their first stripes."""

    def __init__(self, program: Program, sram: Buffer, arithmetic: dict[int, Hashable]) -> None:
        self._program, self._sram = program, sram
        self.uses = uses_of(program, [sram], by_tile=True)
        self._tiles = {(use.index, use.operand, use.accesses[0].base): use for use in self.uses}
        self._ties: dict[_Piece, tuple[_Piece, int]] = {}  # to another piece, whose distance is so much less
        self._tie_reads_to_writes()
        self.layers: list[Layer] = []
        self._starts: dict[int, int] = {}  # for each operation, the first stripe of its layer
        latest: dict[Hashable, list[Layer]] = defaultdict(list)
        for index, operation in enumerate(program.operations):
            if isinstance(operation, ops.HostStep):
                latest.clear()
            is_stripe = isinstance(operation, ops.Kernel) and self._unwrap(index, operation) and _has_rows(operation)
            alike = latest[arithmetic[index]] if is_stripe else []
            layer = next((each for each in reversed(alike) if self._continues(each, index)), None)
            if not layer:
                maps = feature_maps(operation) if isinstance(operation, ops.Kernel) else {}
                rows = operation.ofm.height if isinstance(operation, ops.Kernel) else 0
                self.layers.append(
                    layer := Layer([index], rows, {name: fm.stride_y_bytes for name, fm in maps.items()})
                )
                alike.append(layer)
            self._starts[index] = min(layer.stripes[0], layer.stripes[-1])

    def place_of(self, piece: _Piece) -> tuple[_Piece, int]:
        """Returns what stands for a piece's whole tensor, and the piece's distance."""
        start, distance = piece, 0
        while piece in self._ties:
            piece, step = self._ties[piece]
            distance += step
        if start is not piece:
            self._ties[start] = piece, distance
        return piece, distance

    def piece_at(self, index: int, operand: str, address: Address) -> _Piece:
        return self._tiles.get((index, operand, address.offset), address.buffer)

    def _tie_reads_to_writes(self) -> None:
        by_number: dict[int, Use] = {}
        for use in self.uses:
            others: list[_Piece] = list(use.sources)
            if use.of_the_cpu:
                others.append(by_number.setdefault(use.of_the_cpu.number, use))
            if use.is_pinned or use.reads_old_bytes:
                others.append(self._sram)
            for other in others:
                # A buffer must stand for its tensors.
                one, two = sorted((self.place_of(use)[0], self.place_of(other)[0]), key=lambda each: each is self._sram)
                if one is not two:
                    self._ties[one] = two, 0

    def _position(self, index: int, operand: str, tile: int = 0) -> tuple[_Piece, int]:
        address = tile_address(feature_maps(self._kernel(index))[operand], tile)
        tensor, distance = self.place_of(self.piece_at(index, operand, address))
        return tensor, address.offset + distance

    def _lay_behind(self, later: tuple[_Piece, int], earlier: tuple[_Piece, int], gap: int) -> bool:
        """Moves one position to so many bytes after another, unless it is bound to lie elsewhere."""
        if later[0] is earlier[0] or isinstance(later[0], Buffer) or isinstance(earlier[0], Buffer):
            return later == (earlier[0], earlier[1] + gap)
        self._ties[later[0]] = earlier[0], earlier[1] + gap - later[1]
        return True

    def _unwrap(self, index: int, kernel: ops.Kernel) -> bool:
        """Lays rows that wrap around a rolling buffer behind the others. Returns whether one tile is left of each."""
        is_plain = True
        for operand, fm in feature_maps(kernel).items():
            first, *others = sorted({part.tile for part in parts(fm)})
            positions = [self._position(index, operand, tile) for tile in (first, *others)]
            if others == [2] and self._lay_behind(positions[1], positions[0], fm.tile_height_0 * fm.stride_y_bytes):
                continue
            for tile in others:  # they share a region register, so they stay together
                gap = tile_address(fm, tile).offset - tile_address(fm, first).offset
                self._lay_behind(self._position(index, operand, tile), self._position(index, operand, first), gap)
                is_plain = False
        return is_plain

    def _continues(self, layer: Layer, index: int) -> bool:
        """Adds a kernel to the layer if it reads the rows that come next, or those that come before."""
        top, rows = layer.stripes[0], self._kernel(index).ofm.height
        if self._lies_below(layer, top, index, layer.rows):
            layer.stripes.append(index)
        elif self._lies_below(layer, index, top, rows):
            layer.stripes.insert(0, index)
        else:
            return False
        layer.rows += rows
        return True

    def _lies_below(self, layer: Layer, upper: int, lower: int, rows: int) -> bool:
        """Whether one kernel computes what comes so many rows after another's first. It then lays its output there."""
        first, new, row_bytes = self._kernel(upper), max(upper, lower), dict(layer.row_bytes)
        start, maps = min(layer.stripes[0], layer.stripes[-1]), feature_maps(self._kernel(layer.stripes[0]))
        for operand, fm in maps.items():
            row = first_input_row(first, rows) if operand == "ifm" else rows
            (tensor, offset), (own_tensor, own_offset) = self._position(upper, operand), self._position(lower, operand)
            is_first_pair = len(layer.stripes) == 1 and tensor is own_tensor and row
            if is_first_pair and fm.height == 1:  # a single row does not show its stride
                row_bytes[operand] = stride = (own_offset - offset) // row
                is_broadcast = not stride and operand not in ("ifm", "ofm")
                if stride < max(part.box.high for part in parts(fm)) and not is_broadcast:
                    return False
            if operand == "ofm":
                continue
            use = self.piece_at(new, operand, tile_address(feature_maps(self._kernel(new))[operand], 0))
            is_ready = isinstance(use, Buffer) or all(self._starts[each.index] < start for each in use.sources)
            if not is_ready or (own_tensor, own_offset) != (tensor, offset + row * row_bytes[operand]):
                return False
        if not self._lay_behind(self._position(lower, "ofm"), self._position(upper, "ofm"), rows * row_bytes["ofm"]):
            return False
        layer.row_bytes = row_bytes
        return True

    def _kernel(self, index: int) -> ops.Kernel:
        kernel = self._program.operations[index]
        assert isinstance(kernel, ops.Kernel)
        return kernel


def _has_rows(kernel: ops.Kernel) -> bool:
    """The single pixels of a recurrent layer are steps in time, and the rows that a transpose writes interleave."""
    if not works_by_rows(kernel) or kernel.awaits_previous or kernel.ofm.shape[:2] == (1, 1):
        return False
    ofm = output_map(kernel)
    return ofm.height == 1 or all(part.box.high <= ofm.stride_y_bytes for part in parts(rows_of(ofm, 0, 1)))
