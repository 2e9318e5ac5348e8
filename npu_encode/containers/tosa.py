"""TOSA 1 graphs: the tensors and operators of the main block. An operator's attributes are kept, and never read."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

import flatbuffers
import numpy as np

from npu_encode.containers.container import CallContent, Container, NpuCall
from npu_encode.containers.flatbuffer import OPAQUE, Flatbuffer, Table, TableType, Vector
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError

IDENTIFIER = b"TOSA"
# By their codes, which their attributes' types share.
OPERATORS = """UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D
CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND
LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ
COS EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY
REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE
CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE""".split()
SHAPE_TYPE = 10
# A port of 48 bits takes 64.
DTYPES = {1: "bool", 2: "int8", 3: "int8", 4: "int16", 5: "int32", 6: "int64", 7: "float32", 8: "float16", 17: "int64"}

_TENSOR = TableType(None, {0: ("name", 1), 1: ("shape", 4), 3: ("data", 1), 6: ("variable_name", 1)})
_SHAPE = TableType(None, {0: ("name", 1), 2: ("data", 1)})
_OPERATOR = TableType(None, {2: ("attribute", OPAQUE), 3: ("inputs", [1]), 4: ("outputs", [1])})
_BLOCK = TableType(
    None,
    {0: ("name", 1), 1: ("operators", [_OPERATOR]), 2: ("tensors", [_TENSOR])}
    | {3: ("inputs", [1]), 4: ("outputs", [1]), 5: ("shapes", [_SHAPE])},
)
_REGION = TableType(None, {0: ("name", 1), 1: ("blocks", [_BLOCK])})
_VERSIONS = {0: ("version", OPAQUE), 2: ("software", OPAQUE), 3: ("compatibility", OPAQUE)}
_GRAPH = TableType(None, _VERSIONS | {1: ("regions", [_REGION])})
_ALIGNMENT = 8


class Tensor(NamedTuple):
    """A shape counts as a tensor of the `SHAPE_TYPE`."""

    name: str
    shape: tuple[int, ...]
    type: int
    data: bytes = b""
    variable: str | None = None  # its name as a variable

    @property
    def info(self) -> TensorInfo:
        if self.type not in DTYPES:
            raise InputError(f"the tensor {self.name!r} has a type that the NPU does not take", "quantise the model")
        return TensorInfo(self.name, self.shape, np.dtype(DTYPES[self.type]))


class Operator(NamedTuple):
    code: int
    inputs: Sequence[str]
    outputs: Sequence[str]
    attribute: int | None = None  # where its table starts in the file; None for an empty one

    @property
    def kind(self) -> str:
        return OPERATORS[self.code] if self.code < len(OPERATORS) else f"operator {self.code}"


class Block(NamedTuple):
    tensors: Sequence[Tensor]
    operators: Sequence[Operator]
    inputs: Sequence[str]
    outputs: Sequence[str]


class TosaModel(Container):
    format = "tosa"

    def __init__(self, data: bytes) -> None:
        self.data, self.calls, self._file = data, [], Flatbuffer(data, _GRAPH)
        root = self._file.root
        if not root["version"] or self._file.field(root["version"], 0, "i") != 1:
            raise InputError("it is not of TOSA 1, which is what Vela reads", "export it for TOSA 1.0")
        if not root["regions"] or not root["regions"][0]["blocks"]:
            raise InputError("it is damaged: it has no block of operators")
        self.block = self._read_block(root["regions"][0]["blocks"][0])
        self._tensors = {tensor.name: tensor for tensor in self.block.tensors}
        used = [*self.block.inputs, *self.block.outputs]
        used += [name for each in self.block.operators for name in (*each.inputs, *each.outputs)]
        if missing := next((name for name in used if name not in self._tensors), None):
            raise InputError(f"it is damaged: it refers to the tensor {missing!r}, which it does not have")

    def _text(self, vector: Vector | None) -> str:
        return self._file.content(vector).decode(errors="surrogateescape")

    def _read_block(self, block: Table) -> Block:
        file = self._file

        def names(vectors: Sequence[Vector] | None) -> list[str]:
            return [self._text(each) for each in vectors or ()]

        tensors = []
        for each in block["tensors"] or ():
            start, length = each["shape"] or (0, 0)
            shape = tuple(np.frombuffer(self.data, "<i4", length, start).tolist())
            if min(shape, default=0) < 0:
                raise InputError(f"the tensor {self._text(each['name'])!r} has no fixed shape", "export it with one")
            variable = self._text(each["variable_name"]) if file.field(each, 4, "B") else None
            tensors.append(
                Tensor(self._text(each["name"]), shape, file.field(each, 2, "I"), file.content(each["data"]), variable)
            )
        for each in block["shapes"] or ():
            tensors.append(
                Tensor(self._text(each["name"]), (file.field(each, 1, "I"),), SHAPE_TYPE, file.content(each["data"]))
            )
        operators = [
            Operator(
                file.field(each, 0, "I"),
                names(each["inputs"]),
                names(each["outputs"]),
                each["attribute"] and each["attribute"].start,
            )
            for each in block["operators"] or ()
        ]
        return Block(tensors, operators, names(block["inputs"]), names(block["outputs"]))

    def with_block(self, block: Block) -> bytes:
        """Returns the graph with another main block. The old file lies inside it, for the sake of its attributes."""
        writer, root = _Writer(self.data), self._file.root
        [region, *other_regions] = root["regions"]
        [main, *other_blocks] = region["blocks"]
        blocks = writer.offsets(
            [writer.block(self._text(main["name"]), block), *(writer.old(b.start) for b in other_blocks)]
        )
        first = writer.table({0: writer.text(self._text(region["name"])), 1: blocks})
        regions = writer.offsets([first, *(writer.old(each.start) for each in other_regions)])
        kept = {slot: writer.old(root[name].start) for slot, (name, _) in _VERSIONS.items() if root[name]}
        return writer.finished(writer.table(kept | {1: regions}))

    @property
    def inputs(self) -> list[TensorInfo]:
        return [self._tensors[name].info for name in self.block.inputs]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [self._tensors[name].info for name in self.block.outputs]

    @property
    def whole_inputs(self) -> set[int]:
        _refuse()

    def rewritten(self, contents: Mapping[NpuCall, CallContent]) -> bytes:
        _refuse()

    def surroundings(self) -> object:
        _refuse()


def _refuse() -> NoReturn:
    raise InputError("a TOSA graph has no NPU commands yet", "use the result of `npu-encode compile`")


class _Writer:
    """Each method returns the offset of what it wrote."""

    def __init__(self, old: bytes) -> None:
        self._builder = flatbuffers.Builder(2 * len(old) + 1024)
        self._old = self._data(old) - 4  # its length stands before it

    def old(self, position: int) -> int:
        return self._old - position

    def _data(self, content: bytes) -> int:
        self._builder.Prep(_ALIGNMENT, len(content))
        return int(self._builder.CreateByteVector(content))

    def text(self, text: str) -> int:
        return int(self._builder.CreateString(text.encode(errors="surrogateescape")))

    def offsets(self, items: Sequence[int]) -> int:
        self._builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            self._builder.PrependUOffsetTRelative(item)
        return int(self._builder.EndVector())

    def table(self, pointers: Mapping[int, int], words: Mapping[int, int] = {}, octets: Mapping[int, int] = {}) -> int:
        """Each mapping has fields of one size, by slot."""
        builder = self._builder
        builder.StartObject(1 + max([0, *pointers, *words, *octets]))
        for fields, add in (
            (pointers, builder.PrependUOffsetTRelativeSlot),
            (words, builder.PrependUint32Slot),
            (octets, builder.PrependUint8Slot),
        ):
            for slot, value in fields.items():
                add(slot, value, 0)
        return int(builder.EndObject())

    def _names(self, names: Sequence[str]) -> int:
        return self.offsets([self.text(name) for name in names])

    def _tensor(self, tensor: Tensor) -> int:
        name, data = self.text(tensor.name), self._data(tensor.data)
        if tensor.type == SHAPE_TYPE:
            return self.table({0: name, 2: data}, {1: tensor.shape[0]})
        shape = self._builder.CreateNumpyVector(np.array(tensor.shape, "<i4"))
        pointers = {0: name, 1: shape, 3: data, 6: self.text(tensor.variable or "")}
        return self.table(pointers, {2: tensor.type}, {4: tensor.variable is not None})

    def _operator(self, operator: Operator) -> int:
        attribute = self.table({}) if operator.attribute is None else self.old(operator.attribute)
        pointers = {2: attribute, 3: self._names(operator.inputs), 4: self._names(operator.outputs)}
        return self.table(pointers, {0: operator.code}, {1: operator.code})

    def block(self, name: str, block: Block) -> int:
        tensors, shapes = (
            self.offsets([self._tensor(each) for each in block.tensors if (each.type == SHAPE_TYPE) == is_shape])
            for is_shape in (False, True)
        )
        operators = self.offsets([self._operator(each) for each in block.operators])
        ports = {3: self._names(block.inputs), 4: self._names(block.outputs)}
        return self.table({0: self.text(name), 1: operators, 2: tensors, 5: shapes} | ports)

    def finished(self, root: int) -> bytes:
        self._builder.Finish(root, file_identifier=IDENTIFIER)
        return bytes(self._builder.Output())
