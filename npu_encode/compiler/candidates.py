"""The files that a baseline could become: itself, and its module after each pass."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.budgets import Budgets, Cost
from npu_encode.compiler.emitting import emit
from npu_encode.containers.detect import open_model
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.model import estimate
from npu_encode.files import FilePath


class Settings(NamedTuple):
    encoder: str
    placement: bool
    knows_memories: bool  # whether Vela's flags say which memory is fast
    budgets: Budgets
    system: MemorySystem


@dataclass(frozen=True)
class Candidate:
    """Nothing about it has been proved yet."""

    baseline: Baseline
    modules: dict[str, Any]  # the lifted one, and then by pass what that wrote
    data: bytes
    cost: Cost

    @property
    def is_last_resort(self) -> bool:
        return "WaivePrecedent" in self.modules


def candidates_of(baseline: Baseline, cost: Cost, settings: Settings) -> list[Candidate]:
    """Runs the passes over a baseline of the given cost, and returns a candidate for it and for each pass."""
    from npu_encode.compiler.lifting import lift  # TVM takes seconds to import
    from npu_encode.passes import EncodeConstants, PlaceConstants
    from npu_encode.passes.program_pass import is_enabled

    container, passes = baseline.container, [EncodeConstants(encoder=settings.encoder)]
    if settings.placement:
        # A budget is for the whole plan, which may start before the region does.
        region = container.sram_region
        room = container.room_for(region, settings.budgets.sram_bytes or container.sram_bytes)
        passes.append(PlaceConstants(region if settings.knows_memories else None, room, memory_system=settings.system))
    candidates = [Candidate(baseline, {"lifted": lift(container)}, container.data, cost)]
    for each in filter(is_enabled, passes):
        candidates.append(_after(candidates[-1], each, settings.system))
    return candidates


def last_resorts(candidates: list[Candidate], settings: Settings) -> list[Candidate]:
    """Returns the candidates in forms that have no precedent, for a flash budget that nothing else meets."""
    from npu_encode.passes.encode import WaivePrecedent

    return [_after(each, WaivePrecedent(), settings.system) for each in candidates if len(each.modules) > 1]


def _after(candidate: Candidate, transform: Any, system: MemorySystem) -> Candidate:
    from npu_encode.tir.reader import to_programs

    *_, before = candidate.modules.values()
    module = transform(before)
    modules = candidate.modules | {transform.info.name: module}
    if len(candidate.modules) > 1 and module.same_as(before):
        return replace(candidate, modules=modules)
    data, assemblies = emit(candidate.baseline.container, to_programs(module))
    cycles = sum(estimate(assembly, system).counters.active_cycles for assembly in assemblies)
    return Candidate(candidate.baseline, modules, data, Cost(len(data), open_model(data).sram_bytes, cycles))


def dump_files(candidate: Candidate, folder: FilePath) -> dict[Path, bytes]:
    """Returns the candidate's modules as TVMScript, constants included. The last one builds to its file."""
    from npu_encode.tir.origin import with_model_unchanged

    modules = candidate.modules
    if len(modules) == 1:
        modules = {name: with_model_unchanged(module) for name, module in modules.items()}
    return {
        Path(folder, f"{number}_{name}.py"): module.script(show_meta=True).encode()
        for number, (name, module) in enumerate(modules.items())
    }
