"""The files that a baseline could become: itself, and its module after each pass."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.budgets import Budgets, Cost
from npu_encode.compiler.describing import timing_of
from npu_encode.constants.emitting import emit
from npu_encode.constants.weights import Encoder
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.model import NOISE, estimate, is_slower
from npu_encode.files import FilePath
from npu_encode.npu.operations import WeightFormat
from npu_encode.schedule.place import Placement

_TITLES = {
    "EncodeConstants": "constants encoded and stored once",
    "PlaceConstants": "arena, blocks and prefetching",
    "SlowWeights": "fast weights in the standard form",
}


class Settings(NamedTuple):
    encoder: str
    placement: bool
    knows_memories: bool  # whether Vela's flags say which memory is fast
    budgets: Budgets
    system: MemorySystem
    given: Cost  # of the input, or of Vela's build with the user's own flags


@dataclass(frozen=True)
class Candidate:
    """Nothing about it has been proved yet."""

    baseline: Baseline
    modules: dict[str, Any]  # the lifted one, and then by pass what that wrote
    data: bytes
    history: tuple[tuple[str, Cost], ...]  # the cost of Vela's build, and then after each change

    @property
    def cost(self) -> Cost:
        return self.history[-1][1]

    def rank(self, settings: Settings) -> tuple[float, ...]:
        """A pass's result beats its input unless it is worse by more than noise."""
        *faults, merit = settings.budgets.rank(self.cost, settings.given)
        return *faults, merit - NOISE * len(self.modules)


def cost_of_build(container: Container, system: MemorySystem) -> Cost:
    cycles = sum(timing_of(call, system).counters.active_cycles for call in container.calls)
    return Cost(len(container.data), container.sram_bytes, cycles)


def candidates_of(baseline: Baseline, cost: Cost, settings: Settings) -> list[Candidate]:
    """Runs the passes over a baseline of the given cost, and returns a candidate for it and for each pass."""
    from npu_encode.compiler.lifting import lift  # TVM takes seconds to import
    from npu_encode.passes import EncodeConstants

    if not baseline.container.calls:  # the CPU got every layer, since the NPU would compute them wrongly
        return [Candidate(baseline, {}, baseline.container.data, (("", cost),))]
    lifted = Candidate(baseline, {"lifted": lift(baseline.container)}, baseline.container.data, (("", cost),))
    return [lifted, *_after_passes(lifted, EncodeConstants(encoder=settings.encoder), settings)]


def with_gentler_encodings(candidates: list[Candidate], settings: Settings) -> list[Candidate]:
    """Adds to the result of `candidates_of` where the search costs cycles, so that not all of its saving is lost."""
    from npu_encode.passes.encode import EncodeWithPrecedent

    lifted, *found = candidates
    if settings.encoder != "search" or not found:
        return candidates
    for encoder in (Encoder.SEARCH, Encoder.VELA):
        least = min(each.cost.cycles for each in found)
        if not is_slower(least, lifted.cost.cycles):
            break
        gentler = _after_passes(lifted, EncodeWithPrecedent(encoder), settings)
        # A file that is nearly as slow would take the smaller form if it were compiled again.
        found += [each for each in gentler if is_slower(least, each.cost.cycles)]
    return [lifted, *found]


def _after_passes(lifted: Candidate, encode: Any, settings: Settings) -> list[Candidate]:
    from npu_encode.passes.program_pass import is_enabled

    passes = [encode, *([_placement(lifted.baseline.container, settings)] * settings.placement)]
    candidates = [lifted]
    for each in filter(is_enabled, passes):
        candidates.append(_after(candidates[-1], each, settings.system))
    return candidates[1:]


def _placement(container: Container, settings: Settings) -> Any:
    """Turns limits on the whole file and its whole plan into limits on what the pass sees."""
    from npu_encode.passes.place import placing

    region, surroundings = (
        container.sram_region,
        len(container.data) - sum(map(container.stored_bytes, container.groups)),
    )

    def within(sram_bytes: int | None, file_bytes: int | None) -> Placement:
        room = 0 if sram_bytes is None else container.room_for(region, max(sram_bytes, 1))
        stored_bytes = None if file_bytes is None or len(container.groups) > 1 else max(file_bytes - surroundings, 1)
        return Placement(
            region if settings.knows_memories else None, max(room, 0) or None, settings.system, stored_bytes
        )

    limits = settings.budgets.limits(settings.given)
    return placing(within(*settings.budgets), within(limits.sram_bytes, limits.file_bytes))


def with_slower_weights(candidates: list[Candidate], settings: Settings) -> list[Candidate]:
    """Returns the candidates with as few of their fast weights in the standard form as the flash budget needs."""
    from npu_encode.passes.encode import SlowWeights

    found = []
    for each in candidates:
        if len(each.modules) > 1 and has_fast_weights(each.baseline.container):
            excess = each.cost.file_bytes - (settings.budgets.flash_bytes or each.cost.file_bytes)
            # What a layer saves is known only roughly, so a little more is tried too.
            for wanted in (excess, excess + each.cost.file_bytes // 100) if excess > 0 else ():
                found.append(_after(each, SlowWeights(wanted, settings.encoder), settings.system))
    return found


def has_fast_weights(container: Container) -> bool:
    engines = (getattr(each, "engine", None) for call in container.calls for each in call.stream.operations)
    return any(engine and engine.weight_format & WeightFormat.FAST for engine in engines)


def _after(candidate: Candidate, transform: Any, system: MemorySystem) -> Candidate:
    from npu_encode.tir.reader import to_programs

    *_, before = candidate.modules.values()
    module = transform(before)
    modules = candidate.modules | {transform.info.name: module}
    if len(candidate.modules) > 1 and module.same_as(before):
        return replace(candidate, modules=modules)
    data, assemblies = emit(candidate.baseline.container, to_programs(module))
    cycles = sum(estimate(assembly, system).counters.active_cycles for assembly in assemblies)
    change = _TITLES[transform.info.name], Cost(len(data), open_model(data).sram_bytes, cycles)
    return Candidate(candidate.baseline, modules, data, (*candidate.history, change))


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
