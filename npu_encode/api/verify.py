"""Compares two models by running them."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from npu_encode.api.inputs import ModelSource, label_of, naming, opened
from npu_encode.arguments import checked
from npu_encode.containers.container import Container
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.raw import RawContainer
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError
from npu_encode.npu.operations import Kernel, kind_name
from npu_encode.progress import track
from npu_encode.report.results import Difference, Verification
from npu_encode.sim.input_values import trial_inputs
from npu_encode.sim.pte_runner import CannotFollowError, PteRunner
from npu_encode.sim.raw_runner import RawRunner
from npu_encode.sim.runner import bare_runner, complete, runner_for
from npu_encode.sim.simulator import Simulator


class _Side:
    """One of the two models, and a digest of what each kernel wrote in its latest inference."""

    def __init__(self, model: ModelSource, seed: int, delegate: int | None) -> None:
        self.model, self._seed = model, seed
        with opened(model) as self.container:
            try:
                self._runner = runner_for(
                    self.container, seed, delegate if isinstance(self.container, PteModel) else None
                )
            except CannotFollowError as error:
                self._runner = bare_runner(self.container, seed)
                self._runner.notices = (f"{error.cause}, so only the delegates were compared, each on its own inputs",)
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
        return {*self._runner.notices, *(assumption.value for assumption in self.simulator.assumptions)}

    def match(self, other: "_Side") -> None:
        """Beside a model that is only a delegate's graph, a program's own float ends are left out."""
        has_other_types = [info.dtype for info in self.inputs] != [info.dtype for info in other.inputs]
        if has_other_types and isinstance(self._runner, PteRunner) and not isinstance(other._runner, PteRunner):
            self._runner = bare_runner(self.container, self._seed)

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


@checked
def verify(
    a: ModelSource, b: ModelSource, *, runs: int = 3, seed: int = 0, delegate: int | None = None
) -> Verification:
    """Runs two models, each source or compiled, on `runs` seeded random inputs and three extreme ones.

    State carries over from one input to the next. The comparison stops at the first input that tells them apart.
    Models that state another quantisation or architecture version are different, whatever they compute.
    `delegate` compares only that one of an ExecuTorch program.
    """
    if runs < 0:
        raise InputError(f"the number of runs is {runs}", "give one that is not negative")
    first, second = _Side(a, 0, delegate), _Side(b, 1 << 20, delegate)  # different noise, so that leaning on it shows
    first.match(second)
    second.match(first)
    labels = label_of(a), label_of(b)
    input_order = _pairing("input", second.inputs, first.inputs, labels[::-1])
    output_order = _pairing("output", first.outputs, second.outputs, labels)
    mismatches = [
        *_other_quantisation("input", [first.inputs[n] for n in input_order], second.inputs),
        *_other_quantisation("output", first.outputs, [second.outputs[n] for n in output_order]),
        *_other_architecture(first.container, second.container),
    ]
    has_state_as_inputs = bool(first.updated_inputs) and first.updated_inputs == second.updated_inputs

    def compare(trial: str, inputs: Sequence[np.ndarray], other_inputs: Sequence[np.ndarray]) -> list[Difference]:
        ours, theirs = first.infer(inputs), second.infer(other_inputs)
        pairs = enumerate(zip(first.outputs, output_order, strict=True))
        return list(filter(None, (_difference(n, info, trial, ours[n], theirs[other]) for n, (info, other) in pairs)))

    differences: list[Difference] = []
    done = 0
    for trial, inputs in track(list(trial_inputs(first.inputs, runs, seed)), "verifying"):
        reordered = [inputs[n].reshape(info.shape) for n, info in zip(input_order, second.inputs, strict=True)]
        differences, done = compare(trial, inputs, reordered), done + 1
        if has_state_as_inputs and not differences:
            differences = compare(f"the state after {trial}", first.with_state(inputs), second.with_state(reordered))
        if differences:
            break
    first_kernel = _first_differing_kernel(first, second) if differences else None
    notices = sorted(first.notices | second.notices)
    return Verification(done, tuple(differences), first_kernel, tuple(notices), tuple(mismatches))


def _other_quantisation(role: str, ours: Sequence[TensorInfo], theirs: Sequence[TensorInfo]) -> Iterator[str]:
    """Yields each scale and zero point that differs. A raw file states none, which reads as a scale of 0."""
    for one, other in zip(ours, theirs, strict=True):
        for name, a, b in (("scale", one.scale, other.scale), ("zero point", one.zero_point, other.zero_point)):
            if one.scale and other.scale and a != b:
                yield f"the {role} {one.name!r} has the {name} {a:.9g} in the first model and {b:.9g} in the second"


def _other_architecture(first: Container, second: Container) -> Iterator[str]:
    """Builds for two accelerators may differ in that, and still be compared."""
    if first.calls and second.calls and first.accelerator == second.accelerator:
        one, other = (", ".join(sorted({c.payload.architecture for c in each.calls})) for each in (first, second))
        if one != other:
            yield f"the first model asks the driver for architecture version {one}, and the second for {other}"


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


def _difference(number: int, info: TensorInfo, trial: str, ours: np.ndarray, theirs: np.ndarray) -> Difference | None:
    if ours.tobytes() == theirs.tobytes():
        return None
    if ours.size != theirs.size:
        return Difference(number, info.name, trial, ours.size, ours.size, None)
    errors = np.abs(ours.ravel().astype(np.float64) - theirs.ravel())
    differs = (errors != 0) & (ours.ravel() != theirs.ravel()) & ~(np.isnan(ours.ravel()) & np.isnan(theirs.ravel()))
    if not differs.any():
        return None
    largest = float(errors[differs].max())
    return Difference(
        number, info.name, trial, int(differs.sum()), ours.size, largest if np.isfinite(largest) else None
    )


def _first_differing_kernel(first: _Side, second: _Side) -> str | None:
    if [kernel[0] for kernel in first.kernels] == [kernel[0] for kernel in second.kernels]:
        for number, (ours, theirs) in enumerate(zip(first.kernels, second.kernels, strict=True)):
            if ours[3] != theirs[3]:
                return f"kernel {number} ({ours[0][0]}) of {ours[1]}, at word {ours[2]} and word {theirs[2]}"
    return None
