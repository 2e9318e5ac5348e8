"""Counts what a compiled model holds and reads, and models its cycles."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from npu_encode.codegen.micro_resolver import resolver_needs
from npu_encode.constants.pack import merge_overlaps
from npu_encode.constants.usage import Use, constant_uses
from npu_encode.containers.container import Container, NpuCall
from npu_encode.containers.pte.method import methods_of
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.state import state_of
from npu_encode.containers.tflite.micro_arena import micro_arena
from npu_encode.containers.tflite.residents import programs_in_flash, residents_of
from npu_encode.cycles.counters import total
from npu_encode.cycles.cpu import cpu_cycles, operator_cycles
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.model import Estimate, estimate
from npu_encode.npu.joining import joined, pools_of
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import ARENA_REGION, Buffer
from npu_encode.npu.operations import kind_name
from npu_encode.report.naming import Labels
from npu_encode.report.profile import layer_costs
from npu_encode.report.results import Constant, CpuOperator, Inspection, MethodCost, NpuOperator, OperationCost, Pool

_KINDS = {"weights": "weights", "scales": "scales", "table": "tables", "feature map": "constant feature maps"}
_TIMINGS: WeakKeyDictionary[NpuCall, dict[MemorySystem, Estimate]] = WeakKeyDictionary()


def timing_of(call: NpuCall, system: MemorySystem) -> Estimate:
    """Models a call once, however often it is asked about."""
    if system not in (known := _TIMINGS.setdefault(call, {})):
        known[system] = estimate(call.stream, system)
    return known[system]


def describe(container: Container, system: MemorySystem) -> Inspection:
    operators, counters = [], []
    residents, counted = residents_of(container), _counted_uses(container)
    all_uses, flash_reads = [use for uses, _ in counted for use in uses], sum(fetched for _, fetched in counted)
    for call in container.calls:
        uses = (use for use in all_uses if use.stream == call.name)
        constants = tuple(Constant(u.kind, *u.span[1:], tuple(u.readers), u.flash_read_bytes) for u in uses)
        kinds = [kind for operation in call.stream.operations for kind in [kind_name(operation)] * times_of(operation)]
        timing = timing_of(call, system)
        if not residents or call is not residents.call:
            counters.append(timing.counters)
        costs = tuple(map(OperationCost, kinds, timing.cycles.tolist(), timing.bounds, *timing.beats.T.tolist()))
        operators.append(NpuOperator(call.name, len(call.payload.commands), dict(Counter(kinds)), constants, costs))
    beats, needs, state = total(counters)._asdict(), resolver_needs(container), state_of(container)
    arena = micro_arena(container)
    return Inspection(
        format=container.format,
        accelerator=container.accelerator.name if container.calls else "the CPU alone",
        file_bytes=len(container.data),
        bytes_by_kind=_bytes_by_kind(container, all_uses),
        sram_bytes=container.sram_bytes,
        arena_bytes=container.arena_bytes,
        runtime_arena_bytes=arena.size_bytes if arena else None,
        runtime_arena_is_exact=not arena or arena.is_exact,
        flash_read_bytes=flash_reads,
        cycles=(cycles := beats.pop("active_cycles")),
        beats=beats,
        npu_operators=tuple(operators),
        cpu_operators=tuple(
            CpuOperator(each.kind, ", ".join(each.outputs), cycles=own)
            for each, own in zip(container.cpu_operators, operator_cycles(container), strict=True)
        ),
        cpu_cycles=cpu_cycles(container),
        resolver=needs.calls,
        missing_kernels=needs.missing_kernels,
        has_dedicated_sram=container.has_dedicated_sram,
        memory_system=str(system),
        pools=tuple(Pool(*pool) for pool in container.pools),
        methods=_method_costs(container, system, counted) if isinstance(container, PteModel) else (),
        condition=container.condition,
        state_spans=state.arena_spans,
        resource_variables=state.resource_variables,
        resident_bytes=residents.copy.length if residents else 0,
        first_cycles=residents and cycles + timing_of(residents.call, system).counters.active_cycles,
        notices=tuple(state.notices),
    )


def _counted_uses(container: Container) -> list[tuple[list[Use], int]]:
    """Returns each program's uses of constants, and the bytes that it fetches. Resident ones are not fetched."""
    pools = pools_of(programs_in_flash(container)).values()
    counted = [constant_uses(program) for pool in pools for program in joined(pool)]
    if not (residents := residents_of(container)):
        return counted
    stored, found = residents.copy.source.span(residents.copy.length), []
    for uses, fetched in counted[:-1]:
        saved = sum(use.flash_read_bytes for use in uses if use.span.overlaps(stored))
        found.append(
            ([replace(use, flash_read_bytes=0) if use.span.overlaps(stored) else use for use in uses], fetched - saved)
        )
    return found


