"""Divides a TFLite model into pieces that are checked by themselves: each layer alone, and with the one before it."""

import hashlib
from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from npu_encode.containers.tflite.schema import called_subgraphs, comparable, indices, schema
from npu_encode.graph.editing import EditableModel, Graph, Layer
from npu_encode.graph.excerpts import Piece, Range
from npu_encode.graph.products import KINDS, Product, read_product
from npu_encode.graph.ranges import channel_ranges
from npu_encode.sim.cpu.quantised import ACTIVATIONS, bounds, fused_activation, is_quantised
from npu_encode.source.inputs import WIDE_RANGE, type_range, usable_range

# Each of their results depends on one value alone.
TABLE_KINDS = frozenset(
    [*ACTIVATIONS, *"ABS ELU EXP GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC NEG QUANTIZE RSQRT SQRT TANH".split()]
)
_WEIGHTED = (*KINDS, "TRANSPOSE_CONV")
_OF_SHAPES = ("FILL", "SHAPE")  # no NPU runs them, and a made-up shape would spoil the piece
_ADDING = ("ADD", "SUB")
RESHAPING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_ARITHMETIC = (
    "ADD SUB MUL MINIMUM MAXIMUM ABS CAST QUANTIZE EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL".split()
)
_NPU_TYPES = [getattr(schema.TensorType, name) for name in "INT4 INT8 UINT8 INT16 INT32 INT64 BOOL".split()]


def pieces_of(model: EditableModel) -> list[list[Piece]]:
    """Returns groups of equal pieces, those of one layer first. Each input takes all the values that it can have."""
    groups: dict[Hashable, list[Piece]] = {}
    for graph in model.graphs:
        products = _products_in(graph)
        for piece in with_own_ranges(graph, list(_pieces(graph, _checked_in_place(graph, products))), products):
            if piece.inputs and piece.outputs:
                groups.setdefault(likeness(piece), []).append(piece)
    return sorted(groups.values(), key=lambda group: len(group[0].layers))


def _products_in(graph: Graph) -> dict[Layer, Product]:
    return {layer: product for layer in graph.layers if (product := read_product(layer))}


def with_own_ranges(graph: Graph, pieces: list[Piece], products: dict[Layer, Product] | None = None) -> list[Piece]:
    """Gives each piece the values that its inputs can have in the whole graph."""
    reaches = channel_ranges(graph, products or _products_in(graph)) if pieces else {}
    return [
        piece._replace(ranges={t: limits for t in piece.inputs if (limits := _own_range(graph, t, reaches.get(t)))})
        for piece in pieces
    ]


