"""Writes changed weights and biases into a source model. Names, inputs, outputs and all else stay."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from npu_encode.containers.tflite.builder import new_tensor
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.fitting.filters import Change, Filter
from npu_encode.graph.editing import EditableModel, Layer
from npu_encode.graph.products import Product

_WEIGHTS, _BIAS = 1, 2  # their positions among a layer's inputs


class _Constant(NamedTuple):
    content: bytes
    shape: tuple[int, ...]
    dtype: np.dtype
    scales: tuple[float, ...]
    zero_point: int = 0
    axis: int = 0


def changed_model(source: TfliteModel, changes: Mapping[Filter, Change]) -> TfliteModel:
    model = EditableModel(source)
    graph = model.main
    takers: dict[tuple[int, _Constant], list[tuple[Layer, int]]] = defaultdict(list)
    for each, change in changes.items():
        for use in each.uses:
            layer = graph.layers[use.layer.position]
            layer.inputs += [-1] * (_BIAS + 1 - len(layer.inputs))
            for position, constant in _constants(use, change).items():
                takers[layer.inputs[position], constant].append((layer, position))
    buffers: dict[bytes, int] = {}
    old_buffers = {graph.tensors[old].buffer for old, _ in takers if old >= 0}
    for (old, constant), places in takers.items():
        new = new_tensor(f"{places[0][0].output_names[0]}/bias", *constant[1:])
        if constant.content not in buffers:
            buffers[constant.content] = len(model.contents)
            model.contents.append(constant.content)
        new.buffer = buffers[constant.content]
        if old >= 0:
            new.name = graph.tensors[old].name
        if old >= 0 and sum(layer.inputs.count(old) for layer in graph.layers) == len(places):
            graph.tensors[old] = new
            continue
        for layer, position in places:
            layer.inputs[position] = len(graph.tensors)
        graph.tensors.append(new)
    for buffer in old_buffers - {tensor.buffer for each in model.graphs for tensor in each.tensors}:
        model.contents[buffer] = b""
    return TfliteModel(model.serialise())


def _constants(use: Product, change: Change) -> dict[int, _Constant]:
    graph, bias = use.layer.graph, use.layer.input(_BIAS)
    scales = (use.scales.astype(np.float64) * change.step).astype(np.float32)
    found = {}
    if change.step != 1:
        dtype = graph.info(use.layer.inputs[_WEIGHTS]).dtype
        zero_point = 128 * (dtype == np.uint8)
        weights = use.in_file_order(change.weights + zero_point).astype(dtype)
        axis = 3 * use.is_depthwise
        found[_WEIGHTS] = _Constant(weights.tobytes(), weights.shape, dtype, tuple(scales), zero_point, axis)
    biases = change.biases(use).astype(np.int32 if bias is None else graph.info(bias).dtype)
    if bias is not None or biases.any():
        found[_BIAS] = _Constant(biases.tobytes(), biases.shape, biases.dtype, tuple(scales * np.float32(use.x.scale)))
    return found
