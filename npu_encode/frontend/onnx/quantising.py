"""Quantises the tensors that a quantiser left as floats, as ONNX Runtime does around the operators that it lacks.

One that is only moved gets the quantisation that it had or will have, which changes no value. Any other gets int16,
over all that it can reach, and the operators at its ends then work in int16 too.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

from npu_encode.frontend.onnx.folding import CONVERSIONS, FoldedGraph

_MOVES = "Concat Dropout Flatten Identity MaxPool Pad Reshape Resize Slice Split Squeeze Transpose Unsqueeze".split()
_CLAMPS = ("Relu", "Clip")
_BINARY = ("Add", "Sub", "Mul", "Div")
_UP_TO_ONE = ("HardSigmoid", "Sigmoid", "Softmax", "Tanh")
_NO_LARGER = ("AveragePool", "GlobalAveragePool", "HardSwish", "LeakyRelu", "ReduceMax", "ReduceMean", *_CLAMPS)
_WITH_INT16 = (*_MOVES, *_BINARY, *_UP_TO_ONE, *_NO_LARGER)
CONVERTED = (*CONVERSIONS, *_WITH_INT16, "Conv", "ConvTranspose", "Gemm", "GlobalMaxPool", "MatMul", "Pow")
_HIGHEST = 32767


class Grid(NamedTuple):
    """The values that a quantised tensor can have."""

    scale: float
    zero_point: int
    dtype: str

    @staticmethod
    def up_to(reach: float) -> "Grid":
        return Grid(float(np.float32(reach or 1) / _HIGHEST), 0, "int16")

    @property
    def reach(self) -> float:
        limits = np.iinfo(self.dtype)
        return self.scale * max(limits.max - self.zero_point, self.zero_point - limits.min)

    def widened(self) -> "Grid":
        """Returns one of int16 that has all its values."""
        return self if self.dtype == "int16" else Grid(self.scale / 128, 0, "int16")


def _covering(grids: Collection[Grid]) -> Grid:
    """Returns one from which each of the others is at most a step away, which mostly takes no more than their type."""
    if len(grids) == 1:
        return min(grids)
    first, limits = min(grids), np.iinfo(min(grids).dtype)
    ends = [each.scale * (end - each.zero_point) for each in grids for end in (limits.min, limits.max)]
    scale = (max(ends) - min(ends)) / (limits.max - limits.min)
    if limits.bits == 8 and {each.dtype for each in grids} == {first.dtype} and scale < 1.9 * first.scale:
        return Grid(scale, limits.min - round(min(ends) / scale), first.dtype)
    return Grid.up_to(max(each.reach for each in grids))


def quantise_the_rest(graph: FoldedGraph) -> dict[str, float]:
    """Returns the step of each output that is no longer exact."""
    return _Quantiser(graph).run()


class _Quantiser:
    def __init__(self, graph: FoldedGraph) -> None:
        self._graph, self._numbers = graph, count()
        self._readers = defaultdict[str, list[Any]](list)
        self._wanted = defaultdict[str, set[Grid | None]](set)  # onto which readers round a tensor; None computes on it
        self._grids: dict[str, Grid] = {}  # on which a float tensor lies
        self._reaches: dict[str, float] = {}  # the largest magnitude
        self._inexact: set[str] = set()  # the tensors that were not on their grids before
        self._nodes: list[Any] = []
        self._variables = set(graph.inputs)
        for node in graph.nodes:
            self._variables.update(() if self._variables.isdisjoint(node.input) else node.output)
            for name in node.input:
                self._readers[name].append(node)

    def run(self) -> dict[str, float]:
        graph = self._graph
        for name in graph.outputs:
            self._wanted[name].add(None)
        for node in reversed(graph.nodes):
            for name in node.input:
                self._wanted[name] |= self._wanted_by(node)
        for name in self._floats(graph.inputs):
            self._choose(name, self._reach_that_counts(name))
            if self._needs_rounding(name):
                self._round_input(name)
        for node in graph.nodes:
            self._follow(node)
            results = [] if node.op_type in CONVERSIONS else list(filter(self._needs_rounding, node.output))
            if self._works_in_int16(node):
                self._add_in_int16(node)
            else:
                self._nodes.append(node)
            for name in results:
                self._round_result(name, self._grids[name])
        graph.nodes = self._nodes
        return {name: self._grids[name].scale for name in graph.outputs if name in self._inexact}

    def _floats(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self._variables and self._graph.dtype(name) == np.float32]

    def _stated(self, node: Any) -> Grid | None:
        """Reads a `QuantizeLinear` or a `DequantizeLinear`."""
        scale, zero_point, *_ = *map(self._graph.constant, node.input[1:]), np.array(0)
        dtype = self._graph.dtype(node.output[0] if node.op_type == "QuantizeLinear" else node.input[0])
        if scale is None or zero_point is None or scale.size != 1 or dtype is None or dtype.kind not in "iu":
            return None
        return Grid(scale.item(), zero_point.item(), dtype.name) if 0 < scale.item() < np.inf else None

    def _wanted_by(self, node: Any) -> set[Grid | None]:
        if node.op_type == "QuantizeLinear":
            return {self._stated(node)}
        if _only_moves(node) or node.op_type in _CLAMPS:
            return {grid for name in node.output for grid in self._wanted[name]}
        return {None}

    def _follow(self, node: Any) -> None:
        """Finds the grid of each result."""
        given, kept = {self._grids.get(name) for name in _data_inputs(node)}, None
        if node.op_type == "DequantizeLinear":
            kept = self._stated(node)
        elif _only_moves(node) and node.op_type != "Pad" and len(given) == 1:
            kept = given.pop()
        for name in self._floats(node.output):
            if kept:
                self._grids[name], self._reaches[name] = kept, kept.reach
                self._inexact.update([name] if self._inexact.intersection(node.input) else ())
            else:
                self._choose(name, self._reach_of(node))

    def _choose(self, name: str, reach: float) -> None:
        wanted = self._wanted[name]
        if wanted and None not in wanted:
            self._grids[name] = _covering(list(filter(None, wanted)))
        elif np.isfinite(reach):
            self._grids[name] = Grid.up_to(reach)
        else:
            return
        self._reaches[name] = min(reach, self._grids[name].reach)
        self._inexact.add(name)

    def _reach_of(self, node: Any) -> float:
        """It is infinite for the operators that cannot work in int16."""

        def reach(name: str) -> float:
            values = self._graph.constant(name)
            return self._reaches.get(name, np.inf) if values is None else float(np.abs(values).max(initial=0))

        kind = node.op_type
        if kind == "Div":
            divisors = self._graph.constant(node.input[1])
            return np.inf if divisors is None or not divisors.all() else reach(node.input[0]) / np.abs(divisors).min()
        if kind in _BINARY:
            return float((np.prod if kind == "Mul" else np.sum)(list(map(reach, node.input))))
        if kind in (*_MOVES, *_NO_LARGER):
            slopes = [abs(each.f) for each in node.attribute if each.name == "alpha"]
            return max(map(reach, _data_inputs(node))) * max([1, *slopes])
        return 1 if kind in _UP_TO_ONE else np.inf

    def _reach_that_counts(self, name: str) -> float:
        """An input may be normalised before it is quantised. From some magnitude on, that saturates anyway."""
        reaches = []
        for node in self._readers[name]:
            after, kind = np.inf, node.op_type
            constant = self._graph.constant(node.input[1]) if kind in _BINARY else None
            if kind == "QuantizeLinear" and (grid := self._stated(node)):
                after = grid.reach
            elif _only_moves(node) or (constant is not None and (kind != "Mul" or constant.all())):
                after = max(map(self._reach_that_counts, node.output))
            if constant is not None and np.isfinite(after):
                sizes = np.abs(constant)
                after = {"Mul": after / (sizes.min() or 1), "Div": after * sizes.max()}.get(kind, after + sizes.max())
            reaches.append(float(after))
        return np.inf if name in self._graph.outputs else max(reaches, default=0)

    def _works_in_int16(self, node: Any) -> bool:
        """A move can change the type by itself, and an activation may be part of the layer before it."""
        ends = self._floats([*node.input, *node.output])
        if node.op_type not in _WITH_INT16 or not ends or not all(name in self._grids for name in ends):
            return False
        if (_only_moves(node) and node.op_type != "Concat") or self._is_fused(node.input[0]):
            return False
        constants = [self._graph.constant(name) for name in _data_inputs(node)]
        has_floats = any(each is not None and each.size > 1 for each in constants)
        return has_floats or any(self._grids[name].dtype == "int16" for name in ends)

    def _is_fused(self, name: str) -> bool:
        """Whether only an activation reads a result, and so can join the layer that makes it."""
        kinds, graph = [reader.op_type for reader in self._readers[name]], self._graph
        is_inner = name in self._inexact and name not in (*graph.inputs, *graph.outputs)
        return is_inner and len(kinds) == 1 and kinds[0] in _CLAMPS

    def _needs_rounding(self, name: str) -> bool:
        is_rounded = all(reader.op_type == "QuantizeLinear" for reader in self._readers[name])
        is_seen_to = (is_rounded and name not in self._graph.outputs) or self._is_fused(name)
        return name in self._grids and not is_seen_to

    def _add_in_int16(self, node: Any) -> None:
        graph, [result] = self._graph, node.output
        for number, name in enumerate(_data_inputs(node)):
            values = graph.constant(name)
            if values is not None and values.size > 1:
                if node.op_type == "Div" and number:
                    node.op_type, values = "Mul", 1 / values
                node.input[number] = self._rounded(self._constant(values), Grid.up_to(np.abs(values).max()))
            elif name in self._grids and self._grids[name].dtype != "int16":
                node.input[number] = self._rounded(name, self._grids[name].widened())
        if node.op_type == "HardSwish":  # TFLite has it only for 8 bits
            gate = self._add("HardSigmoid", node.input[0], alpha=1 / 6, beta=0.5)
            node.op_type = "Mul"
            node.input.append(self._rounded(gate, Grid.up_to(1)))
        self._nodes.append(node)
        if self._grids[result].dtype != "int16":
            self._round_result(result, self._grids[result].widened())

    def _round_input(self, name: str) -> None:
        rounded = self._rounded(name, grid := self._grids[name])
        self._variables.add(rounded)
        self._graph.copy_type(name, rounded)
        self._grids[rounded], self._reaches[rounded] = grid, grid.reach
        for reader in self._readers[name]:
            reader.input[:] = [rounded if each == name else each for each in reader.input]

    def _round_result(self, name: str, grid: Grid) -> None:
        """The tensor keeps its name, so its readers need not change."""
        writer = next(node for node in reversed(self._nodes) if name in node.output)
        writer.output[list(writer.output).index(name)] = unrounded = self._new_name()
        self._rounded(unrounded, grid)
        self._nodes[-1].output[0] = name

    def _rounded(self, name: str, grid: Grid) -> str:
        settings = (
            self._constant(np.array(grid.scale, np.float32)),
            self._constant(np.array(grid.zero_point, grid.dtype)),
        )
        return self._add("DequantizeLinear", self._add("QuantizeLinear", name, *settings), *settings)

    def _add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(kind, inputs, [name := self._new_name()], name, **attributes))
        return name

    def _constant(self, values: np.ndarray) -> str:
        return self._graph.add_constant(self._new_name(), values)

    def _new_name(self) -> str:
        return f"npu_encode/added_{next(self._numbers)}"


def _data_inputs(node: Any) -> list[str]:
    """The others are settings, such as a shape."""
    return list(node.input if node.op_type in (*_BINARY, "Concat") else node.input[:1])


def _only_moves(node: Any) -> bool:
    is_blended = any(each.name == "mode" and each.s in (b"linear", b"cubic") for each in node.attribute)
    return node.op_type in _MOVES and not is_blended
