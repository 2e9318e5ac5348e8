"""The emulated board's memories, filled from an ELF file."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from npu_encode.corstone.memory_map import DDR, MORE_DDR, SECURE, Bank, MemoryMap
from npu_encode.errors import InputError
from npu_encode.npu.memory import aligned
from npu_encode.sim.device import Memory

PAGE_BYTES = 4096

_ELF32_LITTLE_ENDIAN = b"\x7fELF\x01\x01"
_ARM = b"\x28\0"
_ELF_HEADER = struct.Struct("<28xI10xHH")  # e_phoff, e_phentsize, e_phnum
_PROGRAM_HEADER = struct.Struct("<IIIIIII")
_PT_LOAD, _EXECUTABLE = 1, 1


class Segment(NamedTuple):
    address: int  # where it is loaded
    runs_at: int | None  # for code
    content: bytes


def segments_of(elf: bytes) -> Iterator[Segment]:
    if not elf.startswith(_ELF32_LITTLE_ENDIAN) or elf[18:20] != _ARM:
        raise InputError("the firmware is no 32-bit little-endian ELF file for Arm", "check the compiler")
    try:
        table, entry_bytes, count = _ELF_HEADER.unpack_from(elf)
        for number in range(count):
            kind, offset, virtual, address, size, _, flags = _PROGRAM_HEADER.unpack_from(
                elf, table + number * entry_bytes
            )
            if kind == _PT_LOAD and size:
                [content] = struct.unpack_from(f"{size}s", elf, offset)
                yield Segment(address, virtual if flags & _EXECUTABLE else None, content)
    except struct.error:
        raise InputError("the firmware's ELF file is cut short", "link it again") from None


class BoardMemory:
    """For our own firmware, DDR ends with the file's content and nothing else is there, so a stray access faults."""

    def __init__(self, elf: bytes, board: MemoryMap, is_whole_board: bool = False) -> None:
        self.board = board
        self.segments, self.is_whole_board = list(segments_of(elf)), is_whole_board
        self.banks = {bank: Memory.undefined(bank.size_bytes).content for bank in (*board.code, board.data, board.sram)}
        if is_whole_board:
            self.banks |= {bank: Memory.undefined(bank.size_bytes).content for bank in board.others}
            self.banks |= {bank._replace(base=bank.base ^ SECURE): cells for bank, cells in self.banks.items()}
            self.banks |= {bank: np.zeros(bank.size_bytes, np.uint8) for bank in (DDR, *MORE_DDR)}
        else:
            ddr_bytes = max([1, *(address + len(content) - DDR.base for address, _, content in self.segments)])
            self.banks[DDR] = Memory.undefined(min(aligned(ddr_bytes, PAGE_BYTES), DDR.size_bytes)).content
        for address, _, content in self.segments:
            place = self.seen_by_cpu(address)
            if len(place) < len(content):
                raise InputError(
                    f"the firmware has content at {address:#x}, outside memory", f"link it for Corstone-{board.number}"
                )
            place[: len(content)] = np.frombuffer(content, np.uint8)

    def seen_by_cpu(self, address: int) -> np.ndarray:
        """From the address to the end of its bank."""
        return self._from(address, *self.banks)

    def seen_by_npu(self, address: int) -> np.ndarray:
        """It is empty where the NPU cannot reach, as in the CPU's TCMs."""
        return self._from(address, *(bank for bank in self.banks if not bank.name.endswith("TCM")))

    def _from(self, address: int, *banks: Bank) -> np.ndarray:
        for bank in banks:
            if 0 <= address - bank.base < len(self.banks[bank]):
                return self.banks[bank][address - bank.base :]
        return np.empty(0, np.uint8)
