"""The whole of a compile: search, pick once, write once, prove once."""

from pathlib import Path
from typing import Any, NamedTuple

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.explaining import budget_failure, choice_notices, gains_of, rival_among
from npu_encode.compiler.outcomes import Outcome
from npu_encode.compiler.schedules import outcomes_of_schedules
from npu_encode.compiler.settings import Settings
from npu_encode.constants.emitting import emit
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.files import FilePath
from npu_encode.parallel import threads
from npu_encode.proof.files import read_back_and_prove
from npu_encode.report.results import Gain
from npu_encode.schedule.costs import pick


class Choice(NamedTuple):
    winner: Outcome
    modules: dict[str, Any]  # the lifted one, and then by pass what that wrote
    result: Container  # the file, as it was read back
    rival: Baseline  # what it is compared with
    gains: tuple[Gain, ...]
    notices: list[str]
    smallest_bytes: int  # of all files that keep the SRAM budget


def choose(source: Container, first: Baseline, settings: Settings, may_rewrite: bool = True) -> Choice:
    """`first` is the build with the user's own flags. Raises `CheckError` if nothing keeps the budgets."""
    budgets = settings.budgets
    builds, outcomes = outcomes_of_schedules(source, first, settings, may_rewrite and settings.placement)
    winner = builds[0].worth_writing(pick(outcomes, settings.given, budgets))
    if not budgets.allow(winner.cost):
        raise budget_failure(source, winner, settings)
    modules, data = _written(winner, settings)
    with threads(1) as pool:
        is_confirmed = pool.submit(lambda: winner.baseline.confirms(open_model(data)))
        may_reuse_inputs = any(point.overwrites_inputs for point in winner.points.values())
        sram_bytes = budgets.limits(settings.given).sram_bytes
        result = read_back_and_prove(winner.baseline.container, data, sram_bytes, may_reuse_inputs)
    if not is_confirmed.result():
        choice = choose(source, first, settings, may_rewrite=False)
        choice.notices.append("Vela miscompiles this model once its graph is rewritten, so the graph was left as it is")
        return choice
    rival = rival_among(builds, settings)
    notices = choice_notices(winner, result, first, rival, outcomes, settings)
    smallest = min(each.cost.file_bytes for each in outcomes if budgets.allow_sram(each.cost.sram_bytes))
    return Choice(winner, modules, result, rival.baseline, gains_of(winner, rival, settings), notices, smallest)


def _written(winner: Outcome, settings: Settings) -> tuple[dict[str, Any], bytes]:
    """Has PlaceConstants write the winner's plans, and emits the file from that TIR."""
    from npu_encode.passes import place  # TVM takes seconds to import
    from npu_encode.passes.program_pass import is_enabled
    from npu_encode.tir.reader import to_programs

    modules = dict(winner.modules)
    if not winner.points:
        return modules, winner.data
    programs, before = winner.programs, list(modules.values())[-1]
    if settings.placement and is_enabled(place.NAME):
        modules[place.NAME] = after = place.writing(programs, winner.points)(before)
        programs = programs if after.same_as(before) else to_programs(after)
    return modules, emit(winner.baseline.container, programs).data


def dump_files(modules: dict[str, Any], folder: FilePath) -> dict[Path, bytes]:
    """Returns modules as TVMScript, constants included. The last one builds to the file."""
    from npu_encode.tir.origin import with_model_unchanged

    if len(modules) == 1:
        modules = {name: with_model_unchanged(module) for name, module in modules.items()}
    return {
        Path(folder, f"{number}_{name}.py"): module.script(show_meta=True).encode()
        for number, (name, module) in enumerate(modules.items())
    }
