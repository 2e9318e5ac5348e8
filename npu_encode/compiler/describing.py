"""Counts what a compiled model holds and reads, and models its cycles."""

from collections import Counter
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from npu_encode.codegen.micro_resolver import resolver_needs
from npu_encode.constants.pack import merge_overlaps
from npu_encode.constants.usage import Use, constant_uses
from npu_encode.containers.container import Container, NpuCall
from npu_encode.cycles.counters import total
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.model import Estimate, estimate
from npu_encode.npu.joining import joined
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import Buffer
from npu_encode.npu.operations import kind_name
from npu_encode.report.results import Constant, CpuOperator, Inspection, NpuOperator, OperationCost

_KINDS = {"weights": "weights", "scales": "scales", "table": "tables", "feature map": "constant feature maps"}
_TIMINGS: WeakKeyDictionary[NpuCall, dict[MemorySystem, Estimate]] = WeakKeyDictionary()


def timing_of(call: NpuCall, system: MemorySystem) -> Estimate:
    """Models a call once, however often it is asked about."""
    if system not in (known := _TIMINGS.setdefault(call, {})):
        known[system] = estimate(call.stream, system)
    return known[system]


def describe(container: Container, system: MemorySystem) -> Inspection:
    operators, counters = [], []
    counted = [constant_uses(program) for program in joined(container.programs())]
    all_uses, flash_reads = [use for uses, _ in counted for use in uses], sum(fetched for _, fetched in counted)
    for call in container.calls:
        uses = (use for use in all_uses if use.stream == call.name)
        constants = tuple(Constant(u.kind, *u.span[1:], tuple(u.readers), u.flash_read_bytes) for u in uses)
        kinds = [kind for operation in call.stream.operations for kind in [kind_name(operation)] * times_of(operation)]
        timing = timing_of(call, system)
        counters.append(timing.counters)
        costs = tuple(map(OperationCost, kinds, timing.cycles.tolist(), timing.bounds, *timing.beats.T.tolist()))
        operators.append(NpuOperator(call.name, len(call.payload.commands), dict(Counter(kinds)), constants, costs))
    beats, needs = total(counters)._asdict(), resolver_needs(container)
    return Inspection(
        format=container.format,
        accelerator=container.accelerator.name if container.calls else "the CPU alone",
        file_bytes=len(container.data),
        bytes_by_kind=_bytes_by_kind(container, all_uses),
        sram_bytes=container.sram_bytes,
        arena_bytes=container.arena_bytes,
        flash_read_bytes=flash_reads,
        cycles=beats.pop("active_cycles"),
        beats=beats,
        npu_operators=tuple(operators),
        cpu_operators=tuple(CpuOperator(op.kind, ", ".join(op.outputs)) for op in container.cpu_operators),
        resolver=needs.calls,
        missing_kernels=needs.missing_kernels,
        has_dedicated_sram=container.has_dedicated_sram,
        memory_system=str(system),
    )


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
