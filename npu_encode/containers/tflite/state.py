"""Where a compiled `.tflite` model keeps state in its arena, and whether TFLite Micro's planner can reach it."""

from collections.abc import Iterator

from npu_encode.containers.hidden_tensors import merged, overlaps
from npu_encode.containers.tflite.micro_planner import has_arena_plan, loans
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import OWN_INPUTS, indices, operator_kind, tensor_bytes
from npu_encode.npu.liveness import Spans


def state_spans(model: TfliteModel) -> Spans:
    """Returns the parts of the arena's plan that one inference leaves for the next."""
    tensors = [
        (number, index)
        for number, graph in enumerate(model.model.subgraphs)
        for index, tensor in enumerate(graph.tensors or ())
        if tensor.isVariable
    ]
    spans = []
    if has_arena_plan(model):
        tensors += _resources_of_the_npu(model)
        spans += _initialised_and_read(model)
    for number, index in tensors:
        if (offset := model.arena_plan[number][index]) >= 0:
            spans.append((offset, offset + tensor_bytes(model.model.subgraphs[number].tensors[index])))
    return merged(spans)


def exposed_state(model: TfliteModel) -> Spans:
    """Returns the state that the planner takes for free while it has a buffer to place.

    The buffer's size does not count: it depends on the firmware's kernels, and the gaps change as tensors move.
    """
    gaps = merged([gap for loan in loans(model) for gap in loan.gaps])
    return [span for span in state_spans(model) if overlaps([span], gaps)] if gaps else []


def _resources_of_the_npu(model: TfliteModel) -> Iterator[tuple[int, int]]:
    """Finds the resource variables that Ethos-U85 keeps in the arena: operands that their subgraph does not produce.

    The file does not mark them as variables, so only its initialising subgraph gives them a first value.
    """
    sites = set(model.sites.values())
    for number, graph in enumerate(model.model.subgraphs):
        produced = set(indices(graph.inputs))
        for position, operator in enumerate(graph.operators or ()):
            if (number, position) in sites:
                yield from ((number, t) for t in indices(operator.inputs)[OWN_INPUTS:] if t not in produced)
            produced.update(indices(operator.outputs))


def _initialised_and_read(model: TfliteModel) -> Spans:
    """Finds what an initialising subgraph leaves for the streams, whether or not their operators list it."""
    initialisers = {
        getattr(operator.builtinOptions, "initSubgraphIndex", None)
        for _, _, operator in model.operators()
        if operator_kind(model.model, operator) == "CALL_ONCE"
    }
    left = []
    for site in model.sites.values():
        if site.subgraph in initialisers:
            graph, plan = model.model.subgraphs[site.subgraph], model.arena_plan[site.subgraph]
            outputs = [tensor for tensor in indices(graph.operators[site.operator].outputs) if plan[tensor] >= 0]
            left += [(plan[tensor], plan[tensor] + tensor_bytes(graph.tensors[tensor])) for tensor in outputs]
    return [span for span in left if overlaps([span], model.carried_spans)]
