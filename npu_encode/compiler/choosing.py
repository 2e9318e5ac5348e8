"""The driver: makes the candidates, ranks them, and proves the winner."""

from collections.abc import Iterator
from contextlib import suppress

from npu_encode.compiler.baselines import Baseline, rescheduled
from npu_encode.compiler.budgets import Budgets, Cost, alternatives
from npu_encode.compiler.candidates import Candidate, Settings, candidates_of, last_resorts
from npu_encode.compiler.describing import describe
from npu_encode.compiler.explaining import budget_failure, choice_notices
from npu_encode.containers.container import Container
from npu_encode.cycles.model import NOISE, is_slower
from npu_encode.errors import CheckError
from npu_encode.progress import track
from npu_encode.proof.files import read_back_and_prove


def choose(
    source: Container, first: Baseline, given: Cost, settings: Settings
) -> tuple[Candidate, Container, list[str]]:
    """Returns the winner, its file as it was read back, and notes. Raises `CheckError` if nothing keeps the budgets.

    `first` is the build with the user's own flags, and `given` is its cost.
    """
    budgets, baselines = settings.budgets, [first]
    candidates = candidates_of(first, given, settings) if budgets.allow_sram(given.sram_bytes) else []
    if first.from_source and (budgets.sram_bytes is not None or not _any_fits(candidates, budgets)):
        baselines += _other_schedules(source, first, budgets.sram_bytes or given.sram_bytes)
    for other in baselines[1:]:
        if other.container.sram_bytes <= (budgets.sram_bytes or given.sram_bytes):
            candidates += candidates_of(other, Cost.of(describe(other.container, settings.system)), settings)
    if not _any_fits(candidates, budgets):
        candidates += last_resorts(candidates, settings)
    if not _any_fits(candidates, budgets):
        raise budget_failure(source, baselines, candidates, settings)
    winner = min(candidates, key=lambda candidate: _rank(candidate, given, budgets))
    result = read_back_and_prove(winner.baseline.container, winner.data, budgets.sram_bytes)
    winner.baseline.confirm(result)
    return winner, result, choice_notices(winner, first, candidates, budgets)


def _rank(candidate: Candidate, given: Cost, budgets: Budgets) -> tuple[bool, bool, bool, float]:
    """Orders candidates, best first. A pass's result beats its input unless it is slower by more than noise."""
    cost = candidate.cost
    is_larger = cost.file_bytes > (budgets.flash_bytes or given.file_bytes)
    is_needlessly_slow = budgets.allow(given) and is_slower(cost.cycles, given.cycles)
    return not budgets.allow(cost), is_larger, is_needlessly_slow, cost.cycles / (1 + NOISE) ** len(candidate.modules)


def _any_fits(candidates: list[Candidate], budgets: Budgets) -> bool:
    return any(budgets.allow(candidate.cost) for candidate in candidates)


def _other_schedules(source: Container, first: Baseline, sram_bytes: int) -> Iterator[Baseline]:
    seen = {first.container.data}
    for options in track(list(alternatives(first.options, sram_bytes)), "trying Vela's schedules"):
        with suppress(CheckError):  # Vela miscompiles this schedule, and another may do
            baseline = rescheduled(source, first, options)
            if baseline.container.data not in seen:
                seen.add(baseline.container.data)
                yield baseline
