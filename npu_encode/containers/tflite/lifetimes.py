"""Which tensors of a `.tflite` model outlive an operator, and where its arena plan puts them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from npu_encode.containers.tflite.schema import called_subgraphs, indices, operator_kind, tensor_bytes


class Site(NamedTuple):
    """Where an NPU operator stands in the model."""

    subgraph: int
    operator: int


def operators_of(model: Any) -> Iterator[tuple[int, int, Any]]:
    for number, subgraph in enumerate(model.subgraphs):
        for position, operator in enumerate(subgraph.operators or ()):
            yield number, position, operator


@dataclass(frozen=True)
class Lifetimes:
    model: Any
    offsets: list[list[int]]  # for each subgraph, each tensor's offset in the arena, or -1

    @cached_property
    def holders(self) -> dict[Site, int]:
        """The operators that only keep state alive for TFLite Micro, each with its input. They write nothing."""
        graph, plan = self.model.subgraphs[0], self.offsets[0]
        variables = [number for number, tensor in enumerate(graph.tensors or ()) if tensor.isVariable]
        made, found = {*indices(graph.inputs), *variables}, {}
        for position, operator in enumerate(graph.operators or ()):
            inputs, outputs = indices(operator.inputs), indices(operator.outputs)
            is_reshape = operator_kind(self.model, operator) == "RESHAPE" and len(inputs) == len(outputs) == 1
            if is_reshape and inputs[0] not in made and plan[inputs[0]] == plan[outputs[0]] >= 0:
                found[Site(0, position)] = inputs[0]
            made.update(outputs)
        return found

    def needed_elsewhere(self, number: int) -> dict[int, set[int]]:
        """Lists each subgraph's variables, and the tensors that it may hold while it waits for this one."""
        needed: dict[int, set[int]] = {}
        for other, graph in enumerate(self.model.subgraphs):
            needed[other] = {t for t, tensor in enumerate(graph.tensors or ()) if tensor.isVariable}
        callers: dict[int, list[tuple[Site, list[int]]]] = {}
        for other, position, operator in operators_of(self.model) if len(needed) > 1 else ():
            callees = called_subgraphs(operator)
            for callee in callees:
                callers.setdefault(callee, []).append((Site(other, position), callees))
        pending = [number]
        while pending:
            for site, callees in callers.pop(pending.pop(), ()):
                operator = self.model.subgraphs[site.subgraph].operators[site.operator]
                needed[site.subgraph] |= self.needed_later(site) | {t for t in indices(operator.inputs) if t >= 0}
                # A loop keeps its state in the inputs of its condition and its body.
                for sibling in (callee for callee in callees if callee != number and callee in needed):
                    needed[sibling] |= set(indices(self.model.subgraphs[sibling].inputs))
                pending.append(site.subgraph)
        return needed

    def needed_later(self, site: Site) -> set[int]:
        """Returns the tensors whose values matter once this operator is done."""
        subgraph = self.model.subgraphs[site.subgraph]
        done, later = subgraph.operators[: site.operator + 1], subgraph.operators[site.operator + 1 :]
        made = {*indices(subgraph.inputs), *(tensor for operator in done for tensor in indices(operator.outputs))}
        read = {*indices(subgraph.outputs), *(tensor for operator in later for tensor in indices(operator.inputs))}
        variables = {number for number, tensor in enumerate(subgraph.tensors) if tensor.isVariable}
        held = {tensor for holder, tensor in self.holders.items() if holder.subgraph == site.subgraph}
        return made & read | variables | held | set(indices(done[-1].outputs))

    def spans(self, subgraph: int, tensors: set[int], base: int) -> list[tuple[int, int]] | None:
        """Returns where tensors lie, counted from the arena's byte `base`, or None if the file has no plan."""
        if base < 0:
            return None
        plan, all_tensors = self.offsets[subgraph], self.model.subgraphs[subgraph].tensors
        spans = [(plan[t] - base, plan[t] - base + tensor_bytes(all_tensors[t])) for t in tensors if plan[t] >= 0]
        return [(max(start, 0), end) for start, end in spans if end > 0]
