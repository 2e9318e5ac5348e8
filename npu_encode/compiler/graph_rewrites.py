"""Tries the exact graph rewrites on a source model, and keeps those that make the result cheaper."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.outcomes import PLACEMENT, History, Outcome, Outcomes
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.excerpts import Excerpt
from npu_encode.graph.purpose import Purpose
from npu_encode.graph.rewrites import REWRITES, Rewrite
from npu_encode.progress import track
from npu_encode.schedule.costs import Budgets, pick
from npu_encode.schedule.thresholds import least_promise
from npu_encode.source.builds import build_with_vela, rewritten
from npu_encode.source.reference import layers_on_cpu
from npu_encode.source.scales import keeps_scales


class Rewritten(NamedTuple):
    """A build of the model after some rewrites, or after none."""

    outcomes: Outcomes
    history: History = ()  # of its best outcome, where it has rewrites
    tried: tuple[Outcome, ...] = ()  # of the builds with other rewrites

    def up_to(self, sram_budget: int | None) -> list[Outcome]:
        own = self.outcomes.up_to(sram_budget)
        if self.history:
            own = [replace(each, history=(*self.history, (PLACEMENT, each.cost))) for each in own]
        return [*self.tried, *own]


def with_paying_rewrites(source: Container, plain: Outcomes, sram_budget: int | None, may_rewrite: bool) -> Rewritten:
    """Tries each rewrite in turn, on top of those that paid. They are judged for the usual SRAM, or for the least."""
    settings, kept, seen = plain.settings, Rewritten(plain), set[bytes]()
    if not (may_rewrite and plain.baseline.build and plain.baseline.build.positions and plain.baseline.container.calls):
        return kept
    best = pick(kept.up_to(sram_budget), settings.given, Budgets(sram_budget))
    for rewrite in track(REWRITES, "rewriting the graph"):
        if rewrite.title in dict(kept.history):
            continue
        base = kept.outcomes.baseline
        baseline = _build(source, base, (*base.edits.rewrites, rewrite), plain)
        if not baseline or baseline.container.data in seen:
            continue
        seen.add(baseline.container.data)
        trial = Outcomes(baseline, settings)
        winner = pick([best, *trial.up_to(sram_budget)], settings.given, Budgets(sram_budget))
        if winner is not best:
            history = (*best.history, (rewrite.title, winner.cost))
            kept, best = Rewritten(trial, history, tuple(kept.up_to(sram_budget))), replace(winner, history=history)
    return kept


def with_rewrites_of(source: Container, plain: Outcomes, other: Rewritten) -> Rewritten:
    """Gives a build the rewrites that paid in another."""
    rewrites = other.outcomes.baseline.edits.rewrites
    if not rewrites or not (baseline := _build(source, plain.baseline, rewrites, plain)):
        return Rewritten(plain)
    outcomes, title = Outcomes(baseline, plain.settings), ", ".join(each.title for each in baseline.edits.rewrites)
    return Rewritten(outcomes, (("", plain.cost), (title, outcomes.cost)), tuple(plain.up_to(None)))


def _build(source: Container, base: Baseline, rewrites: tuple[Rewrite, ...], plain: Outcomes) -> Baseline | None:
    """Returns None if the new rewrites promise too little, give the CPU more to do or change a factor."""
    assert isinstance(source, TfliteModel)
    given, untouched = plain.settings.given, untouchable_layers(source, plain.baseline)
    purpose = Purpose(base.container.accelerator, given.cycles, given.file_bytes, untouched)
    edits = replace(base.edits, rewrites=rewrites, purpose=purpose)
    model, gains = rewritten(Excerpt(source), edits)
    promise = sum(gain for rewrite, gain in gains.items() if rewrite not in base.edits.rewrites)
    if promise <= least_promise(given.file_bytes):
        return None
    try:
        build = build_with_vela(Excerpt(source), base.options, replace(edits, rewrites=tuple(gains)), model=model)
    except InputError:
        return None
    new, old = (Counter(kind for kind, _ in each.cpu_operators) for each in (build.container, base.container))
    if new - old or len(build.container.calls) > len(base.container.calls):
        return None
    if not keeps_scales(EditableModel(source).main, model.main, build.container):
        return None
    return replace(base, container=build.container, build=build)


def untouchable_layers(source: TfliteModel, base: Baseline) -> frozenset[int]:
    """Returns the positions of the layers that run on the CPU, and of those that Vela gets wrong."""
    lowered = {each.site for each in base.build.applied} if base.build else set()
    sites = lowered | layers_on_cpu(EditableModel(source), base.container)
    return frozenset(site.operator for site in sites if not site.subgraph)
