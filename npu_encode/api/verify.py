"""Compares two models by running them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from npu_encode.api.data import STATE_NOTICE, data_for, keeps_state
from npu_encode.api.inputs import ModelSource, builds_for, opened_builds
from npu_encode.api.pair import Opened, Pair
from npu_encode.api.parts.builds import compare_builds
from npu_encode.api.parts.findings import NOTHING, Request
from npu_encode.arguments import checked
from npu_encode.containers.container import Container
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError
from npu_encode.evaluation.datasets import DataSet, DataSource
from npu_encode.evaluation.labels import LabelSource, read_labels
from npu_encode.evaluation.scores import Tally, class_count, top_classes
from npu_encode.evaluation.tracing import TRACED_INPUTS
from npu_encode.files import FilePath
from npu_encode.progress import track
from npu_encode.report.results import Difference, Verification
from npu_encode.sim.input_values import trial_inputs
from npu_encode.vela.boards import BoardFlags, flags_for


@checked
def verify(
    a: ModelSource,
    b: ModelSource,
    *,
    runs: int = 3,
    seed: int = 0,
    delegate: int | None = None,
    method: str | None = None,
    data: DataSource | None = None,
    labels: LabelSource | None = None,
    reset_state: bool = False,
    board: FilePath | None = None,
) -> Verification:
    """Runs two models, each source or compiled, on `runs` seeded random inputs and three extreme ones.

    Beside a source model, inner layers are also given values from their whole range.
    State carries over from one input to the next. The comparison stops at the first input that tells them apart.
    Models that state another quantisation or architecture version are different, whatever they compute.
    Every build, method and subgraph is compared, or listed in `uncompared`, which makes `equal` false.
    `method` and `delegate` ask for only that part of an ExecuTorch program.
    With a data set in `data`, both run all its samples instead, and each output is scored. `labels` holds each sample's
    right class. With `reset_state`, every input starts from fresh state. With a `board`, a compiled model for
    another NPU raises `CheckError`.
    """
    if runs < 0:
        raise InputError(f"the number of runs is {runs}", "give one that is not negative")
    if labels is not None and data is None:
        raise InputError("--labels belong to a data set", "add --data")

    def on_made_up_inputs(pair: Pair) -> Verification:
        return _with_statements(pair, _on_made_up_inputs(pair, runs, seed, reset_state))

    def on_data(pair: Pair) -> Verification:
        assert data is not None
        with data_for(pair.first.container, pair.inputs, data, but=labels) as samples:
            return _with_statements(pair, _on_data(pair, samples, labels, reset_state))

    first, statements = on_made_up_inputs if data is None else on_data, partial(_with_statements, result=NOTHING)
    request = Request(first, on_made_up_inputs, statements, seed if data is None else None, method, delegate)
    accelerator = flags_for(board, BoardFlags()).accelerator_config
    return _merged(list(compare_builds(_builds(a, 0, accelerator), _builds(b, 1 << 20, accelerator), request)))


def _builds(model: ModelSource, seed: int, accelerator: str | None) -> list[Opened]:
    with opened_builds(model) as builds:
        if any(each.calls for each in builds):
            builds_for(builds, accelerator)
        return [Opened(model, each, seed) for each in builds]


def _merged(parts: Sequence[Verification]) -> Verification:
    """The figures are those of one part: one that ran on the data set, and one that differs, if there are such."""

    def joined(name: str) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(each for part in parts for each in getattr(part, name)))

    lead = min(parts, key=lambda part: (not part.scores, not part.differences, not part.inputs_tried))
    notices = joined("notices")
    if lead.scores and any(part.inputs_tried and not part.scores for part in parts):
        notices += ("the data set is for the part that runs by default; the others ran on random and extreme inputs",)
    lists: dict[str, Any] = {name: joined(name) for name in ("differences", "mismatches", "compared", "uncompared")}
    return replace(lead, notices=notices, **lists)


def _with_statements(pair: Pair, result: Verification) -> Verification:
    """Adds what the files state differently, and what the simulator had to assume."""
    first, second = pair.first, pair.second
    mismatches = (
        *_other_quantisation("input", [first.inputs[n] for n in pair.input_order], second.inputs),
        *_other_quantisation("output", first.outputs, [second.outputs[n] for n in pair.output_order]),
        *_other_architecture(first.container, second.container),
    )
    return replace(result, notices=(*sorted(first.notices | second.notices), *result.notices), mismatches=mismatches)


def _on_made_up_inputs(pair: Pair, runs: int, seed: int, resets_state: bool) -> Verification:
    trials = list(trial_inputs(pair.first.inputs, runs, seed))
    for done, (trial, inputs) in enumerate(track(trials, "verifying"), 1):
        differences = _differences(pair, trial, *pair.infer(inputs, resets_state))
        if pair.has_state_as_inputs and not differences:
            differences = _differences(pair, f"the state after {trial}", *pair.infer_from_state(inputs))
        if differences:
            kernel, others = pair.first_differing_kernel(), trial_inputs(pair.first.inputs, TRACED_INPUTS, seed + 1)
            samples = [each for _, each in (*trials[:done][-TRACED_INPUTS:], *others)][: max(done, TRACED_INPUTS)]
            return Verification(done, differences, kernel, first_differing_layer=pair.first_differing_layer(samples))
    return Verification(len(trials), ())


def _on_data(pair: Pair, data: DataSet, label_source: LabelSource | None, resets_state: bool) -> Verification:
    infos, labels, judged = pair.outputs, None, 0
    if label_source is not None:
        judged = _labelled_output(infos)
        labels = read_labels(label_source, len(data), class_count(infos[judged]) or 0)
    tallies, right = [Tally(info) for info in infos], np.zeros(2)
    result, first = Verification(len(data), ()), 0
    for number, sample in enumerate(track(data, "verifying")):
        outputs = pair.infer(sample, resets_state)
        for tally, *values in zip(tallies, *outputs, strict=True):
            tally.add(*values)
        if labels is not None:
            right += [top_classes(infos[judged], side[judged])[0] == labels[number] for side in outputs]
        if not result.differences and (differences := _differences(pair, f"sample {number}", *outputs)):
            result, first = Verification(len(data), differences, pair.first_differing_kernel()), number
    start = max(first + 1 - TRACED_INPUTS, 0)
    has_classes = [int(np.prod(info.shape)) > 1 or not info.scale or labels is not None for info in infos]
    return replace(
        result,
        notices=(STATE_NOTICE,) if keeps_state(pair.first.container) and not resets_state else (),
        first_differing_layer=pair.first_differing_layer(data[start : start + TRACED_INPUTS])
        if result.differences
        else None,
        scores=tuple(map(Tally.score, tallies, has_classes)),
        accuracy=None if labels is None else (float(right[0]) / len(data), float(right[1]) / len(data)),
    )


def _labelled_output(infos: Sequence[TensorInfo]) -> int:
    """Labels belong to the first output that gives one class for each sample."""
    for number, info in enumerate(infos):
        if class_count(info):
            return number
    raise InputError(
        f"no output gives one class for a sample: they are {', '.join(map(str, infos))}", "leave --labels out"
    )


def _differences(pair: Pair, trial: str, ours: list[np.ndarray], theirs: list[np.ndarray]) -> tuple[Difference, ...]:
    return tuple(
        filter(None, (_difference(n, info, trial, ours[n], theirs[n]) for n, info in enumerate(pair.first.outputs)))
    )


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
