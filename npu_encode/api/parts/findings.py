"""What is asked about the parts of two files, and what is found."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from npu_encode.api.inputs import label_of
from npu_encode.api.pair import Opened, Pair
from npu_encode.report.results import Verification

Judge = Callable[[Pair], Verification]
NOTHING = Verification(0, ())


class Request(NamedTuple):
    judge_first: Judge  # for the part that `run` would run, which is the one that a data set fits
    judge_others: Judge
    compare_statements: Judge  # which runs nothing
    seed: int | None  # for the comparison in depth; None with a data set, which is then all that is asked about
    method: str | None
    delegate: int | None


def only_in(side: Opened, part: str) -> Verification:
    return replace(NOTHING, mismatches=(f"only {label_of(side.model)} has {part}",))


def left_out(sentence: str, result: Verification = NOTHING) -> Verification:
    return replace(result, uncompared=(*result.uncompared, sentence))


def of_part(part: str, result: Verification) -> Verification:
    """Names the part that a result is about, behind any narrower one that it names already."""

    def within(inner: str) -> str:
        return f"{inner} of {part}" if inner else part

    return replace(
        result,
        differences=tuple(replace(each, part=within(each.part)) for each in result.differences),
        compared=tuple(map(within, result.compared or [""])) if result.inputs_tried else (),
    )
