"""Edge Impulse's EON sources: C++ tables of tensors and operators, and an array for each constant."""

import re
from collections.abc import Iterator

import numpy as np

from npu_encode.containers.envelope import Envelope, Refilled
from npu_encode.containers.source.arrays import CArray
from npu_encode.containers.source.respelling import new_lengths, new_values
from npu_encode.containers.source.tables import Row, Step, model_of, new_arrays
from npu_encode.containers.source.text import SourceText, Stretch
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.schema import NPU_OPERATOR
from npu_encode.errors import InputError

_ROW = re.compile(
    r"\{\s*kTfLite\w+\s*,\s*kTfLite(?P<type>\w+)\s*,(?P<place>[^,]*),(?P<shape>[^,]*),\s*(?P<bytes>\d+)\s*,"
    r"\s*(?:\{(?P<quantisation>[^{}]*)\})?"
)
_LIST = re.compile(r"TfArray\s*<[^<>]*>\s*(\w+)\s*=\s*\{\s*\d+\s*(?:,\s*\{([^{}]*)\})?")
_AFFINE = re.compile(r"TfLiteAffineQuantization\s+(\w+)\s*=\s*\{[^&{}]*&\s*([\w:]+)[^&{}]*&\s*([\w:]+)")
_NPU = "OP_ETHOSU"


def is_eon(source: SourceText) -> bool:
    return bool(re.search(r"\btensorData\s*\[", source.code)) and "used_ops" in source.code


def eon_model(source: SourceText, arrays: list[CArray]) -> Envelope:
    try:
        tables = _Tables(source, arrays)
        model = model_of(tables.rows, tables.steps, tables.ends("in"), tables.ends("out"))
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"its EON tables cannot be read ({error})", "export it again, or pass the .tflite") from None

    def refill(data: bytes) -> Refilled:
        edits: dict[Stretch, str] = {}
        for number, (array, content) in new_arrays(tables.rows, data).items():
            lengths, _ = new_lengths(source, array, len(content), [each.body for each in arrays if not each.problem])
            edits |= {
                place: new
                for place, new in lengths.items()
                if source.code[place[0] - 8 : place[0]].rstrip().endswith("[")
            }
            edits |= {**new_values(source, array, content), **dict.fromkeys(tables.lengths(number), str(len(content)))}
        return Refilled(source.edited(edits))

    return Envelope(model, refill)


class _Tables:
    def __init__(self, source: SourceText, arrays: list[CArray]) -> None:
        self._code = code = source.code
        if len(set(re.findall(r"\bnamespace\s+g\d+\b", code))) > 1:
            raise InputError("this EON source has several subgraphs", "compile the .tflite that it was made from")
        self._lists = {match[1]: match for match in _LIST.finditer(code)}
        self._affine = {match[1]: match.groups()[1:] for match in _AFFINE.finditer(code)}
        self._matches, self._arrays = list(_ROW.finditer(code, code.index("tensorData"))), {a.name: a for a in arrays}
        self.steps = [
            Step(
                NPU_OPERATOR if kind == _NPU else kind.removeprefix("OP_"),
                *map(self._integers, (f"inputs{n}", f"outputs{n}")),
            )
            for n, kind in enumerate(self._items("used_ops"))
        ]
        stored = {tensor for step in self.steps if step.kind == NPU_OPERATOR for tensor in step.inputs[:2]}
        if not stored:
            raise InputError("this EON source has no Ethos-U operator", "export it from Edge Impulse for your NPU")
        self.rows = [self._row(number, match, number in stored) for number, match in enumerate(self._matches)]

    def ends(self, side: str) -> list[int]:
        return list(map(int, self._items(f"{side}_tensor_indices")))

    def lengths(self, number: int) -> Iterator[Stretch]:
        """Yields where a tensor's row and its shape state its length."""
        yield self._matches[number].span("bytes")
        name = _last_name(self._matches[number]["shape"])
        if sum(_last_name(each["shape"]) == name for each in self._matches) > 1:
            raise InputError(f"several tensors share the shape {name}, so it cannot change", "give each its own")
        start, text = self._lists[name].start(2), self._lists[name][2]
        *_, last = re.finditer(r"\d+", text)
        yield start + last.start(), start + last.end()

    def _items(self, name: str) -> list[str]:
        if not (found := re.search(rf"\b{name}\s*\[[^\]]*\]\s*=\s*\{{([^{{}}]*)\}}", self._code)):
            raise LookupError(f"there is no {name}")
        return found[1].replace(",", " ").split()

    def _words(self, name: str) -> list[str]:
        return (self._lists[_last_name(name)][2] or "").replace(",", " ").split()

    def _integers(self, name: str) -> list[int]:
        return list(map(int, self._words(name)))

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
