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

# Other firmware may also use these, and any bank or peripheral at its address for the other security state.
BRAM = Bank("BRAM", 0x1100_0000, 1 << 20)
QSPI = Bank("QSPI", 0x3800_0000, 8 << 20)
MORE_DDR = tuple(Bank("DDR", base, 256 << 20) for base in (0x6000_0000, 0x8000_0000, 0x9000_0000))
SECURE = 0x1000_0000  # the bit of an address
NPU_INTERRUPT = 56
