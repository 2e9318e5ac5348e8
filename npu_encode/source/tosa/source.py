"""A TOSA graph as a source for the check. Its layers are runs of operators from one narrow tensor to the next."""

import zlib
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np

from npu_encode.containers.container import Container
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tosa import DTYPES, TosaModel
from npu_encode.errors import InputError, NpuEncodeError
from npu_encode.graph.editing import Layer
from npu_encode.graph.excerpts import Piece
from npu_encode.sim.input_values import random_inputs
from npu_encode.sim.simulator import Simulator
from npu_encode.sim.tosa_runner import TosaRunner
from npu_encode.source.builds import Build, Meanwhile, built
from npu_encode.source.comparing import Comparison, Instance, Mismatch, mismatches
from npu_encode.source.edits import Edits, lower
from npu_encode.source.formats import Source
from npu_encode.source.inputs import PATTERNS, WIDE_RANGE, patterned, trial_count, type_range
from npu_encode.source.tosa.editing import TosaGraph
from npu_encode.source.tosa.lowerings import LOWERINGS, WEIGHTED
from npu_encode.vela.options import VelaOptions

_NARROW = ("bool", "int8", "int16")
_OF_ONE_VALUE = ("TABLE", "RESCALE", "CLAMP", "CAST", "ABS", "NEGATE")


