"""Finds the first layer at which Vela's build of a model differs from the model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npu_encode.compiler.comparing import Comparison, Instance, compare
from npu_encode.compiler.reference import NoReferenceError, Trial, has_state, reference_trials
from npu_encode.compiler.vela_builds import Build, Steering, build_with_vela
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import called_subgraphs, indices
from npu_encode.errors import NpuEncodeError, ProofError
from npu_encode.graph.editing import EditableModel, Layer, part_of
from npu_encode.graph.faults import known_error
from npu_encode.sim.graph import Values
from npu_encode.sim.operands import Assumption
from npu_encode.sim.simulator import Simulator
from npu_encode.vela.options import VelaOptions

# How far a layer may lie from the reference, in steps of its output, when its result rests on an assumption.
_ASSUMED_ERRORS = dict.fromkeys(Assumption, np.inf) | {Assumption.AVERAGE_TIE: 1, Assumption.CURVE: 8}


class Fault(NamedTuple):
    layer: Layer
    problem: str


def first_bad_prefix(length: int, problem: str, problem_of: Callable[[int], str | None]) -> tuple[int, str]:
    """Bisects for a number of layers that have a problem while one fewer have none. `length` layers have `problem`.

    Making an inner tensor an output would change what Vela fuses, so the search cuts the model short instead.
    """
    good = 0
    while length - good > 1:
        middle = (good + length) // 2
        if found := problem_of(middle):
            length, problem = middle, found
        else:
            good = middle
    return length, problem


class SourceCheck:
    """Compares builds with one source model. It keeps the reference's results, and the weights that it decoded."""

    def __init__(self, source: TfliteModel) -> None:
        self.source, self.model = source, EditableModel(source)
        self.notes: dict[str, None] = {}  # an ordered set
        self._length = self._checked_length = len(self.model.main.layers)
        self._simulator = Simulator()
        self._trials: dict[tuple[int, frozenset[str], bool], list[Trial]] = {}
        self._layer_builds: dict[tuple[Site, bool], tuple[TfliteModel, Build] | None] = {}

    def run_reference(self) -> None:
        """Runs the source, and finds out how much of it has reference kernels. It needs no build."""
        called = {0, *(number for layer in self.model.layers() for number in called_subgraphs(layer.operator))}
        if not called.issuperset(range(len(self.model.graphs))):
            self.notes["only the main subgraph, and those that it calls, were compared with the source"] = None
        note = None
        while self._checked_length:
            try:
                self._expected(self._checked_length, VelaOptions(), Steering())
                break
            except NoReferenceError as error:
                self._checked_length = error.position
                also = "; the layers before it were, as a model of their own" * bool(error.position)
                note = f"{error}, so the result was not compared with the source{also}"
        self.notes |= {note: None} if note else {}

    def first_fault(self, build: Build, options: VelaOptions, steering: Steering) -> Fault | None:
        def problem_of(length: int) -> str | None:
            return self.compare_prefix(length, options, steering).problem

        length = self._checked_length
        if length == self._length:
            trials = self._expected(length, options, steering)
            problem, unseen = compare(self.source, build.container, build.labelled, trials, self._simulator)
        else:
            problem, unseen = self.compare_prefix(length, options, steering)
        for position in sorted(unseen):
            if not problem:
                length, problem = position, problem_of(position)
        if not problem:
            return None
        length, problem = first_bad_prefix(length, problem, problem_of)
        return Fault(self.model.main.layers[length - 1], problem)

    def compare_prefix(self, length: int, options: VelaOptions, steering: Steering) -> Comparison:
        """Compiles the first layers as a model of their own, and compares that. What cannot be built shows nothing."""
        prefix = self._prefix(length)
        if not length or not prefix.outputs:
            return Comparison(None)
        try:
            build = build_with_vela(prefix, options.for_tflite(), steering)
            trials = self._expected(length, options, steering)
        except NpuEncodeError:
            return Comparison(None)
        return compare(prefix, build.container, build.labelled, trials, Simulator())

    def confirm(self, result: Container, build: Build, options: VelaOptions, steering: Steering) -> None:
        """Runs the bytes that will be written. They are proved equal to the build, so few trials are enough."""
        if self.covers_all:
            trials = self._expected(self._length, options, steering)[: 2 if has_state(self.source) else 1]
            if problem := compare(self.source, result, build.labelled, trials, self._simulator).problem:
                raise ProofError(
                    f"the result differs from the source although Vela's build does not ({problem})",
                    "this is a bug in npu_encode, so please report it",
                )

    def accepts(self, result: Container, build: Build, options: VelaOptions, steering: Steering) -> bool:
        """Whether the result of a build that has not been checked yet passes every trial."""
        trials = self._expected(self._length, options, steering)
        problem, unseen = compare(self.source, result, build.labelled, trials, self._simulator)
        return not problem and not any(self.compare_prefix(length, options, steering).problem for length in unseen)

    @property
    def covers_all(self) -> bool:
        return self._checked_length == self._length

    def _prefix(self, length: int) -> TfliteModel:
        return self.source if length == self._length else part_of(self.source, 0, length)

    def _expected(self, length: int, options: VelaOptions, steering: Steering) -> list[Trial]:
        """Returns the reference's trials. After a tolerated layer they go on from the NPU's values."""

        def substitute(site: Site, operands: Values, results: Values) -> Values:
            layer = self.model.graphs[site.subgraph].layers[site.operator]
            if layer.kind not in steering.tolerated:
                return results
            return results | self._tolerable_results(site, layer, operands, results, steering.applied_to(options))

        key = length, steering.tolerated, bool(steering.tolerated) and steering.other_core
        if key not in self._trials:
            self._trials[key] = reference_trials(self._prefix(length), substitute)
        return self._trials[key]

    def _tolerable_results(
        self, site: Site, layer: Layer, operands: Values, results: Values, options: VelaOptions
    ) -> Values:
        """Returns what the NPU makes of one layer alone, if that is as near to the reference as it has to be."""
        key, simulator = (site, options.uses_old_core), Simulator()
        try:
            if key not in self._layer_builds:
                self._layer_builds[key] = None
                alone = part_of(self.source, site.operator, site.operator + 1, site.subgraph)
                self._layer_builds[key] = alone, build_with_vela(alone, options.for_tflite(), Steering())
            if not (built := self._layer_builds[key]):
                return {}
            alone, build = built
            graph = alone.model.subgraphs[0]
            outputs = Instance(alone, build.container, build.labelled).infer(
                [operands[tensor] for tensor in indices(graph.inputs)], simulator
            )
        except NpuEncodeError:
            return {}
        ours = {t: value.reshape(results[t].shape) for t, value in zip(indices(graph.outputs), outputs, strict=True)}
        error = max((np.abs(ours[t].astype(np.float64) - results[t]).max(initial=0) for t in ours), default=0)
        if error <= known_error(layer, options):
            return ours
        for assumption in sorted(simulator.assumptions, key=lambda each: each.name):
            if error <= _ASSUMED_ERRORS[assumption]:
                self.notes[f"{layer} differs from the source in the simulator, where {assumption.value}"] = None
                return ours
        return {}
