"""Has Vela compile a source model, after some edits."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import indices, schema
from npu_encode.errors import InputError, NothingOffloadedError
from npu_encode.graph.editing import EditableModel, Graph
from npu_encode.graph.excerpts import Excerpt
from npu_encode.report.results import CpuOperator
from npu_encode.source.edits import Edits, Remedy, lower
from npu_encode.source.lowerings import LOWERINGS, ON_THE_CPU
from npu_encode.source.lowerings.lowering import Work
from npu_encode.source.repairs import repaired
from npu_encode.source.routines.splicing import spliced
from npu_encode.vela.compiler import VelaResult, run_vela
from npu_encode.vela.options import VelaOptions

Meanwhile = Callable[[], object]  # it is called while Vela works

_FLOATS = (schema.TensorType.FLOAT16, schema.TensorType.FLOAT32, schema.TensorType.FLOAT64)
_KINDS_SHOWN = 8
FASTER_ON_THE_CPU = "it is estimated to be faster there"


class Build(NamedTuple):
    container: Container
    labelled: Container  # what names the ports: a .tflite build, or for the new core's raw file the source
    given: bytes  # the model that Vela was given
    positions: list[int]  # for each operator of its main subgraph, the position of the source's layer
    options: VelaOptions
    vela: VelaResult
    edits: Edits
    applied: list[Remedy]
    kernel_positions: list[int]  # where some kernels are our own: for each, the source's layer or `VELAS`

    @property
    def cpu_operators(self) -> tuple[CpuOperator, ...]:
        return _with_reasons(self.container, self.vela)


def build_with_vela(
    source: Excerpt,
    options: VelaOptions,
    edits: Edits,
    meanwhile: Meanwhile = lambda: None,
    plain: Build | None = None,
) -> Build:
    """Raises `InputError` if Vela fails, or if its file cannot be used.

    `plain` is the build without any edits, which serves again if these change nothing.
    """
    model = source.editable()
    work, applied = lower(model, LOWERINGS, edits, options)
    if plain and not applied:
        return plain._replace(edits=edits)
    if applied and edits.whole_inputs and not source.sites and options.allows_routines:
        _hold_inputs(model.main, edits.whole_inputs, work)
    given = model.serialise() if applied else source.model.data
    build = built(source.model, given, work, edits, applied, meanwhile)
    if build.container.calls and build.container.calls[0].payload.separate_io and _has_variable_tensors(model):
        # State that Vela misplaced is refused as the streams are read, with its remedy.
        _ = [call.stream for call in build.container.calls]
    moved = {each.site: each.cause for each in applied if each.lowering == ON_THE_CPU}
    for layer in (each for each in model.layers() if each.site in moved):
        reason = "Vela gets it wrong, or nothing can check it" if moved[layer.site] else FASTER_ON_THE_CPU
        build.vela.cpu_reasons.update(dict.fromkeys(layer.output_names, reason))
    return build._replace(positions=[layer.position for layer in model.main.layers])


def _hold_inputs(graph: Graph, positions: Sequence[int], work: Work) -> None:
    """Ends the graph with a routine without kernels, which reads those inputs and leaves no trace in the result."""
    tensors = dict.fromkeys([*(graph.inputs[each] for each in positions), *graph.outputs])
    routine = work.routine(graph.layers[-1], list(filter(graph.is_feature_map, tensors)), [])
    routine.temporary(1)
    graph.outputs += routine.layer.outputs
    graph.layers.append(graph.layers.pop(-2))


def built(
    source: Container, given: bytes, work: Work, edits: Edits, applied: list[Remedy], meanwhile: Meanwhile
) -> Build:
    """Runs Vela on `given`, which is the source after its edits, and finishes the result."""
    options = work.options
    # The old core's raw file drops CPU operators without a word, and orders its ports in its own way.
    twin = _twin(source, given, options) if options.writes_raw and options.uses_old_core else None
    result = run_vela(given, options, meanwhile)
    container, labelled = open_model(result.model), source
    container, kernel_positions = spliced(container, work.routines, options) if work.routines else (container, [])
    for lowering, finish in work.finishes.items():
        container, unfinished = finish(container), container
        applied = [each for each in applied if each.lowering != lowering or container is not unfinished]
    if isinstance(container, TfliteModel):
        container = _with_initialisation_first(container)
    with suppress(InputError):  # the check finds what is left, and its layer may have a way around that
        container = repaired(container)
    if isinstance(container, TfliteModel):
        labelled = container
    elif twin or (len(container.inputs), len(container.outputs)) != (len(source.inputs), len(source.outputs)):
        labelled = twin or _twin(source, given, options)
    return Build(container, labelled, given, [], options, result, edits, applied, kernel_positions)


def _has_variable_tensors(model: EditableModel) -> bool:
    return any(tensor.isVariable for graph in model.graphs for tensor in graph.tensors)


def _with_initialisation_first(build: TfliteModel) -> TfliteModel:
    """Vela orders operators by their tensors. CALL_ONCE has none, so it can land behind a read of what it sets up."""
    if all(kind != "CALL_ONCE" for kind, _ in build.cpu_operators):
        return build
    model = EditableModel(build)
    layers = sorted(model.main.layers, key=lambda layer: layer.kind != "CALL_ONCE")
    if layers == model.main.layers:
        return build
    model.main.layers = layers
    return TfliteModel(model.serialise())


def _twin(source: Container, given: bytes, options: VelaOptions) -> TfliteModel:
    """Returns the same build as a .tflite file, which has the names that a raw file lacks."""
    result = run_vela(given, options.for_tflite())
    twin = TfliteModel(result.model)
    if not twin.calls:
        raise nothing_offloaded(source, _with_reasons(twin, result))
    if twin.cpu_operators or len(twin.calls) > 1:
        left = _listed(_with_reasons(twin, result)) or "a second NPU operator"
        raise InputError(
            f"a raw file holds only one NPU operator, but this model needs more ({left})", "write a .tflite"
        )
    return twin


def _with_reasons(container: Container, result: VelaResult) -> tuple[CpuOperator, ...]:
    return tuple(
        CpuOperator(
            kind, ", ".join(outputs), next(filter(None, map(result.cpu_reasons.get, outputs)), "Vela gave no reason")
        )
        for kind, outputs in container.cpu_operators
    )


def _listed(operators: tuple[CpuOperator, ...]) -> str:
    reasons = {operator.kind: operator.reason for operator in operators}
    shown = [f"{kind}: {reason}" for kind, reason in list(reasons.items())[:_KINDS_SHOWN]]
    return ", ".join(shown + [f"{len(reasons) - len(shown)} more kinds"] * (len(reasons) > len(shown)))


def nothing_offloaded(source: Container, operators: tuple[CpuOperator, ...]) -> NothingOffloadedError:
    has_floats = not isinstance(source, TfliteModel) or any(
        source.model.subgraphs[subgraph].tensors[tensor].type in _FLOATS
        for subgraph, _, operator in source.operators()
        for tensor in indices(operator.inputs) + indices(operator.outputs)
        if tensor >= 0
    )
    remedy = (
        "quantise weights and activations to int8 or int16"
        if has_floats
        else "the NPU runs none of the operators, so use the model on the CPU as it is"
    )
    reason = _listed(operators) or "the model computes nothing"
    error = NothingOffloadedError(f"Vela put no operator on the NPU ({reason})", remedy)
    error.reason = reason
    return error
