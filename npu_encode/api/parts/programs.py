"""Compares ExecuTorch programs, method by method."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from npu_encode.api.inputs import naming
from npu_encode.api.pair import Opened, Pair, Side
from npu_encode.api.parts.findings import NOTHING, Judge, Request, left_out, of_part, only_in
from npu_encode.api.parts.subgraphs import unreached
from npu_encode.containers.pte.cpu_side import CpuSide, cpu_side
from npu_encode.containers.pte.method import Method, method_named, methods_of
from npu_encode.containers.pte.model import PteModel
from npu_encode.errors import CannotFollowError, InputError
from npu_encode.report.results import Verification
from npu_encode.sim.pte.runner import PteRunner
from npu_encode.sim.runner import delegates_runner, runner_for


def side_of(opened: Opened, method: str | None = None, delegate: int | None = None) -> Side:
    if isinstance(opened.container, PteModel):
        return Side(opened, partial(runner_for, opened.container, opened.seed, delegate, method))
    return Side(opened, partial(runner_for, opened.container, opened.seed))


def _program(opened: Opened) -> PteModel:
    assert isinstance(opened.container, PteModel)
    return opened.container


def _delegates_side(opened: Opened, method: Method) -> Side:
    return Side(opened, partial(delegates_runner, _program(opened), method, opened.seed))


def _side_with_state(opened: Opened, method: Method) -> Side:
    return Side(opened, partial(PteRunner, _program(opened), method, opened.seed, shows_state=True))


def _state_types(method: Method) -> list[object]:
    return [method.values[index][:2] for index in method.state]


def _methods(opened: Opened, only: str | None) -> dict[str, Method]:
    with naming(opened.model):
        found = methods_of(_program(opened)) if only is None else [method_named(_program(opened), only)]
    return {each.name: each for each in found}


def compare_programs(a: Opened, b: Opened, request: Request) -> Iterator[Verification]:
    ours, theirs = _methods(a, request.method), _methods(b, request.method)
    for side, own, other in ((a, ours, theirs), (b, theirs, ours)):
        yield from (only_in(side, f"the method {name!r}") for name in own if name not in other)
    is_named = request.method is not None or sum(each.computes for each in (theirs | ours).values()) > 1
    for number, name in enumerate(name for name in ours if name in theirs):
        judge = request.judge_others if number else request.judge_first
        result = _compare_methods(a, b, ours[name], theirs[name], judge)
        yield of_part(f"method {name!r}", result) if is_named else result


def _compare_methods(a: Opened, b: Opened, ours: Method, theirs: Method, judge: Judge) -> Verification:
    """What cannot be run counts as compared where it is the same in both programs."""
    name, obstacle = ours.name, None
    if ours.computes and theirs.computes:
        try:
            # What one inference leaves for the next may reach an output only much later, or in another method.
            if ours.state and _state_types(ours) == _state_types(theirs):
                return judge(Pair(_side_with_state(a, ours), _side_with_state(b, theirs)))
            return judge(Pair(side_of(a, name), side_of(b, name)))
        except CannotFollowError as error:
            obstacle = error.cause
    own, other = _cpu_side(a, ours), _cpu_side(b, theirs)
    if absent := own.absent or other.absent:
        doubt = f"its constant {absent[0]!r} lies in a .ptd that is not beside both files"
    elif own == other:
        result = judge(Pair(_delegates_side(a, ours), _delegates_side(b, theirs))) if ours.calls else NOTHING
        notice = f"around its delegates, {name!r} is identical in both files, so only those were run"
        return replace(result, notices=(*result.notices, notice)) if obstacle else result
    elif obstacle:
        doubt = "that part is not identical in both files"
    else:
        return replace(NOTHING, mismatches=(f"the method {name!r} does not return the same constants in both",))
    reason = f"{obstacle}, and {doubt}" if obstacle else doubt
    try:
        pair = Pair(_delegates_side(a, ours), _delegates_side(b, theirs)) if ours.calls else None
    except InputError:  # the delegates do not correspond
        pair = None
    if not pair:
        return left_out(f"the method {name!r} was not compared: {reason}")
    return left_out(f"the CPU's part of {name!r} was not compared: {reason}", of_part("the delegates", judge(pair)))


def _cpu_side(opened: Opened, method: Method) -> CpuSide:
    with naming(opened.model):
        return cpu_side(_program(opened), method)


def compare_program_with_model(a: Opened, b: Opened, program: Opened, request: Request) -> Iterator[Verification]:
    """The model stands for one method. It may be only the graph of a delegate, without the program's float ends."""
    method, *others = (each for each in _methods(program, request.method).values() if each.computes)
    other = side_of(b if program is a else a)

    def paired(own: Side, is_whole: bool) -> Pair:
        return Pair(own, other, is_whole) if program is a else Pair(other, own, is_whole)

    try:
        own = side_of(program, method.name)
        types = [[info.dtype for info in (*side.inputs, *side.outputs)] for side in (own, other)]
        if types[0] != types[1]:
            raise CannotFollowError("its inputs and outputs are not of the other model's types")
        result = request.judge_first(paired(own, request.method is None))
    except CannotFollowError as error:
        result = of_part("the delegates", request.judge_first(paired(_delegates_side(program, method), False)))
        sentence = f"the CPU's part of {method.name!r} was not compared: {error.cause} (--delegate N leaves it out)"
        result = left_out(sentence, result)
    yield of_part(f"method {method.name!r}", result) if others or request.method is not None else result
    for each in others:
        yield left_out(f"the method {each.name!r} was not compared: the other file is only one model")
    yield from unreached(b if program is a else a, other.reached)
