"""The values that a method's instructions refer to: tensors, numbers, text and lists."""

import math
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from npu_encode.containers.flatbuffer import Flatbuffer, Table
from npu_encode.containers.pte.program import ProgramFile
from npu_encode.errors import InputError

_DTYPES = {
    0: "uint8",
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    5: "float16",
    6: "float32",
    7: "float64",
    11: "bool",
}
_INT, _BOOL, _DOUBLE, TENSOR, _STRING = 2, 3, 4, 5, 6
_LISTS_OF_VALUES = {7: "<i8", 10: "<i4", 11: "<i4"}  # integers, tensors and optional tensors, each by its index
_LISTS_OF_NUMBERS = {8: "<f8", 9: "bool"}
DATA_INDEX, _MUTABLE_SEGMENT, _LOCATION = 5, 0, 2  # slots
_EXTERNAL = 1  # as a location


class Place(NamedTuple):
    """Where a tensor lies in the memory that the runner sets aside for its method."""

    buffer: int
    offset: int


class TensorValue(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    order: tuple[int, ...]  # of its axes in memory
    place: Place | None  # None for a constant, and for memory that the application provides
    has_data: bool  # as a constant, or as the values that a mutable buffer starts with
    table: Table

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class ValueList(NamedTuple):
    indices: list[int]  # -1 stands for None


def read_value(file: Flatbuffer, table: Table) -> Any:
    """Returns None for a null, and for a tensor of a type that NumPy lacks."""
    kind, own = file.field(table, 0, "B"), table["value"]
    if not own:
        return None
    if kind == TENSOR:
        return _tensor(file, own)
    if kind == _DOUBLE:
        return struct.unpack("<d", struct.pack("<q", file.field(own, 0, "q")))[0]
    if kind == _INT:
        return file.field(own, 0, "q")
    if kind == _BOOL:
        return bool(file.field(own, 0, "B"))
    if kind == _STRING:
        return file.content(own["text"]).decode(errors="replace")
    if kind in _LISTS_OF_VALUES:
        return ValueList(numbers_in(file, own["items"], _LISTS_OF_VALUES[kind]))
    return numbers_in(file, own["items"], _LISTS_OF_NUMBERS[kind]) if kind in _LISTS_OF_NUMBERS else None


def numbers_in(file: Flatbuffer, vector: Any, dtype: str = "<i4") -> list[Any]:
    return list(np.frombuffer(file.data, dtype, vector.length, vector.start).tolist()) if vector else []


def _tensor(file: Flatbuffer, table: Table) -> TensorValue | None:
    if not (dtype := _DTYPES.get(file.field(table, 0, "b"))):
        return None
    shape, place = tuple(numbers_in(file, table["sizes"])), None
    if allocation := table["allocation"]:
        buffer, low, high = (file.field(allocation, slot, "I") for slot in range(3))
        place = Place(buffer, high << 32 | low)
    order = tuple(file.content(table["dim_order"]) or range(len(shape)))
    has_data = bool(file.field(table, DATA_INDEX, "I")) or external_name(file, table) is not None
    return TensorValue(shape, np.dtype(dtype), order, place, has_data, table)


def external_name(file: Flatbuffer, tensor: Table) -> bytes | None:
    """Returns the key of a tensor whose data is stored by name, as in a `.ptd`."""
    is_external = tensor["extra"] and file.field(tensor["extra"], _LOCATION, "b") == _EXTERNAL
    return file.content(tensor["extra"]["name"]) if is_external else None


def data_of(program: ProgramFile, tensor: Table, named: Mapping[bytes, bytes]) -> bytes | None:
    """Returns a constant's bytes, or those that a mutable buffer starts with. Zeros at the end may be left out.

    It is None if the tensor has none, or if its key is not among the `named` data.
    """
    file, root = program.flatbuffer, program.root
    if (key := external_name(file, tensor)) is not None:
        return named.get(key)
    if not (index := file.field(tensor, DATA_INDEX, "I")):
        return None
    try:
        if tensor["allocation"]:
            number = file.field(tensor["extra"], _MUTABLE_SEGMENT, "Q") if tensor["extra"] else 0
            place = root["mutable_segments"][number]
        elif not ((place := root["constant_segment"]) and file.plain(place["offsets"])):
            return file.content(root["constants"][index]["data"])
        offsets = numbers_in(file, place["offsets"], "<u8")
        start = offsets[index]
    except (IndexError, TypeError):
        raise InputError("it is damaged: a constant's data is missing", "export it again") from None
    end = min((offset for offset in offsets if offset > start), default=None)
    return program.segment_content(file.field(place, 0, "I"))[start:end].rstrip(b"\0")
