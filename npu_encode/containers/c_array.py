"""Finds the byte arrays in C or C++ source, as `xxd -i`, the evaluation kit or a person writes them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npu_encode.errors import InputError

_STRING = r'"(?:[^"\\\n]|\\.){0,65536}"'
_NOISE = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)|^[ \t]*#[^\n]*", re.DOTALL | re.MULTILINE)
_START = re.compile(r'=\s*(?=[{"])|\]\s*(?=\{)')
_STRINGS = re.compile(rf"\s*({_STRING})")
_NAME = re.compile(r"(\w+)\s*\[\s*([^\[\]]*)\]")
_COUNT = re.compile(r"[0-9]{1,9} *")
_CAST = re.compile(r"\(\s*[a-z_][\w: ]{0,40}\)", re.IGNORECASE)
_WIDE = re.compile(r"\bu?int(16|32|64)_t\b", re.IGNORECASE)
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{1,2})|([0-7]{1,3})|(.))", re.DOTALL)
_NAMED_ESCAPES = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_DECLARATION_CHARACTERS = 512
_CHUNK_CHARACTERS = 1 << 20


class CArray(NamedTuple):
    name: str
    data: bytes
    problem: str | None = None  # why `data` is only its beginning


def c_arrays(source: str) -> Iterator[CArray]:
    source = _NOISE.sub(lambda match: match[1] or " ", re.sub("\r\n?", "\n", source).replace("\\\n", ""))
    position = 0
    while start := _START.search(source, position):
        declaration = re.split(r"[;{}]", source[max(start.start() - _DECLARATION_CHARACTERS, position) : start.end()])[
            -1
        ]
        names = _NAME.findall(declaration) or [(word, "") for word in re.findall(r"\w+", declaration)[-1:]]
        name, size = names[-1] if names else ("an unnamed array", "")
        if source[start.end()] == '"':
            data, position = _string_bytes(source, start.end())
            yield CArray(name, data)
            continue
        position = end if (end := source.find("}", start.end())) >= 0 else len(source)
        wide = _WIDE.search(declaration)
        width = int(wide[1]) // 8 if wide else 1
        data, problem = _number_bytes(source[start.end() : position].lstrip("{ \t\n"), width)
        if end < 0:
            problem = "it has no closing brace"
        elif _COUNT.fullmatch(size) and int(size) * width > len(data) and not problem:
            problem = f"it is declared with {int(size)} elements, but has {len(data) // width}"
        yield CArray(name, data, problem)


def _string_bytes(source: str, position: int) -> tuple[bytes, int]:
    def unescaped(match: re.Match[bytes]) -> bytes:
        if match[3]:
            return bytes([_NAMED_ESCAPES.get(match[3][0], match[3][0])])
        return bytes([(int(match[1], 16) if match[1] else int(match[2], 8)) & 0xFF])

    parts = []
    while literal := _STRINGS.match(source, position):
        parts.append(_ESCAPE.sub(unescaped, literal[1][1:-1].encode(errors="replace")))
        position = literal.end()
    return b"".join(parts), position + (not parts)


class _Numbers(dict[str, int]):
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
    numbers, body = _Numbers(width), body.rstrip().removesuffix(",")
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
