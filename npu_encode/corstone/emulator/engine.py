"""What the emulated NPU does once it is started: it runs the commands that it finds in the board's memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from npu_encode import limits
from npu_encode.containers.container import caller_region
from npu_encode.corstone.emulator.memory import BoardMemory
from npu_encode.cycles.counters import Counters
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.model import estimate
from npu_encode.errors import BoundsError, InputError
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import accesses
from npu_encode.npu.memory import CONSTANT_REGION, Buffer, Space, aligned, encoded_constant
from npu_encode.npu.stream import Stream, read_stream
from npu_encode.sim.device import Memory
from npu_encode.sim.simulator import Simulator

_WIDEST_BRICK_BYTES = 64


class Fault(IntEnum):
    """As bits of STATUS."""

    BUS = 1 << 2
    PARSE = 1 << 4


class FaultError(Exception):
    def __init__(self, fault: Fault, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault


class Setup(NamedTuple):
    """What the registers say at the start."""

    commands_address: int
    command_bytes: int
    bases: Sequence[int]
    system: MemorySystem


@dataclass(frozen=True, eq=False)
class _Fetched:
    stream: Stream
    name: str = "the commands"


class Engine:
    def __init__(self, accelerator: Accelerator, after_each_kernel: Callable[[], None]) -> None:
        self.accelerator = accelerator
        self.simulator = Simulator(lambda *_: after_each_kernel())
        self._fetched: dict[tuple[object, ...], _Fetched] = {}
        self._ends: dict[tuple[object, ...], list[int]] = {}
        self._counters: dict[tuple[_Fetched, MemorySystem], Counters] = {}

    def execute(self, setup: Setup, memory: BoardMemory) -> Counters:
        commands = memory.seen_by_npu(setup.commands_address)[: setup.command_bytes].tobytes()
        if len(commands) < setup.command_bytes:
            raise FaultError(Fault.BUS, f"the NPU cannot reach the commands at {setup.commands_address:#x}")
        if memory.is_whole_board:
            regions = self._used_extents(commands, [memory.seen_by_npu(base) for base in setup.bases])
        else:
            regions = [_extent(base, setup, memory) for base in setup.bases]
        fetched = self._fetch(commands, regions)
        # Memory keeps no record of who wrote it, so every byte counts as meant.
        writable = {n: Memory(it, np.ones(len(it), bool)) for n, it in enumerate(regions) if n != CONSTANT_REGION}
        self.simulator.run(fetched, [writable])
        if (fetched, setup.system) not in self._counters:
            self._counters[fetched, setup.system] = estimate(fetched.stream, setup.system).counters
        return self._counters[fetched, setup.system]

    def _fetch(self, commands: bytes, regions: Sequence[np.ndarray]) -> _Fetched:
        constants = regions[CONSTANT_REGION].tobytes()
        key = (commands, constants, *map(len, regions))
        if key not in self._fetched:
            buffers = {number: caller_region(number, len(region), None) for number, region in enumerate(regions)}
            buffers[CONSTANT_REGION] = encoded_constant("constants", constants, CONSTANT_REGION)
            self._fetched[key] = _Fetched(self._read(commands, buffers))
        return self._fetched[key]

    def _read(self, commands: bytes, buffers: Mapping[int, Buffer]) -> Stream:
        try:
            return read_stream(commands, self.accelerator, buffers)
        except InputError as error:
            raise FaultError(Fault.BUS if isinstance(error, BoundsError) else Fault.PARSE, str(error)) from None

    def _used_extents(self, commands: bytes, regions: list[np.ndarray]) -> list[np.ndarray]:
        """TFLite Micro also points bases into the middle of the arena, so only the commands give their sizes."""
        sizes = [min(len(region), limits.TENSOR_BYTES.most) for region in regions]
        if (key := (commands, *sizes)) not in self._ends:
            buffers = {number: caller_region(number, size, None) for number, size in enumerate(sizes)}
            buffers[CONSTANT_REGION] = replace(buffers[CONSTANT_REGION], space=Space.CONSTANT)
            spans = [each.extent for step in self._read(commands, buffers).operations for each in accesses(step)]
            self._ends[key] = [max((s.end for s in spans if s.buffer is each), default=0) for each in buffers.values()]
        return [
            region[: aligned(end, _WIDEST_BRICK_BYTES)] for region, end in zip(regions, self._ends[key], strict=True)
        ]


def _extent(base: int, setup: Setup, memory: BoardMemory) -> np.ndarray:
    """No register gives a region's size, so it reaches as far as the next thing that a register points at."""
    distances = [other - base for other in (setup.commands_address, *setup.bases) if other > base]
    return memory.seen_by_npu(base)[: min(distances, default=None)]
