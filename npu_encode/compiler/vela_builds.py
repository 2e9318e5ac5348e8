"""Has Vela compile a source model, rewritten so that it avoids Vela's faults."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.safe_state import with_safe_state
from npu_encode.containers.tflite.schema import indices, schema
from npu_encode.errors import InputError, NothingOffloadedError
from npu_encode.graph.barriers import add_barrier, feature_maps
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.faults import avoid_known_faults, with_initialisation_first
from npu_encode.graph.purpose import Purpose
from npu_encode.graph.rewrites import Rewrite
from npu_encode.report.results import CpuOperator
from npu_encode.vela.compiler import VelaResult, run_vela
from npu_encode.vela.options import VelaOptions

_FLOATS = (schema.TensorType.FLOAT16, schema.TensorType.FLOAT32, schema.TensorType.FLOAT64)
_KINDS_SHOWN = 8


@dataclass(frozen=True)
class Steering:
    """What is done to a source model before Vela gets it, mostly about the faults that only showed in a build."""

    isolated: frozenset[int] = frozenset()  # the positions of the layers that get barriers before them
    other_core: bool = False
    on_cpu: tuple[str, ...] = ()  # the kinds of layer that the NPU does not get
    tolerated: frozenset[str] = frozenset()  # the kinds of layer whose error is bounded, and not required to be 0
    notes: tuple[str, ...] = ()
    rewrites: tuple[Rewrite, ...] = ()
    purpose: Purpose | None = None  # of the rewrites

    def applied_to(self, options: VelaOptions) -> VelaOptions:
        if self.on_cpu:
            options = replace(options, extra=[*options.extra, f"--ignore-ops={','.join(self.on_cpu)}"])
        return options.on_other_core() if self.other_core else options


class Build(NamedTuple):
    container: Container
    labelled: TfliteModel  # what names the ports: a .tflite build, or for the new core's raw file the source
    given: bytes  # the model that Vela was given
    positions: list[int]  # for each operator of its main subgraph, the position of the source's layer
    options: VelaOptions
    vela: VelaResult
    notes: list[str]

    @property
    def cpu_operators(self) -> tuple[CpuOperator, ...]:
        return _with_reasons(self.container, self.vela)


def rewritten(source: TfliteModel, steering: Steering) -> tuple[EditableModel, dict[Rewrite, float]]:
    """Returns the model after the steering's rewrites, and a guess at the gain of each that changed it."""
    model, purpose = EditableModel(source), steering.purpose
    return model, {each: gain for each in steering.rewrites if purpose and (gain := each.apply(model.main, purpose))}


def build_with_vela(
    source: TfliteModel,
    options: VelaOptions,
    steering: Steering,
    meanwhile: Callable[[], object] = lambda: None,
    model: EditableModel | None = None,
) -> Build:
    """Raises `InputError` if Vela fails, or if its file cannot be used. `model` is what `rewritten` gave."""
    options, model = steering.applied_to(options), model or rewritten(source, steering)[0]
    isolated = [layer for layer in model.main.layers if layer.position in steering.isolated]
    for layer in isolated:
        for tensor in feature_maps(layer):
            add_barrier(layer, tensor)
    notes = avoid_known_faults(model, options)
    given = model.serialise() if notes or isolated or steering.rewrites else source.data
    # The old core's raw file drops CPU operators without a word, and orders its ports in its own way.
    twin = _twin(source, given, options) if options.writes_raw and options.uses_old_core else None
    result = run_vela(given, options, meanwhile)
    container = open_model(result.model)
    if not container.calls:
        raise _nothing_offloaded(source, _with_reasons(container, result))
    if container.calls[0].payload.separate_io and any(t.isVariable for g in model.graphs for t in g.tensors):
        _ = [call.stream for call in container.calls]  # state that Vela misplaced is refused here, with its remedy
    if isinstance(container, TfliteModel):
        container = labelled = with_safe_state(with_initialisation_first(container))
    elif not twin and (len(container.inputs), len(container.outputs)) == (len(source.inputs), len(source.outputs)):
        labelled = source
    else:
        labelled = twin or _twin(source, given, options)
    return Build(container, labelled, given, [layer.position for layer in model.main.layers], options, result, notes)


def build_tosa(source: Container, options: VelaOptions, meanwhile: Callable[[], object] = lambda: None) -> Build:
    result = run_vela(source.data, options, meanwhile)
    if not (container := open_model(result.model)).calls:
        raise NothingOffloadedError("Vela put no operator on the NPU", "quantise the model to int8 or int16")
    notes = ["there are no reference kernels for TOSA here, so Vela's build was not compared with the source"]
    return Build(container, cast(TfliteModel, container), source.data, [], options, result, notes)


def _twin(source: TfliteModel, given: bytes, options: VelaOptions) -> TfliteModel:
    """Returns the same build as a .tflite file, which has the names that a raw file lacks."""
    result = run_vela(given, options.for_tflite())
    twin = TfliteModel(result.model)
    if not twin.calls:
        raise _nothing_offloaded(source, _with_reasons(twin, result))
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


def _nothing_offloaded(source: TfliteModel, operators: tuple[CpuOperator, ...]) -> NothingOffloadedError:
    has_floats = any(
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
