"""The six Ethos-U55 and Ethos-U65 configurations."""

from dataclasses import dataclass

from npu_encode.errors import InputError

TABLE_MEMORY_BYTES = 2048
TABLE_SLOT_BYTES = 256
KERNELS_IN_FLIGHT = 2

_U85_PRODUCT = 2
_U85_REFUSAL = "Ethos-U85 is not supported: use a model or target for Ethos-U55 or Ethos-U65"


@dataclass(frozen=True)
class Accelerator:
    name: str
    macs: int
    cores: int
    shram_bytes_per_core: int
    micro_block: tuple[int, int, int]  # the height, width and depth that one core computes at once

    @property
    def is_u65(self) -> bool:
        return self.name.startswith("ethos-u65")

    @property
    def copies_in_flight(self) -> int:
        return 2 if self.is_u65 else 1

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
        shram_kib = self.cores * self.shram_bytes_per_core // 1024
        return self.is_u65 << 28 | shram_kib << 8 | self.macs.bit_length() - 1


ACCELERATORS = {
    accelerator.name: accelerator
    for accelerator in (
        Accelerator("ethos-u55-32", 32, 1, 16 * 1024, (1, 1, 4)),
        Accelerator("ethos-u55-64", 64, 1, 16 * 1024, (1, 1, 8)),
        Accelerator("ethos-u55-128", 128, 1, 24 * 1024, (1, 2, 8)),
        Accelerator("ethos-u55-256", 256, 1, 48 * 1024, (2, 2, 8)),
        Accelerator("ethos-u65-256", 256, 1, 48 * 1024, (2, 2, 8)),
        Accelerator("ethos-u65-512", 512, 2, 48 * 1024, (2, 2, 8)),
    )
}


def accelerator_named(name: object) -> Accelerator:
    """Accepts `ethos-u55-128`, and the members of Vela's `NpuAccelerator` that old TVM code passes."""
    spelled = str(getattr(name, "name", name)).lower().replace("_", "-")
    if spelled.startswith("ethos-u85"):
        raise InputError(_U85_REFUSAL)
    if spelled not in ACCELERATORS:
        raise InputError(f"unknown accelerator {name!r}: choose one of {', '.join(ACCELERATORS)}")
    return ACCELERATORS[spelled]


def accelerator_of_config(word: int) -> Accelerator:
    if word >> 28 == _U85_PRODUCT:
        raise InputError(f"the model was compiled for ethos-u85-{1 << (word & 15)}, and {_U85_REFUSAL}")
    for accelerator in ACCELERATORS.values():
        if accelerator.config_word == word:
            return accelerator
    raise InputError(f"unknown NPU configuration {word:#010x}: compile the model for Ethos-U55 or Ethos-U65")
