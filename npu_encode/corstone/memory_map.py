"""Corstone-300's memories and peripherals, at the addresses that the firmware uses."""

from typing import NamedTuple


class Bank(NamedTuple):
    name: str
    base: int
    size_bytes: int


ITCM = Bank("ITCM", 0x1000_0000, 512 << 10)
DTCM = Bank("DTCM", 0x3000_0000, 512 << 10)
SRAM = Bank("SRAM", 0x3100_0000, 2 << 20)
DDR = Bank("DDR", 0x7000_0000, 256 << 20)

NPU_BASE = 0x4810_2000
TIMING_ADAPTERS_BASE = NPU_BASE + 0x1000
UART0_BASE = 0x4930_3000
