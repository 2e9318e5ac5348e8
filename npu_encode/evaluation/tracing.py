"""Finds a source model's layers in a compiled model, by the values that both compute.

Each element gets a fingerprint of its values over several inputs. It is found again wherever a compiler has moved it,
through stripes, slices, other layouts and reordered channels.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.graph.editing import EditableModel, Layer
from npu_encode.npu.chains import goes_on
from npu_encode.npu.operations import Kernel
from npu_encode.sim.graph import GraphRunner
from npu_encode.sim.runner import complete, runner_for
from npu_encode.sim.simulator import Simulator

TRACED_INPUTS = 8
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class KernelSite(NamedTuple):
    call: str
    word: int
    member: int = 0  # of its chain


class _Prints:
    def __init__(self) -> None:
        self._prints: dict[Hashable, np.ndarray] = {}
        self._first: dict[Hashable, np.ndarray] = {}
        self._varies: dict[Hashable, np.ndarray] = {}

    def add(self, key: Hashable, values: np.ndarray) -> None:
        flat = values.ravel()
        if key not in self._first or self._first[key].shape != flat.shape:
            self._first[key], self._varies[key] = flat.copy(), np.zeros(flat.shape, bool)
            self._prints[key] = np.zeros(flat.shape, np.uint64)
        whole = flat.astype(np.float64).view(np.int64) if flat.dtype.kind == "f" else flat.astype(np.int64)
        self._prints[key] = (self._prints[key] + whole.view(np.uint64)) * _MIXER
        self._varies[key] |= flat != self._first[key]

    def finished(self) -> dict[Hashable, np.ndarray]:
        """An element that never changes says nothing about where it came from, and a compiler may have dropped it."""
        is_single = not any(each.any() for each in self._varies.values())
        return {key: np.unique(each if is_single else each[self._varies[key]]) for key, each in self._prints.items()}


def trace(model: Container, samples: Iterable[Sequence[np.ndarray]]) -> dict[Hashable, np.ndarray]:
    """Returns the sorted fingerprints of each listed tensor, by its index, and of each kernel's output."""
    prints, runner, member = _Prints(), runner_for(model), 0

    def observe(call: str, word: int, kernel: Kernel, output: np.ndarray) -> None:
        nonlocal member
        prints.add(KernelSite(call, word, member), output)
        member = member + 1 if goes_on(kernel) else 0

    if isinstance(runner, GraphRunner):
        runner.observer = prints.add
    simulator = Simulator(observe)
    for sample in samples:
        inputs = [each.reshape(info.shape) for each, info in zip(sample, runner.inputs, strict=True)]
        complete([runner.infer(inputs)], simulator)
    return prints.finished()


class Tracing:
    """The traces of a source model and of another model, on the same inputs."""

    def __init__(
        self, source: TfliteModel, ours: dict[Hashable, np.ndarray], theirs: dict[Hashable, np.ndarray]
    ) -> None:
        self._graph, self._theirs = EditableModel(source).main, theirs
        self._ours = {layer: _merged(ours[t] for t in layer.outputs if t in ours) for layer in self._graph.layers}
        prints = np.concatenate([_merged([]), *self._ours.values()])
        order = np.argsort(prints, kind="stable")
        self._prints = prints[order]
        self._positions = np.repeat(np.arange(len(self._ours), dtype=np.int32), [*map(len, self._ours.values())])[order]

    def owner(self, key: Hashable) -> tuple[Layer | None, bool]:
        """Returns the layer that has most of a result's values, and whether the source computes all of them."""
        own = self._theirs[key]
        starts, ends = (np.searchsorted(self._prints, own, side) for side in ("left", "right"))
        if 2 * np.count_nonzero(ends > starts) <= len(own):
            return None, False
        # A layer that merely moves values shares them with an earlier one, which gets their votes.
        votes = np.bincount(self._positions[starts[ends > starts]])
        return self._graph.layers[int(votes.argmax())], bool((ends > starts).all())

    def first_difference(self) -> Layer | None:
        """Returns the first layer with values that the other model lacks, unless that merely never stores them."""
        everything = _merged(self._theirs.values())
        lacking = [layer for layer, own in self._ours.items() if not _are_among(own, everything)]
        owners = [self.owner(key) for key in self._theirs]
        exact = {layer for layer, is_exact in owners if is_exact} - {
            layer for layer, is_exact in owners if not is_exact
        }
        matters, first = set(self._graph.outputs), None
        for layer in reversed(lacking):
            if matters.intersection(layer.outputs) and layer not in exact:
                matters.update(layer.inputs)
                first = layer
        return first


def _merged(prints: Iterable[np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate([np.zeros(0, np.uint64), *prints]))


def _are_among(prints: np.ndarray, everything: np.ndarray) -> bool:
    places = np.searchsorted(everything, prints)
    return bool((places < len(everything)).all() and (everything[places] == prints).all())
