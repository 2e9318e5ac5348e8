"""Which of Vela's builds of a source model are searched, and which the result is compared with."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from npu_encode.compiler.baselines import Baseline, rescheduled, with_edits
from npu_encode.compiler.offloading import Candidate, Survey, selections, survey
from npu_encode.compiler.outcomes import Outcomes
from npu_encode.compiler.settings import Settings
from npu_encode.containers.container import Container
from npu_encode.errors import CheckError, InputError
from npu_encode.progress import track
from npu_encode.schedule.costs import keeps_every_promise, pick
from npu_encode.schedule.thresholds import CLEARLY_FASTER, LOWERING_BYTES, SMALLEST_CACHE_SHARE
from npu_encode.source.lowerings.offloads.offload import LOWERED
from npu_encode.vela.options import STRATEGIES, VelaOptions


class Builds(NamedTuple):
    searched: list[Outcomes]
    rivals: list[Outcomes]  # the first has the user's own flags
    survey: Survey
    settings: Settings  # with the limits that `--require-npu` has raised


def builds_of(source: Container, first: Baseline, settings: Settings) -> Builds:
    """With an SRAM budget, Vela's other strategy is a rival too. It is searched where our cascades may not beat it."""
    others = []
    if settings.budgets.sram_bytes is not None and first.from_source:
        unchecked, seen = replace(first, check=None), {first.container.data}
        for options in track(list(_other_options(first, settings)), "running Vela for comparison"):
            if (other := rescheduled(source, unchecked, options)).container.data not in seen:
                seen.add(other.container.data)
                others.append(Outcomes(other, settings))
    settings = settings._replace(usual_sram=tuple(each.cost.sram_bytes for each in others))
    plain = Outcomes(first, settings)
    found = survey(source, first, settings) if settings.placement or settings.requires_npu else Survey([], {})
    searched = _lowered_builds(source, plain, found.candidates)
    own = searched[0] if len(searched) == 1 else plain
    for rival in others:
        if not own.likely_cycles(rival.cost.sram_bytes) < CLEARLY_FASTER * rival.cost.cycles:
            with suppress(CheckError):  # Vela miscompiles this schedule
                other = rescheduled(source, own.baseline, rival.baseline.options)
                searched.append(Outcomes(other, own.settings, [(title, rival.cost) for title, _ in own.edits]))
    return Builds(searched, [plain, *others], found, own.settings)


def _other_options(first: Baseline, settings: Settings) -> Iterator[VelaOptions]:
    """With a dedicated SRAM, Vela alone decides which tensors stay in the slower arena, by the size of its cache."""
    for strategy in STRATEGIES:
        if (strategy, None) != (first.options.optimise or "Performance", first.options.arena_cache_size):
            yield replace(first.options, optimise=strategy, arena_cache_size=None)
    size, budget = 1 << settings.given.sram_bytes.bit_length(), settings.budgets.sram_bytes or 0
    while first.container.has_dedicated_sram and size >= max(SMALLEST_CACHE_SHARE * settings.given.sram_bytes, 1024):
        if (size := size // 2) <= budget:
            yield replace(first.options, optimise="Performance", arena_cache_size=size)


def _lowered_builds(source: Container, plain: Outcomes, candidates: list[Candidate]) -> list[Outcomes]:
    """Returns builds with fewer and fewer lowerings, up to the first that is a gain within every limit.

    Which of them is best for an SRAM budget depends on its size, so all are searched then, unless they differ little.
    """
    settings, builds = plain.settings, list[Outcomes]()
    given, budgets = settings.given, settings.budgets
    most_bytes = given.file_bytes + LOWERING_BYTES if budgets.flash_bytes is None else budgets.flash_bytes
    allowed = [each for each in candidates if settings.has_cpu_kernels or each.saving.cpu_cycles >= 0]
    for chosen in selections(allowed, most_bytes - given.file_bytes, settings.requires_npu):
        if not chosen or not (build := _with_lowerings(source, plain, chosen)):
            continue
        if settings.requires_npu:
            limits = build.cost._replace(
                file_bytes=max(given.file_bytes, build.cost.file_bytes),
                sram_bytes=max(given.sram_bytes, build.cost.sram_bytes),
            )
            return [Outcomes(build.baseline, settings._replace(given=limits), build.edits)]
        builds.append(build)
        is_gain = build.cost.cycles_beside(given) < given.cycles
        may_stop = budgets.sram_bytes is None or all(each.title != LOWERED for each in chosen)
        if is_gain and may_stop and keeps_every_promise(pick(build.within(budgets), given, budgets), given, budgets):
            return builds
    return [*builds, plain]


def _with_lowerings(source: Container, plain: Outcomes, chosen: list[Candidate]) -> Outcomes | None:
    """Returns None if Vela makes no right build of the whole model with them."""
    edits = plain.baseline.edits.with_remedies([each.remedy for each in chosen])
    try:
        baseline = with_edits(source, plain.baseline, replace(edits, whole_inputs=tuple(plain.settings.whole_inputs)))
    except (CheckError, InputError):
        return None
    titles = {each.title for each in chosen}
    return Outcomes(baseline, plain.settings, [(titles.pop() if len(titles) == 1 else LOWERED, plain.cost)])
