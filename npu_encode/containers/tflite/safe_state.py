"""Edits a compiled `.tflite` model so that TFLite Micro leaves its state alone, and lists that state only once."""

from typing import Any

from npu_encode.containers.tflite.builder import builtin_options, new_operator
from npu_encode.containers.tflite.editor import Editor, signature_ports
from npu_encode.containers.tflite.micro_planner import has_arena_plan
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import indices, tensor_info
from npu_encode.containers.tflite.state import exposed_state
from npu_encode.npu.liveness import Spans


def with_safe_state(model: TfliteModel) -> TfliteModel:
    """Returns the model with its state out of the planner's reach, and without the state outputs that nothing reads.

    It returns its argument if there is nothing to do.
    """
    if model.has_fixed_plan or not has_arena_plan(model):
        return model
    if any(unread := _unread_state_outputs(model)):
        editor = Editor(model)
        for number, tensors in enumerate(unread):
            editor.drop(number, tensors)
        # Packing the file anew may cost more than a few tensors take.
        model = min(model, editor.result(), key=lambda each: len(each.data))
    if spans := exposed_state(model):
        editor = Editor(model)
        for number, tensors in enumerate(_unread_state_outputs(model)):
            editor.drop(number, tensors)
        _hold(editor, spans)
        model = editor.result()
    return model


def _unread_state_outputs(model: TfliteModel) -> list[set[int]]:
    """By subgraph. Vela lists a variable among an NPU operator's outputs each time that the stream writes it."""
    found: list[set[int]] = [set() for _ in model.model.subgraphs]
    for site in model.sites.values():
        graph, plan = model.model.subgraphs[site.subgraph], model.arena_plan[site.subgraph]
        operator, read = graph.operators[site.operator], _read_tensors(model.model, site.subgraph)
        variables = [t for t in indices(operator.inputs) if t >= 0 and graph.tensors[t].isVariable and plan[t] >= 0]
        for tensor in indices(operator.outputs):
            is_unread = graph.tensors[tensor].isVariable and tensor not in read
            if is_unread and any(_is_part_of(graph, plan, tensor, variable) for variable in variables):
                found[site.subgraph].add(tensor)
    return found


def _read_tensors(model: Any, number: int) -> set[int]:
    graph = model.subgraphs[number]
    read = {
        *indices(graph.inputs),
        *indices(graph.outputs),
        *(each.tensorIndex for each in signature_ports(model, number)),
    }
    for operator in graph.operators:
        read.update(indices(operator.inputs), indices(operator.intermediates))
    return read


def _is_part_of(graph: Any, plan: list[int], tensor: int, variable: int) -> bool:
    """TFLite Micro fills each variable with its zero point at the start, so both must agree on that too."""
    part, whole = tensor_info(graph.tensors[tensor]), tensor_info(graph.tensors[variable])
    is_inside = plan[variable] <= plan[tensor] and plan[tensor] + part.size_bytes <= plan[variable] + whole.size_bytes
    return is_inside and (part.dtype, part.zero_point) == (whole.dtype, whole.zero_point)


def _hold(editor: Editor, spans: Spans) -> None:
    """Ends the main subgraph with a RESHAPE of each span onto itself, which copies nothing.

    No operator writes its input, so the planner holds that to be alive throughout. Nothing less will do: kernels count
    their operands, firmware counts the model's outputs, and Vela emits no NPU operator without work.
    """
    for start, end in spans:
        given, held = (editor.add_bytes(0, f"state_{start}{suffix}", start, end - start) for suffix in ("", "_held"))
        options = builtin_options("ReshapeOptions", newShape=[end - start])
        editor.model.subgraphs[0].operators.append(new_operator(editor.code_of("RESHAPE"), [given], [held], options))
