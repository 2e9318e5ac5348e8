"""Gathers what the page of `--report` shows beyond a compile's own result."""

from dataclasses import replace

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.exploring import exploration_of
from npu_encode.compiler.flow import Choice
from npu_encode.compiler.provenance import layer_names
from npu_encode.compiler.settings import Settings
from npu_encode.containers.container import Container
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.report.describing import describe, with_layers
from npu_encode.report.fronts import Exploration
from npu_encode.report.memory_use import memory_use
from npu_encode.report.naming import inherited_names, operation_labels
from npu_encode.report.page import report_page
from npu_encode.report.results import Compilation
from npu_encode.schedule.costs import Budgets


def front_of(source: Container, first: Baseline, settings: Settings) -> Exploration:
    """The user's budgets leave no point out, since the front is there to help choose them."""
    budgets = Budgets(keeps_constants=settings.budgets.keeps_constants).of_every_size()
    return exploration_of(source, first, settings._replace(budgets=budgets))


def report_of(
    title: str,
    source: Container,
    choice: Choice,
    front: Exploration | None,
    system: MemorySystem,
    hertz: float,
    compilation: Compilation,
) -> bytes:
    result, winner, rival = choice.result, choice.winner, choice.rival.container
    names = layer_names(source, winner.baseline, winner.origins)
    labels = operation_labels(result, names or inherited_names(winner.baseline.container, winner.origins or {}))
    shown = replace(compilation, after=with_layers(compilation.after, result, labels, hertz))
    rival_labels = operation_labels(rival, layer_names(source, choice.rival) if rival.calls else {})
    before = with_layers(describe(rival, system), rival, rival_labels, hertz)
    return report_page(shown, title, labels, memory_use(result, labels), before, front).encode()
