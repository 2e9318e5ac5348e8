"""A source model that can be edited. Tensors are only ever added, so an index means the same in every edit."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.builder import builtin_options, new_operator, new_tensor, operator_code, pack_model
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import code_kind, indices, operator_kind, schema, tensor_info, text
from npu_encode.containers.tflite.schema import tensor_bytes as size_of

_NOT_NUMBERS = (schema.TensorType.RESOURCE, schema.TensorType.VARIANT, schema.TensorType.STRING)


@dataclass(eq=False)
class Layer:
    """One operator. Assign to `inputs` and `outputs` to connect it to other tensors."""

    graph: "Graph"
    kind: str
    inputs: list[int]  # -1 stands for an operand that is left out
    outputs: list[int]
    operator: Any
    site: Site  # in the source model; a new layer takes that of the layer which it serves

    @property
    def position(self) -> int:
        return self.site.operator

    @property
    def options(self) -> Any:
        return self.operator.builtinOptions

    def input(self, position: int | None) -> int | None:
        is_given = position is not None and position < len(self.inputs) and self.inputs[position] >= 0
        return self.inputs[position] if is_given and position is not None else None

    @property
    def output_names(self) -> list[str]:
        return [text(self.graph.tensors[tensor].name) for tensor in self.outputs]

    def __str__(self) -> str:
        # The converter joins the names of all that it fused with semicolons. The first one says enough.
        name = "".join(f" {name.split(';')[0]!r}" for name in self.output_names[:1])
        subgraph = f" of subgraph {self.site.subgraph}" if self.site.subgraph else ""
        return f"{self.kind}{name} (operator {self.position}{subgraph})"


class Graph:
    """One subgraph, with its layers in the order in which they run."""

    def __init__(self, model: "EditableModel", number: int) -> None:
        self.model, self._contents, subgraph = model, model.contents, model.root.subgraphs[number]
        self.tensors: list[Any] = list(subgraph.tensors or ())
        self.inputs, self.outputs = indices(subgraph.inputs), indices(subgraph.outputs)
        self.layers: list[Layer] = []
        for position, each in enumerate(subgraph.operators or ()):
            kind, site = operator_kind(model.root, each), Site(number, position)
            self.layers.append(Layer(self, kind, indices(each.inputs), indices(each.outputs), each, site))

    def info(self, tensor: int) -> TensorInfo:
        return tensor_info(self.tensors[tensor])

    def size_bytes(self, tensor: int) -> int:
        return size_of(self.tensors[tensor])

    def content(self, tensor: int) -> bytes:
        return self._contents[self.tensors[tensor].buffer]

    def values(self, tensor: int) -> np.ndarray | None:
        """Returns a constant's values, or None if the tensor is not a dense constant."""
        content, size = self.content(tensor), size_of(self.tensors[tensor])
        if not content or len(content) < size or self.tensors[tensor].sparsity:
            return None
        info = self.info(tensor)
        return np.frombuffer(content[:size], info.dtype).reshape(info.shape)

    def readers(self, tensor: int) -> list[Layer]:
        return [layer for layer in self.layers if tensor in layer.inputs]

    def add_tensor(self, like: int, shape: Sequence[int] | None = None, content: bytes = b"") -> int:
        """Adds a tensor with the type and quantisation of another. With a content, it is a constant."""
        tensor = copy.copy(self.tensors[like])
        tensor.name, tensor.isVariable = f"{text(tensor.name)}/{len(self.tensors)}", False
        tensor.quantization, tensor.buffer = copy.copy(tensor.quantization), len(self._contents)
        if shape is not None:
            tensor.shape, tensor.shapeSignature = list(shape), None
        self._contents.append(content)
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def add_integers(self, values: Any) -> int:
        """Adds an int32 constant, such as an axis or a shape."""
        return self.add_constant(np.array(values, np.int32))

    def add_constant(self, values: np.ndarray, scales: Any = None, zero_point: int = 0, axis: int = 0) -> int:
        """`scales` has one number, or one for each index along `axis`."""
        tensor = new_tensor(f"constant/{len(self.tensors)}", values.shape, values.dtype, scales, zero_point, axis)
        tensor.buffer = len(self._contents)
        self._contents.append(values.tobytes())
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def add_bytes(self, size: int) -> int:
        """Adds a feature map without quantisation."""
        tensor = self.add_constant(np.zeros(0, np.int8))
        self.tensors[tensor].name, self.tensors[tensor].shape = f"bytes/{tensor}", [size]
        return tensor

    def make_constant(self, tensor: int, content: bytes) -> None:
        self.tensors[tensor].buffer = len(self._contents)
        self._contents.append(content)

    def add_reshape(self, before: Layer, source: int, result: int) -> None:
        shape = list(self.info(result).shape)
        options = builtin_options("ReshapeOptions", newShape=shape)
        self.insert(before, "RESHAPE", [source, self.add_integers(shape)], [result], options)

    def reshaped(self, before: Layer, tensor: int, shape: Sequence[int]) -> int:
        """Returns the tensor in another shape, which a new layer gives it."""
        if self.info(tensor).shape == tuple(shape):
            return tensor
        self.add_reshape(before, tensor, result := self.add_tensor(tensor, shape))
        return result

    def writer(self, tensor: int) -> Layer | None:
        return next((layer for layer in self.layers if tensor in layer.outputs), None)

    def insert(self, before: Layer, kind: str, inputs: list[int], outputs: list[int], options: Any = None) -> Layer:
        operator = new_operator(self.model.code_index(operator_code(kind)), inputs, outputs, options)
        layer = Layer(self, kind, inputs, outputs, operator, before.site)
        self.layers.insert(self.layers.index(before), layer)
        return layer

    def remove(self, *layers: Layer) -> None:
        self.layers = [layer for layer in self.layers if layer not in layers]

    def holds_numbers(self, tensor: int) -> bool:
        return self.tensors[tensor].type not in _NOT_NUMBERS

    def is_feature_map(self, tensor: int) -> bool:
        """Whether the tensor holds numbers that are computed anew in each inference."""
        return (
            tensor >= 0 and self.holds_numbers(tensor) and not (self.tensors[tensor].isVariable or self.content(tensor))
        )


class EditableModel:
    def __init__(self, source: TfliteModel) -> None:
        self.root = schema.ModelT.InitFromPackedBuf(source.data, 0)
        self.contents = [source.buffer_content(index) for index in range(len(self.root.buffers))]
        self.graphs = [Graph(self, number) for number in range(len(self.root.subgraphs))]

    @property
    def main(self) -> Graph:
        return self.graphs[0]

    def layers(self, *kinds: str) -> Iterator[Layer]:
        """Yields the layers of every subgraph, or only those of some kinds. The caller may insert others meanwhile."""
        yield from [layer for graph in self.graphs for layer in graph.layers if not kinds or layer.kind in kinds]

    def code_index(self, code: Any) -> int:
        """Returns the place of an operator's code in the model's list, to which it is added if it is new."""
        codes = self.root.operatorCodes
        kinds = [code_kind(each) for each in codes]
        if code_kind(code) in kinds:
            return kinds.index(code_kind(code))
        codes.append(code)
        return len(codes) - 1

    def serialise(self) -> bytes:
        for graph, subgraph in zip(self.graphs, self.root.subgraphs, strict=True):
            for layer in graph.layers:
                layer.operator.inputs, layer.operator.outputs = layer.inputs, layer.outputs
            subgraph.tensors, subgraph.operators = graph.tensors, [layer.operator for layer in graph.layers]
            subgraph.inputs, subgraph.outputs = graph.inputs, graph.outputs
        return pack_model(self.root, self.contents)
