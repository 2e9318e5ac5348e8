"""The whole of a compile: search, pick once, write once, prove once."""

from pathlib import Path
from typing import Any, NamedTuple

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.builds import builds_of
from npu_encode.compiler.cpu_advice import advised_operators, require_npu
from npu_encode.compiler.explaining import budget_failure, choice_notices, gains_of, less_sram, rival_among
from npu_encode.compiler.outcomes import Outcome, with_residents
from npu_encode.compiler.settings import Settings
from npu_encode.constants.emitting import emit
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.residents import residents_of
from npu_encode.files import FilePath
from npu_encode.parallel import threads
from npu_encode.proof.files import read_back_and_prove, read_back_with_residents
from npu_encode.report.results import CpuOperator, Gain
from npu_encode.schedule.costs import pick
from npu_encode.schedule.sharing import Trade, flash_trades


class Choice(NamedTuple):
    winner: Outcome
    modules: dict[str, Any]  # the lifted one, and then by pass what that wrote
    result: Container  # the file, as it was read back
    rival: Baseline  # what it is compared with
    gains: tuple[Gain, ...]
    notices: list[str]
    cpu_operators: tuple[CpuOperator, ...]
    trades: tuple[Trade, ...]  # what each flash budget would give, the smallest file first
    enough_sram_bytes: int | None  # at the input's speed, where that is much less

    @property
    def smallest_bytes(self) -> int:
        return self.trades[0][0]


def choose(source: Container, first: Baseline, settings: Settings) -> Choice:
    """`first` is the build with the user's own flags. Raises `CheckError` if nothing keeps the budgets."""
    budgets = settings.budgets
    searched, rivals, survey, settings = builds_of(source, first, settings)
    outcomes = [outcome for build in searched for outcome in build.within(budgets)]
    winner = searched[0].worth_writing(pick(outcomes, settings.given, budgets), budgets)
    on_cpu = advised_operators(winner.baseline, survey)
    if settings.requires_npu:
        require_npu(on_cpu)
    winner.baseline.require_offloaded(source)
    if not budgets.allow(winner.cost):
        raise budget_failure(source, winner, settings)
    modules, data = _written(winner, settings)
    with threads(2) as pool:
        final = with_residents(data, winner.points.values())
        tested = pool.submit(winner.baseline.confirm, open_model(final))
        proved = pool.submit(_proved, winner, data, final, settings)
        enough = less_sram(winner, searched, settings)
        result = proved.result()
        tested.result()
    rival = rival_among(rivals, settings)
    notices = choice_notices(winner, result, first, rival, outcomes, settings)
    trades = flash_trades(
        outcomes if settings.requires_npu else [*outcomes, rivals[0].unchanged], settings.given, budgets
    )
    gains = gains_of(winner, rival, settings)
    return Choice(winner, modules, result, rival.baseline, gains, notices, on_cpu, trades, enough)


def _proved(winner: Outcome, data: bytes, final: bytes, settings: Settings) -> Container:
    """`final` is `data`, in which the copy of any resident constants now runs only once."""
    before, sram_bytes = winner.baseline.container, settings.budgets.limits(settings.given).sram_bytes
    if data == before.data and residents_of(before):
        return before
    result = read_back_and_prove(before, data, sram_bytes, winner.reuses_inputs, bool(winner.rewrites))
    return result if final == data else read_back_with_residents(result, final)


def _written(winner: Outcome, settings: Settings) -> tuple[dict[str, Any], bytes]:
    """Has PlaceConstants write the winner's plans, and emits the file from that TIR."""
    from npu_encode.compiler.lifting import lift  # TVM takes seconds to import
    from npu_encode.passes import place
    from npu_encode.passes.program_pass import is_enabled
    from npu_encode.tir.reader import to_programs

    modules, container = dict(winner.modules), winner.baseline.container
    if not winner.points:
        return {"lifted": lift(container)} if container.calls else {}, winner.data
    programs, before = winner.programs, list(modules.values())[-1]
    if settings.placement and is_enabled(place.NAME):
        modules[place.NAME] = after = place.writing(programs, winner.points)(before)
        programs = programs if after.same_as(before) else to_programs(after)
    return modules, emit(container, programs).data


def dump_files(modules: dict[str, Any], folder: FilePath) -> dict[Path, bytes]:
    """Returns modules as TVMScript, constants included. The last one builds to the file."""
    from npu_encode.tir.origin import with_model_unchanged

    if len(modules) == 1:
        modules = {name: with_model_unchanged(module) for name, module in modules.items()}
    return {
        Path(folder, f"{number}_{name}.py"): module.script(show_meta=True).encode()
        for number, (name, module) in enumerate(modules.items())
    }
