"""Turns SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND into a PAD and a dilated convolution.

Each batch holds every n-th pixel of the padded input, so a tap's neighbour there lies n pixels away in the input. Vela
merges the three too, but then pads evenly, whatever the model says.
"""

import copy
from typing import NamedTuple

import numpy as np

from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.containers.tflite.schema import schema
from npu_encode.graph.editing import Layer
from npu_encode.source.lowerings.lowering import Lowering, Risk, by_layer, one_by_one
from npu_encode.source.pieces import RESHAPING
from npu_encode.vela.options import VelaOptions


class _Dilated(NamedTuple):
    layers: list[Layer]  # from the SPACE_TO_BATCH_ND to the BATCH_TO_SPACE_ND
    convolution: Layer
    shapes: tuple[tuple[int, ...], tuple[int, ...]]  # of the input and the output, with four axes
    dilation: np.ndarray  # for rows and for columns, like the rest
    margins: np.ndarray  # before and after; a negative one cuts


def _chain_ending_in(last: Layer) -> list[Layer]:
    """Returns the layers back to a SPACE_TO_BATCH_ND, if nothing else reads what passes between them."""
    graph, chain = last.graph, [last]
    while chain[0].kind != "SPACE_TO_BATCH_ND":
        tensor = chain[0].inputs[0]
        before = graph.writer(tensor)
        is_private = len(graph.readers(tensor)) == 1 and tensor not in graph.outputs
        if not before or not is_private or not before.inputs or len(chain) > 4:
            return []
        chain.insert(0, before)
    return chain


def _dilated(last: Layer) -> _Dilated | None:
    if last.kind != "BATCH_TO_SPACE_ND" or not (chain := _chain_ending_in(last)):
        return None
    graph, inner = last.graph, [layer for layer in chain[1:-1] if layer.kind not in RESHAPING]
    if len(inner) != 1 or inner[0].kind not in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return None
    [convolution], options = inner, inner[0].options
    settings = [graph.values(tensor) for layer in (chain[0], last) for tensor in layer.inputs[1:]]
    blocks, paddings, again, crops = settings if len(settings) == 4 else [None] * 4
    if blocks is None or paddings is None or crops is None or again is None or blocks.tolist() != again.tolist():
        return None
    x, y, batched = (graph.info(t).shape for t in (chain[0].inputs[0], last.outputs[0], convolution.inputs[0]))
    given = graph.info(chain[0].outputs[0]).shape
    taps = np.array(graph.info(convolution.inputs[1]).shape[1:3])
    if len(x) == 3 and batched in ((given[0], 1, *given[1:]), (*given[:2], 1, given[2])):
        axis = int(batched[1] != 1)  # the one of length 1 that the convolution adds
        x, y = ((*shape[: axis + 1], 1, *shape[axis + 1 :]) for shape in (x, y))
        blocks, paddings, crops = (
            np.insert(blocks, axis, 1),
            np.insert(paddings, axis, 0, 0),
            np.insert(crops, axis, 0, 0),
        )
    elif len(x) != 4 or len(blocks) != 2 or batched != given:
        return None
    is_plain = (options.strideH, options.strideW, options.dilationHFactor, options.dilationWFactor) == (1, 1, 1, 1)
    if not is_plain or (options.padding != schema.Padding.VALID and taps.max() > 1):
        return None
    before = paddings[:, 0] - crops[:, 0]
    after = np.array(y[1:3]) + (taps - 1) * blocks - x[1:3] - before
    return _Dilated(chain, convolution, (x, y), blocks, np.stack([before, after], axis=1))


def _risk(layer: Layer, _options: VelaOptions) -> Risk | None:
    if not (found := _dilated(layer)):
        return None
    is_even = found.margins.min() >= 0 and (found.margins[:, 0] == found.margins.sum(axis=1) // 2).all()
    return Risk.UNKNOWN if is_even else Risk.LIKELY


def _pad_and_dilate(last: Layer) -> None:
    found = _dilated(last)
    assert found
    graph, old, [result] = last.graph, found.convolution, last.outputs
    x = graph.reshaped(last, found.layers[0].inputs[0], found.shapes[0])
    margins = np.array([(0, 0), *found.margins, (0, 0)])
    if (cuts := np.maximum(-margins, 0)).any():
        shape = (graph.info(x).shape - cuts.sum(axis=1)).tolist()
        operands = [x, graph.add_integers(cuts[:, 0]), graph.add_integers(shape)]
        graph.insert(last, "SLICE", operands, [x := graph.add_tensor(x, shape)], builtin_options("SliceOptions"))
    if (widths := np.maximum(margins, 0)).any():
        operands, shape = [x, graph.add_integers(widths)], (graph.info(x).shape + widths.sum(axis=1)).tolist()
        graph.insert(last, "PAD", operands, [x := graph.add_tensor(x, shape)], builtin_options("PadOptions"))
    options = copy.copy(old.options)
    options.padding, (options.dilationHFactor, options.dilationWFactor) = schema.Padding.VALID, found.dilation.tolist()
    y = result if graph.info(result).shape == found.shapes[1] else graph.add_tensor(result, found.shapes[1])
    graph.insert(last, old.kind, [x, *old.inputs[1:]], [y], options).site = old.site
    if y != result:
        graph.add_reshape(last, y, result)
    graph.remove(*found.layers)


PAD_AND_DILATE = Lowering(
    "it would be padded evenly",
    "ends a PAD and a dilated convolution",
    by_layer(_risk),
    one_by_one(_pad_and_dilate),
)
