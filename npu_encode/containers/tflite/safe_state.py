"""Edits a compiled `.tflite` model so that TFLite Micro leaves its state alone, and lists that state only once."""

from typing import Any

import numpy as np

from npu_encode.containers.tflite.builder import builtin_options, new_operator, new_tensor, operator_code, pack_model
from npu_encode.containers.tflite.micro_planner import has_arena_plan
from npu_encode.containers.tflite.model import PLAN, TfliteModel
from npu_encode.containers.tflite.schema import indices, schema, tensor_info
from npu_encode.containers.tflite.state import exposed_state
from npu_encode.npu.liveness import Spans


def with_safe_state(model: TfliteModel) -> TfliteModel:
    """Returns the model with its state out of the planner's reach, and without the state outputs that nothing reads.

    It returns its argument if there is nothing to do.
    """
    if model.has_fixed_plan or not has_arena_plan(model):
        return model
    if any(unread := _unread_state_outputs(model)):
        editor = _Editor(model)
        for number, tensors in enumerate(unread):
            editor.drop(number, tensors)
        # Packing the file anew may cost more than a few tensors take.
        model = min(model, editor.result(), key=lambda each: len(each.data))
    if spans := exposed_state(model):
        editor = _Editor(model)
        for number, tensors in enumerate(_unread_state_outputs(model)):
            editor.drop(number, tensors)
        editor.hold(spans)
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
    read = {*indices(graph.inputs), *indices(graph.outputs), *(each.tensorIndex for each in _ports(model, number))}
    for operator in graph.operators:
        read.update(indices(operator.inputs), indices(operator.intermediates))
    return read


def _ports(model: Any, number: int) -> list[Any]:
    signatures = [each for each in model.signatureDefs or () if each.subgraphIndex == number]
    return [port for each in signatures for port in (*(each.inputs or ()), *(each.outputs or ()))]


def _is_part_of(graph: Any, plan: list[int], tensor: int, variable: int) -> bool:
    """TFLite Micro fills each variable with its zero point at the start, so both must agree on that too."""
    part, whole = tensor_info(graph.tensors[tensor]), tensor_info(graph.tensors[variable])
    is_inside = plan[variable] <= plan[tensor] and plan[tensor] + part.size_bytes <= plan[variable] + whole.size_bytes
    return is_inside and (part.dtype, part.zero_point) == (whole.dtype, whole.zero_point)


class _Editor:
    """A copy of a model, whose plan follows its tensors."""

    def __init__(self, original: TfliteModel) -> None:
        self._original = original
        self._model = schema.ModelT.InitFromPackedBuf(original.data, 0)
        self._plan = [list(plan) for plan in original.arena_plan]

    def drop(self, number: int, tensors: set[int]) -> None:
        graph = self._model.subgraphs[number]
        kept = [index for index in range(len(graph.tensors or ())) if index not in tensors]
        new_index = {old: new for new, old in enumerate(kept)} | {-1: -1}

        def renumbered(vector: Any) -> list[int] | None:
            return None if vector is None else [new_index[old] for old in indices(vector) if old in new_index]

        graph.tensors = [graph.tensors[index] for index in kept]
        self._plan[number] = [self._plan[number][index] for index in kept]
        for each in (graph, *(graph.operators or ())):
            each.inputs, each.outputs = renumbered(each.inputs), renumbered(each.outputs)
        for operator in graph.operators or ():
            operator.intermediates = renumbered(operator.intermediates)
        for port in _ports(self._model, number):
            port.tensorIndex = new_index.get(port.tensorIndex, port.tensorIndex)

    def hold(self, spans: Spans) -> None:
        """Ends the main subgraph with a RESHAPE of each span onto itself, which copies nothing.

        No operator writes its input, so the planner holds that to be alive throughout. Nothing less will do: kernels
        count their operands, firmware counts the model's outputs, and Vela emits no NPU operator without work.
        """
        graph, codes = self._model.subgraphs[0], self._model.operatorCodes
        kinds = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in codes]
        if schema.BuiltinOperator.RESHAPE not in kinds:
            kinds.append(schema.BuiltinOperator.RESHAPE)
            codes.append(operator_code("RESHAPE"))
        for start, end in spans:
            first = len(graph.tensors)
            for name in (f"state_{start}", f"state_{start}_held"):
                graph.tensors.append(new_tensor(name, [end - start], "int8", None, 0, 0))
                graph.tensors[-1].buffer = self._empty_buffer()
                self._plan[0].append(start)
            options = builtin_options("ReshapeOptions", newShape=[end - start])
            code = kinds.index(schema.BuiltinOperator.RESHAPE)
            graph.operators.append(new_operator(code, [first], [first + 1], options))

    def _empty_buffer(self) -> int:
        """That is the first, by TFLite's convention, which Vela's old core does not keep."""
        count = len(self._original.model.buffers)
        return next((index for index in range(count) if not self._original.buffer_content(index)), count)

    def result(self) -> TfliteModel:
        original = self._original
        contents = [original.buffer_content(index) for index in range(len(original.model.buffers))]
        if self._empty_buffer() == len(contents):
            contents.append(b"")
        offsets = [offset for plan in self._plan for offset in plan]
        for entry in self._model.metadata:
            if entry.name == PLAN:  # its version and its count of subgraphs stay
                contents[entry.buffer] = (
                    contents[entry.buffer][:8] + np.array([len(offsets), *offsets], "<i4").tobytes()
                )
        edited = TfliteModel(pack_model(self._model, contents) + original.appended_archive)
        edited.envelope = original.envelope
        return edited
