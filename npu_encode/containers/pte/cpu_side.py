"""All of a method but the insides of its Ethos-U delegates, in a form that can be compared between programs."""

from collections.abc import Mapping
from typing import NamedTuple

from npu_encode.containers.flatbuffer import Table
from npu_encode.containers.pte.blocks import UNUSED
from npu_encode.containers.pte.method import Method
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.pte.values import DATA_INDEX, TENSOR, data_of, external_name


class CpuSide(NamedTuple):
    """Methods with equal ones compute the same if their delegates do, unless some constants are `absent`."""

    code: object
    values: list[object]  # with the data of constants
    delegates: list[object]
    absent: list[str]  # the names of those that lie in a `.ptd` which is not at hand


def cpu_side(model: PteModel, method: Method) -> CpuSide:
    file, named = model.file.flatbuffer, model.named_data
    values, absent = [], []
    for value in method.plan["values"] or ():
        if file.field(value, 0, "B") != TENSOR or not (tensor := value["value"]):
            values.append(file.plain(value))
            continue
        data = data_of(model.file, tensor, named)
        if data is None and (key := external_name(file, tensor)) is not None:
            absent.append(key.decode(errors="replace"))
        fields, children = file.plain(tensor)
        fields.pop(DATA_INDEX, None)  # where the data is stored does not matter
        values.append((fields, children, data))
    delegates = [_delegate(model, method, table, named) for table in method.plan["delegates"] or ()]
    return CpuSide(file.plain(method.plan, without=("values", "delegates", "stack_trace")), values, delegates, absent)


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
