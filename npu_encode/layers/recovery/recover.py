"""Takes a schedule apart, into layers that do not depend on how they were cut or how their constants were fetched."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from npu_encode.codec.kernel_constants import records_of, weights_of
from npu_encode.constants.encode import encode_programs, repack_programs
from npu_encode.constants.fills import tile_fills
from npu_encode.constants.orders import with_orders
from npu_encode.constants.store import StreamStore
from npu_encode.constants.trace import trace_constants
from npu_encode.layers.network import Network, with_allocations
from npu_encode.layers.recovery.cascades import Cascades, arithmetic_of
from npu_encode.layers.recovery.unstriping import unstriped
from npu_encode.layers.slices import in_plain_form, joined_in_depth
from npu_encode.layers.weights import RawConstants
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import Buffer, Space
from npu_encode.npu.program import Program, feature_maps, operand_of, with_operands


class GivenLayer(NamedTuple):
    """A layer with weights, or a stripe of one, and the kernels that the input has for it."""

    kernel: ops.WeightedKernel
    slices: list[ops.WeightedKernel]  # with their encoded streams


@dataclass(frozen=True, eq=False)
class Recovered:
    program: Program  # without depth slices or copies of weights, but with the input's stripes and addresses
    region: int  # the one that counts as SRAM
    given_layers: Sequence[GivenLayer] = ()

    @cached_property
    def striped(self) -> Network:
        """In the input's own stripes and order."""
        return with_allocations(self.program, self._sram)

    @cached_property
    def whole(self) -> Network | None:
        """With one kernel for each layer, where that is not `striped`."""
        return unstriped(self.program, self._cascades, self.striped) if self._cascades else None

    def layer_starts(self) -> dict[int, int]:
        """Returns, by the origin of each kernel, that of its layer's first. The steps of a recurrence are one layer."""
        operations: Any = self.program.operations
        groups = [layer.stripes for layer in self._cascades.layers] if self._cascades else []
        steps = defaultdict(list)
        for index, key in self._arithmetic.items():
            steps[key if operations[index].ofm.shape[:2] == (1, 1) else index].append(index)
        firsts = {index: group[0] for group in (*steps.values(), *(g for g in groups if g[1:])) for index in group}
        return {operations[index].origin: operations[first].origin for index, first in firsts.items()}

    @cached_property
    def _sram(self) -> Buffer:
        unused = Buffer("", Space.CALLER, (0,), region=self.region)
        return next((buffer for buffer in self.program.parameters if buffer.region == self.region), unused)

    @cached_property
    def _arithmetic(self) -> dict[int, Hashable]:
        return arithmetic_of(self.program)

    @cached_property
    def _cascades(self) -> Cascades | None:
        has_equal_kernels = len(set(self._arithmetic.values())) < len(self._arithmetic)
        return Cascades(self.program, self._sram, self._arithmetic) if has_equal_kernels else None


def recover(programs: Sequence[Program], region: int, store: StreamStore) -> list[Recovered]:
    """The programs must share their constants. Each kernel's `origin` is its number among them, loops unrolled."""
    if any(not with_orders(each).weight_orders.items() <= each.weight_orders.items() for each in programs):
        programs = encode_programs(programs, store=store)  # a user's pass changed a block, so weights are out of order
    direct = repack_programs([_reading_directly(program) for program in numbered_kernels(programs)])
    decoder = _Decoder(programs[0].accelerator, store)
    return [_with_whole_depth(program, region, decoder) for program in tile_fills(direct, ops.Layout.NHCWB16)]


def numbered_kernels(programs: Sequence[Program]) -> list[Program]:
    counts = (times_of(each) for program in programs for each in program.operations if isinstance(each, ops.Kernel))
    numbers = accumulate(counts, initial=0)

    def numbered(operation: ops.Operation) -> ops.Operation:
        return replace(operation, origin=next(numbers)) if isinstance(operation, ops.Kernel) else operation

    return [replace(program, operations=tuple(map(numbered, program.operations))) for program in programs]


def _reading_directly(program: Program) -> Program:
    trace = trace_constants(program)
    changes: dict[int, dict[str, Any]] = defaultdict(dict)
    for read in trace.streams:
        changes[read.kernel][read.operand] = read.origin
    for index, operand, span, origin, _ in trace.staged:
        old = operand_of(program.operations[index], operand)
        if isinstance(old, ops.FeatureMap):
            tiles = tuple(tile and origin.start.plus(tile.offset - span.offset) for tile in in_plain_form(old).tiles)
            changes[index][operand] = old._replace(tiles=tiles)
        else:
            changes[index][operand] = origin.start
    operations = []
    for index, operation in enumerate(program.operations):
        changed = with_operands(operation, changes.get(index, {}))
        if isinstance(changed, ops.Kernel):
            maps: dict[str, Any] = {name: in_plain_form(each) for name, each in feature_maps(changed).items()}
            changed = with_operands(changed, {"block_dependency": 0, **maps})
        if index not in trace.repeats or not isinstance(changed, ops.Copy) or changed.destination.buffer.region:
            operations.append(changed)
    return replace(program, operations=tuple(operations))


class _Decoder:
    """Stripes read the same streams again and again, so each is decoded once."""

    def __init__(self, accelerator: Accelerator, store: StreamStore) -> None:
        self._accelerator, self._store = accelerator, store
        self.constants = RawConstants()
        self._known: dict[object, dict[str, Any]] = {}

    def with_raw_constants(self, kernel: ops.WeightedKernel) -> ops.WeightedKernel:
        accelerator = self._accelerator
        key = kernel.weights, kernel.scales, *accelerator.family.weight_orders(kernel, accelerator)
        if key not in self._known:
            weights = weights_of(kernel, [span.content for span in kernel.weights], accelerator, self._store.decoded)
            records = records_of(kernel.ofm.depth, [span.content for span in kernel.scales], accelerator)
            self._known[key] = {
                "weights": (self.constants.span_of(weights),),
                "scales": (self.constants.span_of(records),),
            }
        return replace(kernel, **self._known[key])


def _with_whole_depth(program: Program, region: int, decoder: _Decoder) -> Recovered:
    groups: list[tuple[ops.Operation, list[Any]]] = []
    for operation in program.operations:
        if groups and (deeper := joined_in_depth(groups[-1][0], operation)):
            groups[-1] = deeper, [*groups[-1][1], operation]
        else:
            groups.append((operation, [operation]))
    operations, given = list[ops.Operation](), []
    for whole, slices in groups:
        if isinstance(whole, ops.WeightedKernel):
            layer = decoder.constants.stacked(whole, list(map(decoder.with_raw_constants, slices)))
            given.append(GivenLayer(layer, slices))
        operations.append(given[-1].kernel if isinstance(whole, ops.WeightedKernel) else whole)
    return Recovered(replace(program, operations=tuple(operations)), region, given)
