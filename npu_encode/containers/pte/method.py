"""The instructions, the ports and the state of an ExecuTorch program's methods."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from npu_encode import limits
from npu_encode.containers.container import NpuCall
from npu_encode.containers.flatbuffer import Table
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.pte.values import TensorValue, ValueList, numbers_in, read_value
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import CannotFollowError, InputError

_INSTRUCTIONS = {3: "a move", 4: "a jump"}
_KERNEL, _DELEGATE, _FREE = 1, 2, 5
_SHARED_BUFFER = 2  # where ExecuTorch's `share_mutable_buffers` puts the state of all methods


class Instruction(NamedTuple):
    name: str  # of an operator, or what else it is
    operands: list[int]  # indices of values
    results: list[int]  # of tensors
    call: NpuCall | None = None


@dataclass(frozen=True)
class Method:
    name: str
    values: list[Any]
    inputs: list[int]
    outputs: list[int]
    instructions: list[Instruction]  # none in a method that only returns constants
    calls: list[NpuCall]  # each of its Ethos-U delegates once, in the order in which they run
    buffer_bytes: list[int]
    plan: Table

    @property
    def computes(self) -> bool:
        return bool(self.instructions or self.calls)

    def storage(self, index: int) -> object:
        """Tensors have the same one if they start at the same byte, as a view and its source do."""
        return getattr(self.values[index], "place", None) or index

    @cached_property
    def state(self) -> list[int]:
        """Its mutable buffers: tensors that are no constants, and that it reads before anything writes them."""
        written, found = set(map(self.storage, self.inputs)), dict[object, int]()
        for each in (*self.instructions, Instruction("return", self.outputs, [])):
            for index in _listed(self.values, each.operands):
                value = self.values[index]
                is_mutable = isinstance(value, TensorValue) and (value.place or not value.has_data)
                if is_mutable and value.size_bytes and self.storage(index) not in written:
                    found.setdefault(self.storage(index), index)
            written.update(map(self.storage, each.results))
        return sorted(found.values())

    @property
    def state_bytes(self) -> int:
        return sum(self.values[index].size_bytes for index in self.state)

    @property
    def unset_state(self) -> list[int]:
        """By default ExecuTorch stores no first values, so a buffer starts as whatever its memory held."""
        return [index for index in self.state if not self.values[index].has_data]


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


def shared_buffer_bytes(model: PteModel) -> dict[int, int]:
    """Finds the planned buffer that holds only state and is alike in all methods, if there is one."""
    methods = [each for each in methods_of(model) if each.computes]
    sizes = {tuple(each.buffer_bytes[_SHARED_BUFFER:]) for each in methods}
    for method in methods:
        places = {each.place for each in method.values if isinstance(each, TensorValue) and each.place}
        if {each for each in places if each.buffer == _SHARED_BUFFER} - set(map(method.storage, method.state)):
            return {}
    if len(sizes) > 1 or len(last := sizes.pop()) != 1 or last[0] < 0:
        return {}
    limits.TENSOR_BYTES.check(last[0])
    return {_SHARED_BUFFER: last[0]}


def port_infos(model: PteModel, method: Method) -> tuple[list[TensorInfo], list[TensorInfo]]:
    """Where `QuantizeInputs` or `QuantizeOutputs` made a port an integer, small methods return its quantisation."""
    constants = {each.name: each.values[each.outputs[0]] for each in methods_of(model) if each.outputs}

    def info(role: str, number: int, index: int) -> TensorInfo:
        if not isinstance(value := method.values[index], TensorValue) or min(value.shape, default=0) < 0:
            raise CannotFollowError(f"its {role} {number} is no plain tensor")
        limits.TENSOR_BYTES.check(value.size_bytes)
        plain = TensorInfo(f"{role}_{number}", value.shape, value.dtype)
        for prefix in (f"{method.name}_", "") if method.name == "forward" else (f"{method.name}_",):
            scale, zero_point = (constants.get(f"{prefix}{role}{number}_{key}") for key in ("scale", "zp"))
            if value.dtype.kind in "iu" and isinstance(scale, float) and scale > 0 and isinstance(zero_point, int):
                return plain._replace(scale=scale, zero_point=zero_point)
        return plain

    return (
        [info("input", *each) for each in enumerate(method.inputs)],
        [info("output", *each) for each in enumerate(method.outputs)],
    )


def _listed(values: Sequence[Any], indices: Sequence[int]) -> list[int]:
    """Replaces each list by its items."""
    lists = (values[index].indices if isinstance(values[index], ValueList) else [index] for index in indices)
    return [index for each in lists for index in each if index >= 0]


def _method(model: PteModel, plan: Table) -> Method:
    file = model.file.flatbuffer
    calls = {delegate.place: call for call, delegate in model.delegates.items()}
    values = [read_value(file, table) for table in plan["values"] or ()]

    def checked(indices: list[int], lowest: int = 0) -> list[int]:
        if not all(lowest <= index < len(values) for index in indices):
            raise InputError("its instructions refer to a value that it does not have", "export it again")
        return indices

    def instruction(kind: int, own: Table) -> Instruction:
        if kind not in (_KERNEL, _DELEGATE):
            return Instruction(_INSTRUCTIONS.get(kind, "an unknown instruction"), [], [])
        table = plan["operators" if kind == _KERNEL else "delegates"][file.field(own, 0, "I")]
        name = file.content(table["first" if kind == _KERNEL else "id"]).decode(errors="replace")
        arguments = checked(numbers_in(file, own["args"]))
        if kind == _DELEGATE and (place := model.file.place_of(table)):
            count = len(arguments) - model.delegates[calls[place[0]]].blocks.number("outputs")
            return Instruction(name, arguments[:count], arguments[count:], calls[place[0]])
        # A kernel's last argument is what it returns. Those before may name the same tensors, as its `out`.
        operands, results = arguments[:-1], _listed(values, arguments[-1:])
        while len(operands) > 1 and (last := _listed(values, operands[-1:])) and set(last) <= set(results):
            operands.pop()
        return Instruction(name, operands, results)

    for each in values:
        if isinstance(each, ValueList) and any(isinstance(values[i], ValueList) for i in checked(each.indices, -1)):
            raise InputError("it is damaged: a list holds a list", "export it again")
    try:
        steps = [step for chain in plan["chains"] or () for step in chain["instructions"] or ()]
        kinds = [file.field(step, 0, "B") for step in steps]
        instructions = [instruction(kind, s["call"]) for kind, s in zip(kinds, steps, strict=True) if kind != _FREE]
        listed = [calls[place[0]] for place in map(model.file.place_of, plan["delegates"] or ()) if place]
    except (AttributeError, IndexError, TypeError):
        raise InputError("its instructions are damaged", "export it again") from None
    return Method(
        file.content(plan["name"]).decode(errors="replace"),
        values,
        checked(numbers_in(file, plan["inputs"])),
        checked(numbers_in(file, plan["outputs"])),
        instructions,
        list(dict.fromkeys([*(each.call for each in instructions if each.call), *listed])),
        numbers_in(file, plan["buffer_sizes"], "<i8"),
        plan,
    )
