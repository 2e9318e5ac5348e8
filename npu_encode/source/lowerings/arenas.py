"""Moves the tensors of a branch or a loop out of the way of those that its caller still needs.

Vela plans each subgraph from the start of the arena, as if it ran alone.
"""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from npu_encode.containers.container import Container
from npu_encode.containers.tflite.lifetimes import Lifetimes
from npu_encode.containers.tflite.model import PLAN, TfliteModel
from npu_encode.containers.tflite.schema import called_subgraphs, indices
from npu_encode.graph.editing import EditableModel, Layer
from npu_encode.npu.liveness import Spans
from npu_encode.npu.memory import ARENA_REGION, aligned
from npu_encode.source.lowerings.lowering import Lowering, Risk, Work, by_layer
from npu_encode.vela.options import VelaOptions

_CALLS = ("IF", "WHILE")
_FAST_SCRATCH_OPERAND = 3


def _risk(layer: Layer, _options: VelaOptions) -> Risk | None:
    """The check may never take the branch that does the harm. Nothing moves unless the plans do overlap."""
    return Risk.CERTAIN if layer.kind in _CALLS else None


class _Plan:
    def __init__(self, build: TfliteModel) -> None:
        self.offsets = [list(plan) for plan in build.arena_plan]
        self._build, self._lifetimes = build, Lifetimes(build.model, self.offsets)
        # A dedicated SRAM has an offset in the plan too, although it lies elsewhere.
        self._elsewhere = {
            (
                site.subgraph,
                int(build.model.subgraphs[site.subgraph].operators[site.operator].inputs[_FAST_SCRATCH_OPERAND]),
            )
            for site in build.sites.values()
            if build.has_dedicated_sram
        }

    def spans(self, subgraph: int, tensors: Iterable[int]) -> Spans:
        own = {tensor for tensor in tensors if tensor >= 0 and (subgraph, tensor) not in self._elsewhere}
        return self._lifetimes.spans(subgraph, own, 0) or []

    def all_of(self, subgraph: int) -> Spans:
        return self.spans(subgraph, range(len(self.offsets[subgraph])))

    def held_during(self, call: Layer) -> Spans:
        """Returns the caller's bytes that must outlast the call. A loop's values pass through its own tensors."""
        number, graph = call.site.subgraph, self._build.model.subgraphs[call.site.subgraph]
        needed = self._lifetimes.needed_later(call.site) - set(call.outputs)
        held = self.spans(number, needed.union(call.inputs, call.outputs) if call.kind == "WHILE" else needed)
        # What one NPU operator leaves for the next is not listed.
        earlier = [each for each, site in self._build.sites.items() if site.subgraph == number and site < call.site]
        if earlier:
            start = self.offsets[number][graph.operators[self._build.sites[earlier[-1]].operator].inputs[2]]
            listed = self.spans(number, [*call.inputs, *indices(graph.inputs)])
            left = [(a + start, b + start) for a, b in self._build.unlisted_after(earlier[-1], ARENA_REGION)]
            held += [span for span in left if span not in listed]
        return held

    def copied(self, call: Layer, subgraph: int) -> Iterable[tuple[Spans, Spans]]:
        """Yields the runtime's copies between a call's tensors and a subgraph's ports, unless they copy in place."""
        graph, operands = self._build.model.subgraphs[subgraph], call.inputs[1:] if call.kind == "IF" else call.inputs
        for ours, theirs in ((operands, graph.inputs), (call.outputs, graph.outputs)):
            outer = [span for tensor in ours for span in self.spans(call.site.subgraph, [tensor])]
            inner = [span for tensor in indices(theirs) for span in self.spans(subgraph, [tensor])]
            if outer != inner:
                yield outer, inner

    def move(self, subgraph: int, distance: int) -> None:
        for tensor, offset in enumerate(self.offsets[subgraph]):
            if offset >= 0 and (subgraph, tensor) not in self._elsewhere:
                self.offsets[subgraph][tensor] += distance


def _overlap(ours: Spans, theirs: Spans) -> bool:
    return any(max(a[0], b[0]) < min(a[1], b[1]) for a, b in product(ours, theirs))


def _with_separate_arenas(build: Container) -> Container:
    if not isinstance(build, TfliteModel) or not build.is_readable:  # the check finds the layer that spoils a stream
        return build
    model, plan = EditableModel(build), _Plan(build)

    def place_callees(caller: int, outer: Spans, path: tuple[int, ...]) -> None:
        for call in (layer for layer in model.graphs[caller].layers if layer.kind in _CALLS):
            held = outer + plan.held_during(call)
            for callee in (each for each in called_subgraphs(call.operator) if each not in path):
                own, pairs = plan.all_of(callee), list(plan.copied(call, callee))
                if _overlap(held, own) or any(_overlap(*pair) for pair in pairs):
                    top = max(end for _, end in held + plan.spans(caller, call.inputs + call.outputs))
                    plan.move(callee, aligned(max(top - min(start for start, _ in own), 0)))
                place_callees(callee, held, (*path, callee))

    place_callees(0, [], (0,))
    if plan.offsets == build.arena_plan:
        return build
    offsets = np.array([offset for each in plan.offsets for offset in each], "<i4").tobytes()
    for entry in model.root.metadata:
        if entry.name == PLAN:
            model.contents[entry.buffer] = model.contents[entry.buffer][: -len(offsets)] + offsets
    return TfliteModel(model.serialise())


def _separate(_layers: Sequence[Layer], work: Work) -> None:
    work.finishes[SEPARATE_ARENAS] = _with_separate_arenas


SEPARATE_ARENAS = Lowering(
    "its subgraphs would overwrite tensors that are still needed",
    "has a part of the arena for them",
    by_layer(_risk),
    _separate,
)
