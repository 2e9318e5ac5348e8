"""Barriers: layers that change no value, and that Vela neither removes nor folds other layers across."""

import numpy as np

from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.containers.tflite.schema import schema
from npu_encode.graph.editing import Layer

QUANTISED = (schema.TensorType.INT8, schema.TensorType.UINT8, schema.TensorType.INT16)


def clamp_input(layer: Layer, tensor: int, kind: str, bound: int) -> None:
    """Makes the layer read the MINIMUM or MAXIMUM of a tensor and a bound."""
    graph = layer.graph
    info = graph.info(tensor)
    constant = graph.add_tensor(tensor, [1] * len(info.shape), np.array(bound, info.dtype).tobytes())
    clamped = graph.add_tensor(tensor)
    graph.insert(layer, kind, [tensor, constant], [clamped], builtin_options("MaximumMinimumOptions"))
    layer.inputs = [clamped if each == tensor else each for each in layer.inputs]


def add_barrier(layer: Layer, tensor: int) -> None:
    """Makes the layer read a copy of the tensor, so that Vela cannot merge it with the tensor's producer."""
    clamp_input(layer, tensor, "MAXIMUM", np.iinfo(layer.graph.info(tensor).dtype).min)


def feature_maps(layer: Layer) -> list[int]:
    """Returns the inputs that a barrier can copy."""
    tensors = layer.graph.tensors
    return [
        tensor
        for tensor in dict.fromkeys(layer.inputs)
        if tensor >= 0
        and tensors[tensor].type in QUANTISED
        and layer.graph.info(tensor).scale
        and not (tensors[tensor].isVariable or layer.graph.content(tensor))
    ]
