"""Places an NPU operator and the memory of its runs in a Corstone board, and describes that to the firmware."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npu_encode.containers.container import NpuCall
from npu_encode.corstone.memory_map import DDR, MemoryMap, map_of
from npu_encode.cycles.memory_system import Adapter, MemorySystem
from npu_encode.errors import InputError
from npu_encode.npu.memory import CONSTANT_REGION, REGION_NAMES, aligned
from npu_encode.sim.device import Regions

DDR_FILE = "ddr.bin"
_ALIGNMENT = 256  # the NPU needs 16, but then the number of bursts would depend on where a region happens to start


class ResultSpan(NamedTuple):
    region: int
    offset: int
    length: int


@dataclass(frozen=True)
class Job:
    source: str  # job.c, which holds nothing but numbers
    ddr: bytes
    runs: Sequence[Regions]
    results: tuple[ResultSpan, ...]
    spilled: tuple[int, ...]  # regions that belong in SRAM, but did not fit
    board: MemoryMap


def jobs_for(call: NpuCall, runs: Sequence[Regions], system: MemorySystem) -> Iterator[Job]:
    """One job, unless DDR cannot hold all the runs at once."""
    layout = _Layout(call, system)
    room = (DDR.size_bytes - layout.fixed_bytes) // max(layout.run_bytes, 1)
    if room < 1:
        raise InputError(
            f"{call.name} needs {layout.fixed_bytes + layout.run_bytes:,} bytes of DDR, and the firmware has "
            f"{DDR.size_bytes:,}",
            "use --backend sim, or a smaller model",
        )
    for first in range(0, len(runs), room):
        batch = runs[first : first + room]
        yield Job(
            layout.source(len(batch)), layout.ddr(batch), batch, layout.results, tuple(layout.spilled), layout.board
        )


def _room(size_bytes: int) -> int:
    """Never 0, so that no two regions share an address."""
    return aligned(max(size_bytes, 1), _ALIGNMENT)


def _braced(items: Iterable[object]) -> str:
    return "{" + ", ".join(hex(item) if isinstance(item, int) else str(item) for item in items) + "}"


def _as_registers(adapter: Adapter) -> Adapter:
    """A limit on transactions has six bits, so 64 is written as 0, which is no limit."""
    return adapter._replace(**{name: 0 for name in ("maxr", "maxw", "maxrw") if getattr(adapter, name) == 64})


class _Layout:
    """DDR holds the constants, the regions that are not in SRAM, the commands, and then each run's images."""

    def __init__(self, call: NpuCall, system: MemorySystem) -> None:
        self._call, self._system, self.board = call, system, map_of(call.payload.accelerator)
        sram = self.board.sram
        self._sizes = {n: buffer.size_bytes for n, buffer in sorted(call.regions.items()) if n != CONSTANT_REGION}
        self._bases = {CONSTANT_REGION: DDR.base}
        self.spilled: list[int] = []
        sram_used, ddr_used = 0, _room(call.constants.size_bytes)
        for region, size in self._sizes.items():
            belongs_in_sram = system.port_of(region) == 0
            if belongs_in_sram and sram_used + _room(size) <= sram.size_bytes:
                self._bases[region] = sram.base + sram_used
                sram_used += _room(size)
            else:
                self._bases[region] = DDR.base + ddr_used
                ddr_used += _room(size)
                self.spilled += [region] * belongs_in_sram
        self._commands_offset = ddr_used
        self.fixed_bytes = ddr_used + _room(len(call.payload.commands))
        # Where the constants belong in SRAM, the firmware copies them there with the commands.
        self._fixed_base = DDR.base
        if not system.constants_port and not self.spilled and sram_used + self.fixed_bytes <= sram.size_bytes:
            self._bases[CONSTANT_REGION] = self._fixed_base = sram.base + sram_used
        elif not system.constants_port:
            self.spilled.append(CONSTANT_REGION)
        self.run_bytes = sum(map(aligned, self._sizes.values()))
        self.results = tuple(
            ResultSpan(region, start, min(end, size) - start)
            for region, size in self._sizes.items()
            for start, end in _outliving(call, region)
            if start < size
        )

    def ddr(self, runs: Sequence[Regions]) -> bytes:
        fixed = self._call.constants.content.ljust(self._commands_offset, b"\0") + self._call.payload.commands
        images = (
            regions[region].content[:size].tobytes().ljust(aligned(size), b"\0")
            for regions in runs
            for region, size in self._sizes.items()
        )
        return b"".join([fixed.ljust(self.fixed_bytes, b"\0"), *images])

    def source(self, run_count: int) -> str:
        regions, image = [], DDR.base + self.fixed_bytes
        for region in range(len(REGION_NAMES)):
            image_bytes = aligned(self._sizes.get(region, 0))
            regions.append(_braced((self._bases.get(region, 0), self._system.port_of(region), image, image_bytes)))
            image += image_bytes
        fields = {
            "config": hex(self._call.payload.accelerator.config_word),
            "adapters": _braced(_braced(_as_registers(port).registers) for port in self._system.ports),
            "commands": hex(self._fixed_base + self._commands_offset),
            "preloaded": _braced((self._fixed_base, 0, DDR.base, self.fixed_bytes * (self._fixed_base != DDR.base))),
            "command_bytes": len(self._call.payload.commands),
            "regions": _braced(regions),
            "runs": run_count,
            "run_stride_bytes": self.run_bytes,
            "result_count": len(self.results),
            "results": f"(const struct span[]){_braced(map(_braced, self.results))}" if self.results else 0,
        }
        return "\n".join(
            [
                '#include "job.h"',
                f'_Static_assert(REGIONS == {len(regions)}, "the firmware must set up every region");',
                rf'__asm__(".pushsection .ddr, \"aw\"\n.incbin \"{DDR_FILE}\"\n.popsection");',
                "const struct job job = {",
                *(f"    .{name} = {value}," for name, value in fields.items()),
                "};\n",
            ]
        )


def _outliving(call: NpuCall, region: int) -> list[tuple[int, int]]:
    """A stream that we cannot read still goes to the board, which judges it. All its memory comes back then."""
    try:
        return _merged(call.regions[region].spans_read_later)
    except InputError:
        return [(0, call.regions[region].size_bytes)]


def _merged(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged
