"""Delegates whose blocks lie in `.ptd` files. They are read into the program, and moved out again afterwards."""

import hashlib
import struct
from collections.abc import Mapping
from pathlib import Path

from npu_encode.containers.envelope import Build, Envelope, Refilled
from npu_encode.containers.flatbuffer import OPAQUE, Flatbuffer, TableType
from npu_encode.containers.pte.blocks import Block
from npu_encode.containers.pte.program import ProgramFile
from npu_encode.errors import InputError, located
from npu_encode.files import read_file
from npu_encode.npu.memory import ALIGNMENT

IDENTIFIER = b"FT01"
_SEGMENTS_START_AT, _SEGMENTS_SIZE_AT = 32, 40
_OFFSET, _SIZE, _SEGMENT_INDEX = 0, 1, 1  # slots
_ALIGNMENTS = (4096, 128, ALIGNMENT)
_ROOT = TableType(None, {1: ("segments", [OPAQUE]), 2: ("named_data", [TableType(None, {0: ("key", 1)})])})


class _DataFile:
    def __init__(self, path: Path) -> None:
        self.path, data = path, read_file(path)
        with located(path.name, "export it again"):
            if data[4:12] != IDENTIFIER + b"FH01":
                raise InputError("this is no .ptd file")
            self._file = file = Flatbuffer(data, _ROOT)
            self._start, self._tables = file.number("Q", _SEGMENTS_START_AT), file.root["segments"] or []
            self._places = [(file.field(t, _OFFSET, "Q"), file.field(t, _SIZE, "Q")) for t in self._tables]
            self._entries = {file.content(each["key"]): each for each in file.root["named_data"] or ()}
            self.segments = {key: file.field(each, _SEGMENT_INDEX, "I") for key, each in self._entries.items()}
            is_short = any(self._start + offset + size > len(data) for offset, size in self._places if size)
            if is_short or max(self.segments.values(), default=-1) >= len(self._places):
                raise InputError("it is cut short or damaged")

    def content(self, segment: int) -> bytes:
        offset, size = self._places[segment]
        return self._file.data[self._start + offset :][:size]

    def key_for(self, content: bytes) -> bytes:
        return hashlib.sha256(self.path.stem.encode(errors="replace") + b"\0" + content).hexdigest().encode()

    def rewritten(self, contents: Mapping[bytes, bytes]) -> bytes:
        """Gives some old keys new contents, and the keys that go with those."""
        front, body = bytearray(self._file.data[: self._start]), b""
        step = next((n for n in _ALIGNMENTS if not any((self._start + at) % n for at, _ in self._places)), ALIGNMENT)
        new = {self.segments[key]: content for key, content in contents.items()}
        for segment in sorted(range(len(self._places)), key=self._places.__getitem__):
            body += bytes(-len(body) % step)
            content, positions = new.get(segment, self.content(segment)), self._tables[segment].positions
            for slot, value in ((_OFFSET, len(body)), (_SIZE, len(content))):
                if slot in positions:
                    struct.pack_into("<Q", front, positions[slot], value)
            body += content
        for key, content in contents.items():
            start = self._entries[key]["key"].start
            front[start : start + len(key)] = self.key_for(content)
        struct.pack_into("<Q", front, _SEGMENTS_SIZE_AT, len(body))
        return bytes(front) + body


def _data_files(program: Path) -> tuple[list[_DataFile], list[InputError]]:
    """Reads those beside a program. One that cannot be read may belong to another, so its error is only returned."""
    files, errors = [], []
    for path in sorted(program.parent.glob("*.ptd")):
        try:
            files.append(_DataFile(path))
        except InputError as error:
            errors.append(error)
    return files, errors


def data_beside(program: Path) -> dict[bytes, bytes]:
    """Returns all that the `.ptd` files beside a program hold, by key."""
    files, _ = _data_files(program)
    return {key: file.content(segment) for file in reversed(files) for key, segment in file.segments.items()}


def with_external_data(data: bytes, path: Path) -> Envelope:
    program, (files, errors) = ProgramFile(data), _data_files(path)
    keys = [{name: block for name, block in each.blocks.blocks.items() if block.flags[0]} for each in program.delegates]
    homes = {}
    for block in (block for own in keys for block in own.values()):
        if not (home := next((file for file in files if block.data in file.segments), None)):
            if errors:
                raise errors[0]
            start = block.data[:12].decode(errors="replace")
            raise InputError(
                f"no .ptd file beside it has its data {start}...", "put the one from the same export there"
            )
        homes[block.data] = home
    for delegate, own in zip(program.delegates, keys, strict=True):
        for name, (flags, key) in own.items():
            delegate.blocks.blocks[name] = Block(b"\0" + flags[1:], homes[key].content(homes[key].segments[key]))

    def refill(model: bytes) -> Refilled:
        result, contents = ProgramFile(model), dict[bytes, bytes]()
        for delegate, own in zip(result.delegates, keys, strict=True):
            for name, (flags, key) in own.items():
                content, home = delegate.blocks.blocks[name].data, homes[key]
                is_alone = list(home.segments.values()).count(home.segments[key]) == 1 and len(
                    home.key_for(b"")
                ) == len(key)
                # Data that two delegates shared may differ now. The second then keeps its own inside the program.
                if is_alone and contents.setdefault(key, content) == content:
                    delegate.blocks.blocks[name] = Block(flags, home.key_for(content))
        companions = {
            Path(home.path.name): home.rewritten({key: new for key, new in contents.items() if homes[key] is home})
            for home in homes.values()
        }
        return Refilled(result.with_blobs([each.blocks.replaced({}) for each in result.delegates]), companions)

    model = program.with_blobs([each.blocks.replaced({}) for each in program.delegates])
    return Envelope((Build(model),), refill, is_text=False)
