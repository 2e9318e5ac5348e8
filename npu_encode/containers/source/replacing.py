"""Gives an array new content, and keeps true all that the sources say about it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from npu_encode.containers.source.arrays import CArray
from npu_encode.containers.source.checksums import require_no_checksum
from npu_encode.containers.source.expressions import NAME, tokens_of, whole_expression
from npu_encode.containers.source.lengths import Lengths
from npu_encode.containers.source.naming import Naming
from npu_encode.containers.source.respelling import new_values
from npu_encode.containers.source.statements import Statements
from npu_encode.containers.source.text import FileEdits, SourceText, Stretch
from npu_encode.errors import InputError

Cell = tuple[SourceText, Stretch]  # of a table
_FIXED_BYTES = 8  # at the start of a model, which firmware may look at to see what it is


class Held(NamedTuple):
    """One build in a source."""

    model: bytes
    edits_for: Callable[[bytes, Sequence[SourceText]], list[FileEdits]]  # from a new model, and all the files


def cell_value(statements: Statements, source: SourceText, cell: Stretch) -> int:
    value = statements.value(whole_expression(tokens_of(source.code, *cell)))
    if value is None:
        cause = f"{source.place(cell[0])}: {' '.join(source.code[slice(*cell)].split())[:40]!r} cannot be worked out"
        raise InputError(cause, "write a number, or put the header that defines it beside the source")
    return value


def replaced(
    statements: Statements, home: SourceText, array: CArray, content: bytes, cells: Sequence[Cell] = ()
) -> list[FileEdits]:
    """`cells` are known to hold its length."""
    naming = Naming(array.name, [home, *(each for each in statements.sources if each is not home)])
    if content != array.data:
        require_no_checksum(statements, naming, home, array)
        _require_no_offset(statements, array)
    lengths = Lengths(statements, naming, home, array, len(content))
    for source, cell in cells:
        expression = whole_expression(tokens_of(source.code, *cell))
        assert expression  # its value was read
        lengths.restate(source, expression, len(content))
    lengths.restate_all()
    values = new_values(home, array, content) or {array.body: home.text[slice(*array.body)]}
    return [{home.path: dict(values)}, lengths.edits]


def _require_no_offset(statements: Statements, array: CArray) -> None:
    """Refuses code like `model + 1024`, since what lies inside the array moves."""
    for mention in statements.mentions:
        offsets = [mention.expression] if mention.is_dimension and mention.names[:1] == (array.name,) else []
        for part in mention.expression.walk():
            if part.kind == "+" and (part.operands[0].kind, part.operands[0].text) == (NAME, array.name):
                offsets.append(part.operands[1])
        for offset in offsets:
            if _FIXED_BYTES < (statements.value(offset) or 0) * array.width < len(array.data):
                cause = f"{mention.place}: this points into {array.name}, whose contents move"
                raise InputError(cause, "compile the model itself, and generate the source again")
