"""A C file as characters that each stand for one unit of its bytes, so that an edit leaves all other bytes alone."""

import codecs
import copy
import os
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from npu_encode.text import encoding_of

Stretch = tuple[int, int]  # of characters
Edits = Mapping[Stretch, str]
FileEdits = dict[Path, dict[Stretch, str]]

STRING = r'"(?:[^"\\\r\n]|\\\r\n|\\.){0,65536}"'
_REST_OF_LINE = r"(?:[^\r\n\\]+|\\\r\n|\\.)*"
_COMMENT = re.compile(rf"({STRING}|'\\?.')|//{_REST_OF_LINE}|/\*.*?(?:\*/|\Z)", re.DOTALL)
_LINE_END = re.compile(r"\r\n?|\n")
DIRECTIVE = re.compile(rf"(?<![^\r\n])[ \t]*#{_REST_OF_LINE}", re.DOTALL)


def blanked(match: re.Match[str]) -> str:
    return match[1] if match.lastindex else " " * len(match[0])


class SourceText:
    """All that matters in C is ASCII, so what the other characters mean is never worked out."""

    def __init__(self, data: bytes, path: Path = Path("the source")) -> None:
        self.path = path
        self._whole: SourceText | None = None
        encoding = encoding_of(data)
        is_big_endian = encoding == "utf_16_be" or data.startswith(codecs.BOM_UTF16_BE)
        self._unit = np.dtype("u1" if not encoding.startswith("utf_16") else ">u2" if is_big_endian else "<u2")
        self.data, units = data, np.frombuffer(data, self._unit, len(data) // self._unit.itemsize)
        self.text = units.astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")

    @cached_property
    def without_comments(self) -> str:
        """The same positions, with spaces for comments and for a byte order mark."""
        mark = re.match("(?:\xef\xbb\xbf|\ufeff)?", self.text)
        assert mark
        return _COMMENT.sub(blanked, blanked(mark) + self.text[mark.end() :])

    @cached_property
    def code(self) -> str:
        """The same again, without the preprocessor's lines either."""
        return DIRECTIVE.sub(blanked, self.without_comments) if "#" in self.text else self.without_comments

    @property
    def is_in_bytes(self) -> bool:
        return self._unit.itemsize == 1

    def spelled(self, name: str) -> str:
        """Returns a file's name in the characters of this text."""
        return os.fsencode(name).decode("latin-1") if self.is_in_bytes else name

    @property
    def whole(self) -> "SourceText":
        """The text with nothing hidden."""
        return self._whole or self

    def without(self, hidden: Iterable[Stretch]) -> "SourceText":
        """Returns the same text, in which some whole lines read as spaces."""
        parts, done = [], 0
        for start, end in sorted(hidden):
            if start >= done and end - start > 1:
                parts += [self.without_comments[done:start], "\n" + " " * (end - start - 2) + "\n"]
                done = end
        view = copy.copy(self)
        vars(view).pop("code", None)
        view.without_comments, view._whole = "".join(parts) + self.without_comments[done:], self
        return view

    def place(self, position: int) -> str:
        return f"{self.path}:{len(_LINE_END.findall(self.text, 0, position)) + 1}"

    def edited(self, edits: Edits) -> bytes:
        parts, done, size = [], 0, self._unit.itemsize
        for (start, end), new in sorted(edits.items()):
            units = np.frombuffer(new.encode("utf-32-le", "surrogatepass"), "<u4")
            parts += [self.data[done * size : start * size], units.astype(self._unit).tobytes()]
            done = end
        return b"".join(parts) + self.data[done * size :]
