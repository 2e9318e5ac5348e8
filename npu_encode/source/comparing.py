"""Runs a build on the simulator as if it were its source, and says how their outputs differ."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from npu_encode.containers.container import Container
from npu_encode.containers.npz import NpzModel
from npu_encode.containers.raw import Port, RawContainer
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import OWN_INPUTS, indices, tensor_info, text
from npu_encode.errors import CheckError
from npu_encode.sim.graph import GraphRunner
from npu_encode.sim.raw_runner import RawRunner
from npu_encode.sim.runner import complete
from npu_encode.sim.simulator import Simulator
from npu_encode.source.host import TrialHost
from npu_encode.source.stirring import Stirrer


class Mismatch(NamedTuple):
    subgraph: int
    output: int | None  # its position; None if the build could not be run
    problem: str


class Comparison(NamedTuple):
    mismatches: list[Mismatch]
    unjudged: Mapping[Site, str] = {}  # the layers on the NPU that no reference kernel could ever run, and why
    has_gaps: bool = False  # whether some trial could not judge what lies behind such a layer

    @property
    def has_run(self) -> bool:
        return all(each.output is not None for each in self.mismatches)


class Instance:
    """A build with its own state. `labelled` says which port of a raw file is which."""

    def __init__(self, build: Container, labelled: Container, simulator: Simulator) -> None:
        self._build, self._simulator = build, simulator
        self._runner: GraphRunner | RawRunner
        if isinstance(build, TfliteModel):
            self._host = TrialHost(build)
            self._runner = GraphRunner(build, host=self._host)
            return
        assert isinstance(build, RawContainer)
        self._labels = labelled.inputs, labelled.outputs
        if isinstance(labelled, TfliteModel) and labelled.calls:
            build = NpzModel(build.data)
            self._labels = _label_ports(build, labelled)
        self._runner = RawRunner(build)
        _require_equal_sizes(build.inputs + build.outputs, self._labels[0] + self._labels[1])

    def infer(
        self,
        inputs: Sequence[TensorInfo],
        outputs: Sequence[TensorInfo],
        values: Sequence[np.ndarray],
        subgraph: int = 0,
        stirrer: Stirrer | None = None,
    ) -> list[np.ndarray]:
        """Takes and gives tensors in the order of the source, whose `inputs` and `outputs` these are."""
        own_inputs, own_outputs = self._ports(subgraph)
        order = _pairing("input", own_inputs, inputs)
        given = [values[n].reshape(info.shape).view(info.dtype) for n, info in zip(order, own_inputs, strict=True)]
        stirrer = stirrer or Stirrer()
        self._simulator.tap = stirrer.tap
        if isinstance(self._runner, GraphRunner):
            self._host.stirrer = stirrer
            inference = self._runner.infer(given, subgraph)
        else:
            inference = self._runner.infer(given)
        [results] = complete([inference], self._simulator)
        order = _pairing("output", outputs, own_outputs)
        return [results[n].view(info.dtype) for n, info in zip(order, outputs, strict=True)]

    def _ports(self, subgraph: int) -> tuple[list[TensorInfo], list[TensorInfo]]:
        graphs = self._build.model.subgraphs if isinstance(self._build, TfliteModel) else [None]
        if subgraph >= len(graphs):
            raise CheckError(f"it lacks subgraph {subgraph}")
        if (graph := graphs[subgraph]) is None:
            return self._labels
        inputs, outputs = ([tensor_info(graph.tensors[t]) for t in indices(s)] for s in (graph.inputs, graph.outputs))
        return inputs, outputs


def mismatches(subgraph: int, ours: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> list[Mismatch]:
    return [
        Mismatch(subgraph, number, _difference(own.ravel(), right.ravel()))
        for number, (own, right) in enumerate(zip(ours, expected, strict=True))
        if own.tobytes() != right.tobytes()
    ]


def port_names(raw: Container, twin: TfliteModel) -> tuple[list[str], list[str]]:
    """Returns the names of a raw file's inputs and outputs, in its own order. State is called by its name too."""
    [site], [ports] = twin.sites.values(), NpzModel(raw.data).ports.values()
    graph = twin.model.subgraphs[site.subgraph]
    operator, plan = graph.operators[site.operator], twin.arena_plan[site.subgraph]
    names = [
        {plan[tensor]: text(graph.tensors[tensor].name) for tensor in side}
        for side in (indices(operator.inputs)[OWN_INPUTS:], indices(operator.outputs))
    ]
    return [names[0].get(port.offset, "") for port in ports.inputs], [names[1].get(p.offset, "") for p in ports.outputs]


def _label_ports(raw: NpzModel, twin: TfliteModel) -> tuple[list[TensorInfo], list[TensorInfo]]:
    """Finds the twin's inputs and outputs among the raw file's, by their offsets. All other inputs are state."""
    [(call, ports)], [site], graph = raw.ports.items(), twin.sites.values(), twin.model.subgraphs[0]
    operator, plan = graph.operators[site.operator], twin.arena_plan[0]

    def found(tensors: list[int], used: list[int], among: Sequence[Port]) -> dict[Port, TensorInfo]:
        by_offset = {plan[tensor]: tensor_info(graph.tensors[tensor]) for tensor in tensors if tensor in used}
        return {port: by_offset[port.offset] for port in among if port.offset in by_offset}

    inputs = found(indices(graph.inputs), indices(operator.inputs), ports.inputs)
    outputs = found(indices(graph.outputs), indices(operator.outputs), ports.outputs)
    state = [*ports.variables, *(port for port in ports.inputs if port not in inputs)]
    raw.ports[call] = ports._replace(inputs=list(inputs), outputs=list(outputs), variables=state)
    return list(inputs.values()), list(outputs.values())


def _require_equal_sizes(ports: Sequence[TensorInfo], tensors: Sequence[TensorInfo]) -> None:
    if [port.size_bytes for port in ports] != [tensor.size_bytes for tensor in tensors]:
        raise CheckError("its inputs and outputs do not have the source's sizes")


def _pairing(role: str, ours: Sequence[TensorInfo], theirs: Sequence[TensorInfo]) -> list[int]:
    """Returns the position of each of ours among theirs: by name where that is clear, since Vela may reorder them."""
    names = [info.name for info in theirs]
    order = []
    for number, info in enumerate(ours):
        is_in_place = names[number : number + 1] == [info.name] or (info.name not in names and len(ours) == len(theirs))
        if not is_in_place and info.name not in names:
            raise CheckError(f"the {role} {info.name!r} is missing")
        order.append(number if is_in_place else names.index(info.name))
        other = theirs[order[-1]]
        if (info.dtype.itemsize, info.size_bytes) != (other.dtype.itemsize, other.size_bytes):
            raise CheckError(f"the {role} {info.name!r} is {info} on one side and {other} on the other")
    return order


def _difference(ours: np.ndarray, expected: np.ndarray) -> str:
    if ours.size != expected.size:
        return f"there are {ours.size:,} values, not {expected.size:,}"
    errors = np.abs(ours.astype(np.float64) - expected)
    return f"{np.count_nonzero(errors):,} of {ours.size:,} values differ, by up to {errors.max():g}"
