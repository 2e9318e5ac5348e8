"""What firmware must do to run a compiled model without an interpreter."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from npu_encode.containers.container import Container, NpuCall
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import called_subgraphs, indices, operator_kind, tensor_info
from npu_encode.errors import InputError
from npu_encode.npu.memory import ARENA_REGION, FAST_REGION

CACHE_LINE_BYTES = 32  # Cortex-M55's
_INTEGERS = ("int8", "uint8", "int16")
_REMEDY = "compile it to a .tflite file and run that with TFLite Micro"


class Transfer(NamedTuple):
    """Moves an input of the model into the arena, or an output out of it."""

    is_input: bool
    port: int  # which of the model's inputs or outputs
    offset: int  # in the arena
    stored: TensorInfo  # as the arena holds it
    converts: bool = False  # whether the caller's side is float32 and the arena's is quantised


class State(NamedTuple):
    """A variable, which keeps its place in the arena from one inference to the next."""

    offset: int
    size_bytes: int
    initial_byte: int


@dataclass(frozen=True)
class InferencePlan:
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    steps: list[Transfer | NpuCall]
    state: list[State]
    arena_bytes: int
    fast_bytes: int  # 0 unless the NPU has a dedicated SRAM
    setup: list[NpuCall]  # that run once, before the first inference


def whole_lines(size_bytes: int) -> int:
    """Rounds a size up, since invalidating a cache line also discards whatever else shares it."""
    return size_bytes + -size_bytes % CACHE_LINE_BYTES


def plan_inference(container: Container, allows_setup: bool = False) -> InferencePlan:
    """Raises `InputError` for a model that needs more of the CPU than to quantise inputs and dequantise outputs."""
    if not isinstance(container, TfliteModel):
        raise InputError(f"C is generated from .tflite models, not from {container.format}", "pass the .tflite")
    main = container.model.subgraphs[0]
    conversions = {
        position: _conversions(container, operator) for position, operator in enumerate(main.operators or ())
    }
    calls = {site.operator: call for call, site in container.sites.items() if site.subgraph == 0}
    setups = _setups(container) if allows_setup else {}
    idle = {site.operator for site in container.holders} if allows_setup else set()
    others = [
        each
        for position, each in enumerate(main.operators or ())
        if position not in {*calls, *setups, *idle} and not conversions[position]
    ]
    if others:
        counts = Counter(operator_kind(container.model, operator) for operator in others)
        listed = ", ".join(kind if count == 1 else f"{count} x {kind}" for kind, count in counts.items())
        raise InputError(f"{listed} would run on the CPU, and no CPU kernels are generated", _REMEDY)
    if any(call.payload.separate_io for call in container.calls):
        raise InputError(
            "the generated C keeps inputs and outputs in the arena", "compile without --separate-io-regions"
        )
    plan = container.arena_plan[0]
    if any(plan[main.operators[position].inputs[2]] for position in calls):
        raise InputError("its arena plan does not say where the NPU's memory starts", _REMEDY)

    def transfer(is_input: bool, port: int, tensor: int, converts: bool = False) -> Transfer:
        info = tensor_info(main.tensors[tensor])
        if plan[tensor] < 0:
            raise InputError(f"its arena plan has no place for {info.name!r}", _REMEDY)
        return Transfer(is_input, port, plan[tensor], info, converts)

    converted = {each[:2] for found in conversions.values() for each in found}
    ports = [(side is main.inputs, *pair) for side in (main.inputs, main.outputs) for pair in enumerate(indices(side))]
    plain = [transfer(*each) for each in ports if each[:2] not in converted]
    steps: list[Transfer | NpuCall] = [each for each in plain if each.is_input]
    # Conversions keep their places among the operators, since the plan reuses memory in that order.
    for position, found in conversions.items():
        steps += [calls[position]] if position in calls else [transfer(*each, converts=True) for each in found]
    steps += [each for each in plain if not each.is_input]
    state = [
        State(plan[number], info.size_bytes, info.zero_point & 0xFF if info.dtype == "int8" else 0)
        for number, tensor in enumerate(main.tensors)
        if tensor.isVariable and plan[number] >= 0 and (info := tensor_info(tensor))
    ]
    ends = [step.offset + step.stored.size_bytes for step in steps if isinstance(step, Transfer)]
    ends += [container.region_bytes(ARENA_REGION), *(each.offset + each.size_bytes for each in state)]
    fast_bytes = container.region_bytes(FAST_REGION) if container.has_dedicated_sram else 0
    setup = [call for own in setups.values() for call in own]
    return InferencePlan(container.inputs, container.outputs, steps, state, whole_lines(max(ends)), fast_bytes, setup)


def _setups(model: TfliteModel) -> dict[int, list[NpuCall]]:
    """Finds, by position, each CALL_ONCE whose subgraph runs on the NPU alone, from the arena's start."""
    found = {}
    for position, operator in enumerate(model.model.subgraphs[0].operators or ()):
        for number in called_subgraphs(operator) if operator_kind(model.model, operator) == "CALL_ONCE" else ():
            operators = model.model.subgraphs[number].operators or ()
            calls = [call for call, site in model.sites.items() if site.subgraph == number]
            if len(calls) == len(operators) and not any(model.arena_plan[number][each.inputs[2]] for each in operators):
                found[position] = calls
    return found


def _conversions(model: TfliteModel, operator: Any) -> list[tuple[bool, int, int]]:
    """Finds the QUANTIZE and DEQUANTIZE operators at the model's inputs and outputs, which the C can run."""
    main, kind = model.model.subgraphs[0], operator_kind(model.model, operator)
    if kind not in ("QUANTIZE", "DEQUANTIZE"):
        return []
    is_input = kind == "QUANTIZE"
    real, stored = (int(operator.inputs[0]), int(operator.outputs[0]))[:: 1 if is_input else -1]
    info = tensor_info(main.tensors[stored])
    if (
        tensor_info(main.tensors[real]).dtype != "float32"
        or info.dtype.name not in _INTEGERS
        or not 0 < info.scale < float("inf")
    ):
        return []
    ports = indices(main.inputs if is_input else main.outputs)
    return [(is_input, port, stored) for port, tensor in enumerate(ports) if tensor == real]
