"""Pairs the builds of two files, and compares each pair as its kind needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from npu_encode.api.pair import Opened, Pair
from npu_encode.api.parts.findings import Request, of_part, only_in
from npu_encode.api.parts.layers import compare_layers, source_and_build
from npu_encode.api.parts.programs import compare_program_with_model, compare_programs, side_of
from npu_encode.api.parts.subgraphs import compare_other_subgraphs
from npu_encode.containers.pte.model import PteModel
from npu_encode.errors import InputError
from npu_encode.report.results import Verification
from npu_encode.sim.cpu.worker import KernelError


def compare_builds(ours: Sequence[Opened], theirs: Sequence[Opened], request: Request) -> Iterator[Verification]:
    """Builds are paired by their conditions. A file with only one is compared with each of the other's."""
    pairs = [(a, b) for a in ours for b in theirs]
    if len(ours) > 1 and len(theirs) > 1:
        pairs = [(a, b) for a, b in pairs if a.container.condition == b.container.condition]
        for each in (*ours, *theirs):
            if not any(each in pair for pair in pairs):
                yield only_in(each, f"a build under `{each.container.condition}`")
    for a, b in pairs:
        condition = a.container.condition or b.container.condition
        for result in _compare_models(a, b, request):
            yield of_part(f"the build under `{condition}`", result) if condition else result


def _compare_models(a: Opened, b: Opened, request: Request) -> Iterator[Verification]:
    programs = [each for each in (a, b) if isinstance(each.container, PteModel)]
    if not programs:
        if request.method is not None:
            raise InputError("only an ExecuTorch program has methods", "leave --method out")
        yield from _compare_graphs(a, b, request)
    elif request.delegate is not None:
        first, second = (side_of(each, request.method, request.delegate) for each in (a, b))
        result = of_part(f"delegate {request.delegate} alone", request.judge_first(Pair(first, second)))
        yield result if request.method is None else of_part(f"method {request.method!r}", result)
    elif len(programs) == 2:
        yield from compare_programs(a, b, request)
    else:
        yield from compare_program_with_model(a, b, programs[0], request)


def _compare_graphs(a: Opened, b: Opened, request: Request) -> Iterator[Verification]:
    pair = Pair(side_of(a), side_of(b), is_whole=True)
    if request.seed is None or not (sides := source_and_build(a, b)):
        yield request.judge_first(pair)
        yield from compare_other_subgraphs(a, b, pair, request.judge_others)
        return
    try:
        yield (first := request.judge_first(pair))
    except KernelError:  # the deeper comparison has a stand-in for such an operator
        yield (first := request.compare_statements(pair))
    if not first.differences:
        result = compare_layers(*sides, request.seed)
        yield replace(result, inputs_tried=0) if first.inputs_tried else result
