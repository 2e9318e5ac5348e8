"""What a compiled model holds and reads."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from npu_encode.api.inputs import ModelSource, opened, require_compiled
from npu_encode.api.memories import ConfigFiles, memory_system_for
from npu_encode.arguments import checked
from npu_encode.codegen.micro_resolver import resolver_needs
from npu_encode.constants.pack import merge_overlaps
from npu_encode.constants.usage import Use, constant_uses
from npu_encode.containers.container import Container
from npu_encode.cycles.counters import total
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.model import estimate
from npu_encode.errors import CheckError
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.npu.memory import Buffer
from npu_encode.npu.operations import kind_name
from npu_encode.npu.u55.commands import disassemble
from npu_encode.report.results import Constant, CpuOperator, Inspection, NpuOperator, OperationCost

_KINDS = {"weights": "weights", "scales": "scales", "table": "tables", "feature map": "constant feature maps"}


@checked
def inspect(
    model: ModelSource,
    *,
    accelerator_config: str | None = None,
    config: ConfigFiles = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    timing_adapter: Mapping[str, int] | None = None,
) -> Inspection:
    """Describes a compiled model, given as a path or as bytes.

    Raises `CheckError` if it is not for `accelerator_config`. The other keywords choose the memories for its cycles.
    """
    with opened(model) as container:
        require_compiled(container)
        if accelerator_config is not None:
            _require_target(container, accelerator_config)
        return describe(container, memory_system_for(container, config, system_config, memory_mode, timing_adapter))


def _require_target(container: Container, name: str) -> None:
    wanted = name if str(name).startswith("ethos-u85-") else accelerator_named(name).name
    if wanted != container.accelerator.name:
        raise CheckError(
            f"it was compiled for {container.accelerator.name}, so the driver of an {wanted} will reject it; "
            f"compile the source model with --accelerator-config {wanted}"
        )


def commands_text(model: ModelSource) -> Iterator[str]:
    with opened(model) as container:
        require_compiled(container)
        for call in container.calls:
            yield f"# {call.name}: word, command, value"
            yield from disassemble(call.payload.commands)


def tir_text(model: ModelSource) -> str:
    with opened(model) as container:
        require_compiled(container)
        programs = [call.stream.program(call.name) for call in container.calls]
        from npu_encode.tir.writer import module_text, to_module  # TVM takes seconds to import

        return module_text(to_module(programs))


def describe(container: Container, system: MemorySystem) -> Inspection:
    operators, all_uses, counters, flash_reads = [], [], [], 0
    for call in container.calls:
        program = call.stream.program(call.name)
        uses, fetched = constant_uses(program)
        all_uses += uses
        flash_reads += fetched
        constants = tuple(
            Constant(u.kind, u.span.offset, u.span.length, tuple(u.readers), u.flash_read_bytes) for u in uses
        )
        kinds, timing = list(map(kind_name, program.operations)), estimate(call.stream, system)
        counters.append(timing.counters)
        costs = tuple(map(OperationCost, kinds, timing.cycles.tolist(), timing.bounds, *timing.beats.T.tolist()))
        operators.append(NpuOperator(call.name, len(call.payload.commands), dict(Counter(kinds)), constants, costs))
    beats, needs = total(counters)._asdict(), resolver_needs(container)
    return Inspection(
        format=container.format,
        accelerator=container.accelerator.name,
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
    )


def _covered_bytes(uses: Iterable[Use]) -> int:
    by_pool: dict[Buffer, list[tuple[int, int]]] = {}
    for use in uses:
        by_pool.setdefault(use.span.buffer, []).append((use.span.offset, use.span.end))
    return sum(end - start for ranges in by_pool.values() for start, end in merge_overlaps(ranges))


def _bytes_by_kind(container: Container, uses: list[Use]) -> dict[str, int]:
    """A constant counts under its kind where it is first stored, and as a duplicate anywhere else."""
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
