"""Which of Vela's builds of a source model are searched, and which the result is compared with."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from npu_encode.compiler.baselines import Baseline, rescheduled, untouchable_layers
from npu_encode.compiler.outcomes import Outcomes
from npu_encode.compiler.settings import Settings
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import CheckError, InputError
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.excerpts import Excerpt
from npu_encode.graph.softmax import tables_for
from npu_encode.progress import track
from npu_encode.schedule.costs import Budgets, pick
from npu_encode.schedule.thresholds import CLEARLY_FASTER, SMALLEST_CACHE_SHARE
from npu_encode.source.builds import build_with_vela
from npu_encode.vela.options import STRATEGIES, VelaOptions

SOFTMAX = "softmax as a table"


class Builds(NamedTuple):
    searched: list[Outcomes]
    rivals: list[Outcomes]  # the first has the user's own flags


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
    searched = [own := _with_tables(source, plain)]
    for rival in others:
        if not own.likely_cycles(rival.cost.sram_bytes) < CLEARLY_FASTER * rival.cost.cycles:
            with suppress(CheckError):  # Vela miscompiles this schedule
                searched.append(
                    _with_tables(source, Outcomes(rescheduled(source, first, rival.baseline.options), settings))
                )
    return Builds(searched, [plain, *others])


def _other_options(first: Baseline, settings: Settings) -> Iterator[VelaOptions]:
    """With a dedicated SRAM, Vela alone decides which tensors stay in the slower arena, by the size of its cache."""
    for strategy in STRATEGIES:
        if (strategy, None) != (first.options.optimise or "Performance", first.options.arena_cache_size):
            yield replace(first.options, optimise=strategy, arena_cache_size=None)
    size, budget = 1 << settings.given.sram_bytes.bit_length(), settings.budgets.sram_bytes or 0
    while first.container.has_dedicated_sram and size >= max(SMALLEST_CACHE_SHARE * settings.given.sram_bytes, 1024):
        if (size := size // 2) <= budget:
            yield replace(first.options, optimise="Performance", arena_cache_size=size)


def _with_tables(source: Container, plain: Outcomes) -> Outcomes:
    """Turns each softmax of two classes into a table, if Vela's build of that is right and better."""
    base, settings = plain.baseline, plain.settings
    if not (isinstance(source, TfliteModel) and settings.placement and base.build and base.container.calls):
        return plain
    if not (tables := tables_for(EditableModel(source).main, untouchable_layers(source, base))):
        return plain
    try:
        build = build_with_vela(Excerpt(source), base.build.options, replace(base.edits, tables=tables))
    except InputError:
        return plain
    new, old = (Counter(kind for kind, _ in each.cpu_operators) for each in (build.container, base.container))
    found = Outcomes(replace(base, container=build.container, build=build), settings, ((SOFTMAX, plain.cost),))
    is_better = pick([plain.unchanged, found.unchanged], plain.cost, Budgets()) is found.unchanged
    if new - old or len(build.container.calls) > len(base.container.calls) or not is_better:
        return plain
    return plain if base.check and base.check.problem_of(build.container, build, is_brief=False) else found
