"""Chooses where and how the distance between a model and its changed copy is measured."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

import numpy as np

from npu_encode.fitting.formulas import RESHAPES
from npu_encode.graph.editing import Graph, Layer

TEMPERATURE = 2  # scores are divided by it, so that the classes behind the top one count too
_PASSING = (*RESHAPES, "QUANTIZE", "DEQUANTIZE", "CONCATENATION")


class Kind(Enum):
    CLASSES = "KL divergence of the classes"
    FLAGS = "KL divergence of each probability"
    VALUES = "squared error over the variance"


class Measure(NamedTuple):
    tensor: int
    kind: Kind
    variance: float = 1  # of the source's values

    def distance(self, source: np.ndarray, changed: np.ndarray) -> float:
        """Returns the mean over a batch of real values."""
        if self.kind is Kind.VALUES:
            return float(np.square(changed - source).mean(dtype=np.float64)) / self.variance
        if self.kind is Kind.FLAGS:
            source, changed = (np.stack([each, np.zeros_like(each)], -1) for each in (source, changed))
        ours, theirs = _log_softmax(source), _log_softmax(changed)
        return float((np.exp(ours) * (ours - theirs)).sum(-1).mean())


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = (scores - scores.max(-1, keepdims=True)).astype(np.float64) / TEMPERATURE
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def measures_of(
    graph: Graph, is_weighted: Callable[[Layer], bool], is_smooth: Callable[[Layer], bool]
) -> list[Measure]:
    """Walks back from each output to before what saturates or jumps, such as a softmax or the decoding of boxes."""
    behind_a_jump = _behind_a_jump(graph, is_weighted, is_smooth)
    writers = {tensor: layer for layer in graph.layers for tensor in layer.outputs}
    found, waiting, seen = [], [Measure(tensor, Kind.VALUES) for tensor in graph.outputs], set()
    while waiting:
        measure = waiting.pop(0)
        if measure in seen or not (layer := writers.get(measure.tensor)):
            continue
        seen.add(measure)
        kind = _kind_before(layer, measure.kind)
        is_passed = layer.kind in _PASSING and (measure.kind is Kind.VALUES or kind is measure.kind)
        if is_passed or measure.tensor in behind_a_jump or (layer.kind == "LOGISTIC" and measure.kind is Kind.VALUES):
            waiting += [Measure(tensor, kind) for tensor in layer.inputs if tensor >= 0]
        else:
            found.append(measure)
    return found


def _behind_a_jump(graph: Graph, is_weighted: Callable[[Layer], bool], is_smooth: Callable[[Layer], bool]) -> set[int]:
    """Returns the tensors that depend on a layer which is not smooth, and which no weighted layer follows."""
    before_weights: set[int] = set()
    for layer in reversed(graph.layers):
        if is_weighted(layer) or before_weights.intersection(layer.outputs):
            before_weights.update(layer.inputs)
    found: set[int] = set()
    for layer in graph.layers:
        if not before_weights.intersection(layer.outputs) and (
            not is_smooth(layer) or found.intersection(layer.inputs)
        ):
            found.update(layer.outputs)
    return found


def _kind_before(layer: Layer, kind: Kind) -> Kind:
    if not layer.inputs:
        return kind
    before, after = (layer.graph.tensors[tensor].shape for tensor in (layer.inputs[0], layer.outputs[0]))
    depth = [] if before is None else list(before[-1:])
    if layer.kind == "ARG_MAX" and (axis := layer.graph.values(layer.inputs[1])) is not None:
        return Kind.CLASSES if axis.ravel()[0] in (-1, len(before) - 1) else Kind.VALUES
    if layer.kind in ("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC"):
        return Kind.FLAGS if layer.kind == "LOGISTIC" else Kind.CLASSES
    return kind if kind is Kind.FLAGS or (after is not None and depth == list(after[-1:])) else Kind.VALUES
