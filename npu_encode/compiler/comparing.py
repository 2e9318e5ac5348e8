"""Runs a build on the simulator, and compares its outputs with those of its source."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npu_encode.compiler.reference import MAX_ITERATIONS, Trial
from npu_encode.containers.container import Container
from npu_encode.containers.npz import NpzModel
from npu_encode.containers.raw import Port
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import OWN_INPUTS, indices, tensor_info, text
from npu_encode.errors import CheckError, NpuEncodeError
from npu_encode.sim.graph import GraphRunner
from npu_encode.sim.raw_runner import RawRunner
from npu_encode.sim.runner import complete
from npu_encode.sim.simulator import Simulator


class Comparison(NamedTuple):
    problem: str | None  # None if the build gave the source's outputs
    unseen: frozenset[int] = frozenset()  # the saturated last layers whose inputs could not be compared


class Instance:
    """A build that takes and gives tensors in the order of its source. `labelled` says which port is which."""

    def __init__(self, source: TfliteModel, container: Container, labelled: TfliteModel) -> None:
        self._runner: GraphRunner | RawRunner
        inputs, outputs = labelled.inputs, labelled.outputs
        if isinstance(container, TfliteModel):
            self._runner = GraphRunner(container, max_iterations=MAX_ITERATIONS)
            inputs, outputs = container.inputs, container.outputs
        else:
            raw = NpzModel(container.data)
            if labelled.calls:
                inputs, outputs = _label_ports(raw, labelled)
            self._runner = RawRunner(raw)
            _require_equal_sizes(raw.inputs + raw.outputs, inputs + outputs)
        self._inputs, self._outputs = inputs, source.outputs
        self._input_order = _pairing("input", inputs, source.inputs)
        self._output_order = _pairing("output", source.outputs, outputs)

    def infer(self, inputs: Sequence[np.ndarray], simulator: Simulator) -> list[np.ndarray]:
        given = [inputs[n].reshape(info.shape) for n, info in zip(self._input_order, self._inputs, strict=True)]
        [outputs] = complete([self._runner.infer(given)], simulator)
        return [outputs[n].view(info.dtype) for n, info in zip(self._output_order, self._outputs, strict=True)]


def compare(
    source: TfliteModel, container: Container, labelled: TfliteModel, trials: Sequence[Trial], simulator: Simulator
) -> Comparison:
    """Runs a build on the trials' inputs. A hazard, and a stream that cannot be read, count as differences."""
    hidden: dict[int, bytes] = {}
    unseen: set[int] = set()

    def tick_off(ifm: np.ndarray) -> None:
        """Notes that a kernel read the same values as in the reference, so the layers before it are right."""
        for position in [at for at, data in hidden.items() if len(data) == ifm.nbytes and data == ifm.tobytes()]:
            del hidden[position]

    simulator.on_read = tick_off
    try:
        instance = Instance(source, container, labelled)
        for trial in trials:
            hidden = dict(trial.hidden)
            outputs = instance.infer(trial.inputs, simulator)
            unseen |= hidden.keys()
            for info, ours, expected in zip(source.outputs, outputs, trial.outputs, strict=True):
                if ours.tobytes() != expected.tobytes():
                    return Comparison(_difference(info, ours.ravel(), expected.ravel()))
    except NpuEncodeError as error:
        return Comparison(error.problem)
    finally:
        simulator.on_read = None
    return Comparison(None, frozenset(unseen))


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
        if (info.dtype, info.size_bytes) != (other.dtype, other.size_bytes):
            raise CheckError(f"the {role} {info.name!r} is {info} on one side and {other} on the other")
    return order


def _difference(info: TensorInfo, ours: np.ndarray, expected: np.ndarray) -> str:
    if ours.size != expected.size:
        return f"{info.name!r} has {ours.size:,} values, not {expected.size:,}"
    errors = np.abs(ours.astype(np.float64) - expected)
    return f"{np.count_nonzero(errors):,} of {ours.size:,} values of {info.name!r} differ, by up to {errors.max():g}"
