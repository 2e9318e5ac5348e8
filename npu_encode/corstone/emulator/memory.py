"""The emulated board's memories, filled from an ELF file."""

import struct
from collections.abc import Iterator

import numpy as np

from npu_encode.corstone.memory_map import DDR, DTCM, ITCM, SRAM, Bank
from npu_encode.errors import InputError
from npu_encode.npu.memory import aligned
from npu_encode.sim.device import Memory

PAGE_BYTES = 4096

_ELF32_LITTLE_ENDIAN = b"\x7fELF\x01\x01"
_ELF_HEADER = struct.Struct("<28xI10xHH")  # e_phoff, e_phentsize, e_phnum
_PROGRAM_HEADER = struct.Struct("<II4xII")  # p_type, p_offset, p_paddr, p_filesz
_PT_LOAD = 1


def _segments(elf: bytes) -> Iterator[tuple[int, bytes]]:
    if not elf.startswith(_ELF32_LITTLE_ENDIAN):
        raise InputError("the firmware is no 32-bit little-endian ELF file", "check the compiler")
    table, entry_bytes, count = _ELF_HEADER.unpack_from(elf)
    for number in range(count):
        kind, offset, address, size = _PROGRAM_HEADER.unpack_from(elf, table + number * entry_bytes)
        if kind == _PT_LOAD and size:
            yield address, elf[offset : offset + size]


class BoardMemory:
    """DDR ends with the file's content, which keeps it small and makes a stray access fault."""

    def __init__(self, elf: bytes) -> None:
        segments = list(_segments(elf))
        ddr_bytes = max([1, *(address + len(content) - DDR.base for address, content in segments)])
        sizes = {bank: bank.size_bytes for bank in (ITCM, DTCM, SRAM)}
        sizes[DDR] = min(aligned(ddr_bytes, PAGE_BYTES), DDR.size_bytes)
        self.banks = {bank: Memory.undefined(size).content for bank, size in sizes.items()}
        for address, content in segments:
            place = self._from(address, *self.banks)
            if len(place) < len(content):
                raise InputError(f"the firmware has content at {address:#x}, outside memory", "check the compiler")
            place[: len(content)] = np.frombuffer(content, np.uint8)

    def seen_by_npu(self, address: int) -> np.ndarray:
        """From the address to the end of its bank. It is empty where the NPU cannot reach, as in the CPU's TCMs."""
        return self._from(address, SRAM, DDR)

    def _from(self, address: int, *banks: Bank) -> np.ndarray:
        for bank in banks:
            if 0 <= address - bank.base < len(self.banks[bank]):
                return self.banks[bank][address - bank.base :]
        return np.empty(0, np.uint8)
