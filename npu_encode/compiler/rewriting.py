"""Tries the exact graph rewrites on a source model, and keeps those that make the result cheaper."""

from collections import Counter
from dataclasses import replace

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.candidates import Candidate, Settings, candidates_of, cost_of_build
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.cycles.model import NOISE
from npu_encode.errors import InputError
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.excerpts import Excerpt
from npu_encode.graph.purpose import Purpose
from npu_encode.graph.rewrites import REWRITES, Rewrite
from npu_encode.progress import track
from npu_encode.source.builds import build_with_vela, rewritten
from npu_encode.source.reference import layers_on_cpu
from npu_encode.source.scales import keeps_scales

_WORTH_A_BUILD = 0.03  # of a large model, for which a second run of Vela takes seconds


def can_be_rewritten(baseline: Baseline, settings: Settings) -> bool:
    return settings.placement and bool(baseline.build and baseline.build.positions and baseline.container.calls)


def rewritten_one_by_one(source: Container, plain: Candidate, first: Baseline, settings: Settings) -> list[Candidate]:
    """Returns the result after each rewrite that pays."""
    found, tried = [plain], set[bytes]()
    for rewrite in track(REWRITES, "rewriting the graph"):
        best = found[-1]
        if rewrite.title in dict(best.history):
            continue
        kept = best.baseline.edits.rewrites
        baseline = _build(source, best.baseline, (*kept, rewrite), settings)
        if not baseline or baseline.container.data in tried:
            continue
        tried.add(baseline.container.data)
        if trial := _best_of(baseline, first, settings):
            *faults, merit = trial.rank(settings)
            if (*faults, merit + NOISE) < best.rank(settings):
                found.append(replace(trial, history=(*best.history, (rewrite.title, trial.cost))))
    return found[1:]


def rewritten_at_once(source: Container, first: Baseline, settings: Settings) -> list[Candidate]:
    """Saves time on a large model: the rewrites are judged together, by Vela's build of them."""
    rewrites = tuple({each.title: each for each in reversed(REWRITES)}.values())[::-1]
    if not (baseline := _build(source, first, rewrites, settings, _WORTH_A_BUILD)):
        return []
    given, cost = settings.given, cost_of_build(baseline.container, settings.system)
    is_cheaper = cost.cycles / given.cycles + cost.file_bytes / given.file_bytes < 2 - NOISE
    if not is_cheaper or not (best := _best_of(baseline, first, settings)):
        return []
    if best.rank(settings) >= settings.budgets.rank(given, given):
        return []
    title = ", ".join(each.title for each in baseline.edits.rewrites)
    return [replace(best, history=(("", given), (title, cost), *best.history[1:]))]


def _build(
    source: Container, base: Baseline, rewrites: tuple[Rewrite, ...], settings: Settings, least_gain: float = 0
) -> Baseline | None:
    """Returns None if the new rewrites promise too little, give the CPU more to do or change a factor."""
    assert isinstance(source, TfliteModel)
    edits = replace(base.edits, rewrites=rewrites, purpose=base.edits.purpose or _purpose(source, base, settings))
    model, useful = rewritten(Excerpt(source), edits)
    if tuple(useful) == base.edits.rewrites or sum(useful.values()) < least_gain:
        return None
    try:
        build = build_with_vela(Excerpt(source), base.options, replace(edits, rewrites=tuple(useful)), model=model)
    except InputError:
        return None
    new, old = (Counter(kind for kind, _ in each.cpu_operators) for each in (build.container, base.container))
    if new - old or len(build.container.calls) > len(base.container.calls):
        return None
    if not keeps_scales(EditableModel(source).main, model.main, build.container):
        return None
    return replace(base, container=build.container, build=build)


def _purpose(source: TfliteModel, base: Baseline, settings: Settings) -> Purpose:
    given = settings.given
    return Purpose(base.container.accelerator, given.cycles, given.file_bytes, untouchable_layers(source, base))


def untouchable_layers(source: TfliteModel, base: Baseline) -> frozenset[int]:
    """Returns the positions of the layers that run on the CPU, and of those that Vela gets wrong."""
    lowered = {each.site for each in base.build.applied} if base.build else set()
    sites = lowered | layers_on_cpu(EditableModel(source), base.container)
    return frozenset(site.operator for site in sites if not site.subgraph)


def _best_of(baseline: Baseline, first: Baseline, settings: Settings) -> Candidate | None:
    """An input that Vela's own build leaves whole must stay whole, unless a budget wants less SRAM than that has."""
    candidates = candidates_of(baseline, cost_of_build(baseline.container, settings.system), settings)
    may_reuse = settings.budgets.limits(settings.given).sram_bytes < settings.given.sram_bytes
    whole = set() if may_reuse else first.container.whole_inputs
    ranked = sorted(candidates, key=lambda each: each.rank(settings))
    return next((each for each in ranked if not whole or whole <= open_model(each.data).whole_inputs), None)