def _method_costs(
    model: PteModel, system: MemorySystem, counted: Sequence[tuple[list[Use], int]]
) -> tuple[MethodCost, ...]:
    """`counted` has the uses of each delegate's constants, and the bytes that it fetches."""
    fetched = {call: size for call, (_, size) in zip(model.calls, counted, strict=True)}
    costs = []
    for method in filter(lambda each: each.computes, methods_of(model)):
        runs = [each.call for each in method.instructions if each.call] or method.calls
        costs.append(
            MethodCost(
                method.name,
                cycles=sum(timing_of(call, system).counters.active_cycles for call in runs),
                flash_read_bytes=sum(fetched[call] for call in runs),
                planned_bytes=model.file.planned_bytes(method.plan),
                state_bytes=method.state_bytes,
                scratch_bytes=max((call.regions[ARENA_REGION].size_bytes for call in runs), default=0),
                npu_operators=tuple(call.name for call in method.calls),
            )
        )
    return tuple(costs)


def with_layers(inspection: Inspection, container: Container, labels: Labels, hertz: float) -> Inspection:
    """Adds the costs by layer, for the whole model and for each of its methods."""
    methods = []
    for method in inspection.methods:
        calls = [call for call in container.calls if call.name in method.npu_operators]
        operators = tuple(each for each in inspection.npu_operators if each.name in method.npu_operators)
        own = replace(inspection, npu_operators=operators, cycles=method.cycles)
        methods.append(replace(method, layers=layer_costs(calls, own, labels, hertz)))
    count = len(container.calls) - bool(inspection.resident_bytes)  # the last then runs only once
    repeated = replace(inspection, npu_operators=inspection.npu_operators[:count])
    layers = layer_costs(container.calls[:count], repeated, labels, hertz)
    return replace(inspection, layers=layers, methods=tuple(methods), clock_hertz=hertz)


def stored_bytes(container: Container) -> dict[str, int]:
    """Divides the file's bytes by kind."""
    return _bytes_by_kind(container, [use for uses, _ in _counted_uses(container) for use in uses])


def _covered_bytes(uses: Iterable[Use]) -> int:
    by_pool: dict[Buffer, list[tuple[int, int]]] = {}
    for use in uses:
        by_pool.setdefault(use.span.buffer, []).append((use.span.offset, use.span.end))
    return sum(end - start for ranges in by_pool.values() for start, end in merge_overlaps(ranges))


def _bytes_by_kind(container: Container, uses: list[Use]) -> dict[str, int]:
    """Divides the file's bytes by kind. A constant that is stored again counts as a duplicate."""
    first_places: dict[bytes, tuple[Buffer, int]] = {}
    originals = [use for use in uses if first_places.setdefault(use.span.content, use.span[:2]) == use.span[:2]]
    sizes: dict[str, int] = {}
    counted: list[Use] = []
    for kind, label in _KINDS.items():
        counted += [use for use in originals if use.kind == kind]
        sizes[label] = _covered_bytes(counted) - sum(sizes.values())
    sizes["duplicates"] = _covered_bytes(uses) - sum(sizes.values())
    sizes["never read"] = sum(pool.size_bytes for pool in {call.constants for call in container.calls}) - sum(
        sizes.values()
    )
    sizes["commands"] = sum(len(call.payload.commands) for call in container.calls)
    sizes["container and CPU data"] = len(container.data) - sum(sizes.values())
    return sizes
