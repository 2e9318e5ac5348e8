"""Gives a layer copies of its inputs, so that Vela cannot merge it with the layers before it.

A copy is the MAXIMUM of a tensor and the lowest value of its type, which changes nothing.
"""

import numpy as np

from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.containers.tflite.schema import schema
from npu_encode.graph.editing import Layer
from npu_encode.sim.cpu.quantised import is_quantised
from npu_encode.source.lowerings.lowering import Lowering, Risk, by_layer, one_by_one
from npu_encode.vela.options import VelaOptions

QUANTISED = (schema.TensorType.INT8, schema.TensorType.UINT8, schema.TensorType.INT16)
_STEPS_OPERAND = 3  # of a STRIDED_SLICE


def _copyable_inputs(layer: Layer) -> list[int]:
    graph = layer.graph
    maps = filter(graph.is_feature_map, dict.fromkeys(layer.inputs))
    return [t for t in maps if graph.tensors[t].type in QUANTISED and is_quantised(graph.tensors[t])]


def _risk(layer: Layer, options: VelaOptions) -> Risk | None:
    if not (inputs := _copyable_inputs(layer)) or not hasattr(schema.BuiltinOperator, layer.kind):
        return None
    is_folded = not options.uses_old_core and layer.kind != "CONCATENATION"
    return Risk.LIKELY if is_folded and any(_has_steps(layer.graph.writer(t)) for t in inputs) else Risk.UNKNOWN


def _has_steps(layer: Layer | None) -> bool:
    if not layer or layer.kind != "STRIDED_SLICE" or (operand := layer.input(_STEPS_OPERAND)) is None:
        return False
    steps = layer.graph.values(operand)
    return steps is not None and bool((steps != 1).any())


def _copy_inputs(layer: Layer) -> None:
    graph = layer.graph
    for tensor in _copyable_inputs(layer):
        info = graph.info(tensor)
        lowest = np.array(np.iinfo(info.dtype).min, info.dtype)
        bound, copied = graph.add_tensor(tensor, [1] * len(info.shape), lowest.tobytes()), graph.add_tensor(tensor)
        graph.insert(layer, "MAXIMUM", [tensor, bound], [copied], builtin_options("MaximumMinimumOptions"))
        layer.inputs = [copied if each == tensor else each for each in layer.inputs]


COPY_INPUTS = Lowering(
    "it may lose the step of the STRIDED_SLICE before it",
    "reads a copy of its input",
    by_layer(_risk),
    one_by_one(_copy_inputs),
)
