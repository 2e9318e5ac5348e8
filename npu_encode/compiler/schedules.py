"""Vela's other schedules, whose cascades a budget below the usual need can use."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from npu_encode.compiler.baselines import Baseline, rescheduled
from npu_encode.compiler.graph_rewrites import Rewritten, with_paying_rewrites, with_rewrites_of
from npu_encode.compiler.outcomes import Outcome, Outcomes
from npu_encode.compiler.settings import Settings
from npu_encode.containers.container import Container
from npu_encode.errors import CheckError
from npu_encode.progress import track
from npu_encode.schedule.thresholds import HOPELESS
from npu_encode.vela.sizes import LEAST


def outcomes_of_schedules(
    source: Container, first: Baseline, settings: Settings, may_rewrite: bool
) -> tuple[list[Outcomes], list[Outcome]]:
    """Returns Vela's builds, and all that they could become. A looser budget only adds to both."""
    budget, own = settings.budgets.sram_bytes, Outcomes(first, settings)
    if budget is None or not first.from_source:
        return [own], with_paying_rewrites(source, own, None, may_rewrite).up_to(budget)
    builds = [own, *_other_builds(source, own, [("Size", None), ("Performance", None)], [own])]
    smallest, largest = (each(builds, key=lambda build: build.cost.sram_bytes) for each in (min, max))
    most = HOPELESS * max(budget, smallest.cost.sram_bytes)
    wishes = [("Performance", size) for size in _cache_sizes(smallest, largest) if size <= min(most, HOPELESS * budget)]
    builds += _other_builds(source, own, wishes, builds)
    tightest, outcomes = with_paying_rewrites(source, smallest, LEAST, may_rewrite), list[Outcome]()
    for build in (each for each in builds if each.cost.sram_bytes <= most):
        rewritten: Rewritten = tightest
        if build is not smallest:
            rewritten = with_rewrites_of(source, build, tightest)
        # With much more room than it was made for, a larger schedule does better.
        is_outgrown = build is not largest and build is not own
        outcomes += rewritten.up_to(min(budget, HOPELESS * build.cost.sram_bytes) if is_outgrown else budget)
        if build is own:
            outcomes += with_paying_rewrites(source, own, None, may_rewrite).up_to(None)
    return builds, outcomes


def _cache_sizes(smallest: Outcomes, largest: Outcomes) -> Iterator[int]:
    """Yields round sizes between the needs of two builds, two for each doubling."""
    for exponent in range(smallest.cost.sram_bytes.bit_length() - 1, largest.cost.sram_bytes.bit_length()):
        for size in (1 << max(exponent, 0), 3 << max(exponent - 1, 0)):
            if smallest.cost.sram_bytes < size < largest.cost.sram_bytes:
                yield size


def _other_builds(
    source: Container, own: Outcomes, flags: Sequence[tuple[str, int | None]], known: list[Outcomes]
) -> list[Outcomes]:
    found = {each.baseline.container.data: each for each in known}
    for optimise, cache_bytes in track(flags, "trying Vela's schedules"):
        options = replace(own.baseline.options, optimise=optimise, arena_cache_size=cache_bytes)
        with suppress(CheckError):  # Vela miscompiles this schedule, and another may do
            baseline = rescheduled(source, own.baseline, options)
            found.setdefault(baseline.container.data, Outcomes(baseline, own.settings))
    return list(found.values())[len(known) :]
