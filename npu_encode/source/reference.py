"""Runs a source model on the reference kernels, and compares builds of it with that."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from npu_encode.containers.container import Container, CpuOperator
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import called_subgraphs, tensor_bytes
from npu_encode.errors import NpuEncodeError
from npu_encode.graph.editing import EditableModel, Graph
from npu_encode.graph.excerpts import Excerpt
from npu_encode.sim.graph import GraphRunner
from npu_encode.sim.runner import complete
from npu_encode.sim.simulator import Simulator
from npu_encode.source.comparing import Comparison, Instance, Mismatch, mismatches
from npu_encode.source.host import TrialHost
from npu_encode.source.inputs import PATTERNS, made_up_input, trial_count
from npu_encode.source.stirring import Channels, Stirrer

_STIRRED_PATTERNS = ("patches", "faint", "every value")


class Trial(NamedTuple):
    """One run of a subgraph. State carries over from each trial to the next."""

    subgraph: int
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    stood_in: dict[Site, str]  # the layers that no reference kernel could run, and why


def has_state(model: TfliteModel) -> bool:
    return any(tensor.isVariable for graph in model.model.subgraphs for tensor in graph.tensors or ()) or any(
        kind == "READ_VARIABLE" for kind, _ in model.cpu_operators
    )


def layers_on_cpu(model: EditableModel, build: Container) -> set[Site]:
    """Finds them by name. Of layers that share a kind and a name, either all count or none."""
    names = {layer: CpuOperator(layer.kind, tuple(layer.output_names)) for layer in model.layers()}
    given, left = Counter(names.values()), Counter(build.cpu_operators)
    return {layer.site for layer, name in names.items() if left[name] >= given[name]}


class Reference:
    """Each subgraph is run by itself, so that no branch is missed. The results are kept for the next build."""

    def __init__(self, excerpt: Excerpt, seed: int = 0, stirrings: int = len(_STIRRED_PATTERNS)) -> None:
        """A small model gets so many `stirrings`, beside its plain trials."""
        self._excerpt, self._seed, self._model = excerpt, seed, EditableModel(excerpt.model)
        self._host, self._has_state = TrialHost(excerpt.model), has_state(excerpt.model)
        size = sum(tensor_bytes(tensor) for graph in self._model.graphs for tensor in graph.tensors)
        fewest = 2 if self._has_state or len(self._model.graphs) > 1 else 1
        self._counts = trial_count(size, fewest, len(PATTERNS)), trial_count(size, fewest, stirrings)
        self._stirred_trials: dict[bytes, list[Trial]] = {}
        self._simulator = Simulator()  # it keeps the weights that it decoded

    def run_ahead(self) -> None:
        _ = self.plain_trials, self.channels

    @cached_property
    def plain_trials(self) -> list[Trial]:
        return self._trials(PATTERNS[: self._counts[0]], None)

    @cached_property
    def channels(self) -> Channels:
        return Channels.of(self._model)

    def compare(self, build: Container, labelled: Container, is_brief: bool = False) -> Comparison:
        """`labelled` names the ports of a raw build. A brief comparison stirs nothing, and takes the fewest trials."""
        on_cpu, recorder = layers_on_cpu(self._model, build), Stirrer()
        trials = self.plain_trials[: 2 if self._has_state else 1] if is_brief else self.plain_trials
        found = self._run(build, labelled, trials, [recorder] * len(trials), on_cpu)
        if not is_brief and Comparison(found).has_run:
            channels = self.channels.among(recorder.seen)
            stirred = self._stirred(channels)
            found += self._run(build, labelled, stirred, [Stirrer(channels, n) for n in range(len(stirred))], on_cpu)
            trials = [*trials, *stirred]
        has_gaps = any(trial.stood_in.keys() - on_cpu for trial in trials)
        firsts = {each[:2]: each for each in reversed(found)}
        return Comparison(list(firsts.values())[::-1], self._unjudged(trials, on_cpu), has_gaps)

    def _stirred(self, channels: Channels) -> list[Trial]:
        if (key := channels.keys.tobytes()) not in self._stirred_trials:
            patterns = _STIRRED_PATTERNS * math.ceil(self._counts[1] / len(_STIRRED_PATTERNS))
            self._stirred_trials[key] = self._trials(patterns[: self._counts[1]], channels)
        return self._stirred_trials[key]

    @property
    def unreached(self) -> list[int]:
        """The subgraphs that no operator calls, and that cannot be run by themselves either."""
        called = {number for layer in self._model.layers() for number in called_subgraphs(layer.operator)}
        return sorted(set(range(len(self._model.graphs))) - called - set(self._entries()))

    def _entries(self) -> list[int]:
        """Returns the subgraphs that can be run by themselves. The main one comes first, since it sets up variables."""
        if self._excerpt.sites:
            return [0]
        return [
            number
            for number, graph in enumerate(self._model.graphs)
            if not number or (graph.outputs and all(map(graph.holds_numbers, graph.inputs + graph.outputs)))
        ]

    def _trials(self, patterns: Sequence[str], channels: Channels | None) -> list[Trial]:
        excerpt, host, trials = self._excerpt, self._host, list[Trial]()
        runner, host.stood_in = GraphRunner(excerpt.model, host=host), {}
        for subgraph in self._entries():
            graph = self._model.graphs[subgraph]
            for number, pattern in enumerate(patterns):
                seed = [self._seed, number, channels is not None]
                inputs = [
                    made_up_input(graph, t, pattern, [*seed, excerpt.origins.get(t, t)], excerpt.ranges.get(t))
                    for t in graph.inputs
                ]
                host.stirrer = Stirrer() if channels is None else Stirrer(channels, len(trials))
                host.stood_in = dict(host.stood_in) if self._has_state else {}
                [outputs] = complete([runner.infer(inputs, subgraph)], self._simulator)
                trials.append(Trial(subgraph, inputs, outputs, host.stood_in))
        return trials

    def _run(
        self,
        build: Container,
        labelled: Container,
        trials: Sequence[Trial],
        stirrers: Sequence[Stirrer],
        on_cpu: set[Site],
    ) -> list[Mismatch]:
        """A hazard, and a stream that cannot be read, count as mismatches too."""
        try:
            instance = Instance(build, labelled, self._simulator)
        except NpuEncodeError as error:
            return [Mismatch(0, None, error.problem)]
        found = []
        for subgraph, runs in groupby(zip(trials, stirrers, strict=True), lambda run: run[0].subgraph):
            try:
                for trial, stirrer in runs:
                    found += self._mismatches(instance, trial, stirrer, on_cpu)
            except NpuEncodeError as error:  # the subgraphs after it may show whose fault that is
                found.append(Mismatch(subgraph, None, error.problem))
        return found

    def _mismatches(self, instance: Instance, trial: Trial, stirrer: Stirrer, on_cpu: set[Site]) -> list[Mismatch]:
        graph = self._model.graphs[trial.subgraph]
        inputs, outputs = (list(map(graph.info, side)) for side in (graph.inputs, graph.outputs))
        ours = instance.infer(inputs, outputs, trial.inputs, trial.subgraph, stirrer)
        guessed = set(_behind(graph, trial.stood_in.keys() - on_cpu))
        differing = mismatches(trial.subgraph, ours, trial.outputs)
        return [each for each in differing if graph.outputs[each.output or 0] not in guessed]

    def _unjudged(self, trials: Sequence[Trial], on_cpu: set[Site]) -> dict[Site, str]:
        reasons: dict[Site, list[str]] = {}
        for layer in self._model.layers():
            is_moved = bool(self._excerpt.sites) and not layer.site.subgraph
            own = reasons.setdefault(self._excerpt.sites[layer.position] if is_moved else layer.site, [])
            if layer.site not in on_cpu:
                own += [each.stood_in.get(layer.site, "") for each in trials if each.subgraph == layer.site.subgraph]
        return {site: own[0] for site, own in reasons.items() if own and all(own)}


def _behind(graph: Graph, sites: set[Site]) -> Iterator[int]:
    """Yields the tensors that depend on some layers, of which any may be in a subgraph that this one calls."""
    behind: set[int] = set()
    for layer in graph.layers if sites else ():
        is_indirect = bool(called_subgraphs(layer.operator)) or layer.kind == "READ_VARIABLE"
        if layer.site in sites or is_indirect or behind.intersection(layer.inputs):
            behind.update(layer.outputs)
            yield from layer.outputs
