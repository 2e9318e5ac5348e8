"""Steers around a fault of Vela's new core: layers with equal weights and scales all get the first one's bias.

Vela recognises equal weights by a hash of their buffer, and compares neither the biases nor the weights' zero points.
A few bytes after the end of a tensor's data change that hash, and nothing else. For a dilation above 2, and for each
group of a convolution, Vela makes new buffers without those bytes, so there we do that step in its place.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.containers.tflite.schema import indices
from npu_encode.graph.editing import EditableModel, Graph, Layer
from npu_encode.npu.memory import ALIGNMENT
from npu_encode.source.lowerings.barriers import QUANTISED
from npu_encode.source.lowerings.lowering import Lowering, Risk, Work
from npu_encode.vela.options import VelaOptions

# The positions among an operator's inputs of each (input, weights, bias) that becomes a convolution.
_LSTM_PRODUCTS = [(0, 1 + gate, 12 + gate) for gate in range(4)] + [(18, 5 + gate, None) for gate in range(4)]
_PRODUCTS: dict[str, list[Any]] = {
    **{kind: [(0, 1, 2)] for kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")},
    "TRANSPOSE_CONV": [(2, 1, 3)],
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _LSTM_PRODUCTS,
}
_MAX_KERNEL_ELEMENTS = 64 * 64  # Vela leaves a larger dilated kernel to the CPU


class _Product(NamedTuple):
    """One convolution as Vela's scheduler sees it."""

    layer: Layer
    position: int  # of the weights among the layer's inputs
    weights: bytes
    zero_points: bytes
    factors: np.ndarray
    bias: bytes

    def clashes_with(self, other: "_Product") -> bool:
        """Vela compares integer multipliers, of only 15 bits for int16, and may cut a layer into slices of channels."""
        count = min(len(self.factors), len(other.factors))
        is_close = np.isclose(self.factors[:count], other.factors[:count], rtol=2**-13, atol=0).any()
        return self.zero_points != other.zero_points or (self.bias != other.bias and bool(is_close))


def _risks(model: EditableModel, options: VelaOptions) -> dict[Layer, Risk]:
    """Biases that differ only a little change few results, so the check could miss this."""
    return {} if options.uses_old_core else {product.layer: Risk.CERTAIN for product, _ in _clashes(model)}


def _separate(endangered: Sequence[Layer], _work: Work) -> None:
    model = endangered[0].graph.model
    for layer in endangered:
        _dilate(layer)
        _split_groups(layer)
    for product, number in _clashes(model):
        layer, graph = product.layer, product.layer.graph
        weights = layer.inputs[product.position]
        marked = graph.content(weights) + number.to_bytes(ALIGNMENT, "little")
        layer.inputs[product.position] = graph.add_tensor(weights, content=marked)


SEPARATE_WEIGHTS = Lowering(
    "it would get the bias of a layer with the same weights", "has weights of its own", _risks, _separate
)


def _clashes(model: EditableModel) -> list[tuple[_Product, int]]:
    """Returns each product that needs a copy of its weights, with the number of that copy."""
    earlier: dict[bytes, list[tuple[_Product, int]]] = defaultdict(list)
    clashes = []
    for layer in model.layers(*_PRODUCTS):
        for product in _products(layer):
            taken = {number for other, number in earlier[product.weights] if product.clashes_with(other)}
            number = min(set(range(len(taken) + 1)) - taken)
            earlier[product.weights].append((product, number))
            clashes += [(product, number)] * bool(number)
    return clashes


def _products(layer: Layer) -> Iterator[_Product]:
    graph = layer.graph
    for positions in _PRODUCTS[layer.kind]:
        x, weights, bias = map(layer.input, positions)
        if x is None or weights is None or not layer.outputs or not graph.content(weights):
            continue
        if any(graph.tensors[tensor].type not in QUANTISED for tensor in (x, weights)) or not graph.info(weights).scale:
            continue
        quantisation, groups = graph.tensors[weights].quantization, _groups(layer)
        factors = (
            quantisation.scale.astype(np.float64) * graph.info(x).scale / (graph.info(layer.outputs[0]).scale or 1)
        )
        zero_points = np.array(indices(quantisation.zeroPoint), np.int64).tobytes().rstrip(b"\0")
        dilated = _dilated(layer)
        content = graph.content(weights) if dilated is None else dilated.tobytes()
        biases = b"" if bias is None else graph.content(bias)
        for group in range(groups):
            yield _Product(
                layer,
                positions[1],
                _share(content, group, groups),
                zero_points,
                factors if len(factors) == 1 else _share(factors, group, groups),
                _share(biases, group, groups).rstrip(b"\0"),
            )


