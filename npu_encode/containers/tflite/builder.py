"""Makes TFLite models from scratch."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np

from npu_encode.containers.tflite.schema import IDENTIFIER, NPU_OPERATOR, schema
from npu_encode.npu.memory import ALIGNMENT

_SCHEMA_VERSION = 3
_LAST_SHORT_CODE = 127
_NPU_OPTIONS = (1, 4, 1)  # the flexbuffer with which Vela marks its operators


class _AlignedBuffer:
    """Packs as a schema Buffer does, but with the alignment that TFLite Micro and the NPU's driver need."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def Pack(self, builder: flatbuffers.Builder) -> int:  # noqa: N802
        if self._content:
            builder.Prep(ALIGNMENT, len(self._content))
            data = builder.CreateByteVector(self._content)
        schema.BufferStart(builder)
        if self._content:
            schema.BufferAddData(builder, data)
        return int(schema.BufferEnd(builder))


def pack_model(model: Any, contents: Sequence[bytes]) -> bytes:
    """Serialises a schema model, with `contents` as its buffers."""
    packed = schema.ModelT()
    vars(packed).update(vars(model), buffers=[_AlignedBuffer(content) for content in contents])
    builder = flatbuffers.Builder(sum(map(len, contents)) + 4096)
    builder.Finish(packed.Pack(builder), file_identifier=IDENTIFIER)
    return bytes(builder.Output())


def builtin_options(name: str, **values: Any) -> Any:
    """Makes an operator's options, as in `builtin_options("Conv2DOptions", strideH=2)`."""
    options = getattr(schema, name + "T")()
    assert values.keys() <= vars(options).keys()
    vars(options).update(values)
    return options


def operator_code(kind: str) -> Any:
    code = schema.OperatorCodeT()
    if not hasattr(schema.BuiltinOperator, kind):
        code.builtinCode, code.customCode = schema.BuiltinOperator.CUSTOM, kind
    else:
        code.builtinCode = getattr(schema.BuiltinOperator, kind)
    code.version = 2 if kind == "BROADCAST_TO" else 1  # LiteRT has no first version of it
    code.deprecatedBuiltinCode = min(code.builtinCode, _LAST_SHORT_CODE)
    return code


def new_operator(code_index: int, inputs: Sequence[int], outputs: Sequence[int], options: Any = None) -> Any:
    operator = schema.OperatorT()
    operator.opcodeIndex, operator.inputs, operator.outputs = code_index, list(inputs), list(outputs)
    if options is not None:
        operator.builtinOptions = options
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
    return operator


def npu_operator(code_index: int, inputs: Sequence[int], outputs: Sequence[int]) -> Any:
    operator = new_operator(code_index, inputs, outputs)
    operator.customOptions = list(_NPU_OPTIONS)
    return operator


def new_tensor(name: str, shape: Sequence[int], dtype: Any, scale: Any, zero_point: Any, axis: int) -> Any:
    tensor = schema.TensorT()
    tensor.name, tensor.shape = name, [int(size) for size in shape]
    tensor.type = getattr(schema.TensorType, np.dtype(dtype).name.upper())
    if scale is not None:
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale = np.ravel(scale).astype(np.float32)
        tensor.quantization.zeroPoint = np.broadcast_to(np.ravel(zero_point), np.size(scale)).astype(np.int64)
        tensor.quantization.quantizedDimension = axis
    return tensor


class GraphBuilder:
    """A model of one subgraph. Tensors are known by their indices."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.operators: list[Any] = []
        self._codes: dict[str, int] = {}
        self._contents = [b""]
        self._metadata: list[Any] = []

    def tensor(
        self,
        shape: Sequence[int],
        dtype: Any,
        scale: Any = None,
        zero_point: Any = 0,
        *,
        values: np.ndarray | None = None,
        axis: int = 0,
        name: str | None = None,
    ) -> int:
        """Adds a tensor. `scale` is a number, or has one for each index along `axis`."""
        tensor = new_tensor(name or f"tensor_{len(self.tensors)}", shape, dtype, scale, zero_point, axis)
        if values is not None:
            tensor.buffer = len(self._contents)
            self._contents.append(np.asarray(values, dtype).tobytes())
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def constant(self, values: np.ndarray, scale: Any = None, zero_point: Any = 0, axis: int = 0) -> int:
        return self.tensor(values.shape, values.dtype, scale, zero_point, values=values, axis=axis)

    def operator(self, kind: str, inputs: Sequence[int], outputs: Sequence[int], options: Any = None) -> None:
        code = self._codes.setdefault(kind, len(self._codes))
        is_npu = kind == NPU_OPERATOR
        self.operators.append(
            npu_operator(code, inputs, outputs) if is_npu else new_operator(code, inputs, outputs, options)
        )

    def metadata(self, name: str, content: bytes) -> None:
        entry = schema.MetadataT()
        entry.name, entry.buffer = name, len(self._contents)
        self._contents.append(content)
        self._metadata.append(entry)

    def serialise(self, inputs: Sequence[int], outputs: Sequence[int]) -> bytes:
        subgraph = schema.SubGraphT()
        subgraph.name, subgraph.tensors, subgraph.operators = "main", self.tensors, self.operators
        subgraph.inputs, subgraph.outputs = list(inputs), list(outputs)
        model = schema.ModelT()
        model.version, model.subgraphs = _SCHEMA_VERSION, [subgraph]
        model.operatorCodes = [operator_code(kind) for kind in self._codes]
        model.metadata = self._metadata or None
        return pack_model(model, self._contents)
