"""The ways around Vela's faults in a TOSA graph. No layer of one can be left to the CPU."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from npu_encode.containers.tosa import DTYPES, Tensor
from npu_encode.graph.editing import Layer
from npu_encode.npu.memory import ALIGNMENT
from npu_encode.source.lowerings.barriers import COPY_INPUTS
from npu_encode.source.lowerings.lowering import Risk, Work, one_by_one
from npu_encode.source.lowerings.shared_weights import SEPARATE_WEIGHTS
from npu_encode.source.tosa.editing import TosaGraph
from npu_encode.vela.options import VelaOptions

WEIGHTED = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D")


def _sharing_risks(graph: TosaGraph, _options: VelaOptions) -> dict[Layer, Risk]:
    """Finds the layers with the weights of an earlier one, but with other biases or zero points."""
    earlier: dict[bytes, set[tuple[bytes, ...]]] = defaultdict(set)
    risks = {}
    for layer in graph.layers:
        if layer.kind in WEIGHTED and len(layer.inputs) > 2 and (weights := graph.tensors[layer.inputs[1]].data):
            earlier[weights].add(tuple(graph.tensors[tensor].data for tensor in layer.inputs[2:]))
            if len(earlier[weights]) > 1:
                risks[layer] = Risk.CERTAIN
    return risks


def _separate(layers: Sequence[Layer], _work: Work) -> None:
    """As for TFLite, a few bytes after the end of the weights change only the hash by which Vela knows them."""
    for number, layer in enumerate(layers, 1):
        graph: Any = layer.graph
        weights = graph.tensors[layer.inputs[1]]
        layer.inputs[1] = graph.add(weights._replace(data=weights.data + number.to_bytes(ALIGNMENT, "little")))


def _bytes_read_by(layer: Layer) -> list[int]:
    graph: Any = layer.graph
    return [
        t
        for t in dict.fromkeys(layer.inputs)
        if graph.is_feature_map(t) and DTYPES.get(graph.tensors[t].type) == "int8"
    ]


def _copying_risks(graph: TosaGraph, _options: VelaOptions) -> dict[Layer, Risk]:
    return {layer: Risk.UNKNOWN for layer in graph.layers if _bytes_read_by(layer)}


def _copy_inputs(layer: Layer) -> None:
    """A copy is a table that changes nothing."""
    graph: Any = layer.graph
    for tensor in _bytes_read_by(layer):
        like = graph.tensors[tensor]
        table = graph.add(Tensor("copy", (256,), like.type, np.arange(-128, 128, dtype=np.int8).tobytes()))
        graph.insert(layer, "TABLE", [tensor, table], [copied := graph.add(like)])
        layer.inputs = [copied if each == tensor else each for each in layer.inputs]


LOWERINGS = (
    SEPARATE_WEIGHTS._replace(risks=_sharing_risks, lower=_separate),
    COPY_INPUTS._replace(risks=_copying_risks, lower=one_by_one(_copy_inputs)),
)
