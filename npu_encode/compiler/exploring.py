"""The front of a model: what `choose` would pick for each SRAM budget."""

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.builds import builds_of
from npu_encode.compiler.cpu_advice import advised_operators, require_npu
from npu_encode.compiler.explaining import budget_failure, schedule_flags
from npu_encode.compiler.settings import Settings, cost_of_build
from npu_encode.containers.container import Container
from npu_encode.report.fronts import Exploration, FrontPoint, GivenBuild
from npu_encode.schedule.costs import pick


def exploration_of(source: Container, first: Baseline, settings: Settings) -> Exploration:
    budgets, (searched, rivals, survey, settings) = settings.budgets, builds_of(source, first, settings)
    if settings.requires_npu:
        require_npu(advised_operators(searched[0].baseline, survey))
    searched[0].baseline.require_offloaded(source)
    outcomes = [outcome for build in searched for outcome in build.within(budgets)]
    points: list[FrontPoint] = []
    for size in sorted({each.cost.sram_bytes for each in outcomes if budgets.allow(each.cost)}):
        best = searched[0].worth_writing(pick(outcomes, settings.given, own := budgets._replace(sram_bytes=size)), own)
        cost = best.cost
        is_faster = not points or cost.cycles + cost.cpu_cycles < points[-1].cycles + points[-1].cpu_cycles
        if cost.sram_bytes == size and own.allow(cost) and is_faster:
            points.append(FrontPoint(size, cost.cycles, cost.file_bytes, best.overwrites_inputs, cost.cpu_cycles))
    if not points:
        raise budget_failure(source, pick(outcomes, settings.given, budgets), settings)
    given = []
    for build in (each.baseline for each in rivals):
        file_bytes, sram_bytes, cycles, cpu_cycles = cost_of_build(build.plain, settings.system)
        name = f"Vela {schedule_flags(build.options)}" if first.from_source else "the input"
        given.append(GivenBuild(name, sram_bytes, cycles, file_bytes, cpu_cycles))
    accelerator = next(each for each in (first.plain, searched[0].baseline.container) if each.calls).accelerator
    return Exploration(accelerator.name, str(settings.system), tuple(points), tuple(given))
