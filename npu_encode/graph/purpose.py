"""What a rewrite is told about the build that it serves."""

from typing import NamedTuple

from npu_encode.npu.accelerators import Accelerator


class Purpose(NamedTuple):
    accelerator: Accelerator
    cycles: int  # of Vela's build
    file_bytes: int
    untouched: frozenset[int] = frozenset()  # the positions of layers on the CPU, and of those that Vela gets wrong

    @property
    def cycles_per_byte(self) -> float:
        """A percent of the flash is worth a percent of the cycles."""
        return self.cycles / self.file_bytes
