"""Drives inferences, handing their NPU calls to a device."""

from collections.abc import Sequence

import numpy as np

from npu_encode.containers.container import Container, NpuCall
from npu_encode.containers.pte.method import Method, method_named, methods_of
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.raw import RawContainer
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tosa import TosaModel
from npu_encode.errors import InputError
from npu_encode.sim.device import Device, Regions
from npu_encode.sim.graph import GraphRunner, Inference
from npu_encode.sim.pte.memory import Buffers
from npu_encode.sim.pte.runner import PteRunner
from npu_encode.sim.raw_runner import RawRunner
from npu_encode.sim.subgraph_runner import SubgraphRunner
from npu_encode.sim.tosa_runner import TosaRunner

Runner = GraphRunner | RawRunner | PteRunner | TosaRunner
_ONLY_DELEGATES = ("only the NPU delegate was run, on its own quantised inputs, and none of ExecuTorch's operators",)


def runner_for(
    container: Container,
    seed: int = 0,
    delegate: int | None = None,
    method: str | None = None,
    shared: Buffers | None = None,
) -> Runner:
    """`seed` is for the noise that fills memory before each inference.

    The others are for a `.pte`: they pick a part of it, and give the state that its methods share.
    """
    if not isinstance(container, PteModel):
        if delegate is not None:
            raise InputError("only an ExecuTorch program has delegates", "leave --delegate out")
        if method is not None:
            raise InputError("only an ExecuTorch program has methods", "leave --method out")
        return _plain_runner(container, seed)
    chosen = method_named(container, method)
    if delegate is None:
        if not chosen.instructions:
            return delegates_runner(container, chosen, seed)
        return PteRunner(container, chosen, seed, shared)
    methods = methods_of(container) if method is None else [chosen]
    calls = list(dict.fromkeys(call for each in methods for call in each.calls))
    if not 0 <= delegate < len(calls):
        remedy = f"give 0 to {len(calls) - 1}, in the order in which they run" if calls else "leave --delegate out"
        raise InputError(f"{'it' if method is None else method} has no delegate {delegate}", remedy)
    return RawRunner(container, seed, [calls[delegate]], _ONLY_DELEGATES)


def delegates_runner(model: PteModel, method: Method, seed: int = 0) -> RawRunner:
    """Runs a method's delegates side by side, each on inputs of its own."""
    return RawRunner(model, seed, method.calls, _ONLY_DELEGATES)


def _plain_runner(container: Container, seed: int = 0) -> Runner:
    if isinstance(container, RawContainer):
        return RawRunner(container, seed)
    if isinstance(container, TosaModel):
        return TosaRunner(container)
    assert isinstance(container, TfliteModel)
    if container.has_fixed_plan and container.cpu_operators:
        cause = (
            f"its {container.cpu_operators[0].kind} runs on the CPU, with settings that only the source's own code has"
        )
        raise InputError(cause, "run the .tflite that it was made from")
    return SubgraphRunner(container, seed)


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
