"""The memories and peripherals of each Corstone board, at the addresses that the firmware uses."""

from typing import NamedTuple

from npu_encode.npu.accelerators import Accelerator


class Bank(NamedTuple):
    name: str
    base: int
    size_bytes: int


DDR = Bank("DDR", 0x7000_0000, 256 << 20)
MORE_DDR = tuple(Bank("DDR", base, 256 << 20) for base in (0x6000_0000, 0x8000_0000, 0x9000_0000))
SECURE = 0x1000_0000  # the bit of an address


class MemoryMap(NamedTuple):
    number: int  # as in its name
    code: tuple[Bank, ...]  # the first one starts with the vector table
    data: Bank
    sram: Bank
    # Other firmware may also use these, and any bank or peripheral at its address for the other security state.
    others: tuple[Bank, ...]
    npu_base: int
    pmu_offset: int  # by which the PMU's registers lie higher than on Ethos-U55
    pmu_counters: int
    adapters_base: int
    adapter_stride: int
    uart_base: int
    npu_interrupt: int


CORSTONE_300 = MemoryMap(
    number=300,
    code=(Bank("ITCM", 0x1000_0000, 512 << 10),),
    data=Bank("DTCM", 0x3000_0000, 512 << 10),
    sram=Bank("SRAM", 0x3100_0000, 2 << 20),
    others=(Bank("BRAM", 0x1100_0000, 1 << 20), Bank("QSPI", 0x3800_0000, 8 << 20)),
    npu_base=0x4810_2000,
    pmu_offset=0,
    pmu_counters=4,
    adapters_base=0x4810_3000,
    adapter_stride=0x200,
    uart_base=0x4930_3000,
    npu_interrupt=56,
)
CORSTONE_320 = MemoryMap(
    number=320,
    code=(Bank("boot ROM", 0x1100_0000, 128 << 10), Bank("BRAM", 0x1200_0000, 2 << 20)),
    data=Bank("DTCM", 0x3000_0000, 32 << 10),
    sram=Bank("SRAM", 0x3100_0000, 4 << 20),
    others=(Bank("ITCM", 0x1000_0000, 32 << 10),),
    npu_base=0x5000_4000,
    pmu_offset=0x1000,
    pmu_counters=8,
    adapters_base=0x5000_6000,
    adapter_stride=0x800,
    uart_base=0x4820_3000,
    npu_interrupt=16,
)


def map_of(accelerator: Accelerator) -> MemoryMap:
    return {"Corstone-300": CORSTONE_300, "Corstone-320": CORSTONE_320}[accelerator.board]
