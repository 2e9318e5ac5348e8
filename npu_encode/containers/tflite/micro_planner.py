"""Which bytes of a file's arena plan TFLite Micro may hand out to something else.

Its planner takes the plan's offsets as they are, and puts scratch buffers and tensors without an offset into gaps among
the tensors that it holds to be alive. A tensor lives from the operator that writes it, or from the start if none does,
to the last operator that names it. That goes for state too (`micro_allocation_info.cc`). Bytes that pass unlisted from
one NPU operator to a later one are safe, since they lie in the later one's scratch tensor, which nothing writes.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.micro_kernels import least_scratch_bytes
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import called_subgraphs, indices, schema, tensor_bytes
from npu_encode.npu.liveness import Spans
from npu_encode.npu.memory import aligned

_START = -1
_MOST_NESTING = 64


class Loan(NamedTuple):
    """A buffer that the planner places by itself."""

    site: Site  # the operator that writes it first
    least_bytes: int
    gaps: Spans  # the parts of the plan that the planner takes for free while the buffer lives


class Lives:
    """The first and the last step at which the planner needs each tensor, and each operator's scratch."""

    def __init__(self, model: TfliteModel) -> None:
        self._graphs = model.model.subgraphs
        self._reached: dict[int, set[int]] = {}  # by subgraph: itself, and all that it calls
        self.sites: list[Site] = []  # by step
        self.first: dict[tuple[int, int], int] = {}
        self.last: dict[tuple[int, int], int] = {}
        self.scratch: dict[Site, tuple[int, int]] = {}
        self._walk(0, 0)

    @property
    def _step(self) -> int:
        return len(self.sites) - 1

    def _name(self, number: int, tensors: Any, writes: bool) -> None:
        for tensor in indices(tensors):
            if tensor >= 0:
                self.last[number, tensor] = self._step
                if writes:
                    self.first.setdefault((number, tensor), self._step)

    def _walk(self, number: int, depth: int) -> None:
        graph = self._graphs[number]
        self._reached[number] = {number}
        self._name(number, graph.inputs, writes=True)
        for position, operator in enumerate(graph.operators or ()):
            self.sites.append(Site(number, position))
            start = self._step
            self._name(number, operator.outputs, writes=True)
            for callee in called_subgraphs(operator):
                if 0 <= callee < len(self._graphs) and depth < _MOST_NESTING:
                    self.sites.append(Site(number, position))  # the caller writes the subgraph's inputs
                    if callee in self._reached:
                        self._prolong(self._reached[callee])
                    else:
                        self._walk(callee, depth + 1)
                    self._reached[number] |= self._reached[callee]
            self._name(number, operator.inputs, writes=False)
            self._name(number, operator.outputs, writes=False)
            self.scratch[Site(number, position)] = start, self._step
        self._name(number, graph.outputs, writes=True)

    def _prolong(self, numbers: set[int]) -> None:
        """All that belongs to a subgraph lives from its first call to its last."""
        self.last |= {key: self._step for key in self.last if key[0] in numbers}
        for site, (start, _) in self.scratch.items():
            if site.subgraph in numbers:
                self.scratch[site] = start, self._step


def has_arena_plan(model: TfliteModel) -> bool:
    """With regions of their own for inputs and outputs, a plan's offsets do not all count from the arena's start."""
    is_planned = any(offset >= 0 for plan in model.arena_plan for offset in plan)
    return is_planned and not any(call.payload.separate_io for call in model.calls)


def loans(model: TfliteModel) -> list[Loan]:
    """Lists the buffers that the planner may put inside the plan. Code that has a fixed plan has no planner."""
    if not has_arena_plan(model) or model.has_fixed_plan:
        return []
    lives = Lives(model)
    if not lives.sites:
        return []
    planned = np.array(planned_tensors(model, lives), np.int64).reshape(-1, 4)
    found = []
    for site, least_bytes, first, last in _requests(model, lives):
        alive = planned[(planned[:, 2] <= last) & (planned[:, 3] >= first)]
        starts = np.maximum.accumulate(np.append(0, alive[:, 1]))
        ends = np.append(alive[:, 0], model.arena_bytes)
        if gaps := list(zip(starts[starts < ends].tolist(), ends[starts < ends].tolist(), strict=True)):
            found.append(Loan(site, least_bytes, gaps))
    return found


def planned_tensors(model: TfliteModel, lives: Lives) -> list[tuple[int, int, int, int]]:
    """Returns the start and the end of each, and its first and its last step."""
    rows = []
    for key, last in lives.last.items():
        if (offset := model.arena_plan[key[0]][key[1]]) >= 0 and (size := bytes_to_place(model, *key)):
            rows.append((offset, offset + aligned(size), lives.first.get(key, _START), last))
    return sorted(rows)


def places_for(loan: Loan, model: TfliteModel) -> Spans:
    """Returns the gaps that can hold the buffer. One at the plan's end goes on beyond it."""
    return [(start, end) for start, end in loan.gaps if end - start >= loan.least_bytes or end == model.arena_bytes]


def _requests(model: TfliteModel, lives: Lives) -> Iterator[tuple[Site, int, int, int]]:
    for site, (first, last) in lives.scratch.items():
        graph = model.model.subgraphs[site.subgraph]
        if least_bytes := least_scratch_bytes(model.model, graph, graph.operators[site.operator]):
            yield site, least_bytes, first, last
    yield from unplanned_tensors(model, lives)


def unplanned_tensors(model: TfliteModel, lives: Lives) -> Iterator[tuple[Site, int, int, int]]:
    """Yields the operator that writes each, its bytes, and its first and its last step."""
    for (number, tensor), first in lives.first.items():
        is_variable = model.model.subgraphs[number].tensors[tensor].isVariable  # it goes to the arena's far end
        is_unplanned = model.arena_plan[number][tensor] < 0 and not is_variable
        if lives.sites and is_unplanned and (size := bytes_to_place(model, number, tensor)):
            yield lives.sites[max(first, 0)], size, first, lives.last[number, tensor]


def bytes_to_place(model: TfliteModel, number: int, index: int) -> int:
    """A constant lies in the file, and a resource's handle in its operator's own data."""
    tensor = model.model.subgraphs[number].tensors[index]
    is_constant = not tensor.isVariable and bool(model.buffer_content(tensor.buffer))
    return 0 if is_constant or tensor.type == schema.TensorType.RESOURCE else tensor_bytes(tensor)
