"""Works out an ONNX graph's shapes, and all that follows from them and from constants, such as a slice's bounds."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from npu_encode import limits

CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
_NEVER_FOLDED = (*CONVERSIONS, "Random", "If", "Loop", "Scan")
_FIRST_WITH_INT16 = 21  # of the opsets
_SMALL = 64  # elements; a shape depends on no larger constant


class FoldedGraph:
    """Quantised constants keep their `DequantizeLinear`."""

    def __init__(self, model: Any, shapes: Mapping[str, Sequence[int]]) -> None:
        self._graph = graph = model.graph
        self.opset = next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
        self.inputs, self.outputs = list(shapes), [each.name for each in graph.output]
        self.nodes: list[Any] = []
        self._constants: dict[str, Any] = {}
        self._types = {
            each.name: helper.make_tensor_type_proto(each.type.tensor_type.elem_type, shapes[each.name])
            for each in graph.input
            if each.name in shapes
        }
        for each in graph.initializer:
            self._add(each)
        for given in graph.node:
            (node := onnx.NodeProto()).CopyFrom(given)
            if node.op_type == "Pad" and len(node.input) > 2:  # the quantiser may have quantised its value
                self._fold_all_of(node.input[2])
            self._infer(node)
            if not self._fold(node):
                self.nodes.append(node)

    def constant(self, name: str) -> np.ndarray | None:
        return numpy_helper.to_array(self._constants[name]) if name in self._constants else None

    def add_constant(self, name: str, values: np.ndarray) -> str:
        self._add(numpy_helper.from_array(values, name))
        return name

    def copy_type(self, name: str, to: str) -> None:
        self._types[to] = self._types[name]

    def dtype(self, name: str) -> np.dtype | None:
        code = self._types[name].tensor_type.elem_type if name in self._types else 0
        return helper.tensor_dtype_to_np_dtype(code) if code else None

    def shape(self, name: str) -> list[int] | None:
        if name not in self._types or not (tensor := self._types[name].tensor_type).HasField("shape"):
            return None
        axes = tensor.shape.dim
        return [each.dim_value for each in axes] if all(each.HasField("dim_value") for each in axes) else None

    def as_onnx(self) -> Any:
        used = {name for node in self.nodes for name in node.input} | set(self.outputs)
        inputs = [each for each in self._graph.input if each.name in self.inputs]
        constants = [each for name, each in self._constants.items() if name in used]
        return helper.make_graph(self.nodes, self._graph.name, inputs, self._graph.output, constants)

    def _add(self, tensor: Any) -> None:
        self._constants[tensor.name] = tensor
        self._types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)

    def _infer(self, node: Any) -> None:
        """A node that ONNX cannot follow is left for the importer to name."""
        if node.op_type in CONVERSIONS:  # ONNX Runtime has them in a domain of its own too, for 16 bits
            node.domain = ""
        names = list(filter(None, node.input))
        small = {n: self._constants[n] for n in names if n in self._constants and self._size(n) <= _SMALL}
        with suppress(
            KeyError, onnx.defs.SchemaError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError
        ):
            schema = onnx.defs.get_schema(node.op_type, self._opset_of(node), node.domain)
            types = {name: self._types[name] for name in names}
            self._types |= onnx.shape_inference.infer_node_outputs(schema, node, types, small)

    def _opset_of(self, node: Any) -> int:
        return max(self.opset, _FIRST_WITH_INT16) if node.op_type in CONVERSIONS else self.opset

    def _size(self, name: str) -> int:
        return math.prod(self.shape(name) or ())

    def _fold_all_of(self, name: str) -> None:
        for node in [each for each in self.nodes if each.op_type in CONVERSIONS and name in each.output]:
            self._fold_all_of(node.input[0])
            if self._fold(node, with_conversions=True):
                self.nodes.remove(node)

    def _fold(self, node: Any, with_conversions: bool = False) -> bool:
        names = list(filter(None, node.input))
        is_foldable = with_conversions or not node.op_type.startswith(_NEVER_FOLDED)
        if node.op_type == "Shape" and (shape := self.shape(names[0])) is not None:
            inputs: dict[str, Any] = {names[0]: np.broadcast_to(np.int8(0), shape)}
        elif set(names) <= self._constants.keys() and is_foldable:
            inputs = {name: self.constant(name) for name in names}
        else:
            return False
        if any(self.shape(name) is None for name in node.output):
            return False
        limits.TENSOR_BYTES.check(sum(map(self._size, node.output)))
        from onnx.reference import ReferenceEvaluator  # it takes half a second to load

        results = ReferenceEvaluator(node, opsets={"": self._opset_of(node)}).run(None, inputs)
        for name, values in zip(node.output, results, strict=True):
            self.add_constant(name, np.asarray(values, self.dtype(name)))
        return True
