"""Finds the expressions of some C files, each with the names around it, and the constants that they define."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from npu_encode.containers.source.arrays import arrays_of
from npu_encode.containers.source.expressions import Expression, Token, is_type, parse, tokens_of, whole_expression
from npu_encode.containers.source.text import DIRECTIVE, SourceText, Stretch

_KEYWORDS = set("static extern constexpr inline volatile auto void sizeof static_cast __attribute__ noexcept".split())
_HAS_NUMBERS = re.compile(r"\s*#\s*(?:define\s+(?P<macro>\w+)(?:\([^()]*\))?|(?:el)?if\b)")
_HAS_NAME = re.compile(r"(?<![\w.(])[A-Za-z_]")
_LONGEST_LIST = 2048  # in characters; a longer array of plain numbers is data


class Mention(NamedTuple):
    """An expression that is no part of a larger one."""

    source: SourceText
    expression: Expression
    names: tuple[str, ...]  # of what it is assigned to, or else those in front of it
    neighbours: set[str]  # all names in the same list or statement
    is_dimension: bool
    is_listed: bool  # in braces, among the values of an array or a structure
    is_local: bool

    @property
    def place(self) -> str:
        return self.source.place(self.expression.span[0])


class Definition(NamedTuple):
    """A macro, an assignment, or what a function returns."""

    source: SourceText
    names: tuple[str, ...]  # a type or an attribute may be among them
    tokens: Sequence[Token]
    expression: Expression | None
    is_local: bool

    @property
    def place(self) -> str:
        return self.source.place(self.tokens[0].span[0])


@dataclass
class _Scope:
    """What stands within one pair of brackets, as far as it has been read."""

    owner: tuple[str, ...] = ()  # the names that the brackets belong to
    function: tuple[str, ...] = ()  # those of the function whose body they are in
    is_dimension: bool = False
    is_list: bool = False
    previous: tuple[str, ...] = ()  # the names before the last comma
    names: tuple[str, ...] = ()  # and those since
    subject: tuple[str, ...] = ()  # what the tokens from `value_start` on are assigned to
    value_start: int = 0
    neighbours: set[str] = field(default_factory=set)

    @property
    def context(self) -> tuple[str, ...]:
        return self.subject or (*self.owner, *self.previous, *self.names)

    @property
    def is_local(self) -> bool:
        """Whether it is a function's own business, unlike what that returns."""
        return bool(self.function) and self.subject != self.function

    def mention(self, source: SourceText, expression: Expression) -> Mention:
        is_listed = self.is_list and not self.subject
        return Mention(source, expression, self.context, self.neighbours, self.is_dimension, is_listed, self.is_local)


class Statements:
    def __init__(self, sources: Sequence[SourceText], skipped: Mapping[Path, Sequence[Stretch]] = {}) -> None:
        """`skipped` are the stretches that the caller understands better."""
        self.sources = sources
        self.mentions: list[Mention] = []
        self.definitions: list[Definition] = []
        for source in sources:
            for macro, tokens in _token_lists(source, skipped.get(source.path, ())):
                self._read(source, tokens, _Scope(subject=(macro,) if macro else ()))
        self.by_name: dict[str, list[Definition]] = defaultdict(list)
        for definition in self.definitions:
            for name in definition.names:
                self.by_name[name].append(definition)
        self._values: dict[str, int | None] = {}

    def value(self, expression: Expression | None) -> int | None:
        return expression.value(self._value_of) if expression else None

    def _value_of(self, name: str) -> int | None:
        """A name with several values, under conditions that are not known, has none."""
        if name not in self._values:
            self._values[name] = None  # for one that is defined by itself
            values = {self.value(each.expression) for each in self.by_name.get(name, ())}
            self._values[name] = values.pop() if len(values) == 1 else None
        return self._values[name]

    def depends_on(self, names: Sequence[str]) -> set[str]:
        """Returns the names, and all that their definitions lead to."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += [token.text for each in self.by_name.get(name, ()) for token in each.tokens if token.is_name]
        return found

    def _read(self, source: SourceText, tokens: Sequence[Token], outermost: _Scope) -> None:
        scopes, parsed_to = [outermost], 0

        def end_item(scope: _Scope, end: int) -> None:
            if scope.subject and (value := tokens[scope.value_start : end]):
                expression = whole_expression(value)
                self.definitions.append(Definition(source, scope.subject, value, expression, scope.is_local))
            scope.previous, scope.names, scope.subject = () if scope.subject else scope.names, (), ()

        for at, token in enumerate(tokens):
            scope, text = scopes[-1], token.text
            if text == "{" and not scope.subject and _is_brace_initialiser(tokens, at):
                scope.subject, scope.value_start = scope.names, at
            if at >= parsed_to and (found := parse(tokens, at)):
                expression, parsed_to = found
                self.mentions.append(scope.mention(source, expression))
            if text in ("(", "[", "{"):
                scopes.append(_opened(scope, text, tokens[at - 1].text))
            elif text in (")", "]", "}") and len(scopes) > 1:
                end_item(scopes.pop(), at)
                if text == "}" and not scopes[-1].subject:  # the end of a function or a namespace
                    scopes[-1].names, scopes[-1].neighbours = (), set()
            elif text in (",", ";"):
                end_item(scope, at)
                if text == ";":
                    scope.previous, scope.neighbours = (), set()
            elif text in ("=", "return") and not scope.subject:
                scope.subject, scope.value_start = scope.names if text == "=" else scope.function, at + 1
                scope.neighbours = set()
            elif token.is_name and text not in _KEYWORDS and not is_type(text):
                scope.names += (text,)
                scope.neighbours.add(text)
        end_item(outermost, len(tokens))


def _is_brace_initialiser(tokens: Sequence[Token], at: int) -> bool:
    """As in `size_t length{16};`."""
    found = parse(tokens, at) if at and tokens[at - 1].is_name else None
    return bool(found and [each.text for each in tokens[found[1] : found[1] + 1]] == [";"])


def _opened(outer: _Scope, opener: str, before: str) -> _Scope:
    if opener == "[":
        return _Scope(outer.names[-1:], outer.function, is_dimension=True)
    if opener == "(":
        return _Scope(outer.context, outer.function, outer.is_dimension, neighbours=outer.neighbours)
    if outer.subject or before in ("{", ","):
        return _Scope(outer.context, outer.function, is_list=True)
    if before in (")", "const", "noexcept", "override"):
        return _Scope(function=outer.function or outer.names)
    return _Scope(() if "namespace" in outer.names else outer.names, outer.function, is_list=True)


def _token_lists(source: SourceText, skipped: Sequence[Stretch]) -> Iterator[tuple[str | None, list[Token]]]:
    """Yields each line of the preprocessor's, with the macro that it defines, and then the code."""
    for line in DIRECTIVE.finditer(source.without_comments) if "#" in source.text else ():
        if head := _HAS_NUMBERS.match(line[0]):
            yield head["macro"], tokens_of(source.without_comments, line.start() + head.end(), line.end())
    data = [
        each.body
        for each in arrays_of(source)
        if each.body[1] - each.body[0] > _LONGEST_LIST
        and not (each.problem and _HAS_NAME.search(source.code, *each.body))
    ]
    tokens, done = [], 0
    for start, end in (*sorted([*data, *skipped]), (len(source.code), 0)):
        tokens += tokens_of(source.code, done, start)
        done = max(done, end)
    yield None, tokens
