"""The driver: makes the candidates, ranks them, and proves the winner."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from npu_encode.compiler.baselines import Baseline, rescheduled
from npu_encode.compiler.budgets import Cost, alternatives
from npu_encode.compiler.candidates import (
    Candidate,
    Settings,
    candidates_of,
    cost_of_build,
    with_gentler_encodings,
    with_slower_weights,
)
from npu_encode.compiler.explaining import budget_failure, choice_notices, gains_of, rival_among
from npu_encode.compiler.rewriting import can_be_rewritten, rewritten_at_once, rewritten_one_by_one
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.errors import CheckError
from npu_encode.parallel import threads
from npu_encode.progress import track
from npu_encode.proof.files import read_back_and_prove
from npu_encode.report.results import Gain
from npu_encode.schedule.costs import LARGE_MODEL_BYTES

_HOPELESS = 2  # times the SRAM that is wanted; a new layout does not win that much


class Choice(NamedTuple):
    winner: Candidate
    result: Container  # its file, as it was read back
    rival: Baseline  # what it is compared with
    gains: tuple[Gain, ...]
    notices: list[str]
    smallest_bytes: int  # of all files that keep the SRAM budget


def choose(source: Container, first: Baseline, settings: Settings) -> Choice:
    """`first` is the build with the user's own flags. Raises `CheckError` if nothing keeps the budgets."""
    may_rewrite = can_be_rewritten(first, settings)
    choice = _choose(source, first, settings, may_rewrite)
    if not choice:
        choice = _choose(source, first, settings, False)
        assert choice
        choice.notices.append("Vela miscompiles this model once its graph is rewritten, so the graph was left as it is")
    return choice


def _choose(source: Container, first: Baseline, settings: Settings, may_rewrite: bool) -> Choice | None:
    """Returns None if the winner is a rewritten model that fails the check against the source."""
    budgets, builds = settings.budgets, [(first, cost_of_build(first.container, settings.system))]

    def best() -> Candidate:
        return min(candidates, key=lambda candidate: candidate.rank(settings))

    def within_sram() -> list[Candidate]:
        return [each for each in candidates if budgets.allow_sram(each.cost.sram_bytes)]

    is_quick = may_rewrite and settings.given.file_bytes > LARGE_MODEL_BYTES and budgets == (None, None)
    candidates = rewritten_at_once(source, first, settings) if is_quick else []
    if not candidates:
        if first.from_source and budgets.sram_bytes is not None:
            builds += _other_schedules(source, first, settings)
        candidates = _candidates(builds, settings)
        if first.from_source and budgets.sram_bytes is None and not budgets.allow(best().cost):
            builds += _other_schedules(source, first, settings)
            candidates += _candidates(builds[1:], settings)
        if may_rewrite and not is_quick:
            candidates += rewritten_one_by_one(source, best(), first, settings)
    if budgets.flash_bytes is not None:
        candidates += with_slower_weights(within_sram(), settings)
    if not budgets.allow((winner := best()).cost):
        raise budget_failure(source, winner, settings)
    with threads(1) as pool:
        is_confirmed = pool.submit(lambda: winner.baseline.confirms(open_model(winner.data)))
        result = read_back_and_prove(winner.baseline.container, winner.data, budgets.limits(settings.given).sram_bytes)
        if not is_confirmed.result():
            return None
    rival, cost = rival_among(builds, settings)
    notices = choice_notices(winner, result, first, (rival, cost), candidates, settings)
    smallest = min(each.cost.file_bytes for each in within_sram())
    return Choice(
        winner, result, rival, gains_of(winner, cost_of_build(rival.plain, settings.system), cost), notices, smallest
    )


def _candidates(builds: list[tuple[Baseline, Cost]], settings: Settings) -> list[Candidate]:
    least = min((cost.sram_bytes for _, cost in builds), default=0)
    most = max(settings.budgets.limits(settings.given).sram_bytes, least) * (_HOPELESS if settings.placement else 1)
    by_build = (candidates_of(build, cost, settings) for build, cost in builds if cost.sram_bytes <= most)
    return [each for candidates in by_build for each in with_gentler_encodings(candidates, settings)]


def _other_schedules(source: Container, first: Baseline, settings: Settings) -> Iterator[tuple[Baseline, Cost]]:
    seen, sram_bytes = {first.container.data}, settings.budgets.limits(settings.given).sram_bytes
    for options in track(list(alternatives(first.options, sram_bytes)), "trying Vela's schedules"):
        with suppress(CheckError):  # Vela miscompiles this schedule, and another may do
            baseline = rescheduled(source, first, options)
            if baseline.container.data not in seen:
                seen.add(baseline.container.data)
                yield baseline, cost_of_build(baseline.container, settings.system)
