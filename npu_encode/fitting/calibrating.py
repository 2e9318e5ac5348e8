"""Compiles with `--calibration`: loses nothing if it can, and otherwise says what was lost."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npu_encode.compiler.baselines import Baseline, untouchable_layers
from npu_encode.compiler.flow import Choice, choose
from npu_encode.compiler.settings import Settings
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import FlashBudgetError
from npu_encode.evaluation.datasets import DataSet
from npu_encode.evaluation.scores import Tally, class_count
from npu_encode.evaluation.screening import Split
from npu_encode.fitting.budget import fit_to_budget
from npu_encode.fitting.encoder import Fit, LossyEncoder
from npu_encode.fitting.measures import Kind
from npu_encode.progress import track
from npu_encode.report.results import CurvePoint, LayerChange, Loss, OutputScore
from npu_encode.sim.graph import GraphRunner
from npu_encode.sim.runner import complete
from npu_encode.sim.simulator import Simulator

_POOR_AGREEMENT, _POOR_RELATIVE_ERROR = 0.85, 0.5
_CURVE = (0.35, 0.6, 0.8, 1.15, 1.3)  # of the bytes that were saved


class Calibrated(NamedTuple):
    choice: Choice
    model: TfliteModel  # the source, with the weights that were compiled
    loss: Loss | None


def calibrated(source: TfliteModel, first: Baseline, settings: Settings, data: Split, draws_curve: bool) -> Calibrated:
    try:
        choice = choose(source, first, settings)
        choice.notices.append("the model fits as it is, so --calibration changed no weight")
        return Calibrated(choice, source, None)
    except FlashBudgetError as error:
        encoder = LossyEncoder(source, data.fitting, untouchable_layers(source, first))
        if not encoder.filters:
            error.remedy = ""
            error.locate("", "raise the budget: the NPU runs no layer here whose weights --calibration could change")
            raise
        lossless = error.smallest_bytes
    fit, choice = fit_to_budget(encoder, source, first, settings, lossless)
    kinds = {measure.kind for measure in encoder.copy.measures}
    scores = _scores(source, fit.model, data.held_out, Kind.CLASSES in kinds)
    point = CurvePoint(len(choice.result.data), encoder.distance(fit, data.held_out))
    others = [CurvePoint(lossless, 0), point, *_curve(encoder, fit, point, data.held_out)] if draws_curve else []
    loss = Loss(
        len(encoder.samples),
        len(data.held_out),
        scores,
        point.divergence,
        " and ".join(sorted(kind.value for kind in kinds)),
        tuple(_layer_changes(encoder, fit)),
        tuple(sorted(others, key=lambda each: each.file_bytes)),
    )
    choice.notices.extend(data.warnings)
    if any(_is_poor(score) for score in scores):
        choice.notices.append("the outputs changed a great deal, so the model may be of no use; raise --flash-budget")
    return Calibrated(choice, fit.model, loss)


def _is_poor(score: OutputScore) -> bool:
    if score.agreement is not None:
        return score.agreement < _POOR_AGREEMENT
    return (score.relative_error or 0) > _POOR_RELATIVE_ERROR


def _scores(source: TfliteModel, changed: TfliteModel, data: DataSet, has_classes: bool) -> tuple[OutputScore, ...]:
    """Runs both on the reference kernels. An output that no softmax marks may still be the scores of classes."""
    runners, tallies = (GraphRunner(source), GraphRunner(changed)), [Tally(info) for info in source.outputs]
    for sample in track(data, "judging the held-out inputs"):
        ours, theirs = complete([runner.infer(sample) for runner in runners], Simulator())
        for tally, *pair in zip(tallies, ours, theirs, strict=True):
            tally.add(*pair)
    sizes = {int(np.prod(info.shape)) for info in source.inputs} | {1}  # an output like an input is no set of classes
    return tuple(
        tally.score(has_classes or (bool(class_count(info)) and int(np.prod(info.shape)) not in sizes))
        for tally, info in zip(tallies, source.outputs, strict=True)
    )


def _layer_changes(encoder: LossyEncoder, fit: Fit) -> Iterator[LayerChange]:
    total = sum(outcome.loss for outcome in fit.outcomes.values()) or 1
    for each, (change, size, loss) in fit.outcomes.items():
        yield LayerChange(str(each.first.layer), change.step, round(encoder.old_sizes[each]), round(size), loss / total)


def _curve(encoder: LossyEncoder, chosen: Fit, point: CurvePoint, data: DataSet) -> Iterator[CurvePoint]:
    old = sum(encoder.old_sizes.values())
    for share in _CURVE:
        if (size := old - share * (old - chosen.size)) >= encoder.least_size:
            fit = encoder.fit(size)
            yield CurvePoint(round(point.file_bytes + fit.size - chosen.size), encoder.distance(fit, data))
