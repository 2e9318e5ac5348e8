"""Proves two `.tflite` files equal over a whole inference, where the main subgraph is a straight line.

Each file runs over symbols, with its tensors where its own plan puts them. The CPU's operators must be given the same
symbols, and the same must be left in the outputs, in the state, in each input that the old file leaves whole, and in
any byte that the next inference reads before it writes it. It shares no code with what the passes take for live.
"""

import hashlib
from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np

from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import indices, operator_kind, schema, tensor_bytes, text
from npu_encode.errors import CheckError, located
from npu_encode.npu.addressing import accesses
from npu_encode.npu.memory import ARENA_REGION, FAST_REGION
from npu_encode.proof.rules import check_rules
from npu_encode.proof.symbols import Machine, Watcher, WeightPrints, fingerprint, mixed


class Inference:
    """Runs one file, and keeps only what is compared, since symbols take eight times the arena's memory."""

    def __init__(
        self, model: TfliteModel, sizes: dict[int, int], weights: WeightPrints, watcher: Watcher | None = None
    ) -> None:
        self._graph, self._plan, machine = (
            model.model.subgraphs[0],
            model.arena_plan[0],
            Machine(sizes, weights, watcher),
        )
        self._machine, self.kernels = machine, machine.kernels
        self.seen: dict[str, bytes] = {}  # a digest of all that leaves the NPU, by a name for it
        self.overlaps: set[tuple[int, int, int]] = set()  # of a CPU operator's tensors, with their distance
        # TFLite Micro quantises floats in order, so it has read each before a narrower result can reach it.
        self.harmless: set[tuple[int, int, int]] = set()
        calls = {site.operator: call for call, site in model.sites.items()}
        inputs = self._planned(self._graph.inputs)
        self._write(inputs, "input")
        given = {tensor: self._digest(tensor) for tensor in inputs}
        for position, operator in enumerate(self._graph.operators):
            if position in calls:
                with located(calls[position].name):
                    machine.run(calls[position].stream)
            else:
                kind = operator_kind(model.model, operator)
                self._cpu_operator(f"operator {position} ({kind})", operator)
                if kind == "QUANTIZE" and self._graph.tensors[operator.inputs[0]].type == schema.TensorType.FLOAT32:
                    self.harmless.add((operator.inputs[0], operator.outputs[0], 0))
        self._see(self._planned(self._graph.outputs), "the application")
        self._see(
            self._planned(t for t, each in enumerate(self._graph.tensors) if each.isVariable), "the next inference"
        )
        written = np.zeros(sizes[ARENA_REGION], bool)
        for access in (a for call in model.calls for each in call.stream.operations for a in accesses(each)):
            if access.writes and access.buffer.region == ARENA_REGION:
                access.view(written)[...] = True
        self.written_inputs = {self._name(t) for t in inputs if written[self._plan[t] :][: len(self._cells(t))].any()}
        self.whole_inputs = {self._name(tensor) for tensor in inputs if self._digest(tensor) == given[tensor]}

    def carried(self, marks: dict[int, np.ndarray] | None = None) -> tuple[dict[int, np.ndarray], list[bytes]]:
        """Returns the bytes whose first contents matter, and what is left in them, or else in `marks`."""
        machine = self._machine
        del self._machine
        if marks is None:
            marks, count = machine.consumed, -1
            while count != (count := sum(map(np.count_nonzero, marks.values()))):
                for region, own in marks.items():
                    machine.consume(machine.regions[region][own])
        return marks, [machine.regions[region][own].tobytes() for region, own in marks.items()]

    def _planned(self, tensors: Iterable[int] | None) -> list[int]:
        return [tensor for tensor in indices(tensors) if tensor >= 0 and self._plan[tensor] >= 0]

    def _name(self, tensor: int) -> str:
        return f"tensor {text(self._graph.tensors[tensor].name)!r} (number {tensor})"

    def _cells(self, tensor: int) -> np.ndarray:
        return self._machine.regions[ARENA_REGION][self._plan[tensor] :][: tensor_bytes(self._graph.tensors[tensor])]

    def _digest(self, tensor: int) -> bytes:
        return hashlib.sha1(self._cells(tensor).data, usedforsecurity=False).digest()

    def _see(self, tensors: list[int], reader: str) -> None:
        for tensor in tensors:
            self._machine.consume(self._cells(tensor))
            self.seen[f"{self._name(tensor)}, which {reader} reads,"] = self._digest(tensor)

    def _write(self, tensors: list[int], writer: str) -> None:
        for tensor in tensors:
            cells = self._cells(tensor)
            cells[:] = mixed(np.arange(len(cells), dtype=np.uint64) + fingerprint(writer, tensor))

    def _cpu_operator(self, name: str, operator: Any) -> None:
        inputs, outputs = (
            self._planned(operator.inputs),
            self._planned(operator.outputs) + self._planned(operator.intermediates),
        )
        self._see(inputs, name)
        self._write(outputs + [tensor for tensor in inputs if self._graph.tensors[tensor].isVariable], name)
        for one, other in product(inputs + outputs, outputs):
            if np.may_share_memory(self._cells(one), self._cells(other)):
                self.overlaps.add((one, other, self._plan[one] - self._plan[other]))


def region_sizes(one: Container, other: Container) -> dict[int, int]:
    return {
        ARENA_REGION: max(one.used_arena_bytes, other.used_arena_bytes),
        FAST_REGION: max(one.region_bytes(FAST_REGION), other.region_bytes(FAST_REGION)),
    }


def prove_same_inference(before: TfliteModel, after: TfliteModel, may_reuse_inputs: bool) -> None:
    """Raises `CheckError` unless both files compute the same."""
    for old_call, new_call in zip(before.calls, after.calls, strict=True):
        with located(old_call.name):
            check_rules(old_call.stream, new_call.stream)
    sizes = region_sizes(before, after)
    old = Inference(before, sizes, weights := WeightPrints())
    marks, left = old.carried()
    weights.is_strict = True
    new = Inference(after, sizes, weights)
    if name := next((name for name in old.seen if old.seen[name] != new.seen[name]), None):
        pairs = zip(old.kernels, new.kernels, strict=True) if len(old.kernels) == len(new.kernels) else ()
        first = next(
            (f": {kernel} is the first to compute other values" for (a, _), (b, kernel) in pairs if a != b), ""
        )
        raise CheckError(f"{name} ends up different{first}")
    if new.carried(marks)[1] != left:
        raise CheckError("bytes that the next inference reads end up different")
    if new.overlaps - old.overlaps - (new.harmless if may_reuse_inputs else set()):
        raise CheckError("a CPU operator's output overlaps another of its tensors")
    lost = sorted(old.whole_inputs - old.written_inputs - new.whole_inputs)
    if lost and not may_reuse_inputs:
        raise CheckError(f"{lost[0]}, an input that was left whole, is overwritten")
