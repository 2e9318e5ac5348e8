"""Divides a dataflow block between the NPU and the CPU."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from tvm import ir, relax

from npu_encode.frontend.graph import (
    QUANTISED_TYPES,
    Graph,
    Quantisation,
    UnsupportedError,
    dtype_of,
    operator_name,
    variables_in,
)
from npu_encode.frontend.layers import ACTIVATION_BOUNDS, FUSES_ACTIVATION, Layer
from npu_encode.frontend.patterns import layer_ending_in
from npu_encode.report.results import CpuOperator

_UNSTATED = Quantisation(1.0, 0)  # for integers that are only moved, whose meaning no operator gives


@dataclass
class Stage:
    """Bindings for the CPU, and then layers that the NPU runs as one program."""

    bindings: list[Any] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    inputs: list[ir.Var] = field(default_factory=list)
    outputs: list[ir.Var] = field(default_factory=list)


class Division:
    """`refused` has the reasons for results that must stay on the CPU, although they may look like layers."""

    def __init__(self, graph: Graph, refused: Mapping[ir.Var, str]) -> None:
        self._graph, self._reasons = graph, dict(refused)
        self._refused = set(refused)
        while True:
            self._steps = self._matched()
            self.quantisations = self._settled_quantisations()
            if not self._refuse_reinterpretations():
                break
        self.stages = self._staged(self._with_fused_activations())

    def cpu_operators(self) -> list[CpuOperator]:
        """Without those that only prepare constants."""
        found, constants = [], set()
        for binding in (binding for stage in self.stages for binding in stage.bindings):
            if all(used in constants for used in variables_in(binding.value)):
                constants.add(binding.var)
            elif kind := operator_name(binding.value):
                found.append(CpuOperator(kind, str(binding.var.name), self._reasons.get(binding.var)))
        return found

    def reason_for(self, variable: ir.Var) -> str | None:
        """Says why a result stays on the CPU."""
        return self._reasons.get(variable)

    def _matched(self) -> list[Any]:
        """Layers and bindings, in order. It works from the results backwards, so what no step needs is left out."""
        steps, needed = [], set(self._graph.outputs)
        for binding in reversed(self._graph.bindings):
            if binding.var not in needed and not isinstance(binding, relax.MatchCast):
                continue
            try:
                if binding.var in self._refused:
                    raise UnsupportedError(self._reasons[binding.var])
                steps.append(layer_ending_in(self._graph, binding.var))
            except UnsupportedError as error:
                steps.append(binding)
                self._blame(binding, str(error))
            needed.update(_reads(steps[-1]))
        return steps[::-1]

    def _blame(self, binding: Any, reason: str) -> None:
        """The real-valued steps towards a quantised result stay for the same reason as it does."""
        reason = self._reasons.setdefault(binding.var, reason)
        if operator_name(binding.value):
            for used in variables_in(binding.value):
                if dtype_of(used) not in QUANTISED_TYPES:
                    self._reasons.setdefault(used, reason)

    def _layers(self) -> list[Layer]:
        return [step for step in self._steps if isinstance(step, Layer)]

    def _settled_quantisations(self) -> dict[ir.Var, Quantisation]:
        """Layers that only move integers have no scale in Relax. They take that of a neighbour."""
        origins: dict[ir.Var, ir.Var] = {}
        known: dict[ir.Var, Quantisation] = {}
        for layer in self._layers():
            for variable, quantisation in layer.inputs:
                origin = origins.setdefault(variable, variable)
                if quantisation:
                    known.setdefault(origin, quantisation)
            origins[layer.output] = layer.output if layer.quantisation else origins[layer.inputs[0].variable]
            if layer.quantisation:
                known[layer.output] = layer.quantisation
        return {variable: known.get(origin, _UNSTATED) for variable, origin in origins.items()}

    def _refuse_reinterpretations(self) -> bool:
        """A TFLite tensor has one scale, whoever reads it."""
        odd = [
            layer.output
            for layer in self._layers()
            if any(own not in (None, self.quantisations[variable]) for variable, own in layer.inputs)
        ]
        self._refused.update(odd)
        self._reasons |= dict.fromkeys(odd, "it reads a tensor with another scale or zero point than the tensor has")
        return bool(odd)

    def _with_fused_activations(self) -> list[Any]:
        steps = {step.output if isinstance(step, Layer) else step.var: step for step in self._steps}
        for clip in self._layers():
            source = clip.inputs[0].variable
            before = steps.get(source)
            if clip.kind != "CLIP" or not isinstance(before, Layer) or self._graph.is_shared(source):
                continue
            activation = _activation_of(clip, self.quantisations[source])
            is_plain = before.activation == "NONE" and not before.inner and not before.bounds
            if activation and before.kind in FUSES_ACTIVATION and is_plain:
                steps[clip.output] = replace(before, output=clip.output, activation=activation)
                del steps[source]
        return list(steps.values())

    def _staged(self, steps: list[Any]) -> list[Stage]:
        """Each step goes into the earliest stage that has its inputs, which gives the fewest programs."""
        stages: list[Stage] = []
        made: dict[ir.Var, tuple[int, bool]] = {}  # the stage, and whether on the NPU
        fence = 0  # a match_cast may define sizes that any later binding uses
        for step in steps:
            on_npu = isinstance(step, Layer)
            sources = [made[used] for used in _reads(step) if used in made]
            number = max([0 if on_npu else fence, *(stage + (by_npu and not on_npu) for stage, by_npu in sources)])
            fence = number if isinstance(step, relax.MatchCast) else fence
            stages += [Stage() for _ in range(number + 1 - len(stages))]
            (stages[number].layers if on_npu else stages[number].bindings).append(step)
            made[step.output if on_npu else step.var] = number, on_npu
        wanted = set(self._graph.outputs)
        for number, stage in reversed(list(enumerate(stages))):
            own = [layer.output for layer in stage.layers]
            stage.outputs = [variable for variable in own if variable in wanted]
            reads = dict.fromkeys(used for layer in stage.layers for used in _reads(layer))
            stage.inputs = [variable for variable in reads if made.get(variable) != (number, True)]
            wanted.update(stage.inputs, *map(_reads, stage.bindings))
        return stages


def _reads(step: Any) -> list[ir.Var]:
    return [each.variable for each in step.inputs] if isinstance(step, Layer) else variables_in(step.value)


def _activation_of(clip: Layer, quantisation: Quantisation) -> str | None:
    """The TFLite activation that the frontend writes as this clip."""
    limits, given = np.iinfo(dtype_of(clip.output)), list(clip.bounds or ())
    for name, bounds in {**ACTIVATION_BOUNDS, "NONE": (-np.inf, np.inf)}.items():
        levels = np.round(np.array(bounds) / quantisation.scale) + quantisation.zero_point
        if np.clip(levels, limits.min, limits.max).tolist() == given:
            return name
    return None
