"""The named blocks in which ExecuTorch's Ethos-U delegate wraps Vela's raw output."""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from npu_encode.containers.raw import Port
from npu_encode.errors import InputError
from npu_encode.npu.memory import aligned, padded

UNUSED = -1  # as a port's offset
_HEADER = struct.Struct("<16sI12s")


class ExternalDataError(InputError):
    """A block holds only the key of data that is stored elsewhere."""


class Block(NamedTuple):
    flags: bytes  # the first is set if `data` is only the key of data that is stored elsewhere
    data: bytes


class Blocks:
    def __init__(self, data: bytes) -> None:
        self.blocks: dict[bytes, Block] = {}
        position = 0
        while b"vela_end_stream" not in self.blocks:
            name, size, flags = _HEADER.unpack_from(
                data[position : position + _HEADER.size].ljust(_HEADER.size, b"\xff")
            )
            position += _HEADER.size
            if position + size > len(data) or name.rstrip(b"\0") in self.blocks:
                raise InputError("its Ethos-U delegate is cut short or damaged")
            self.blocks[name.rstrip(b"\0")] = Block(flags, data[position : position + size])
            position += aligned(size)
        self.rest = data[position:]

    def __getitem__(self, name: str) -> bytes:
        block = self.blocks.get(name.encode())
        if block is None:
            raise InputError(f"its Ethos-U delegate has no {name}")
        if block.flags[0]:
            raise ExternalDataError(
                f"its {name} is in a .ptd file", "give the path of the .pte, with the .ptd beside it"
            )
        return block.data

    def __contains__(self, name: str) -> bool:
        return name.encode() in self.blocks

    def number(self, name: str) -> int:
        return int.from_bytes(self[name][:4], "little")

    def ports(self, name: str) -> list[Port]:
        """Reads a count, then each port's shape, element size, offset and region. Shapes have 4 or 6 axes.

        Before ExecuTorch 1.0, a shorter shape ends in zeros. An offset of -1 marks a port that the NPU does not use.
        """
        data, count = self[name], self.number(name)
        if len(data) not in (4 + 28 * count, 4 + 36 * count):
            raise InputError(f"its Ethos-U delegate's list of {name} is damaged")
        rows = np.frombuffer(data, "<i4")[1:].reshape(count, -1).tolist() if count else []
        return [Port(tuple(size for size in row[:-3] if size) or (1,), *row[-3:]) for row in rows]

    def with_offsets(self, name: str, ports: Sequence[Port]) -> bytes:
        """Returns a list of ports, in which those that the NPU uses have the offsets of `ports`."""
        numbers = np.frombuffer(self[name], "<i4").copy()
        offsets = numbers[1:].reshape(self.number(name) or 1, -1)[:, -2:-1]
        offsets[offsets != UNUSED] = [port.offset for port in ports]
        return numbers.tobytes()

    @property
    def scratch_bytes(self) -> int:
        return self.number("scratch_size") if "scratch_size" in self else len(self["scratch_data"])

    @property
    def stores_zeros(self) -> bool:
        """ExecuTorch 0.6 stores the scratch itself, where later releases store its size."""
        return "scratch_size" not in self and not self["scratch_data"].strip(b"\0")

    def with_scratch(self, size_bytes: int) -> dict[str, bytes]:
        """Returns the block for a scratch of that size. One that is stored with other values than zeros stays."""
        if "scratch_size" in self:
            return {"scratch_size": struct.pack("<I", size_bytes) + self["scratch_size"][4:]}
        return {"scratch_data": bytes(size_bytes)} if self.stores_zeros else {}

    def replaced(self, contents: Mapping[str, bytes]) -> bytes:
        datas = {name: contents.get(name.decode(errors="replace"), block.data) for name, block in self.blocks.items()}
        packed = [_HEADER.pack(name, len(data), self.blocks[name].flags) + padded(data) for name, data in datas.items()]
        return b"".join(packed) + self.rest
