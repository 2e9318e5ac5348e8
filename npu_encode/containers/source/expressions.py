"""C's integer expressions, as far as lengths are written with them."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from npu_encode.containers.source.text import STRING, Stretch

NUMBER, NAME, TEXT, GROUP = "number", "name", "text", "group"  # the kinds of expression that are no operator

_TOKEN = re.compile(
    rf"{STRING}|'(?:\\.|[^'\\\r\n])'|\.?\d[\w.']*|(?:\w+::)*(\w+)|<<|>>|&&|\|\||[-+*/|&^=!<>]=|[^\s\\]", re.DOTALL
)
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {  # with how tightly each binds
    "*": (6, operator.mul),
    "/": (6, operator.floordiv),
    "%": (6, operator.mod),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "<<": (4, lambda value, count: value << min(count, 64)),
    ">>": (4, operator.rshift),
    "&": (3, operator.and_),
    "^": (2, operator.xor),
    "|": (1, operator.or_),
}
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": operator.pos, "~": operator.invert}
_CLOSERS = {"(": ")", "{": "}"}
_TYPE = re.compile(r"\w+_t|unsigned|signed|char|short|int|long|const|[us](?:8|16|32|64)")
_SIZED_TYPE = re.compile(r"u?int(8|16|32|64)_t|char")


class Token(NamedTuple):
    text: str  # of a name, without its namespaces
    span: Stretch

    @property
    def is_name(self) -> bool:
        return self.text.isidentifier()


class Expression(NamedTuple):
    kind: str
    span: Stretch
    operands: tuple["Expression", ...] = ()
    text: str = ""  # of a number, a name or a string

    def walk(self) -> Iterator["Expression"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def value(self, value_of: Callable[[str], int | None]) -> int | None:
        """Returns None unless it is a known integer."""
        if not self.operands:
            return value_of(self.text) if self.kind == NAME else _integer(self.text)
        values = [value for each in self.operands if (value := each.value(value_of)) is not None]
        if len(values) < len(self.operands):
            return None
        if len(values) == 1:
            return values[0] if self.kind == GROUP else _UNARY[self.kind](values[0])
        try:
            result = _BINARY[self.kind][1](*values)
        except (ValueError, ZeroDivisionError):
            return None
        return result if result.bit_length() <= 64 else None


def tokens_of(code: str, start: int, end: int) -> list[Token]:
    return [Token(match[1] or match[0], match.span()) for match in _TOKEN.finditer(code, start, end)]


def is_type(name: str) -> bool:
    return bool(_TYPE.fullmatch(name))


def whole_expression(tokens: Sequence[Token]) -> Expression | None:
    """Returns None unless the tokens are one expression."""
    found = parse(tokens, 0)
    return found[0] if found and found[1] == len(tokens) else None


def parse(tokens: Sequence[Token], at: int, binding: int = 0) -> tuple[Expression, int] | None:
    """Returns the longest expression that starts at a token, and the position after it."""
    if not (found := _operand(tokens, at)):
        return None
    left, at = found
    while (sign := _text(tokens, at)) in _BINARY and _BINARY[sign][0] > binding:
        if not (found := parse(tokens, at + 1, _BINARY[sign][0])):
            break
        right, at = found
        left = Expression(sign, (left.span[0], right.span[1]), (left, right))
    return left, at


def _text(tokens: Sequence[Token], at: int) -> str:
    return tokens[at].text if at < len(tokens) else ""


def _past_type(tokens: Sequence[Token], at: int, opener: str, closer: str) -> int | None:
    """Returns the position after a type in brackets, if one stands there."""
    end = at + 1
    while is_type(_text(tokens, end)):
        end += 1
    return end + 1 if end > at + 1 and (_text(tokens, at), _text(tokens, end)) == (opener, closer) else None


def _operand(tokens: Sequence[Token], at: int) -> tuple[Expression, int] | None:
    if at >= len(tokens):
        return None
    text, span = tokens[at]
    is_sized = text == "sizeof" and (end := _past_type(tokens, at + 1, "(", ")"))
    if is_sized and end and (sized := _SIZED_TYPE.fullmatch(tokens[end - 2].text)):
        return Expression(NUMBER, (span[0], tokens[end - 1].span[1]), text=str(int(sized[1] or 8) // 8)), end
    cast_end = _past_type(tokens, at + 1, "<", ">") if text == "static_cast" else _past_type(tokens, at, "(", ")")
    if (cast_end or text in _UNARY) and (found := _operand(tokens, cast_end or at + 1)):
        return Expression(GROUP if cast_end else text, (span[0], found[0].span[1]), (found[0],)), found[1]
    if text in _CLOSERS:
        if (found := parse(tokens, at + 1)) and _text(tokens, found[1]) == _CLOSERS[text]:
            return Expression(GROUP, (span[0], tokens[found[1]].span[1]), (found[0],)), found[1] + 1
        return None
    if tokens[at].is_name and text not in ("return", "case"):
        return Expression(NAME, span, text=text), at + 1
    if text[0].isdigit() or (text[0] == '"' and len(text) > 1):
        return Expression(TEXT if text[0] == '"' else NUMBER, span, text=text), at + 1
    return None


def _integer(literal: str) -> int | None:
    digits = literal.lower().rstrip("ulz").replace("'", "")
    try:
        return int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0)
    except ValueError:
        return None
