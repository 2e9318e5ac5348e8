"""The front of a model: what `choose` would pick for each SRAM budget."""

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.builds import builds_of
from npu_encode.compiler.explaining import budget_failure, schedule_flags
from npu_encode.compiler.settings import Settings, cost_of_build
from npu_encode.containers.container import Container
from npu_encode.report.fronts import Exploration, FrontPoint, GivenBuild
from npu_encode.schedule.costs import pick


def exploration_of(source: Container, first: Baseline, settings: Settings) -> Exploration:
    budgets, (searched, rivals) = settings.budgets, builds_of(source, first, settings)
    outcomes = [outcome for build in searched for outcome in build.within(budgets)]
    points: list[FrontPoint] = []
    for size in sorted({each.cost.sram_bytes for each in outcomes if budgets.allow(each.cost)}):
        best = searched[0].worth_writing(pick(outcomes, settings.given, own := budgets._replace(sram_bytes=size)), own)
        if (
            best.cost.sram_bytes == size
            and own.allow(best.cost)
            and (not points or best.cost.cycles < points[-1].cycles)
        ):
            points.append(FrontPoint(size, best.cost.cycles, best.cost.file_bytes, best.overwrites_inputs))
    if not points:
        raise budget_failure(source, pick(outcomes, settings.given, budgets), settings)
    given = []
    for build in (each.baseline for each in rivals):
        file_bytes, sram_bytes, cycles = cost_of_build(build.plain, settings.system)
        name = f"Vela {schedule_flags(build.options)}" if first.from_source else "the input"
        given.append(GivenBuild(name, sram_bytes, cycles, file_bytes))
    return Exploration(first.container.accelerator.name, str(settings.system), tuple(points), tuple(given))
