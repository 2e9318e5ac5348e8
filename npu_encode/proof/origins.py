"""Finds which kernel of a build each kernel of its rewritten form came from, by the symbols that they compute."""

import numpy as np

from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.npu import operations as ops
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import CONSTANT_REGION
from npu_encode.proof.inference import Inference, region_sizes
from npu_encode.proof.symbols import Machine, Watcher, WeightPrints


def kernel_origins(before: Container, after: Container) -> list[list[int]]:
    """For each call's kernels, returns the number of an old kernel in the same call, or -1. Loops count unrolled."""
    counts = [_kernel_count(model) for model in (before, after)]
    if before.data == after.data:
        return [list(range(count)) for count in counts[0]]
    probes: list[tuple[int, bool]] = []  # one symbol of each new kernel, and whether that only copies
    _run(after, before, lambda k, symbols: probes.extend([(int(symbols.flat[0]), ops.only_copies(k))] * times_of(k)))
    wanted = np.unique(np.array([symbol for symbol, _ in probes] or [0], np.uint64))
    makers: dict[tuple[int, bool], list[int]] = {}
    number = 0

    def look(kernel: ops.Kernel, symbols: np.ndarray) -> None:
        nonlocal number
        flat = symbols.ravel()
        for symbol in np.unique(flat[wanted[np.searchsorted(wanted, flat) % len(wanted)] == flat]).tolist():
            makers.setdefault((symbol, ops.only_copies(kernel)), []).append(number)
        number += times_of(kernel)

    _run(before, after, look)
    found, done, first = [], 0, 0
    for old, new in zip(*counts, strict=True):
        own = [
            [n - first for n in makers.get(probe, ()) if first <= n < first + old]
            for probe in probes[done : done + new]
        ]
        found.append([numbers[0] if numbers else -1 for numbers in own])
        done, first = done + new, first + old
    return found


def _kernel_count(model: Container) -> list[int]:
    return [sum(times_of(s) for s in call.stream.steps if isinstance(s, ops.Kernel)) for call in model.calls]


def _run(model: Container, other: Container, watcher: Watcher) -> None:
    if isinstance(model, TfliteModel) and model.is_straight_line:
        Inference(model, region_sizes(model, other), WeightPrints(), watcher)
        return
    for call, twin in zip(model.calls, other.calls, strict=True):
        sizes = {n: max(each.size_bytes, twin.regions[n].size_bytes) for n, each in call.regions.items()}
        del sizes[CONSTANT_REGION]
        Machine(sizes, WeightPrints(), watcher).run(call.stream)
