"""Describes each kind of file in one way: as segments that run straight through, and the order they may run in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from npu_encode.containers.container import Container, NpuCall
from npu_encode.containers.raw import Port, RawContainer
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import called_subgraphs, indices, operator_kind, schema, tensor_bytes, text
from npu_encode.npu.memory import ARENA_REGION, FAST_REGION, INPUT_REGION, REGION_NAMES
from npu_encode.npu.stream import Stream


class Place(NamedTuple):
    name: str  # the same in both files, wherever it lies
    region: int
    start: int = 0
    end: int | None = None  # None is the region's end


class CpuStep(NamedTuple):
    """What the application, the runtime or one of its operators reads, and then writes."""

    name: str
    reads: Sequence[Place] = ()
    writes: Sequence[Place] = ()
    # TFLite Micro quantises floats in order, so it has read each before a narrower result can reach it.
    may_write_in_place: bool = False


class NpuStep(NamedTuple):
    name: str
    stream: Stream
    arena_start: int = 0


@dataclass(eq=False)
class Segment:
    steps: list[CpuStep | NpuStep] = field(default_factory=list)
    successors: list["Segment"] = field(default_factory=list)


class Route(NamedTuple):
    """All that shares one memory."""

    segments: list[Segment]
    inputs: list[Place]
    last: Segment  # of an inference that took those inputs


def routes_of(model: Container) -> list[Route]:
    if isinstance(model, TfliteModel):
        return [_Subgraphs(model).route()]
    assert isinstance(model, RawContainer)
    return [_raw_route(model, call) for call in model.calls]


def _raw_route(model: RawContainer, call: NpuCall) -> Route:
    def places(role: str, ports: Iterable[Port]) -> list[Place]:
        return [Place(f"{role} {number}", port.region, port.offset, port.end) for number, port in enumerate(ports)]

    ports = model.ports[call]
    inputs, results = places("input", ports.inputs), places("output", ports.outputs)
    results += places("variable", ports.variables) + _own_regions(call) + (inputs if ports.inputs_may_be_state else [])
    segment = Segment([CpuStep("the runtime", writes=inputs), NpuStep(call.name, call.stream)])
    segment.steps.append(CpuStep("the runtime", reads=results))
    segment.successors.append(segment)
    return Route([segment], inputs, segment)


def _own_regions(call: NpuCall) -> list[Place]:
    """The regions that hold nothing but inputs, outputs or state."""
    return [Place(f"the region of the {REGION_NAMES[n]}", n) for n in call.regions if n > FAST_REGION]


class _Subgraphs:
    """A subgraph is cut into segments at each operator that calls others."""

    def __init__(self, model: TfliteModel) -> None:
        self._model, self._graphs = model, model.model.subgraphs
        self._calls = {site: call for call, site in model.sites.items()}
        self._has_separate_io = any(call.payload.separate_io for call in model.calls)
        self._firsts = [Segment() for _ in self._graphs]
        self._segments = list(self._firsts)
        self._returns: dict[int, list[Segment]] = defaultdict(list)  # by subgraph, where its callers go on

    def route(self) -> Route:
        state = [
            place
            for number, graph in enumerate(self._graphs)
            for place in self._places(number, [t for t, each in enumerate(graph.tensors or ()) if each.isVariable])
        ]
        lasts = [self._add_subgraph(number) for number in range(len(self._graphs))]
        entries = [number for number in range(len(self._graphs)) if not number or not self._returns[number]]
        for number, last in enumerate(lasts):
            last.successors += self._returns[number]
            if number in entries:
                last.steps.append(CpuStep("the next inference", reads=state))
                last.successors += [self._firsts[each] for each in entries]
        return Route(self._segments, self._places(0, self._graphs[0].inputs), lasts[0])

    def _add_subgraph(self, number: int) -> Segment:
        """Returns its last segment."""
        graph, segment = self._graphs[number], self._firsts[number]
        caller = f"the caller of subgraph {number}" if number else "the application"
        segment.steps.append(CpuStep(caller, writes=self._places(number, graph.inputs)))
        for position, operator in enumerate(graph.operators or ()):
            site = Site(number, position)
            if site in self._calls:
                segment.steps += self._npu_steps(site, operator)
                continue
            step = self._cpu_step(site, operator)
            if callees := self._callees(operator):
                segment = self._after_call(
                    segment, step, callees, operator_kind(self._model.model, operator) == "WHILE"
                )
            else:
                segment.steps.append(step)
        segment.steps.append(CpuStep(caller, reads=self._places(number, graph.outputs)))
        return segment

    def _after_call(self, before: Segment, call: CpuStep, callees: list[int], is_loop: bool) -> Segment:
        """A loop's subgraphs run any number of times, and its values pass through its own tensors in between."""
        before.steps.append(call if is_loop else CpuStep(call.name, reads=call.reads))
        between = Segment([CpuStep(call.name, reads=[*call.reads, *call.writes])] if is_loop else [])
        after = Segment([CpuStep(call.name, writes=call.writes)])
        before.successors += [self._firsts[each] for each in callees]
        between.successors += [*before.successors, after] if is_loop else [after]
        for callee in callees:
            self._returns[callee].append(between)
        self._segments += [between, after]
        return after

    def _npu_steps(self, site: Site, operator: Any) -> Iterator[CpuStep | NpuStep]:
        call, start = self._calls[site], self._model.arena_plan[site.subgraph][operator.inputs[2]]
        unplanned = [Place("the arena, for which the file has no plan,", ARENA_REGION)] if start < 0 else []
        regions = _own_regions(call) + unplanned
        yield CpuStep(call.name, writes=[each for each in regions if each.region in (INPUT_REGION, ARENA_REGION)])
        yield NpuStep(call.name, call.stream, max(start, 0))
        yield CpuStep(f"the runtime after {call.name}", reads=regions)

    def _cpu_step(self, site: Site, operator: Any) -> CpuStep:
        tensors, kind = self._graphs[site.subgraph].tensors, operator_kind(self._model.model, operator)
        state = [tensor for tensor in indices(operator.inputs) if tensor >= 0 and tensors[tensor].isVariable]
        written = [*indices(operator.outputs), *indices(operator.intermediates), *state]
        return CpuStep(
            f"operator {site.operator} ({kind})" + (f" of subgraph {site.subgraph}" if site.subgraph else ""),
            self._places(site.subgraph, operator.inputs),
            self._places(site.subgraph, written),
            kind == "QUANTIZE" and tensors[operator.inputs[0]].type == schema.TensorType.FLOAT32,
        )

    def _callees(self, operator: Any) -> list[int]:
        """Returns none if all of them leave the planned arena alone, as one that sets variables does."""
        numbers = [number for number in called_subgraphs(operator) if 0 <= number < len(self._graphs)]
        return numbers if any(map(self._may_use_the_arena, numbers)) else []

    def _may_use_the_arena(self, number: int) -> bool:
        has_streams = any(site.subgraph == number for site in self._calls)
        calls_others = any(map(called_subgraphs, self._graphs[number].operators or ()))
        return has_streams or calls_others or max(self._model.arena_plan[number], default=-1) >= 0

    def _places(self, subgraph: int, numbers: Iterable[int] | None) -> list[Place]:
        plan, places = self._model.arena_plan[subgraph], []
        for number in (each for each in indices(numbers) if each >= 0 and plan[each] >= 0):
            tensor = self._graphs[subgraph].tensors[number]
            if tensor.isVariable or not self._has_separate_io:
                name = f"tensor {text(tensor.name)!r} (number {number})"
                places.append(Place(name, ARENA_REGION, plan[number], plan[number] + tensor_bytes(tensor)))
        return places
