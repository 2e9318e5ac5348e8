"""Two models that are run side by side on the same inputs."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from npu_encode.api.data import keeps_state
from npu_encode.api.inputs import ModelSource, label_of, naming
from npu_encode.containers.container import Container
from npu_encode.containers.raw import RawContainer
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError, NpuEncodeError
from npu_encode.evaluation.tracing import Tracing, trace
from npu_encode.npu.operations import Kernel, kind_name
from npu_encode.sim.raw_runner import RawRunner
from npu_encode.sim.runner import Runner, complete
from npu_encode.sim.simulator import Simulator
from npu_encode.sim.subgraph_runner import SubgraphRunner


class Opened(NamedTuple):
    """One of the two files, or one build of it."""

    model: ModelSource
    container: Container
    seed: int  # the two memories hold different noise, so that leaning on it shows


class Side:
    """A part of one of the two models, and a digest of what each kernel wrote in its latest inference."""

    def __init__(self, opened: Opened, new_runner: Callable[[], Runner]) -> None:
        self.model, self.container, self._new_runner = opened.model, opened.container, new_runner
        with naming(self.model):
            self._runner = new_runner()
        self._reached_before: set[int] = set()
        self.simulator = Simulator(self._observe)
        self.kernels: list[tuple[tuple[object, ...], str, int, bytes]] = []

    @property
    def inputs(self) -> Sequence[TensorInfo]:
        return self._runner.inputs

    @property
    def outputs(self) -> Sequence[TensorInfo]:
        return self._runner.outputs

    @property
    def notices(self) -> set[str]:
        return {assumption.value for assumption in self.simulator.assumptions}

    @property
    def reached(self) -> set[int]:
        """The subgraphs of a TFLite model that have run."""
        return self._reached_before | (self._runner.reached if isinstance(self._runner, SubgraphRunner) else set())

    def reset_state(self) -> None:
        if keeps_state(self.container):
            self._reached_before, self._runner = self.reached, self._new_runner()

    def _observe(self, call: str, word: int, kernel: Kernel, output: np.ndarray) -> None:
        digest = hashlib.sha1(output.tobytes(), usedforsecurity=False).digest()
        self.kernels.append(((kind_name(kernel), output.shape), call, word, digest))

    def infer(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        self.kernels = []
        with naming(self.model):
            return complete([self._runner.infer(inputs)], self.simulator)[0]

    @property
    def updated_inputs(self) -> set[int]:
        with naming(self.model):
            return self.container.updated_inputs if isinstance(self.container, RawContainer) else set()

    def with_state(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Returns the inputs, of which those that are state hold what the latest inference left in them."""
        assert isinstance(self._runner, RawRunner)
        left, state = self._runner.left_in_inputs, self.updated_inputs
        return [np.frombuffer(left[n], each.dtype) if n in state else each for n, each in enumerate(inputs)]


class Pair:
    """It takes inputs, and gives both models' outputs, in the order of the first model."""

    def __init__(self, first: Side, second: Side, is_whole: bool = False) -> None:
        """`is_whole` says that each side runs its model from the usual start."""
        self.first, self.second, self._is_whole = first, second, is_whole
        labels = label_of(first.model), label_of(second.model)
        self.input_order = _pairing("input", second.inputs, first.inputs, labels[::-1])
        self.output_order = _pairing("output", first.outputs, second.outputs, labels)
        self.has_state_as_inputs = bool(first.updated_inputs) and first.updated_inputs == second.updated_inputs
        # A raw file states no quantisation, so the other model's is taken.
        others = dict(zip(self.input_order, second.inputs, strict=True))
        self.inputs = [own if own.scale or not others[n].scale else others[n] for n, own in enumerate(first.inputs)]
        outputs = zip(first.outputs, (second.outputs[n] for n in self.output_order), strict=True)
        self.outputs = [own if own.scale or not other.scale else other for own, other in outputs]

    def _for_each(self, inputs: Sequence[np.ndarray]) -> list[list[np.ndarray]]:
        sides = (self.first, range(len(inputs))), (self.second, self.input_order)
        return [[inputs[n].reshape(i.shape) for n, i in zip(order, side.inputs, strict=True)] for side, order in sides]

    def infer(self, inputs: Sequence[np.ndarray], resets_state: bool) -> tuple[list[np.ndarray], list[np.ndarray]]:
        for side in (self.first, self.second) if resets_state else ():
            side.reset_state()
        return self._outputs(*self._for_each(inputs))

    def infer_from_state(self, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        return self._outputs(*map(Side.with_state, (self.first, self.second), self._for_each(inputs)))

    def _outputs(self, ours: list[np.ndarray], theirs: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        first, second = self.first.infer(ours), self.second.infer(theirs)
        return first, [second[n] for n in self.output_order]

    def first_differing_kernel(self) -> str | None:
        """Looks at the latest inference, if both models have the same kernels."""
        if [kernel[0] for kernel in self.first.kernels] == [kernel[0] for kernel in self.second.kernels]:
            for number, (ours, theirs) in enumerate(zip(self.first.kernels, self.second.kernels, strict=True)):
                if ours[3] != theirs[3]:
                    return f"kernel {number} ({ours[0][0]}) of {ours[1]}, at word {ours[2]} and word {theirs[2]}"
        return None

    def first_differing_layer(self, samples: Iterable[Sequence[np.ndarray]]) -> str | None:
        """Returns the name of that layer's output, if one of the two is a source model."""
        if not self._is_whole:
            return None
        models, inputs = [self.first.container, self.second.container], [self._for_each(each) for each in samples]
        for own, source in enumerate(models):
            if isinstance(source, TfliteModel) and not source.calls:
                with suppress(NpuEncodeError, ValueError):  # a program whose ends are not the source's
                    traces = [trace(models[n], [each[n] for each in inputs]) for n in (own, 1 - own)]
                    layer = Tracing(source, *traces).first_difference()
                    return layer.output_names[0] if layer else None
        return None


def _pairing(role: str, ours: Sequence[TensorInfo], theirs: Sequence[TensorInfo], labels: Sequence[str]) -> list[int]:
    """Finds each of our tensors among theirs: by name where the names agree, since Vela may reorder them."""
    names, other_names = [info.name for info in ours], [info.name for info in theirs]
    by_name = len(set(names)) == len(names) and sorted(names) == sorted(other_names)
    order = [other_names.index(name) for name in names] if by_name else list(range(len(theirs)))
    if [(i.dtype, i.size_bytes) for i in ours] != [(theirs[n].dtype, theirs[n].size_bytes) for n in order]:
        one, other = (", ".join(map(str, infos)) for infos in (ours, theirs))
        raise InputError(
            f"the {role}s differ: {labels[0]} has {one} and {labels[1]} has {other}", "compare two builds of one model"
        )
    return order
