"""Proves that the bytes which two builds leave different in memory never matter.

It assumes nothing about what is dead. Each byte that a call leaves different is *spoiled* until something writes it
again, and is followed through the model's operators and on into the next inference. The proof fails if it reaches a
kernel, a CPU operator, an output, a variable or an input that the old build leaves whole. The passes work the other
way, from what is needed backwards, and share no code with this.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from npu_encode.containers.container import Container, NpuCall
from npu_encode.containers.raw import Port, RawContainer
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import OWN_INPUTS, called_subgraphs, indices, tensor_bytes, text
from npu_encode.errors import CheckError
from npu_encode.npu.memory import ARENA_REGION, FAST_REGION, REGION_NAMES
from npu_encode.proof.equivalence import Effect

_SCRATCH = (ARENA_REGION, FAST_REGION)  # the other regions hold nothing but inputs, outputs and state


class _Place(NamedTuple):
    name: str
    region: int
    start: int
    end: int


class _Marks:
    """A mark for each byte of the scratch regions."""

    def __init__(self, size: int) -> None:
        self.bytes: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(size, bool))

    def set(self, places: Iterable[_Place], value: bool) -> None:
        for place in places:
            self.bytes[place.region][place.start : place.end] = value

    def touch(self, place: _Place) -> bool:
        return bool(self.bytes[place.region][place.start : place.end].any())

    def require_clean(self, places: Iterable[_Place]) -> None:
        if place := next(filter(self.touch, places), None):
            raise CheckError(f"{place.name}, which is read later, ends up different")


class _Follower:
    def __init__(self, model: Container, effects: Mapping[NpuCall, Effect]) -> None:
        self._effects = effects
        largest = max(len(each) for effect in effects.values() for each in effect.differs.values())
        self._size = model.arena_bytes + largest
        self._overwritten = _Marks(self._size)  # by the old build

    def _call(self, call: NpuCall, spoiled: _Marks, arena_start: int = 0) -> None:
        effect = self._effects[call]
        starts = {region: arena_start * (region == ARENA_REGION) for region in effect.differs}
        windows = {region: slice(start, start + len(effect.differs[region])) for region, start in starts.items()}
        before = {region: spoiled.bytes[region][window] for region, window in windows.items()}
        for region, marks in before.items():
            if (marks & effect.consumed[region]).any():
                raise CheckError(f"{call.name} reads bytes of the {REGION_NAMES[region]} that were left different")
        for region, marks in effect.spoiled_after(before).items():
            if region not in _SCRATCH and marks.any():
                raise CheckError(f"the region of the {REGION_NAMES[region]} ends up different")
            spoiled.bytes[region][windows[region]] = marks
            self._overwritten.bytes[region][windows[region]] |= effect.overwritten(region)

    def _require_whole(self, inputs: list[_Place], spoiled: _Marks) -> None:
        for place in inputs:
            if spoiled.touch(place) and not self._overwritten.touch(place):
                raise CheckError(f"{place.name}, an input that was left whole, is overwritten")


class _RawFollower(_Follower):
    def follow(self, model: RawContainer) -> None:
        for call, ports in model.ports.items():
            inputs, outputs, variables = map(_places, ("input", "output", "variable"), ports[:3])
            spoiled, self._overwritten = _Marks(self._size), _Marks(self._size)
            for _ in range(2):
                spoiled.set(inputs, False)
                self._call(call, spoiled)
                spoiled.require_clean(outputs + variables + inputs * ports.inputs_may_be_state)
                self._require_whole(inputs, spoiled)


def _places(role: str, ports: Iterable[Port]) -> list[_Place]:
    return [_Place(f"{role} {number}", port.region, port.offset, port.end) for number, port in enumerate(ports)]


class _GraphFollower(_Follower):
    def follow(self, model: TfliteModel) -> None:
        self._model, self._graphs = model, model.model.subgraphs
        self._calls = {site: call for call, site in model.sites.items()}
        self._has_separate_io = any(call.payload.separate_io for call in model.calls)
        self._variables = [
            place
            for number, graph in enumerate(self._graphs)
            for place in self._places(number, [t for t, each in enumerate(graph.tensors or ()) if each.isVariable])
        ]
        self._spoiled: dict[int, _Marks] = {}
        for number in range(len(self._graphs)):
            self._spoiled_by(number)
        self._require_whole(self._places(0, indices(self._graphs[0].inputs)), self._spoiled[0])

    def _places(self, number: int, tensors: Iterable[int]) -> list[_Place]:
        plan, found = self._model.arena_plan[number], []
        for index in (tensor for tensor in tensors if tensor >= 0 and plan[tensor] >= 0):
            tensor = self._graphs[number].tensors[index]
            if tensor.isVariable or not self._has_separate_io:
                name = f"tensor {text(tensor.name)!r}"
                found.append(_Place(name, ARENA_REGION, plan[index], plan[index] + tensor_bytes(tensor)))
        return found

    def _spoiled_by(self, number: int) -> _Marks:
        """What two runs of a subgraph leave different."""
        if number not in self._spoiled:
            graph, spoiled = self._graphs[number], self._spoiled.setdefault(number, _Marks(self._size))
            inputs = self._places(number, indices(graph.inputs))
            self._overwritten.set(inputs if number else (), True)
            for _ in range(2):
                spoiled.set(inputs, False)
                for position in range(len(graph.operators or ())):
                    self._operator(number, position, spoiled)
                spoiled.require_clean(self._places(number, indices(graph.outputs)))
        return self._spoiled[number]

    def _operator(self, number: int, position: int, spoiled: _Marks) -> None:
        operator, call = self._graphs[number].operators[position], self._calls.get(Site(number, position))
        inputs = self._places(number, indices(operator.inputs)[OWN_INPUTS if call else 0 :])
        outputs = self._places(number, indices(operator.outputs))
        spoiled.require_clean(inputs)
        if call:
            start = self._model.arena_plan[number][operator.inputs[2]]
            self._call(call, spoiled, max(start, 0))
            unplanned = [_Place("the arena, for which the file has no plan and", ARENA_REGION, 0, self._size)]
            spoiled.require_clean(outputs + self._variables + unplanned * (start < 0))
            return
        callees = [callee for callee in called_subgraphs(operator) if 0 <= callee < len(self._graphs)]
        for callee in callees:
            # A loop keeps its state in its operands, and in the inputs of its condition and its body.
            siblings = [self._places(each, indices(self._graphs[each].inputs)) for each in callees if each != callee]
            self._spoiled_by(callee).require_clean(sum(siblings, inputs + outputs))
            for region, marks in list(self._spoiled_by(callee).bytes.items()):
                spoiled.bytes[region] |= marks
        spoiled.set(outputs, False)
        self._overwritten.set(outputs, True)


def prove_nothing_is_lost(model: Container, effects: Mapping[NpuCall, Effect]) -> None:
    """Raises `CheckError` unless the differences that the calls leave behind are all overwritten or never read."""
    if isinstance(model, TfliteModel):
        _GraphFollower(model, effects).follow(model)
    else:
        assert isinstance(model, RawContainer)
        _RawFollower(model, effects).follow(model)
