"""Runs single operators of a model on LiteRT's reference kernels."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from npu_encode.errors import InputError
from npu_encode.formats.tflite import TfliteModel
from npu_encode.formats.tflite_builder import pack_model
from npu_encode.formats.tflite_schema import indices, operator_kind, schema


class LiteRtOperator:
    """An operator as a model of its own. Its variable tensors, if it has any, keep their state in here."""

    def __init__(self, source: TfliteModel, subgraph: int, operator: Any) -> None:
        self._kind = operator_kind(source.model, operator)
        self._outputs = indices(operator.outputs)
        tensors = source.model.subgraphs[subgraph].tensors
        used = [
            t
            for t in dict.fromkeys(indices(operator.inputs) + self._outputs + indices(operator.intermediates))
            if t >= 0
        ]
        self._local = {tensor: number for number, tensor in enumerate(used)}
        contents = [b"", *(source.buffer_content(tensors[tensor].buffer) for tensor in used)]
        self.inputs = [
            tensor
            for tensor in dict.fromkeys(indices(operator.inputs))
            if tensor >= 0 and not contents[self._local[tensor] + 1] and not tensors[tensor].isVariable
        ]
        graph, own = schema.SubGraphT(), copy.copy(operator)
        graph.tensors = [_mended(tensors[tensor], number + 1) for number, tensor in enumerate(used)]
        own.opcodeIndex, graph.operators = 0, [own]
        own.inputs, own.outputs, own.intermediates, graph.inputs, graph.outputs = (
            [self._local.get(tensor, -1) for tensor in indices(vector)]
            for vector in (operator.inputs, operator.outputs, operator.intermediates, self.inputs, self._outputs)
        )
        model = schema.ModelT()
        model.version, model.subgraphs = source.model.version, [graph]
        model.operatorCodes = [source.model.operatorCodes[operator.opcodeIndex]]
        self._content = pack_model(model, contents)
        self._interpreter: Any = None
        self._shapes: list[tuple[int, ...]] = []

    def __call__(self, values: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        try:
            interpreter = self._prepared([values[tensor].shape for tensor in self.inputs])
            for tensor in self.inputs:
                interpreter.set_tensor(self._local[tensor], values[tensor])
            interpreter.invoke()
            return {tensor: interpreter.get_tensor(self._local[tensor]) for tensor in self._outputs}
        except (RuntimeError, ValueError) as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"LiteRT cannot run the CPU operator {self._kind} ({cause}); cut it from the model"
            ) from None

    def _prepared(self, shapes: list[tuple[int, ...]]) -> Any:
        from ai_edge_litert import interpreter as litert  # a model that is wholly on the NPU never needs it

        if self._interpreter is None or shapes != self._shapes:
            resolver = litert.OpResolverType.BUILTIN_REF
            self._interpreter = litert.Interpreter(model_content=self._content, experimental_op_resolver_type=resolver)
            for tensor, shape in zip(self.inputs, shapes, strict=True):
                self._interpreter.resize_tensor_input(self._local[tensor], np.array(shape, np.int32))
            self._interpreter.allocate_tensors()
            self._shapes = shapes
        return self._interpreter


def _mended(tensor: Any, buffer: int) -> Any:
    mended = copy.copy(tensor)
    mended.buffer = buffer
    if tensor.quantization and len(indices(tensor.shape)) == 1:
        # Old converters gave a bias its filter's channel axis. TFLite Micro ignores that; LiteRT refuses it.
        mended.quantization = copy.copy(tensor.quantization)
        mended.quantization.quantizedDimension = 0
    return mended
