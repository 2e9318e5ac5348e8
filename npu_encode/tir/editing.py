"""Operands by name, for passes that change calls."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import ir, tirx

from npu_encode.arguments import checked
from npu_encode.errors import InputError
from npu_encode.tir.attributes import RUN
from npu_encode.tir.dialect import CALLS


@checked
class NamedCall:
    """A call of the dialect. `call["activation"]` is the list of that operand's TIR arguments."""

    def __init__(self, name: str, operands: dict[str, list[Any]]) -> None:
        if name not in CALLS:
            raise InputError(f"the dialect has no call {name!r}", f"choose one of {', '.join(CALLS)}")
        self.name, self._operands = name, operands

    def __getitem__(self, operand: str) -> list[Any]:
        if operand not in self:
            raise InputError(f"this {self.name} has no {operand!r}", f"it has {', '.join(self._operands)}")
        return list(self._operands[operand])

    def __contains__(self, operand: str) -> bool:
        return operand in self._operands

    def replace(self, **operands: Any) -> "NamedCall":
        """An operand is a list of TIR expressions, numbers or words, or a lone one. None removes a keyword."""
        call = CALLS[self.name]
        kinds = call.positional | call.keywords
        operands = {name: each if isinstance(each, list | tuple | None) else [each] for name, each in operands.items()}
        for operand, arguments in operands.items():
            if operand not in kinds:
                raise InputError(f"{self.name} has no operand {operand!r}", f"choose from {', '.join(kinds)}")
            is_list = isinstance(arguments, list | tuple) and len(arguments) == kinds[operand].width
            if not is_list and (arguments is not None or operand in call.positional):
                raise InputError(f"{self.name}: {operand} takes a list of {kinds[operand].width} argument(s)")
        merged = {**self._operands, **operands}
        return NamedCall(self.name, {name: list(found) for name, found in merged.items() if found is not None})

    def statement(self) -> tirx.Evaluate:
        arguments: list[Any] = []
        for operand, own in self._operands.items():
            arguments += own if operand in CALLS[self.name].positional else [operand, *own]
        try:
            return tirx.Evaluate(tirx.call_extern("handle", self.name, *arguments))
        except (TypeError, ValueError, OverflowError, RuntimeError):  # only TVM knows all that it can convert
            raise InputError(
                f"{self.name} has an operand that TIR cannot hold", "give expressions, numbers or words"
            ) from None


@checked
def rewrite_calls(
    function: tirx.PrimFunc, change: Callable[[NamedCall], NamedCall | Sequence[NamedCall]]
) -> tirx.PrimFunc:
    """Puts what `change` returns, one call or any number, in place of each call of the dialect.

    The loops that `load` and the passes write are unrolled first, so that `change` sees each of their calls.
    """

    def rewritten(statement: tirx.Evaluate) -> Any:
        call = _named(statement.value)
        if call is None or (result := change(call)) is call:
            return statement
        calls = list(result) if isinstance(result, Iterable) else [result]
        if wrong := [each for each in calls if not isinstance(each, NamedCall)]:
            kind = "None" if wrong[0] is None else type(wrong[0]).__name__
            raise InputError(
                f"the callback returned {kind} for a {call.name}", "return the call to keep it, or [] to drop it"
            )
        statements = [each.statement() for each in calls]
        return tirx.SeqStmt(statements) if len(statements) > 1 else [*statements, tirx.Evaluate(0)][0]

    flat = tvm_ffi.structural_map(function.body, (tirx.For, _unrolled))
    return function.with_body(tvm_ffi.structural_map(flat, (tirx.Evaluate, rewritten)))


def _unrolled(loop: tirx.For) -> Any:
    if RUN not in loop.annotations:
        return loop
    copy = tirx.For(loop.loop_var, loop.min, loop.extent, tirx.ForKind.UNROLLED, loop.body)
    passes = tvm.transform.Sequential([tirx.transform.UnrollLoop(), tirx.transform.StmtSimplify()])
    with tvm.transform.PassContext():
        return passes(tvm.IRModule({"main": tirx.PrimFunc([], copy)}))["main"].body


def _named(expression: Any) -> NamedCall | None:
    if not isinstance(expression, ir.Call) or getattr(expression.op, "name", None) != "tirx.call_extern":
        return None
    first, *rest = expression.args
    if (name := str(getattr(first, "value", ""))) not in CALLS:
        return None
    operands = {}
    for operand, kind in CALLS[name].positional.items():
        operands[operand], rest = rest[: kind.width], rest[kind.width :]
    while rest:
        keyword = str(getattr(rest[0], "value", rest[0]))
        if keyword not in CALLS[name].keywords:
            raise InputError(f"{name} has {keyword!r} where only a keyword may follow", "check its arguments")
        end = 1 + CALLS[name].keywords[keyword].width
        operands[keyword], rest = rest[1:end], rest[end:]
    return NamedCall(name, operands)