class TosaSource(Source):
    lowerings = LOWERINGS

    def __init__(self, graph: TosaModel, sites: Sequence[Site] = ()) -> None:
        self._graph, self._sites, self.model = graph, sites, TosaGraph(graph, sites)

    def build(
        self, options: VelaOptions, edits: Edits, meanwhile: Meanwhile = lambda: None, plain: Build | None = None
    ) -> Build:
        graph = TosaGraph(self._graph, self._sites)
        work, applied = lower(graph, LOWERINGS, edits, options)
        if plain and not applied:
            return plain._replace(edits=edits)
        return built(self._graph, graph.serialise() if applied else self._graph.data, work, edits, applied, meanwhile)

    def judge(self) -> "TosaReference":
        size = sum(map(self.model.size_bytes, range(len(self.model.tensors))))
        return TosaReference(self._graph, trial_count(size, 2, len(PATTERNS)), is_whole=not self._sites)

    def excerpt(self, pieces: Sequence[Piece]) -> "TosaSource":
        return TosaSource(self.model.excerpt(pieces), [layer.site for piece in pieces for layer in piece.layers])

    def pieces(self) -> list[list[Piece]]:
        groups: dict[Hashable, list[Piece]] = {}
        for piece in self._pieces():
            if piece.inputs and piece.outputs and all(each.kind != "VARIABLE_READ" for each in piece.layers):
                groups.setdefault(self._likeness(piece), []).append(piece)
        return sorted(groups.values(), key=lambda group: len(group[0].layers))

    def prefixes(self, subgraph: int) -> list[Piece]:
        """A cut after a wide tensor would ask Vela for kernels that the graph does not need."""
        prefixes = super().prefixes(subgraph)
        return [each for each in prefixes[:-1] if all(map(self._ends_layer, each.outputs))] + prefixes[-1:]

    def _ends_layer(self, tensor: int) -> bool:
        return DTYPES.get(self.model.tensors[tensor].type) in _NARROW or tensor in self.model.outputs

    def _pieces(self) -> Iterator[Piece]:
        runs: dict[int, set[Layer]] = {}  # the operators from the narrow tensors before each tensor
        for operator in self.model.layers:
            run = {operator}.union(*(runs.get(t, ()) for t in operator.inputs if not self._ends_layer(t)))
            runs |= dict.fromkeys(operator.outputs, run)
            if not all(map(self._ends_layer, operator.outputs)) or operator.kind == "RESHAPE":
                continue
            yield (alone := _in_order(run))
            yield from self._on_every_value(alone)
            for before in (runs[tensor] for tensor in alone.inputs if tensor in runs):
                if not all(any(each.kind in WEIGHTED for each in side) for side in (before, run)):
                    yield _in_order(before | run)

    def _on_every_value(self, piece: Piece) -> Iterator[Piece]:
        graph, kinds = self.model, {each.kind for each in piece.layers}
        has_channels = any(graph.tensors[e.inputs[1]].shape != (1,) for e in piece.layers if e.kind == "RESCALE")
        if kinds.issubset(_OF_ONE_VALUE) and not has_channels and len(piece.inputs) == 1:
            info = graph.tensors[piece.inputs[0]].info
            if info.dtype.name in ("int8", "int16") and info.size_bytes < 2 * 256**info.dtype.itemsize:
                side, maps = 16**info.dtype.itemsize, [*piece.inputs, *(t for e in piece.layers for t in e.outputs)]
                yield piece._replace(shapes=dict.fromkeys(maps, (1, side // 16, side, 16)))

    def _likeness(self, piece: Piece) -> Hashable:
        """Attributes are not read, so only operators that share theirs count as equal."""
        tensors = list(dict.fromkeys(t for each in piece.layers for t in each.inputs + each.outputs))
        layers = [
            (each.kind, each.operator.attribute, *map(tensors.index, each.inputs + each.outputs))
            for each in piece.layers
        ]
        return *layers, *((self.model.tensors[t][1:], piece.shapes.get(t)) for t in tensors)


def _in_order(operators: set[Layer]) -> Piece:
    return Piece(tuple(sorted(operators, key=lambda each: each.site)))


class TosaReference:
    """The reference model keeps no state, so each trial is a first inference."""

    def __init__(self, graph: TosaModel, count: int, is_whole: bool) -> None:
        self._graph, self._runner, self._count, self._is_whole = graph, TosaRunner(graph), count, is_whole
        self._simulator, self._problem = Simulator(), ""

    def run_ahead(self) -> None:
        _ = self._trials

    @cached_property
    def _trials(self) -> list[tuple[list[np.ndarray], list[np.ndarray]]]:
        """TOSA leaves some results open, such as those that overflow. Inputs that lead to one are left out."""
        trials = []
        for number, pattern in enumerate(PATTERNS):
            inputs = [_input(info, pattern, number) for info in self._graph.inputs]
            try:
                trials.append((inputs, self._runner.results(inputs)))
            except InputError as error:
                self._problem = error.problem
            if len(trials) == self._count:
                break
        return trials

    def compare(self, build: Container, labelled: Container, is_brief: bool = False) -> Comparison:
        if self._is_whole and not self._trials:
            raise InputError(self._problem, "check the graph, or compile it with --no-check")
        # One piece's open results must not cost the others their trials.
        if not self._trials or (self._problem and not self._is_whole and len(self._graph.outputs) > 1):
            return Comparison([Mismatch(0, None, self._problem)])
        found: dict[int | None, Mismatch] = {}
        try:
            for inputs, expected in self._trials[:1] if is_brief else self._trials:
                ours = Instance(build, labelled, self._simulator).infer(self._graph.inputs, self._graph.outputs, inputs)
                found = {each.output: each for each in mismatches(0, ours, expected)} | found
        except NpuEncodeError as error:
            return Comparison([Mismatch(0, None, error.problem)])
        return Comparison(list(found.values()))


def _input(info: TensorInfo, pattern: str, trial: int) -> np.ndarray:
    """A tensor gets the same values in every excerpt, which adds only a number to its name."""
    random = np.random.default_rng([trial, zlib.crc32(info.name.rsplit("/", 1)[0].encode(errors="replace"))])
    if info.dtype.name in ("int8", "int16"):
        return patterned(info, type_range(info), pattern, random)
    is_wide = info.dtype.kind == "i" and pattern != "faint"  # the faint trial suits indices too
    return patterned(info, WIDE_RANGE, pattern, random) if is_wide else random_inputs([info], random)[0]
