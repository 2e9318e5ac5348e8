"""Keeps true each statement of an array's length, or refuses and names its place."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from npu_encode.containers.source.arrays import CArray
from npu_encode.containers.source.expressions import GROUP, NAME, NUMBER, TEXT, Expression
from npu_encode.containers.source.naming import DISTINCTIVE, Naming, says_length
from npu_encode.containers.source.respelling import respelled
from npu_encode.containers.source.statements import Definition, Mention, Statements
from npu_encode.containers.source.text import FileEdits, SourceText, Stretch
from npu_encode.errors import InputError

_UNITS = [1 << shift for shift in range(1, 13)]


class Lengths:
    """Its edits include the places that stay as they are, so that a build which shares one cannot change it."""

    def __init__(self, statements: Statements, naming: Naming, home: SourceText, array: CArray, length: int) -> None:
        self._statements, self._naming, self._home, self._array = statements, naming, home, array
        self._old, elements = len(array.data), -(-length // array.width)
        self._new = elements * array.width
        self._changes = {self._old // array.width: elements, self._old: self._new}
        self._restated: set[str] = set()  # the constants that got new values
        self._done: set[tuple[Path, Stretch]] = set()
        self.edits: FileEdits = {}

    def restate_all(self) -> None:
        self._restate_declaration()
        doubtful = []
        for mention in self._statements.mentions:
            for part, wanted in self._equal_parts(mention.expression):
                if self._is_length(mention):
                    self.restate(mention.source, part, wanted)
                elif part.kind not in (NAME, TEXT) and self._is_doubtful(mention):  # a name is judged where defined
                    doubtful.append((mention, part))
        for mention, part in doubtful:
            if (mention.source.path, part.span) not in self._done:
                self._refuse(
                    mention.place,
                    f"{self._statements.value(part):,} is the old length of {self._array.name}, under a name that does "
                    "not say so",
                    f"write sizeof({self._array.name}) if it is that, or else name it after what it measures",
                )
        for mention in self._statements.mentions:
            self._require_unaffected(mention)
        for definition in self._statements.definitions:
            self._require_followed(definition)

    def restate(self, source: SourceText, expression: Expression, wanted: int) -> None:
        """Makes an expression have a new value, and keeps as much of its form as it can."""
        self._done |= {(source.path, each.span) for each in expression.walk()}
        value = self._statements.value(expression)
        if expression.kind == GROUP:
            self.restate(source, expression.operands[0], wanted)
        elif expression.kind == NAME and not self._naming.is_foreign(expression.text):
            self._restated.add(expression.text)
            for definition in self._statements.by_name[expression.text]:
                assert definition.expression  # or the name would have no value
                self.restate(definition.source, definition.expression, wanted)
        elif value == wanted:
            self._edit(source, expression, source.text[slice(*expression.span)])
        elif expression.kind == TEXT:
            self._edit(source, expression, f'"{wanted}"')
        elif expression.kind == NUMBER:
            self._edit(source, expression, respelled(source.text[slice(*expression.span)], wanted))
        elif inner := [part for operand in expression.operands for part in self._equal_parts(operand)]:
            for part, own in inner:
                self.restate(source, part, own)
        elif not (counts := [each for each in expression.walk() if self._counts_a_part(each)]):
            self._edit(source, expression, str(wanted))
        elif expression.kind == "*" and len(counts) == 1 and counts[0] in expression.operands and value:
            count, rest = divmod(wanted * (self._statements.value(counts[0]) or 0), value)
            if rest:
                self._refuse_parts(source, expression, counts[0])
            self.restate(source, counts[0], count)
        else:
            self._refuse_parts(source, expression, counts[0])

    def _edit(self, source: SourceText, expression: Expression, text: str) -> None:
        self.edits.setdefault(source.path, {})[expression.span] = text

    def _counts_a_part(self, expression: Expression) -> bool:
        """Whether it is a constant like `MODEL_ROWS`, which would be false once the length changes. A unit is not."""
        if expression.kind != NAME or not self._naming.is_related(expression.text):
            return False
        is_unit = says_length(expression.text) and self._statements.value(expression) in _UNITS
        return not is_unit and not self._naming.is_foreign(expression.text)

    def _equal_parts(self, expression: Expression) -> list[tuple[Expression, int]]:
        """Finds the smallest parts that have the old length as their value, each with the value that it needs."""
        if expression.kind == TEXT:
            return [(expression, self._new)] if expression.text == f'"{self._old}"' else []
        if inner := [part for operand in expression.operands for part in self._equal_parts(operand)]:
            return inner
        value = self._statements.value(expression)
        return [(expression, self._changes[value])] if value in self._changes else []

    def _restate_declaration(self) -> None:
        if not self._array.size:
            return
        declared = [
            each
            for each in self._statements.mentions
            if each.source is self._home and each.is_dimension and each.expression.span[1] <= self._array.body[0]
            if each.names[:1] == (self._array.name,)
        ]
        last = max(declared, key=lambda each: each.expression.span, default=None)
        count = self._statements.value(last.expression) if last else None
        place = last.place if last else self._home.place(self._array.body[0])
        if count == self._old + 1:  # a string, with its final zero
            self._changes[count] = self._new + 1
        elif count is None and not self._array.size.isdecimal():
            self._refuse_unknown(place, f"[{self._array.size}]")
        elif count is not None and count not in self._changes and count * self._array.width < self._new:
            self._refuse(place, f"{self._array.name} has no room for {self._new:,} bytes", "leave its size out")

    def _is_length(self, mention: Mention) -> bool:
        naming = self._naming
        if mention.is_dimension:
            return any(naming.is_related(name) and not naming.is_foreign(name) for name in mention.names[:1])
        if any(map(naming.is_length, mention.names)):
            return True
        if any(map(naming.is_foreign, mention.names)):
            return False
        is_near = mention.source in naming.near and self._old >= DISTINCTIVE
        return is_near and (naming.array in mention.neighbours or any(map(naming.is_plain, mention.names)))

    def _is_doubtful(self, mention: Mention) -> bool:
        naming = self._naming
        if any(map(naming.is_foreign, mention.names)):
            return False
        if mention.is_dimension:  # another array, which has room for a shorter copy
            return self._new > self._old and mention.source in naming.near
        if self._old < DISTINCTIVE:
            return mention.source in naming.near and any(map(naming.is_plain, mention.names))
        return mention.source in naming.near or any(naming.is_related(n) or naming.is_plain(n) for n in mention.names)

    def _require_unaffected(self, mention: Mention) -> None:
        """A constant with a neutral name may also size something else."""
        neutral = {name for name in self._restated if not self._naming.is_related(name)}
        if neutral and (foreign := next(filter(self._naming.is_foreign, mention.names), None)):
            used = [each.text for each in mention.expression.walk() if each.kind == NAME]
            if shared := neutral & self._statements.depends_on(used):
                cause = f"{min(shared)} is the length of {self._array.name}, and {foreign} depends on it too"
                self._refuse(mention.place, cause, "give each a constant of its own")

    def _require_followed(self, definition: Definition) -> None:
        """Refuses what is named as the length, but has a value that is not known or is in other units."""
        naming, is_near = self._naming, definition.source in self._naming.near
        name = next((each for each in definition.names if naming.is_plain(each) and each != naming.array), None)
        if not name or definition.is_local:
            return
        used = self._statements.depends_on([token.text for token in definition.tokens if token.is_name])
        behind = [each for other in used for each in self._statements.by_name.get(other, ())]
        if naming.array in used or any(map(self._is_edited, (definition, *behind))):
            return
        value = self._statements.value(definition.expression)
        if value is None:
            # A getter for any `size` is no statement about the array.
            is_meant = any(naming.is_related(each) or each.isupper() for each in (name, *used))
            is_other = definition.tokens[0].text == "{" or any(map(naming.is_foreign, used))
            if is_near and says_length(name) and is_meant and not is_other:
                self._refuse_unknown(definition.place, name)
        elif naming.is_related(name) and any(form(self._old) == value != form(self._new) for form in _other_forms()):
            self._refuse(
                definition.place,
                f"{name} is the length of {self._array.name} rounded or in other units, so it would be false",
                f"work it out from sizeof({self._array.name})",
            )

    def _is_edited(self, definition: Definition) -> bool:
        return any((definition.source.path, token.span) in self._done for token in definition.tokens)

    def _refuse_parts(self, source: SourceText, expression: Expression, part: Expression) -> None:
        cause = f"the length of {self._array.name} is made of {part.text}, which cannot be kept true"
        self._refuse(source.place(expression.span[0]), cause, f"write sizeof({self._array.name}) or one number")

    def _refuse_unknown(self, place: str, what: str) -> None:
        self._refuse(
            place,
            f"the length in {re.sub(r'[^!-~]+', ' ', what)} cannot be worked out, so it cannot be kept true",
            f"write sizeof({self._array.name}), or put the header that defines it beside the source",
        )

    def _refuse(self, place: str, cause: str, remedy: str) -> None:
        """What cannot be followed does no harm while the length stays."""
        if self._new != self._old:
            raise InputError(f"{place}: {cause}", remedy)


def _other_forms() -> Iterator[Callable[[int], int]]:
    """Yields the ways in which firmware derives a number from a length."""

    def in_units(unit: int) -> Iterator[Callable[[int], int]]:
        yield lambda length: length // unit
        yield lambda length: -(-length // unit)
        yield lambda length: length + -length % unit

    yield lambda length: length - 1
    yield lambda length: 8 * length
    for unit in _UNITS:
        yield from in_units(unit)
