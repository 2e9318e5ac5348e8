"""Finds the byte arrays in C or C++ source, as `xxd -i`, the evaluation kit or a person writes them."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from npu_encode.containers.source.text import STRING, SourceText, Stretch
from npu_encode.errors import InputError

_START = re.compile(r'=[\s\\]*(?=[{"])|\]\s*(?=\{)')
_STRINGS = re.compile(rf"[\s\\]*({STRING})", re.DOTALL)
_NAME = re.compile(r"(\w+)\s*\[\s*([^\[\]]*)\]")
_COUNT = re.compile(r"[0-9]{1,9} *")
_CAST = re.compile(r"\(\s*[a-z_][\w: ]{0,40}\)", re.IGNORECASE)
_WIDE = re.compile(r"\bu?int(16|32|64)_t\b", re.IGNORECASE)
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{1,2})|([0-7]{1,3})|(\r\n|.))", re.DOTALL)
_NAMED_ESCAPES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_DECLARATION_CHARACTERS = 512
_CHUNK_CHARACTERS = 1 << 20


class CArray(NamedTuple):
    name: str
    data: bytes
    body: Stretch  # from its first value to its closing brace, or its string literals
    width: int = 1  # bytes in an element
    size: str = ""  # what its declaration has between the brackets
    problem: str | None = None  # why `data` is only its beginning

    def require_whole(self) -> bytes:
        if self.problem:
            raise InputError(f"the array {self.name} cannot be read: {self.problem}", "mend it, or generate it again")
        return self.data


_FOUND: WeakKeyDictionary[SourceText, list[CArray]] = WeakKeyDictionary()


def arrays_of(source: SourceText) -> list[CArray]:
    """Reads a text's arrays once, however often they are asked for."""
    if source not in _FOUND:
        _FOUND[source] = list(c_arrays(source))
    return _FOUND[source]


def c_arrays(source: SourceText) -> Iterator[CArray]:
    code, position = source.code, 0
    while start := _START.search(code, position):
        declaration = re.split(r"[;{}]", code[max(start.start() - _DECLARATION_CHARACTERS, position) : start.end()])[-1]
        names = _NAME.findall(declaration) or [(word, "") for word in re.findall(r"\w+", declaration)[-1:]]
        name, size = names[-1] if names else ("an unnamed array", "")
        if code[start.end()] == '"':
            data, position = _string_bytes(code, start.end())
            yield CArray(name, data, (start.end(), position), 1, size.strip())
            continue
        position = end if (end := code.find("}", start.end())) >= 0 else len(code)
        wide = _WIDE.search(declaration)
        width, body = int(wide[1]) // 8 if wide else 1, code[start.end() : position].lstrip("{ \t\r\n\\")
        data, problem = _number_bytes(body.replace("\\", " "), width)
        if end < 0:
            problem = "it has no closing brace"
        elif _COUNT.fullmatch(size) and int(size) * width > len(data) and not problem:
            problem = f"it is declared with {int(size)} elements, but has {len(data) // width}"
        yield CArray(name, data, (position - len(body), position), width, size.strip(), problem)


def _string_bytes(source: str, position: int) -> tuple[bytes, int]:
    def unescaped(match: re.Match[bytes]) -> bytes:
        if match[3] and match[3].isspace():  # the line goes on
            return b""
        if match[3]:
            return bytes([_NAMED_ESCAPES.get(match[3][0], match[3][0])])
        return bytes([(int(match[1], 16) if match[1] else int(match[2], 8)) & 0xFF])

    parts = []
    while literal := _STRINGS.match(source, position):
        parts.append(_ESCAPE.sub(unescaped, literal[1][1:-1].encode("latin-1", "replace")))
        position = literal.end()
    return b"".join(parts), position + (not parts)


class Numbers(dict[str, int]):
    """A model has few distinct spellings, so each is parsed once."""

    def __init__(self, width: int) -> None:
        self._bits = 8 * width

    def __missing__(self, spelling: str) -> int:
        literal = _CAST.sub("", spelling[:200]).strip().lower().rstrip("ul").replace("'", "")
        try:
            value = int(literal, 8 if re.fullmatch(r"-?0\d+", literal) else 0)
        except ValueError:
            value = 1 << self._bits
        if len(spelling.strip()) > 64 or not -(1 << self._bits - 1) <= value < 1 << self._bits:
            raise InputError(f"{' '.join(spelling.split())[:40]!r} is no {self._bits}-bit number")
        self[spelling] = value % (1 << self._bits)
        return self[spelling]


def _number_bytes(body: str, width: int) -> tuple[bytes, str | None]:
    parts: list[bytes] = []
    numbers, body = Numbers(width), body.rstrip().removesuffix(",")
    start = 0
    while start < len(body):
        end = found if (found := body.find(",", start + _CHUNK_CHARACTERS)) >= 0 else len(body)
        values: list[int] = []
        try:
            values.extend(numbers[item.lstrip()] for item in body[start:end].split(","))
        except InputError as error:
            data = b"".join(parts) + np.array(values, f"<u{width}").tobytes()
            return data, f"at element {len(data) // width}, {error}"
        parts.append(np.array(values, f"<u{width}").tobytes())
        start = end + 1
    return b"".join(parts), None
