"""Constants that stay in the arena. A CALL_ONCE subgraph copies them there, as Vela's does with U85's variables."""

import copy
from dataclasses import replace
from typing import NamedTuple

from npu_encode.containers.container import Container, NpuCall
from npu_encode.containers.tflite.builder import builtin_options, new_operator
from npu_encode.containers.tflite.editor import Editor
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.safe_state import with_safe_state
from npu_encode.containers.tflite.schema import OWN_INPUTS, indices, schema
from npu_encode.npu.addressing import accesses
from npu_encode.npu.memory import ARENA_REGION, Address, Space
from npu_encode.npu.operations import Copy
from npu_encode.npu.program import Program, relocated
from npu_encode.npu.stream import assemble


class Residents(NamedTuple):
    call: NpuCall  # that runs once
    copy: Copy  # its only operation

    @property
    def span(self) -> tuple[int, int]:
        return self.copy.destination.offset, self.copy.destination.offset + self.copy.length


def obstacle_to_residents(model: Container) -> str | None:
    """Says why a model cannot keep constants between inferences."""
    if not isinstance(model, TfliteModel):
        return f"the runtime of a {model.format} file lends its scratch memory for one inference only"
    if model.has_fixed_plan:
        return "its operators are fixed in source code"
    if model.has_dedicated_sram:
        return "a dedicated SRAM belongs to the driver, which lets other models use it"
    if not model.calls or not model.host_steps(model.calls[0]):
        return "the arena is not known for the whole inference, as with control flow or --separate-io-regions"
    return None


def residents_of(model: Container) -> Residents | None:
    """A variable's first value is copied in the same way, but the variable is written later."""
    if not isinstance(model, TfliteModel) or not model.calls or not model.model.subgraphs[0].operators:
        return None
    call, first = model.calls[-1], model.model.subgraphs[0].operators[0]
    if model.sites[call].subgraph != getattr(first.builtinOptions, "initSubgraphIndex", None):
        return None
    [load, *others] = call.stream.operations or [None]
    if others or type(load) is not Copy or load.rows or load.source.buffer.space is not Space.CONSTANT:
        return None
    start, end = (found := Residents(call, load)).span
    written = (
        each for other in model.calls[:-1] for op in other.stream.operations for each in accesses(op) if each.writes
    )
    is_kept = not any(
        each.buffer.region == ARENA_REGION and each.extent.offset < end and start < each.extent.end for each in written
    )
    return found if is_kept and load.destination.buffer.region == ARENA_REGION else None


def programs_in_flash(model: Container) -> list[Program]:
    """Returns the programs, as if they read each resident constant where it is stored."""
    programs, residents = model.programs(), residents_of(model)
    if not residents:
        return programs
    (start, end), source = residents.span, residents.copy.source

    def moved(address: Address) -> Address:
        is_resident = address.buffer.region == ARENA_REGION and start <= address.offset < end
        return source.plus(address.offset - start) if is_resident else address

    own = (replace(each, operations=tuple(relocated(op, moved) for op in each.operations)) for each in programs[:-1])
    return [*own, programs[-1]]


def with_first_copy_once(model: TfliteModel) -> TfliteModel:
    """Moves the copy that an inference begins with into a subgraph that runs only before the first."""
    call, editor = model.calls[0], Editor(model)
    program, main = call.stream.program(), editor.model.subgraphs[0]
    load, *rest = program.operations
    assert isinstance(load, Copy)
    payloads = (
        call.payload.with_commands(assemble(replace(program, operations=tuple(own)), call.stream.stop_mask).commands)
        for own in (rest, [load])
    )
    operator = main.operators[model.sites[call].operator]
    operands, graph = indices(operator.inputs)[:OWN_INPUTS], schema.SubGraphT()
    own = list(dict.fromkeys(operands))
    graph.name, graph.inputs, graph.outputs = "residents", [], []
    graph.tensors = [copy.deepcopy(main.tensors[each]) for each in own]
    graph.tensors[0].buffer = editor.new_buffer()
    editor.add_subgraph(graph, [model.arena_plan[0][each] for each in own])
    for tensor, payload in zip((main.tensors[own[0]], graph.tensors[0]), payloads, strict=True):
        editor.contents[tensor.buffer], tensor.shape, tensor.shapeSignature = payload, [len(payload)], None
    number = len(editor.model.subgraphs) - 1
    graph.operators = [copy.deepcopy(operator)]
    graph.operators[0].inputs, graph.operators[0].intermediates = list(map(own.index, operands)), None
    graph.operators[0].outputs = [editor.add_bytes(number, "residents", load.destination.offset, load.length)]
    options = builtin_options("CallOnceOptions", initSubgraphIndex=number)
    main.operators.insert(0, new_operator(editor.code_of("CALL_ONCE"), [], [], options))
    return with_safe_state(editor.result())
