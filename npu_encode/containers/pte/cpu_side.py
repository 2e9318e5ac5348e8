"""All of a method but the insides of its Ethos-U delegates, in a form that can be compared between programs."""

import struct
from collections.abc import Mapping
from typing import NamedTuple

from npu_encode.containers.flatbuffer import Table
from npu_encode.containers.pte.blocks import UNUSED
from npu_encode.containers.pte.method import Method
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.pte.program import ProgramFile
from npu_encode.errors import InputError

_TENSOR, _EXTERNAL = 5, 1  # a value's kind, and a tensor's location
_DATA_INDEX, _MUTABLE_SEGMENT, _LOCATION = 5, 0, 2  # slots


class CpuSide(NamedTuple):
    """Methods with equal ones compute the same if their delegates do, unless some constants are `absent`."""

    code: object
    values: list[object]  # with the data of constants
    delegates: list[object]
    absent: list[str]  # the names of those that lie in a `.ptd` which is not at hand


def cpu_side(model: PteModel, method: Method, external: Mapping[bytes, bytes]) -> CpuSide:
    """`external` is what the program's `.ptd` files hold, by key."""
    program, file = model.file, model.file.flatbuffer
    named = dict(external)
    for entry in program.root["named_data"] or ():
        named[file.content(entry["key"])] = program.segment_content(file.field(entry, 1, "I"))
    values, absent = [], []
    for value in method.plan["values"] or ():
        if file.field(value, 0, "B") != _TENSOR or not (tensor := value["value"]):
            values.append(file.plain(value))
            continue
        if tensor["extra"] and file.field(tensor["extra"], _LOCATION, "b") == _EXTERNAL:
            data = named.get(key := file.content(tensor["extra"]["name"]))
            if data is None:
                absent.append(key.decode(errors="replace"))
        else:
            data = _stored_data(program, tensor)
        fields, children = file.plain(tensor)
        fields.pop(_DATA_INDEX, None)  # where the data is stored does not matter
        values.append((fields, children, data))
    delegates = [_delegate(model, method, table, named) for table in method.plan["delegates"] or ()]
    return CpuSide(file.plain(method.plan, without=("values", "delegates", "stack_trace")), values, delegates, absent)


def _stored_data(program: ProgramFile, tensor: Table) -> bytes | None:
    """Returns a constant's bytes, or those that a mutable buffer starts with, up to where the next one's begin."""
    file, root = program.flatbuffer, program.root
    if not (index := file.field(tensor, _DATA_INDEX, "I")):
        return None
    try:
        if tensor["allocation"]:
            place = root["mutable_segments"][
                file.field(tensor["extra"], _MUTABLE_SEGMENT, "Q") if tensor["extra"] else 0
            ]
        elif not ((place := root["constant_segment"]) and file.plain(place["offsets"])):
            return file.content(root["constants"][index]["data"])
        offsets = [offset for (offset,) in struct.iter_unpack("<Q", file.plain(place["offsets"]))]
        start = offsets[index]
    except (IndexError, TypeError):
        raise InputError("it is damaged: a constant's data is missing", "export it again") from None
    end = min((offset for offset in offsets if offset > start), default=None)
    return program.segment_content(file.field(place, 0, "I"))[start:end].rstrip(b"\0")


def _delegate(model: PteModel, method: Method, table: Table, named: Mapping[bytes, bytes]) -> object:
    """Of one of ours, only how the runtime copies its ports counts. Another backend's must be the same throughout."""
    if place := model.file.place_of(table):
        [call] = (call for call in method.calls if model.delegates[call].place == place[0])
        sides = map(model.delegates[call].blocks.ports, ("inputs", "outputs"))
        ports = [[(port.shape, port.element_bytes, port.offset == UNUSED) for port in side] for side in sides]
        return method.calls.index(call), ports
    data = model.file.data_of(table)
    used = {key: content for key, content in named.items() if key in data}
    return model.file.flatbuffer.plain(table, without=("processed",)), data, used
