"""Has a uint8 layer that only moves values work on int8, since some of Vela's passes clamp all bytes as if they were.

Taking 128 from each value and from the zero point changes no real number.
"""

import numpy as np

from npu_encode.containers.tflite.schema import schema
from npu_encode.graph.editing import Graph, Layer
from npu_encode.source.lowerings.lowering import Lowering, Risk, by_layer, one_by_one
from npu_encode.vela.options import VelaOptions

_MOVING = ("TRANSPOSE", "REVERSE_V2", "TILE", "MIRROR_PAD", "PAD", "GATHER", "SLICE", "STRIDED_SLICE")


def _risk(layer: Layer, options: VelaOptions) -> Risk | None:
    if layer.kind not in _MOVING or len(layer.outputs) != 1 or not layer.graph.is_feature_map(layer.inputs[0]):
        return None
    x = layer.graph.info(layer.inputs[0])
    if x.dtype != np.uint8 or not x.scale:
        return None
    return Risk.LIKELY if layer.kind == "TRANSPOSE" and not options.uses_old_core else Risk.UNKNOWN


def _signed(graph: Graph, tensor: int) -> int:
    signed = graph.add_tensor(tensor)
    graph.tensors[signed].type = schema.TensorType.INT8
    graph.tensors[signed].quantization.zeroPoint = np.array([graph.info(tensor).zero_point - 128])
    return signed


def _on_int8(layer: Layer) -> None:
    graph, [x, *settings], [y] = layer.graph, layer.inputs, layer.outputs
    before, after = _signed(graph, x), _signed(graph, y)
    graph.insert(layer, "QUANTIZE", [x], [before])
    graph.insert(layer, layer.kind, [before, *settings], [after], layer.options)
    graph.insert(layer, "QUANTIZE", [after], [y])
    graph.remove(layer)


ON_INT8 = Lowering("it may clamp values above 127", "works on int8", by_layer(_risk), one_by_one(_on_int8))
