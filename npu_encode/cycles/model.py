"""Modelled cycles and bus traffic of a command stream."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from npu_encode import limits
from npu_encode.cycles import tasks as units
from npu_encode.cycles.counters import Counters
from npu_encode.cycles.engine import play
from npu_encode.cycles.hardware import Hardware, channel_beats, hardware_of
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.steps import step_records
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.loops import times_of
from npu_encode.npu.stream import Assembly, Stream
from npu_encode.npu.waits import Wait

_BOUNDS = (
    "commands",
    "MACs",
    "output unit",
    "commands",
    "input",
    "weights",
    "weights",
    "scales",
    "copy",
    "output",
    "copy",
)
_MOST_READS = 64  # that the driver lets Ethos-U85 have outstanding
NOISE = 0.001  # less to read can cost a little, where a transfer now just misses a period of the flash's bandwidth


@dataclass(frozen=True, eq=False)
class Estimate:
    """Arrays have a row for each operation, loops unrolled. Each is charged the time by which it ends later."""

    cycles: np.ndarray
    beats: np.ndarray  # AXI0 read and written, AXI1 read and written
    busy: np.ndarray  # by unit

    @cached_property
    def counters(self) -> Counters:
        return Counters(int(self.cycles.sum()), *self.beats.sum(axis=0).tolist())

    @cached_property
    def bounds(self) -> list[str]:
        """For each operation, the unit or channel that is busy with it for longest."""
        return [_BOUNDS[unit] for unit in self.busy.argmax(axis=1).tolist()]


def is_slower(cycles: int, other: int) -> bool:
    """Whether `cycles` exceeds `other` by more than the model's noise."""
    return cycles > other * (1 + NOISE)


def estimate(stream: Stream | Assembly, system: MemorySystem, fitted: Hardware | None = None) -> Estimate:
    steps, positions, accelerator = stream.steps, stream.positions, stream.accelerator
    is_operation = np.repeat(np.array([not isinstance(s, Wait) for s in steps], bool), list(map(times_of, steps)) or 0)
    if not is_operation.any():
        return Estimate(np.zeros(0, np.int64), np.zeros((0, 4), np.int64), np.zeros((0, units.UNITS), np.int64))
    records, indices = step_records(steps, accelerator, system, hardware := hardware_of(accelerator, fitted))
    beat, ends = accelerator.beat_bytes, 4 * np.array([*positions, positions[-1] + 1], np.int64) + 4
    rest = records, indices, ends, system.constants_port, accelerator.copies_in_flight, beat, hardware
    limits.BLOCK_JOBS.check(int(min(_most_jobs(records)[indices].sum(), 2**62)))
    tasks = np.zeros((units.fill_tasks(np.zeros((0, 7), np.int32), *rest), 7), np.int32)
    units.fill_tasks(tasks, *rest)
    limits.TRAFFIC_BYTES.check(
        beat * int(tasks[tasks[:, units.UNIT] >= units.COMMANDS, units.AMOUNT].sum(dtype=np.int64))
    )
    # Several ports towards one memory, each with such an adapter, count as one wide port.
    widths = np.array(accelerator.bus_widths)
    adapters = np.array([port.times(width) for port, width in zip(system.ports, accelerator.bus_widths, strict=True)])
    finishes, busy, beats = play(tasks, adapters, widths, _room(accelerator, hardware), hardware, len(indices))
    # A wait is charged to the operation that follows it.
    firsts = np.concatenate([[0], np.flatnonzero(is_operation)[:-1] + 1])
    cycles = np.diff(np.maximum.accumulate(finishes), prepend=0)
    return Estimate(*(np.add.reduceat(rows, firsts) for rows in (cycles, beats.reshape(-1, 4), busy)))


def _room(accelerator: Accelerator, hardware: Hardware) -> np.ndarray:
    """Returns how many bursts each unit may have outstanding, and how many beats, where 0 is any number."""
    bursts = np.full(units.UNITS, hardware.weight_bursts)
    bursts[[units.INPUT, units.WRITE_OUTPUT]] = hardware.feature_map_bursts * accelerator.cores
    bursts[[units.READ_COPY, units.WRITE_COPY]] = hardware.copy_bursts
    if not hardware.scale_beats:
        return np.array([bursts, np.zeros_like(bursts)])
    beats = np.zeros_like(bursts)
    beats[[units.READ_COPY, units.WEIGHTS, units.INPUT]] = channel_beats(accelerator, hardware)
    beats[units.SCALES] = hardware.scale_beats
    bursts[:], bursts[[units.WRITE_OUTPUT, units.WRITE_COPY]] = _MOST_READS, hardware.write_bursts
    return np.array([bursts, beats])


def _most_jobs(records: np.ndarray) -> np.ndarray:
    ofm = records["ofm"]
    pairs: list[tuple[np.ndarray, np.ndarray | int]] = [
        (ofm[axis], records[f"block_{axis}"]) for axis in ("height", "width", "depth")
    ]
    pairs += [(records["ifm"]["depth"] * (records["slice_depth"] > 0), records["slice_depth"])]
    pairs += [(records[f"window_{axis}"], 4) for axis in ("height", "width")]
    jobs = np.prod([np.maximum(np.ceil(size / np.maximum(step, 1)), 1) for size, step in pairs], axis=0)
    return jobs + records["count"] / 4096
