"""What the NPU's performance monitor counts."""

from collections.abc import Iterable
from typing import NamedTuple


class Counters(NamedTuple):
    """A beat is 8 bytes on Ethos-U55 and 16 on the others. Ethos-U85 calls AXI0 SRAM, and AXI1 EXT."""

    active_cycles: int = 0
    axi0_read_beats: int = 0
    axi0_write_beats: int = 0
    axi1_read_beats: int = 0
    axi1_write_beats: int = 0


def total(counters: Iterable[Counters]) -> Counters:
    return Counters(*map(sum, zip(*counters, strict=True)))