def on_every_value(layer: Layer) -> Piece:
    """Returns a layer of the `TABLE_KINDS` with an element for each value of its input's type."""
    side = 16 ** layer.graph.info(layer.inputs[0]).dtype.itemsize
    return Piece((layer,), shapes=dict.fromkeys(layer.inputs + layer.outputs, (1, side // 16, side, 16)))


def is_table(layer: Layer) -> bool:
    is_unary = layer.kind in TABLE_KINDS and len(layer.inputs) == len(layer.outputs) == 1
    return is_unary and all(is_quantised(layer.graph.tensors[tensor]) for tensor in layer.inputs + layer.outputs)


def _checked_in_place(graph: Graph, products: Mapping[Layer, Product]) -> set[Layer]:
    """Finds the plain layers with weights that lie between others, and so need no piece of their own.

    In the whole model, stirring gives such a layer its whole range, and carries any error of its on to the outputs.
    """
    stirred, found = set[int](), set()
    for layer in graph.layers:
        is_fed = all(tensor in stirred for tensor in layer.inputs if graph.is_feature_map(tensor))
        if layer in products or (layer.kind in _ADDING and is_fed):
            stirred.update(layer.outputs)
        is_plain = layer in products and products[layer].groups in (1, len(products[layer].weights))
        if (
            is_plain
            and is_fed
            and any(each in products or each.kind in _ADDING for each in graph.readers(layer.outputs[0]))
        ):
            found.add(layer)
    return found


def _pieces(graph: Graph, in_place: set[Layer]) -> Iterator[Piece]:
    writers = {tensor: layer for layer in graph.layers if _may_run_on_the_npu(layer) for tensor in layer.outputs}
    for layer in dict.fromkeys(writers.values()):
        if layer.kind in RESHAPING:
            continue
        if _depends_on_the_layout(layer):
            yield Piece((layer,), is_spare=True)
            continue
        yield Piece((layer,), is_spare=layer in in_place)
        if (
            is_table(layer)
            and graph.info(layer.inputs[0]).size_bytes < 2 * 256 ** graph.info(layer.inputs[0]).dtype.itemsize
        ):
            yield on_every_value(layer)
        for tensor in dict.fromkeys(layer.inputs):
            chain, before = [layer], writers.get(tensor)
            while before and before.kind in RESHAPING and before not in chain:
                chain, before = [before, *chain], writers.get(before.inputs[0])
            if before and _may_be_merged(before, layer):
                yield Piece((before, *chain))


def _depends_on_the_layout(layer: Layer) -> bool:
    """Vela gives an int64 ARG_MAX half the bytes that it writes. Only the whole model shows whether that harms."""
    return layer.kind == "ARG_MAX" and layer.graph.tensors[layer.outputs[0]].type == schema.TensorType.INT64


def _may_run_on_the_npu(layer: Layer) -> bool:
    graph, tensors = layer.graph, [tensor for tensor in layer.inputs + layer.outputs if tensor >= 0]
    is_builtin = hasattr(schema.BuiltinOperator, layer.kind) and not called_subgraphs(layer.operator)
    return (
        is_builtin
        and layer.kind not in _OF_SHAPES
        and all(graph.tensors[tensor].type in _NPU_TYPES for tensor in tensors)
    )


def _may_be_merged(first: Layer, second: Layer) -> bool:
    """A kernel with weights takes in only a layer before it that moves values. An LSTM takes in none."""
    has_state = any(layer.graph.tensors[t].isVariable for layer in (first, second) for t in layer.inputs if t >= 0)
    return not has_state and not (second.kind in _WEIGHTED and first.kind in (*_WEIGHTED, *_ADDING, "MUL"))


def _own_range(graph: Graph, tensor: int, reach: np.ndarray | None) -> Range | None:
    """A fault on values that never come is no reason to change the model."""
    info, writer = graph.info(tensor), graph.writer(tensor)
    if info.dtype.kind not in "iu":
        return None
    if (usable := usable_range(graph, tensor)) is None:
        readers = {layer.kind for layer in graph.readers(tensor)}
        return WIDE_RANGE if readers.issubset(_ARITHMETIC) else (1, WIDE_RANGE[1]) if "DIV" in readers else None
    low, high = type_range(info)
    if reach is not None:
        low, high = int(reach.min()), int(reach.max())
    elif writer and info.scale:
        low, high = bounds(
            info, writer.kind if writer.kind in ACTIVATIONS else fused_activation(writer.operator) or "NONE"
        )
    low, high = max(low, usable[0]), min(high, usable[1])
    return (low, high) if low <= high else usable


def likeness(piece: Piece) -> Hashable:
    """Returns all that a piece is, but for its names and its place."""
    graph, numbers = piece.layers[0].graph, dict[int, int]()

    def described(tensor: int) -> Hashable:
        if tensor < 0 or tensor in numbers:
            return numbers.get(tensor)
        numbers[tensor], details = len(numbers), graph.tensors[tensor]
        shape, content = piece.shapes.get(tensor, details.shape), hashlib.sha256(graph.content(tensor)).digest()
        return comparable(
            [details.type, shape, details.quantization, details.isVariable, content, piece.ranges.get(tensor)]
        )

    layers = [
        (
            layer.kind,
            comparable(layer.options),
            *map(described, layer.inputs + layer.outputs + indices(layer.operator.intermediates)),
        )
        for layer in piece.layers
    ]
    return piece.is_spare, *layers, *(numbers[tensor] for tensor in piece.outputs)
