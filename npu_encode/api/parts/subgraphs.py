"""Compares the subgraphs of TFLite models that the main one did not reach."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from npu_encode.api.inputs import label_of
from npu_encode.api.pair import Opened, Pair, Side
from npu_encode.api.parts.findings import Judge, left_out, of_part
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import called_subgraphs, operator_kind, text
from npu_encode.errors import InputError
from npu_encode.report.results import Verification
from npu_encode.sim.subgraph_runner import SubgraphRunner


def compare_other_subgraphs(a: Opened, b: Opened, main: Pair, judge: Judge) -> Iterator[Verification]:
    """Runs by itself each subgraph that no input has reached: that of another signature, or a rare branch."""
    first, second, ours, theirs = a.container, b.container, main.first.reached, main.second.reached
    if isinstance(first, TfliteModel) and isinstance(second, TfliteModel):
        for one, other in _paired_subgraphs(first, second):
            # The main subgraphs have met each other, but a signature may have another number in each file.
            if one in ours and other in theirs and (one == 0) == (other == 0):
                continue
            ours, theirs, title = ours | {one}, theirs | {other}, _subgraph_title(first, one)
            try:
                if _uses_variables(first, one) or _uses_variables(second, other):
                    raise InputError("it shares variables with the rest of the model")
                pair = Pair(
                    Side(a, partial(SubgraphRunner, first, a.seed, one)),
                    Side(b, partial(SubgraphRunner, second, b.seed, other)),
                )
                result = judge(pair)
            except InputError as error:
                yield left_out(f"{title} was not compared: no input reached it, and {error.cause}")
            else:
                ours, theirs = ours | pair.first.reached, theirs | pair.second.reached
                yield replace(of_part(title, result), compared=())  # it is a part of "every output"
    yield from unreached(a, ours)
    yield from unreached(b, theirs)


def unreached(opened: Opened, reached: set[int]) -> Iterator[Verification]:
    if isinstance(model := opened.container, TfliteModel):
        for number in sorted(set(range(len(model.model.subgraphs))) - reached):
            title = f"{_subgraph_title(model, number)} of {label_of(opened.model)}"
            yield left_out(f"{title} was not compared: no input reached it, and the other file has none like it")


def _paired_subgraphs(first: TfliteModel, second: TfliteModel) -> list[tuple[int, int]]:
    """Pairs by signature, or by name since Vela drops signatures, or else by position."""
    for names_of in (_signature_names, _subgraph_names):
        ours, theirs = names_of(first), names_of(second)
        if len(set(ours)) == len(ours) and sorted(ours) == sorted(theirs):
            return [(number, theirs.index(name)) for number, name in enumerate(ours)]
    if len(ours) == len(theirs):
        return [(number, number) for number in range(len(ours))]
    return [(n, theirs.index(name)) for n, name in enumerate(ours) if ours.count(name) == theirs.count(name) == 1]


def _subgraph_names(model: TfliteModel) -> list[str]:
    return [text(graph.name) for graph in model.model.subgraphs]


def _signature_names(model: TfliteModel) -> list[str]:
    keys = {each.subgraphIndex: text(each.signatureKey) for each in model.model.signatureDefs or ()}
    return [keys.get(number, name) for number, name in enumerate(_subgraph_names(model))]


def _subgraph_title(model: TfliteModel, number: int) -> str:
    name = _signature_names(model)[number]
    return f"subgraph {number} ({name!r})" if name else f"subgraph {number}"


def _uses_variables(model: TfliteModel, entry: int) -> bool:
    """Run alone, such a subgraph shows neither what others leave to it nor what it leaves to them."""
    seen, waiting = set(), [entry]
    while waiting:
        if (number := waiting.pop()) not in seen and 0 <= number < len(model.model.subgraphs):
            seen.add(number)
            for operator in model.model.subgraphs[number].operators or ():
                if operator_kind(model.model, operator) in ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"):
                    return True
                waiting += called_subgraphs(operator)
    return False
