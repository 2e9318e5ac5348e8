"""Drives inferences, handing their NPU calls to a device."""

from collections.abc import Sequence

import numpy as np

from npu_encode.containers.container import Container, NpuCall
from npu_encode.containers.pte.method import method_of
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.raw import RawContainer
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError
from npu_encode.sim.device import Device, Regions
from npu_encode.sim.graph import GraphRunner, Inference
from npu_encode.sim.pte_runner import PteRunner
from npu_encode.sim.raw_runner import RawRunner

Runner = GraphRunner | RawRunner | PteRunner
_ONLY_DELEGATES = ("only the NPU delegate was run, on its own quantised inputs, and none of ExecuTorch's operators",)


def runner_for(container: Container, seed: int = 0, delegate: int | None = None) -> Runner:
    """`seed` is for the noise that fills memory before each inference. `delegate` picks one of a `.pte`'s."""
    if isinstance(container, PteModel):
        method = method_of(container)
        if delegate is None:
            return PteRunner(container, method, seed) if method else bare_runner(container, seed)
        called = [each.call for each in method.instructions if each.call] if method else []
        calls = list(dict.fromkeys([*called, *container.calls]))
        if not 0 <= delegate < len(calls):
            raise InputError(
                f"it has no delegate {delegate}", f"give 0 to {len(calls) - 1}, in the order in which they run"
            )
        return RawRunner(container, seed, [calls[delegate]], _ONLY_DELEGATES)
    if delegate is not None:
        raise InputError("only an ExecuTorch program has delegates", "leave --delegate out")
    return bare_runner(container, seed)


def bare_runner(container: Container, seed: int = 0) -> GraphRunner | RawRunner:
    """For a `.pte`, this runs all delegates side by side, each on inputs of its own."""
    if isinstance(container, RawContainer):
        return RawRunner(container, seed, notices=_ONLY_DELEGATES * isinstance(container, PteModel))
    if not isinstance(container, TfliteModel):
        raise InputError(f"a {container.format} model cannot be run", "use the result of `npu-encode compile`")
    if container.has_fixed_plan and container.cpu_operators:
        cause = (
            f"its {container.cpu_operators[0].kind} runs on the CPU, with settings that only the source's own code has"
        )
        raise InputError(cause, "run the .tflite that it was made from")
    return GraphRunner(container, seed)


def complete(inferences: Sequence[Inference], device: Device) -> list[list[np.ndarray]]:
    """The outputs of each. They advance in step, so that a device that is slow to start runs them together."""
    outputs: dict[int, list[np.ndarray]] = {}
    while len(outputs) < len(inferences):
        waiting: dict[NpuCall, list[Regions]] = {}
        for number, inference in enumerate(inferences):
            if number not in outputs:
                try:
                    call, regions = next(inference)
                    waiting.setdefault(call, []).append(regions)
                except StopIteration as finished:
                    outputs[number] = finished.value
        for call, runs in waiting.items():
            device.run(call, runs)
    return [outputs[number] for number in range(len(inferences))]
