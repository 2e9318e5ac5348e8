"""Drives inferences, handing their NPU calls to a device."""

from collections.abc import Sequence

import numpy as np

from npu_encode.containers.container import Container, NpuCall
from npu_encode.containers.raw import RawContainer
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.sim.device import Device, Regions
from npu_encode.sim.graph import GraphRunner, Inference
from npu_encode.sim.raw_runner import RawRunner


def runner_for(container: Container, seed: int = 0) -> GraphRunner | RawRunner:
    """`seed` is for the noise that fills memory before each inference."""
    if isinstance(container, RawContainer):
        return RawRunner(container, seed)
    assert isinstance(container, TfliteModel)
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
