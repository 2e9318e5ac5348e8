"""The values and instructions of an ExecuTorch program's methods."""

import struct
from typing import Any, NamedTuple

import numpy as np

from npu_encode.containers.container import NpuCall
from npu_encode.containers.flatbuffer import Table, Vector
from npu_encode.containers.pte.model import PteModel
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
_INT, _BOOL, _DOUBLE, _TENSOR = 2, 3, 4, 5
_INSTRUCTIONS = {3: "a move", 4: "a jump"}
_KERNEL, _DELEGATE, _FREE = 1, 2, 5


class TensorValue(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    order: tuple[int, ...]  # of its axes in memory


class Instruction(NamedTuple):
    name: str  # of an operator, or what else it is
    arguments: list[int]  # indices of values
    call: NpuCall | None = None


class Method(NamedTuple):
    name: str
    values: list[Any]  # a `TensorValue`, a number, or None for anything else
    inputs: list[int]
    outputs: list[int]
    instructions: list[Instruction]  # none in a method that only returns constants
    calls: list[NpuCall]  # each of its Ethos-U delegates once, in the order in which they run
    plan: Table

    @property
    def computes(self) -> bool:
        return bool(self.instructions or self.calls)


def methods_of(model: PteModel) -> list[Method]:
    """Reads all methods. The first is the one that runs by default: `forward`, or else the first that computes."""
    methods = [_method(model, plan) for plan in model.file.root["plans"]]
    if len({each.name for each in methods}) < len(methods):
        raise InputError("two of its methods have the same name", "export it again")
    return sorted(methods, key=lambda each: (not each.computes, each.name != "forward"))


def method_named(model: PteModel, name: str | None) -> Method:
    """Finds a method that computes, or without a name the default one."""
    methods = {each.name: each for each in methods_of(model) if each.computes}
    if name is None:
        return next(iter(methods.values()))
    if name not in methods:
        raise InputError(f"it has no method {name!r} with instructions", f"give {' or '.join(map(repr, methods))}")
    return methods[name]


def _method(model: PteModel, plan: Table) -> Method:
    file = model.file.flatbuffer
    calls = {delegate.place: call for call, delegate in model.delegates.items()}

    def integers(vector: Vector | None) -> list[int]:
        return np.frombuffer(file.data, "<i4", vector.length, vector.start).tolist() if vector else []

    def value(table: Table) -> Any:
        kind, own = file.field(table, 0, "B"), table["value"]
        if kind == _TENSOR and own and (dtype := _DTYPES.get(file.field(own, 0, "b"))):
            shape = tuple(integers(own["sizes"]))
            return TensorValue(shape, np.dtype(dtype), tuple(file.content(own["dim_order"]) or range(len(shape))))
        if kind == _DOUBLE and own:
            return struct.unpack("<d", struct.pack("<q", file.field(own, 0, "q")))[0]
        return file.field(own, 0, "q" if kind == _INT else "B") if kind in (_INT, _BOOL) and own else None

    def instruction(kind: int, own: Table) -> Instruction:
        if kind not in (_KERNEL, _DELEGATE):
            return Instruction(_INSTRUCTIONS.get(kind, "an unknown instruction"), [])
        table = plan["operators" if kind == _KERNEL else "delegates"][file.field(own, 0, "I")]
        name = file.content(table["first" if kind == _KERNEL else "id"]).decode(errors="replace")
        place = model.file.place_of(table) if kind == _DELEGATE else None
        return Instruction(name, integers(own["args"]), calls[place[0]] if place else None)

    try:
        steps = [step for chain in plan["chains"] or () for step in chain["instructions"] or ()]
        kinds = [file.field(step, 0, "B") for step in steps]
        instructions = [instruction(kind, s["call"]) for kind, s in zip(kinds, steps, strict=True) if kind != _FREE]
        listed = [calls[place[0]] for place in map(model.file.place_of, plan["delegates"] or ()) if place]
        method = Method(
            file.content(plan["name"]).decode(errors="replace"),
            [value(table) for table in plan["values"] or ()],
            integers(plan["inputs"]),
            integers(plan["outputs"]),
            instructions,
            list(dict.fromkeys([*(each.call for each in instructions if each.call), *listed])),
            plan,
        )
    except (AttributeError, IndexError, TypeError):
        raise InputError("its instructions are damaged", "export it again") from None
    used = [*method.inputs, *method.outputs, *(index for each in instructions for index in each.arguments)]
    if not all(0 <= index < len(method.values) for index in used):
        raise InputError("its instructions refer to a value that it does not have", "export it again")
    return method
