"""Cuts some layers out of a source model, as a model of their own."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from npu_encode.containers.tflite.builder import pack_model
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import called_subgraphs, indices, schema, text
from npu_encode.graph.editing import EditableModel, Layer

Range = tuple[int, int]  # the lowest and the highest value


class Piece(NamedTuple):
    """Some layers of one subgraph, in their order. Tensors are known by their indices there."""

    layers: tuple[Layer, ...]
    ranges: Mapping[int, Range] = {}  # of the inputs that do not take every value of their type
    shapes: Mapping[int, tuple[int, ...]] = {}  # of the tensors that are to have another
    is_spare: bool = False  # whether it need be checked only if the check of the whole model has gaps
    has_every_output: bool = False  # of its layers, whether or not the subgraph needs it

    @property
    def inputs(self) -> list[int]:
        graph, made = self.layers[0].graph, {tensor for layer in self.layers for tensor in layer.outputs}
        read = dict.fromkeys(tensor for layer in self.layers for tensor in layer.inputs)
        return [tensor for tensor in read if tensor not in made and graph.is_feature_map(tensor)]

    @property
    def outputs(self) -> list[int]:
        """Only what the rest of the subgraph needs, since one more output would change what Vela merges."""
        graph, own = self.layers[0].graph, set(self.layers)
        if self.has_every_output:
            return [tensor for layer in self.layers for tensor in layer.outputs]
        needed = {*graph.outputs, *(tensor for layer in graph.layers if layer not in own for tensor in layer.inputs)}
        return [t for layer in self.layers for t in layer.outputs if t in needed and graph.holds_numbers(t)]

    @property
    def size_bytes(self) -> int:
        graph, used = self.layers[0].graph, {t for layer in self.layers for t in layer.inputs + layer.outputs if t >= 0}
        return sum(graph.size_bytes(tensor) for tensor in used)


class Excerpt(NamedTuple):
    """A whole source model, or pieces of one that stand side by side."""

    model: TfliteModel
    sites: Sequence[Site] = ()  # where each layer of its main subgraph comes from, unless it is the whole
    origins: Mapping[int, int] = {}  # the index that each of that subgraph's inputs has in the source
    ranges: Mapping[int, Range] = {}  # of those inputs

    def editable(self) -> EditableModel:
        """Each layer knows its site in the source model."""
        model = EditableModel(self.model)
        for layer, site in zip(model.main.layers, self.sites, strict=False):
            layer.site = site
        return model


def excerpt_of(pieces: Sequence[Piece]) -> Excerpt:
    """The pieces must come from one model."""
    source, main = pieces[0].layers[0].graph.model, schema.SubGraphT()
    main.name, main.tensors, main.operators, main.outputs = "excerpt", [], [], []
    origins, ranges = dict[int, int](), dict[int, Range]()
    for piece in pieces:
        places = _add_piece(main, piece)
        origins |= {places[tensor]: tensor for tensor in piece.inputs}
        ranges |= {places[tensor]: limits for tensor, limits in piece.ranges.items()}
        main.outputs += [places[tensor] for tensor in piece.outputs]
    main.inputs = list(origins)
    root = copy.copy(source.root)
    root.subgraphs, root.signatureDefs, root.metadata = [main], None, None
    if any(map(called_subgraphs, main.operators)):
        root.subgraphs += source.root.subgraphs[1:]
    numbers = dict[int, int]()  # of the buffers that hold data, of which a large model has thousands
    root.subgraphs = list(map(copy.copy, root.subgraphs))
    for graph in root.subgraphs:
        graph.tensors = list(map(copy.copy, graph.tensors or ()))
        for tensor in graph.tensors:
            tensor.buffer = numbers.setdefault(tensor.buffer, len(numbers) + 1) if source.contents[tensor.buffer] else 0
    data = pack_model(root, [b"", *(source.contents[each] for each in numbers)])
    sites = [layer.site for piece in pieces for layer in piece.layers]
    return Excerpt(TfliteModel(data), sites, origins, ranges)


def _add_piece(main: Any, piece: Piece) -> dict[int, int]:
    """Copies the piece's layers and tensors into a subgraph of the schema, and returns each tensor's new index."""
    graph, places = piece.layers[0].graph, {-1: -1}

    def copies(tensors: Sequence[int]) -> list[int]:
        for tensor in tensors:
            if tensor not in places:
                places[tensor], own = len(main.tensors), copy.copy(graph.tensors[tensor])
                own.name = f"{text(own.name)}/{len(main.tensors)}"  # Vela's ports are found by name
                if tensor in piece.shapes:
                    own.shape, own.shapeSignature = list(piece.shapes[tensor]), None
                main.tensors.append(own)
        return [places[tensor] for tensor in tensors]

    for layer in piece.layers:
        operator = copy.copy(layer.operator)
        operator.inputs, operator.outputs = copies(layer.inputs), copies(layer.outputs)
        operator.intermediates = copies(indices(operator.intermediates)) or None
        main.operators.append(operator)
    return places
