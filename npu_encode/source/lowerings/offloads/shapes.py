"""Works out what depends only on shapes and constants, and closes the axes that the converter left open.

TFLite Micro knows only the shapes that the file states, so this changes nothing there.
"""

from collections.abc import Sequence

import numpy as np

from npu_encode.containers.tflite.schema import indices
from npu_encode.errors import InputError
from npu_encode.graph.editing import Layer
from npu_encode.graph.excerpts import Piece
from npu_encode.source.lowerings.lowering import Lowering, Risk, Work, by_layer
from npu_encode.source.lowerings.offloads.offload import reference_results

_PURE = (
    "ADD BROADCAST_ARGS BROADCAST_TO CAST CONCATENATION DEQUANTIZE EXPAND_DIMS FILL FLOOR_DIV FLOOR_MOD GATHER MAXIMUM"
)
_PURE += " MINIMUM MUL PACK QUANTIZE RANGE REDUCE_PROD RESHAPE SLICE SQUEEZE STRIDED_SLICE SUB TILE TRANSPOSE UNPACK"
_OF_THE_SHAPE = ("SHAPE", "ZEROS_LIKE")
_MOST_GROWTH_BYTES = 1 << 16  # of a constant, over those that it is made of


def _is_constant(layer: Layer) -> bool:
    graph = layer.graph
    if not layer.inputs or any(each in graph.outputs or not graph.is_feature_map(each) for each in layer.outputs):
        return False
    constants = [graph.values(each) for each in layer.inputs if each >= 0]
    size = sum(each.nbytes for each in constants if each is not None)
    if sum(map(graph.size_bytes, layer.outputs)) > size + _MOST_GROWTH_BYTES:
        return False
    return layer.kind in _OF_THE_SHAPE or (layer.kind in _PURE.split() and all(each is not None for each in constants))


def has_fixed_result(layer: Layer) -> bool:
    """Whether it is constant, or has an open axis beside that of the batch."""
    tensors = (layer.graph.tensors[each] for each in layer.inputs + layer.outputs if each >= 0)
    return _is_constant(layer) or any(-1 in indices(each.shapeSignature)[1:] for each in tensors)


def _fold(layers: Sequence[Layer], _work: Work) -> None:
    for graph in dict.fromkeys(layer.graph for layer in layers):
        for tensor in graph.tensors:
            tensor.shapeSignature = None
        for layer in filter(_is_constant, list(graph.layers)):
            piece = Piece((layer,), has_every_output=True)
            blanks = [np.zeros(graph.info(each).shape, graph.info(each).dtype) for each in piece.inputs]
            try:
                [results] = reference_results(piece, [blanks])
            except InputError:
                continue
            pairs = list(zip(layer.outputs, results, strict=True))
            if all(values.nbytes == graph.size_bytes(tensor) > 0 for tensor, values in pairs):
                for tensor, values in pairs:
                    graph.make_constant(tensor, values.tobytes())
                graph.remove(layer)


FIXED_SHAPES = Lowering(
    "",
    "has its shapes worked out beforehand",
    by_layer(lambda layer, _options: Risk.UNKNOWN if has_fixed_result(layer) else None),
    _fold,
    is_optional=True,
)
