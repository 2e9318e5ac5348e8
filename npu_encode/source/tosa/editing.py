"""A TOSA graph that can be edited and cut into pieces, with the layers and the tensor indices of a TFLite model."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tosa import DTYPES, OPERATORS, SHAPE_TYPE, Block, Operator, Tensor, TosaModel
from npu_encode.graph.editing import Layer
from npu_encode.graph.excerpts import Piece

_CONSTANTS = ("CONST", "CONST_SHAPE")


class TosaGraph:
    """The main block. Constants have no layers."""

    def __init__(self, model: TosaModel, sites: Sequence[Site] = ()) -> None:
        """`sites` says where each layer comes from, if the model is an excerpt."""
        self._model, self.tensors, self.graphs = model, list(model.block.tensors), [self]
        self._places = {tensor.name: number for number, tensor in enumerate(self.tensors)}
        self.inputs, self.outputs = self._indices(model.block.inputs), self._indices(model.block.outputs)
        self._constants: set[int] = set()
        self.layers: list[Layer] = []
        for position, operator in enumerate(model.block.operators):
            if operator.kind in _CONSTANTS:
                self._constants.update(self._indices(operator.outputs))
            else:
                self.layers.append(self._layer(operator, sites[len(self.layers)] if sites else Site(0, position)))

    def _indices(self, names: Sequence[str]) -> list[int]:
        return [self._places[name] for name in names]

    def _layer(self, operator: Operator, site: Site) -> Layer:
        graph: Any = self
        return Layer(
            graph, operator.kind, self._indices(operator.inputs), self._indices(operator.outputs), operator, site
        )

    def holds_numbers(self, tensor: int) -> bool:
        return self.tensors[tensor].type != SHAPE_TYPE

    def is_feature_map(self, tensor: int) -> bool:
        return self.holds_numbers(tensor) and tensor not in self._constants and self.tensors[tensor].variable is None

    def size_bytes(self, tensor: int) -> int:
        details = self.tensors[tensor]
        return math.prod(details.shape) * np.dtype(DTYPES.get(details.type, "int64")).itemsize

    def add(self, tensor: Tensor) -> int:
        """With data, it is a constant."""
        number = len(self.tensors)
        self.tensors.append(tensor._replace(name=f"{tensor.name}/{number}"))
        self._places[self.tensors[number].name] = number
        if tensor.data:
            self._constants.add(number)
        return number

    def insert(self, before: Layer, kind: str, inputs: list[int], outputs: list[int]) -> None:
        """Adds a layer without attributes."""
        read, written = ([self.tensors[tensor].name for tensor in side] for side in (inputs, outputs))
        operator = Operator(OPERATORS.index(kind), read, written)
        self.layers.insert(self.layers.index(before), self._layer(operator, before.site))

    def serialise(self) -> bytes:
        return self._model.with_block(self._block(self.layers, self.inputs, self.outputs, self.tensors))

    def excerpt(self, pieces: Sequence[Piece]) -> TosaModel:
        """Returns a graph of some pieces side by side."""
        blocks = []
        for number, piece in enumerate(pieces):
            tensors = [
                each._replace(name=f"{each.name}/{number}", shape=piece.shapes.get(index, each.shape))
                for index, each in enumerate(self.tensors)
            ]
            blocks.append(self._block(piece.layers, piece.inputs, piece.outputs, tensors))
        joined = ([item for part in parts for item in part] for parts in zip(*blocks, strict=True))
        return TosaModel(self._model.with_block(Block(*joined)))

    def _block(self, layers: Sequence[Layer], inputs: list[int], outputs: list[int], tensors: list[Tensor]) -> Block:
        def names(indices: Sequence[int]) -> list[str]:
            return [tensors[index].name for index in indices]

        def constants() -> Iterator[Operator]:
            for index in self._constants.intersection(used):
                yield Operator(
                    OPERATORS.index("CONST" if self.holds_numbers(index) else "CONST_SHAPE"), [], names([index])
                )

        used = sorted({*inputs, *outputs, *(tensor for layer in layers for tensor in layer.inputs + layer.outputs)})
        operators = [each.operator._replace(inputs=names(each.inputs), outputs=names(each.outputs)) for each in layers]
        return Block([tensors[index] for index in used], [*constants(), *operators], names(inputs), names(outputs))