def _share(items: Any, group: int, groups: int) -> Any:
    size = len(items) // groups
    return items[group * size : (group + 1) * size]


def _kernel(layer: Layer) -> np.ndarray | None:
    """Returns the weights of a well-formed convolution that is not transposed."""
    if layer.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D") or not hasattr(layer.options, "dilationHFactor"):
        return None
    weights = layer.graph.values(layer.inputs[1])
    ranks = {len(layer.graph.info(tensor).shape) for tensor in (*layer.inputs[:2], *layer.outputs)}
    return weights if ranks == {4} and weights is not None and weights.size else None


def _software_dilation(dilation: int) -> int:
    """The NPU dilates by 1 or 2. The rest takes zeros between the weights."""
    return max(dilation if dilation % 2 else dilation // 2, 1)


def _dilated(layer: Layer) -> np.ndarray | None:
    """Returns the weights with zeros between them, or None if the layer needs none."""
    if (weights := _kernel(layer)) is None:
        return None
    down, across = map(_software_dilation, (layer.options.dilationHFactor, layer.options.dilationWFactor))
    outer, height, width, inner = weights.shape
    height, width = (height - 1) * down + 1, (width - 1) * across + 1
    if down == across == 1 or height * width > _MAX_KERNEL_ELEMENTS:
        return None
    zero = layer.graph.info(layer.inputs[1]).zero_point
    dilated = np.full((outer, height, width, inner), np.array(zero).astype(weights.dtype))
    dilated[:, ::down, ::across] = weights
    return dilated


def _dilate(layer: Layer) -> None:
    if (dilated := _dilated(layer)) is not None:
        layer.inputs[1] = layer.graph.add_tensor(layer.inputs[1], dilated.shape, dilated.tobytes())
        layer.options.dilationHFactor //= _software_dilation(layer.options.dilationHFactor)
        layer.options.dilationWFactor //= _software_dilation(layer.options.dilationWFactor)


def _groups(layer: Layer) -> int:
    """Returns the number of convolutions that Vela makes of the layer."""
    if layer.kind != "CONV_2D" or (weights := _kernel(layer)) is None:
        return 1
    groups, remainder = divmod(layer.graph.info(layer.inputs[0]).shape[3], weights.shape[3])
    if remainder or not groups or len(weights) % groups:
        return 1
    is_depthwise = weights.shape[3] == 1 and len(weights) == groups
    is_dilated = max(layer.options.dilationHFactor, layer.options.dilationWFactor) > 2
    return 1 if is_depthwise and not is_dilated and len(layer.graph.readers(layer.inputs[1])) == 1 else groups


def _split_groups(layer: Layer) -> None:
    """Replaces a grouped convolution with a SPLIT, a convolution for each group, and a CONCATENATION."""
    graph, groups = layer.graph, _groups(layer)
    constants = [tensor for tensor in layer.inputs[1:] if tensor >= 0]
    if groups == 1 or any(graph.values(tensor) is None for tensor in constants):
        return

    def parts(tensor: int) -> list[int]:
        *outer, depth = graph.info(tensor).shape
        return [graph.add_tensor(tensor, (*outer, depth // groups)) for _ in range(groups)]

    inputs, outputs = parts(layer.inputs[0]), parts(layer.outputs[0])
    split = builtin_options("SplitOptions", numSplits=groups)
    graph.insert(layer, "SPLIT", [graph.add_integers(3), layer.inputs[0]], inputs, split)
    for group, (x, y) in enumerate(zip(inputs, outputs, strict=True)):
        own = [_channels(graph, tensor, group, groups) for tensor in constants]
        graph.insert(layer, "CONV_2D", [x, *own], [y], copy.copy(layer.options))
    graph.insert(layer, "CONCATENATION", outputs, layer.outputs, builtin_options("ConcatenationOptions", axis=3))
    graph.layers.remove(layer)


def _channels(graph: Graph, tensor: int, group: int, groups: int) -> int:
    """Adds a constant with one group's share of the output channels."""
    values = _share(graph.values(tensor), group, groups)
    part = graph.add_tensor(tensor, values.shape, values.tobytes())
    for field in ("scale", "zeroPoint"):
        vector = getattr(graph.tensors[part].quantization, field, None)
        if vector is not None and len(vector) > 1:
            setattr(graph.tensors[part].quantization, field, _share(vector, group, groups))
    return part
