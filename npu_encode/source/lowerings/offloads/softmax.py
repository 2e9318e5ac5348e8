"""Turns a softmax of two classes into a table, where Vela spends some 30 operations on it.

It depends only on the difference `d` of its inputs. With `L` a logistic table about its middle value, the first class
is `L(min(d, 0)) - L(min(-d, 0))`. The table is compared with the reference kernel for all 511 differences.
"""

import math

import numpy as np

from npu_encode.errors import InputError
from npu_encode.graph.editing import Layer
from npu_encode.graph.excerpts import Piece
from npu_encode.graph.products import add_exact_sums
from npu_encode.layers.sliding import Axis
from npu_encode.sim.cpu.quantised import is_quantised
from npu_encode.source.lowerings.lowering import Work
from npu_encode.source.lowerings.offloads.offload import Layers, offload, reference_results

_STEPS = 256
_WIDEST = 1 << 16
_TIE_MARGIN = 5e-4  # Vela makes the table in double precision and TFLite in single, which must round alike
_NUDGES = 1 + 1e-5 * np.array(sorted(range(-20, 21), key=abs))
_DIFFERENCES = np.array([[1, -1], [-1, 1]]).reshape(2, 1, 1, 2)


def _has_two_classes(layer: Layer) -> bool:
    graph = layer.graph
    if layer.kind != "SOFTMAX" or len(layer.inputs) != 1 or len(layer.outputs) != 1:
        return False
    if not all(is_quantised(graph.tensors[tensor]) for tensor in layer.inputs + layer.outputs):
        return False
    x, y = graph.info(layer.inputs[0]), graph.info(layer.outputs[0])
    is_usual = x.dtype == y.dtype and (y.scale, y.zero_point) == (1 / _STEPS, np.iinfo(y.dtype).min)
    return is_usual and x.dtype.itemsize == 1 and x.shape[-1:] == (2,) and 0 < x.size_bytes <= 2 * _WIDEST


def _table_scale(layer: Layer) -> float:
    """Finds an input scale with which the table gives the reference's results."""
    x, y = layer.graph.info(layer.inputs[0]), layer.graph.info(layer.outputs[0])
    gaps, top = np.arange(_STEPS), np.iinfo(x.dtype).max
    pairs = np.stack([top - gaps, np.full(_STEPS, top)], axis=1).astype(x.dtype)
    piece = Piece((layer,), shapes=dict.fromkeys(layer.inputs + layer.outputs, pairs.shape), has_every_output=True)
    [[expected]] = reference_results(piece, [[pairs]])
    for scale in (_NUDGES * x.scale * getattr(layer.options, "beta", 0)).astype(np.float32).tolist():
        exact = _STEPS / (1 + np.exp(np.minimum(gaps * scale, 50)))
        smaller = np.round(exact)
        table = np.stack([smaller, np.minimum(_STEPS - smaller, _STEPS - 1)], axis=1) + y.zero_point
        if scale > 0 and np.abs(exact - smaller).max() < 0.5 - _TIE_MARGIN and (table == expected).all():
            return float(scale)
    raise InputError("no table of Vela's rounds as the reference does")


def _replace(layers: Layers, _work: Work) -> None:
    """Each tensor that is added stands for its integers, so its scale is whatever keeps the next layer exact."""
    [layer] = layers
    graph, [source], [result], scale = layer.graph, layer.inputs, layer.outputs, _table_scale(layer)
    x, y = graph.info(source), graph.info(result)
    shape, middle = (1, 1, math.prod(x.shape[:-1]), 2), y.zero_point + _STEPS // 2
    axes = [Axis(1, 1), Axis(shape[2], shape[2])]
    lowered, looked_up, classes = (graph.add_tensor(tensor, shape) for tensor in (source, result, result))
    graph.tensors[lowered].quantization.zeroPoint = np.array([np.iinfo(x.dtype).max])
    graph.tensors[lowered].quantization.scale = np.array([scale], np.float32)
    add_exact_sums(layer, graph.reshaped(layer, source, shape), lowered, axes, _DIFFERENCES)
    graph.insert(layer, "LOGISTIC", [lowered], [looked_up])
    add_exact_sums(layer, looked_up, classes, axes, _DIFFERENCES, middle - y.zero_point)
    graph.add_reshape(layer, classes, result)


_TABLE = offload("", lambda layer: [layer] if _has_two_classes(layer) else [], _replace, lambda _layers: True)
SOFTMAX = _TABLE._replace(title="softmax as a table")
