"""The NPU's configurations, and what tells one from another."""

import importlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from npu_encode.errors import InputError

if TYPE_CHECKING:
    from npu_encode.npu.family import Family

TABLE_MEMORY_BYTES = 2048
TABLE_SLOT_BYTES = 256

_PRODUCTS = ("U55", "U65", "U85")  # by their number in CONFIG


@dataclass(frozen=True)
class Accelerator:
    product: str
    macs: int
    cores: int
    shram_bytes_per_core: int
    micro_block: tuple[int, int, int]  # the height, width and depth that one core computes at once
    copies_in_flight: int = 1
    beat_bytes: int = 8  # the width of its buses
    can_have_cache: bool = False  # whether Vela can give it a dedicated SRAM beside an arena in slower memory
    family_package: str = "u55"
    weight_decoders: int = 1  # of one core
    bus_widths: tuple[int, int] = (1, 1)  # the ports that it has towards the fast memory, and towards the other

    @property
    def name(self) -> str:
        return f"ethos-{self.product.lower()}-{self.macs}"

    @property
    def board(self) -> str:
        """Arm's reference system for it."""
        return "Corstone-320" if self.product == "U85" else "Corstone-300"

    @cached_property
    def family(self) -> "Family":
        """It is loaded on first use, since `--help` lists the accelerators and needs no NumPy."""
        return importlib.import_module(f"npu_encode.npu.{self.family_package}.family").FAMILY

    def stream_channels(self, depth: int) -> list[range]:
        """Returns the output channels in each of a kernel's scale streams. Cores take turns."""
        return [range(core, depth, self.cores) for core in range(min(self.cores, depth))]

    @property
    def table_base(self) -> int:
        """Lookup tables live at the end of SHRAM."""
        return self.shram_bytes_per_core - TABLE_MEMORY_BYTES

    @property
    def kernels_destroy_tables(self) -> bool:
        """The 16 KiB parts lend the table memory to every kernel that uses no table."""
        return self.shram_bytes_per_core == 16 * 1024

    @property
    def config_word(self) -> int:
        """The value of the CONFIG register, which a payload repeats for the driver to check."""
        details = self.cores * self.shram_bytes_per_core // 1024 << 8
        if self.product == "U85":  # the version of its commands, and the logarithms of what it has several of
            fast, other, decoders = (count.bit_length() - 1 for count in (*self.bus_widths, self.weight_decoders))
            details = decoders << 12 | other << 10 | fast << 8 | 1 << 4
        return _PRODUCTS.index(self.product) << 28 | details | self.macs.bit_length() - 1


def _u85(macs: int, micro_block: tuple[int, int, int], decoders: int, bus_widths: tuple[int, int]) -> Accelerator:
    return Accelerator("U85", macs, 1, TABLE_MEMORY_BYTES, micro_block, 4, 16, True, "u85", decoders, bus_widths)


ACCELERATORS = {
    accelerator.name: accelerator
    for accelerator in (
        Accelerator("U55", 32, 1, 16 * 1024, (1, 1, 4)),
        Accelerator("U55", 64, 1, 16 * 1024, (1, 1, 8)),
        Accelerator("U55", 128, 1, 24 * 1024, (1, 2, 8)),
        Accelerator("U55", 256, 1, 48 * 1024, (2, 2, 8)),
        Accelerator("U65", 256, 1, 48 * 1024, (2, 2, 8), 2, 16, True),
        Accelerator("U65", 512, 2, 48 * 1024, (2, 2, 8), 2, 16, True),
        _u85(128, (1, 2, 8), 1, (2, 1)),
        _u85(256, (2, 2, 8), 1, (2, 1)),
        _u85(512, (2, 2, 16), 2, (2, 1)),
        _u85(1024, (2, 2, 32), 4, (2, 2)),
        _u85(2048, (2, 2, 64), 4, (4, 2)),
    )
}
OLD_DEFAULT_ACCELERATOR = "ethos-u55-256"  # TVM 0.18's


def accelerator_named(name: object) -> Accelerator:
    """Accepts `ethos-u55-128`, and the members of Vela's `NpuAccelerator` that old TVM code passes."""
    spelled = str(getattr(name, "name", name)).lower().replace("_", "-")
    if spelled not in ACCELERATORS:
        raise InputError(f"unknown accelerator {name!r}: choose one of {', '.join(ACCELERATORS)}")
    return ACCELERATORS[spelled]


def accelerator_of_config(word: int) -> Accelerator:
    for accelerator in ACCELERATORS.values():
        if accelerator.config_word == word:
            return accelerator
    raise InputError(f"unknown NPU configuration {word:#010x}", "compile the model for Ethos-U55, U65 or U85")
