"""Edge Impulse's EON sources: C++ tables of tensors and operators, and an array for each constant."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from npu_encode.containers.source.arrays import CArray, arrays_of
from npu_encode.containers.source.replacing import Held, cell_value, replaced
from npu_encode.containers.source.statements import Statements
from npu_encode.containers.source.tables import Row, Step, model_of, new_arrays
from npu_encode.containers.source.text import FileEdits, SourceText, Stretch
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.schema import NPU_OPERATOR
from npu_encode.errors import InputError

_ROW = re.compile(
    r"\{\s*kTfLite\w+\s*,\s*kTfLite(?P<type>\w+)\s*,(?P<place>[^,]*),(?P<shape>[^,]*),(?P<bytes>[^,{}]+),"
    r"\s*(?:\{(?P<quantisation>[^{}]*)\})?"
)
_LIST = re.compile(r"TfArray\s*<[^<>]*>\s*(\w+)\s*=\s*\{\s*\d+\s*(?:,\s*\{([^{}]*)\})?")
_AFFINE = re.compile(r"TfLiteAffineQuantization\s+(\w+)\s*=\s*\{[^&{}]*&\s*([\w:]+)[^&{}]*&\s*([\w:]+)")
_CELL = re.compile(r"[^\s,][^,]*")
_PART = re.compile(
    r"(?:tensor_data|tensor_dimension|inputs|outputs)\d+|quant\d+\w*|tensorData|used_ops|\w+_tensor_indices"
)
_NPU = "OP_ETHOSU"


def is_eon(source: SourceText) -> bool:
    return bool(re.search(r"\btensorData\s*\[", source.code)) and "used_ops" in source.code


def is_part(array: CArray) -> bool:
    return bool(_PART.fullmatch(array.name))


def eon_model(sources: Sequence[SourceText]) -> Held:
    source = sources[0]
    if not re.search(rf"\bused_ops\b[^;]*\b{_NPU}\b", source.whole.code):
        raise InputError("this EON source has no Ethos-U operator", "export it from Edge Impulse for your NPU")
    try:
        tables = _Tables(sources)
        model = model_of(tables.rows, tables.steps, tables.ends("in"), tables.ends("out"))
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"its EON tables cannot be read ({error})", "export it again, or pass the .tflite") from None

    def edits_for(data: bytes, files: Sequence[SourceText]) -> list[FileEdits]:
        statements, edits = Statements(files, tables.skipped), []
        for number, (array, content) in new_arrays(tables.rows, data).items():
            cells = [(source, cell) for cell in tables.lengths(number, is_changed=len(content) != len(array.data))]
            edits += replaced(statements, source, array, content, cells)
        return edits

    return Held(model, edits_for)


class _Tables:
    def __init__(self, sources: Sequence[SourceText]) -> None:
        self._source, self._arrays = sources[0], dict[str, CArray]()
        self._code = code = self._source.code
        if len(set(re.findall(r"\bnamespace\s+g\d+\b", code))) > 1:
            raise InputError("this EON source has several subgraphs", "compile the .tflite that it was made from")
        for array in arrays_of(self._source):
            if self._arrays.setdefault(array.name, array) is not array and is_part(array):
                cause = f"{self._source.place(array.body[0])}: {array.name} is defined twice"
                raise InputError(cause, "put each build under a condition of its own")
        self._lists = {match[1]: match for match in _LIST.finditer(code)}
        self._affine = {match[1]: match.groups()[1:] for match in _AFFINE.finditer(code)}
        self._matches = list(_ROW.finditer(code, code.index("tensorData")))
        # The tables say what each of their numbers is, so none of those is taken for a length by its value.
        own = [match.span(2) for match in self._lists.values() if match[2]]
        own += [(match.end("type"), match.end("bytes")) for match in self._matches]
        own += [array.body for array in self._arrays.values() if array.name.startswith("tensor_data")]
        self.skipped = {self._source.path: own}
        self._statements = Statements(sources, self.skipped)
        self.steps = [
            Step(
                NPU_OPERATOR if kind == _NPU else kind.removeprefix("OP_"),
                *map(self._integers, (f"inputs{n}", f"outputs{n}")),
            )
            for n, kind in enumerate(self._items("used_ops"))
        ]
        stored = {tensor for step in self.steps if step.kind == NPU_OPERATOR for tensor in step.inputs[:2]}
        self.rows = [self._row(number, match, number in stored) for number, match in enumerate(self._matches)]

    def ends(self, side: str) -> list[int]:
        return list(map(int, self._items(f"{side}_tensor_indices")))

    def lengths(self, number: int, is_changed: bool) -> Iterator[Stretch]:
        """Yields where a tensor's row and its shape state its length."""
        yield self._matches[number].span("bytes")
        name = _last_name(self._matches[number]["shape"])
        if is_changed and sum(_last_name(each["shape"]) == name for each in self._matches) > 1:
            cause = f"several tensors share the shape {name}, so it cannot change"
            raise InputError(f"{self._source.place(self._lists[name].start())}: {cause}", "give each its own")
        yield self._cells(name)[-1]

    def _items(self, name: str) -> list[str]:
        if not (found := re.search(rf"\b{name}\s*\[[^\]]*\]\s*=\s*\{{([^{{}}]*)\}}", self._code)):
            raise LookupError(f"there is no {name}")
        return found[1].replace(",", " ").split()

    def _words(self, name: str) -> list[str]:
        return (self._lists[_last_name(name)][2] or "").replace(",", " ").split()

    def _integers(self, name: str) -> list[int]:
        return [cell_value(self._statements, self._source, cell) for cell in self._cells(name)]

    def _cells(self, name: str) -> list[Stretch]:
        match = self._lists[_last_name(name)]
        return [cell.span() for cell in _CELL.finditer(self._code, *match.span(2))] if match[2] else []

    def _row(self, number: int, match: re.Match[str], is_stored: bool) -> Row:
        info = TensorInfo(f"tensor_{number}", tuple(self._integers(match["shape"])), np.dtype(match["type"].lower()))
        if parts := self._affine.get(_last_name(match["quantisation"] or "none")):
            scale, zero_point = (self._words(each)[0] for each in parts)
            info = info._replace(scale=float(scale.rstrip("f")), zero_point=int(zero_point))
        if arena := re.search(r"\btensor_arena\b\s*(?:\+\s*(\d+))?", match["place"]):
            return Row(info, int(arena[1] or 0))
        return Row(info, array=self._arrays[_last_name(match["place"])] if is_stored else None)


def _last_name(expression: str) -> str:
    return str(re.findall(r"\w+", expression)[-1])
