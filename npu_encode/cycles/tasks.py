"""Breaks steps into the tasks of the NPU's units and DMA channels, and says what each must wait for.

A kernel is a series of output blocks, depth first. A block is a series of jobs, one for each slice of input
channels and each sub-kernel. The accumulators hold two blocks.
"""

from typing import Any

import numpy as np

from npu_encode.cycles.steps import (
    ALL_BANKS,
    COPY,
    DEPTH_FIRST,
    DEPTHWISE,
    DMA_WAIT,
    ELEMENTWISE,
    FIRST_INPUT_BANK,
    KERNEL_WAIT,
    NO_PORT,
    PART_KERNEL,
)
from npu_encode.jit import compiled

# Each does its own tasks in order. Those from COMMANDS on move bytes, and those from WRITE_OUTPUT on write.
CONTROL, MAC, OUTPUT, COMMANDS, INPUT, WEIGHTS, WEIGHTS1, SCALES, READ_COPY, WRITE_OUTPUT, WRITE_COPY = range(11)
UNITS = 11
# A task's columns. The amount is cycles, or beats for a transfer. Task 0 is done from the start.
UNIT, STEP, PORT, AMOUNT, BURSTS, AFTER, AFTER_TOO = range(7)

_COPY_CHUNK_BYTES = 4096
_SUB_KERNEL_SIDE = 8
_REMEMBERED = 8
# What later tasks wait for, as the latest few of each kind, newest first.
_JOB, _BLOCK, _WRITTEN, _KERNEL, _COPY, _COUNT = range(6)


@compiled("i8(i8, i8)")
def _up(value: int, step: int) -> int:
    return -(-value // step)


# With a signature, or Numba compiles it anew for each combination of literal arguments.
@compiled("i8(i4[:, ::1], i8[:, ::1], i8, i8, i8, i8, i8, i8)")
def _add(
    tasks: np.ndarray, latest: np.ndarray, unit: int, port: int, amount: int, bursts: int, after: int, after_too: int
) -> int:
    task = latest[_COUNT, 0] = latest[_COUNT, 0] + 1
    if task < len(tasks):
        for column, value in enumerate((unit, latest[_COUNT, 1], port, amount, bursts, after, after_too)):
            tasks[task, column] = value
    return task


@compiled("void(i8[:, ::1], i8, i8)")
def _note(latest: np.ndarray, kind: int, task: int) -> None:
    for age in range(_REMEMBERED - 1, 0, -1):
        latest[kind, age] = latest[kind, age - 1]
    latest[kind, 0] = task


@compiled("i8(i8[:, ::1], i8, i8, i8)")
def _room_after(latest: np.ndarray, capacity: int, size: int, most: int) -> int:
    """Finds the job that must end before a buffer has room. It holds two jobs' data, or as many as fit."""
    return latest[_JOB, min(max(capacity // max(size, 1), 2), most) - 1]


@compiled()
def _block_traffic(fm: Any, height: int, width: int, depth: int, beat: int, burst_beats: int) -> tuple[int, int]:
    """Beats and bursts for a block of a feature map. A run that starts anywhere straddles more of both."""
    if height < 1 or width < 1:
        return 0, 0
    if fm.is_bricked:
        runs, length = height * _up(depth, 16), width * 16 * fm.element_bytes
    elif fm.is_dense and depth == fm.depth:
        runs, length = height, width * depth * fm.element_bytes
    else:
        runs, length = height * width, depth * fm.element_bytes
    grain, burst = min(fm.grain, beat), burst_beats * beat
    length = _up(length, grain) * grain
    beats = _up(runs * (length + beat - grain), beat)
    return beats, min(beats, _up(runs * (length + burst - fm.grain), burst))


@compiled()
def _input_span(first: int, count: int, stride: int, reach: int, size: int, upscale: int) -> int:
    """Counts the rows of the IFM that lie under `count` outputs whose window starts at `first`."""
    return min(_up(first + (count - 1) * stride + reach, 1 + upscale), size) - max(first >> upscale, 0)


@compiled()
def _mac_cycles(s: Any, height: int, width: int, depth: int, channels: int, elements: int, least: int) -> int:
    positions, columns = _up(height, s.micro_height) * _up(width, s.micro_width), _up(depth, s.micro_depth)
    if s.round_elements:
        share = min(max(8 * _up(channels, 8), least) / s.slice_depth, 1) if s.slice_depth else 1
        computing = positions * elements * s.element_cycles * share
        return int(np.ceil(columns * max(computing, _up(elements, s.round_elements) * s.round_decoding)))
    # One step takes 32 weights for each output channel of a micro-block, which must be decoded in that time.
    step = max(4 * positions, s.decode_cycles if s.weight_bytes else 0)
    if s.kind == DEPTH_FIRST:
        return step * elements * columns
    if s.kind == PART_KERNEL:
        return step * _up(elements * s.ifm.element_bytes, 4) * _up(channels, 8) * columns
    if s.kind == DEPTHWISE:
        return max(4 * positions * s.ifm.element_bytes, s.decode_cycles // 8) * _up(elements, 4) * columns
    return 4 * max(4, elements) * positions * columns * s.ifm.element_bytes


@compiled()
def _kernel(tasks: np.ndarray, latest: np.ndarray, s: Any, issued: int, beat: int, hardware: Any) -> None:
    earlier_blocks = latest[_WRITTEN].copy()
    side_y, side_x = _SUB_KERNEL_SIDE // s.dilation_y, _SUB_KERNEL_SIDE // s.dilation_x
    slice_depth = s.slice_depth if s.slice_depth else s.ifm.depth
    jobs = _up(s.ifm.depth, slice_depth) * _up(s.window_height, side_y) * _up(s.window_width, side_x)
    stays_loaded = (
        s.slice_depth > 0 and jobs == _up(s.ifm.depth, slice_depth) <= 2
    )  # the next block of channels finds its input in the buffer
    kept_depth, job = hardware.kept_slices * s.slice_depth * (jobs == _up(s.ifm.depth, slice_depth)), 0
    for y in range(0, s.ofm.height, s.block_height):
        for x in range(0, s.ofm.width, s.block_width):
            height, width = min(s.block_height, s.ofm.height - y), min(s.block_width, s.ofm.width - x)
            for z in range(0, s.ofm.depth, s.block_depth):
                depth = min(s.block_depth, s.ofm.depth - z)
                scales, computed = 0, 0
                if s.scale_port != NO_PORT:
                    beats = (z + depth) * s.scale_bytes // (s.ofm.depth * beat) - z * s.scale_bytes // (
                        s.ofm.depth * beat
                    )
                    scales = _add(
                        tasks,
                        latest,
                        SCALES,
                        s.scale_port,
                        beats,
                        _up(beats, hardware.short_burst_beats),
                        issued,
                        latest[_BLOCK, 1],
                    )
                share = z * jobs
                for first in range(0, s.ifm.depth, slice_depth):
                    channels = min(slice_depth, s.ifm.depth - first) if s.slice_depth else depth
                    for top in range(0, s.window_height, side_y):
                        for left in range(0, s.window_width, side_x):
                            rows, columns = min(side_y, s.window_height - top), min(side_x, s.window_width - left)
                            start_y = y * s.stride_y + top * s.dilation_y - s.pad_top
                            start_x = x * s.stride_x + left * s.dilation_x - s.pad_left
                            tall = _input_span(
                                start_y, height, s.stride_y, (rows - 1) * s.dilation_y + 1, s.ifm.height, s.upscale
                            )
                            wide = _input_span(
                                start_x, width, s.stride_x, (columns - 1) * s.dilation_x + 1, s.ifm.width, s.upscale
                            )
                            is_loaded = (z > 0 and (stays_loaded or first < kept_depth)) or s.ifm.port == NO_PORT
                            beats, bursts = _block_traffic(
                                s.ifm, 0 if is_loaded else tall, wide, channels, beat, hardware.burst_beats
                            )
                            if job <= s.count:
                                _add(tasks, latest, INPUT, 0, 0, 0, issued, earlier_blocks[s.count - job])
                            size = (
                                tall
                                * wide
                                * _up(channels, 8)
                                * 8
                                * s.ifm.element_bytes
                                * (1 + (s.ifm2.port != NO_PORT))
                            )
                            room = _room_after(latest, (s.ifm_end - FIRST_INPUT_BANK) * 1024, size, 3)
                            loaded = _add(tasks, latest, INPUT, s.ifm.port, beats, bursts, room, 0)
                            if s.kind == ELEMENTWISE or (s.ifm2.port != NO_PORT and (job + 1) % jobs == 0):
                                loaded = _other_inputs(tasks, latest, s, (height, width, depth), loaded, beat, hardware)
                            computed = loaded
                            if s.kind != ELEMENTWISE:
                                cycles = (
                                    _mac_cycles(
                                        s, height, width, depth, channels, rows * columns, hardware.least_channels
                                    )
                                    + hardware.job_cycles
                                )
                                shares = share, share + depth, jobs * s.ofm.depth
                                computed = _mac_job(tasks, latest, s, cycles, shares, issued, loaded, beat, hardware)
                            job, share = job + 1, share + depth
                lanes = 16 if s.kind == ELEMENTWISE and s.ofm.is_bricked else s.micro_depth
                cycles = int(np.ceil(height * width * _up(depth, lanes) * lanes * s.output_cycles))
                cycles += hardware.fill_cycles * s.members * (job <= jobs)
                if s.kind == ELEMENTWISE:
                    _note(latest, _JOB, _add(tasks, latest, OUTPUT, 0, cycles, 0, computed, latest[_WRITTEN, 1]))
                    _note(latest, _BLOCK, latest[_JOB, 0])
                else:
                    _add(tasks, latest, OUTPUT, 0, 0, 0, scales, latest[_WRITTEN, 1])
                    _note(latest, _BLOCK, _add(tasks, latest, OUTPUT, 0, cycles, 0, computed, 0))
                # The output is written as it is made, so only its last burst comes after the output unit is done.
                beats, bursts = _block_traffic(s.ofm, height, width, depth, beat, hardware.burst_beats)
                tail = _up(beats, bursts)
                if bursts > 1:
                    _add(tasks, latest, WRITE_OUTPUT, s.ofm.port, beats - tail, bursts - 1, computed, latest[_BLOCK, 1])
                _note(latest, _WRITTEN, _add(tasks, latest, WRITE_OUTPUT, s.ofm.port, tail, 1, latest[_BLOCK, 0], 0))
    _note(latest, _KERNEL, latest[_WRITTEN, 0])


@compiled()
def _other_inputs(
    tasks: np.ndarray, latest: np.ndarray, s: Any, block: tuple[int, int, int], loaded: int, beat: int, hardware: Any
) -> int:
    """Adds the reads of a block's elementwise operands, and returns the last read of all."""
    for fm in (s.ifm2, s.ifm3):
        if fm.port != NO_PORT:
            beats, bursts = _block_traffic(
                fm,
                min(block[0], fm.height),
                min(block[1], fm.width),
                min(block[2], fm.depth),
                beat,
                hardware.burst_beats,
            )
            loaded = _add(tasks, latest, INPUT, fm.port, beats, bursts, 0, 0)
    return loaded


@compiled()
def _mac_job(
    tasks: np.ndarray,
    latest: np.ndarray,
    s: Any,
    cycles: int,
    shares: tuple[int, int, int],
    issued: int,
    loaded: int,
    beat: int,
    hardware: Any,
) -> int:
    """Adds one job and its weight reads. `shares` is its part of the streams: from, to, and of how many."""
    first = second = most = 0
    for core in range(2):
        length = s.weight1_bytes if core else s.weight_bytes
        start, end = length // beat * shares[0] // shares[2], length // beat * shares[1] // shares[2]
        if s.round_elements:  # a job may be far smaller than a burst
            start, end = (
                _up(start, hardware.burst_beats) * hardware.burst_beats,
                _up(end, hardware.burst_beats) * hardware.burst_beats,
            )
        beats = min(end, length // beat) - min(start, length // beat)
        if beats:
            room = _room_after(latest, hardware.weight_bursts * hardware.burst_beats, beats, 4)
            task = _add(tasks, latest, WEIGHTS + core, s.weight_port, beats, -1, issued, room)
            first, second, most = task, first, max(most, beats)
    # Weights stream in while the MACs work. Only what the last burst feeds must wait for the whole transfer.
    tail = min(cycles, cycles * hardware.burst_beats // most) if most else 0
    done = _add(tasks, latest, MAC, 0, cycles - tail, 0, loaded, latest[_BLOCK, 1])
    if most:
        done = _add(tasks, latest, MAC, 0, tail, 0, first, second)
    _note(latest, _JOB, done)
    return done


@compiled()
def _copy(tasks: np.ndarray, latest: np.ndarray, s: Any, issued: int, beat: int, burst_beats: int) -> None:
    done = 0
    for offset in range(0, s.count, _COPY_CHUNK_BYTES):
        beats = _up(min(_COPY_CHUNK_BYTES, s.count - offset), beat)
        bursts = _up(beats, burst_beats)
        if s.ofm.port == NO_PORT:
            done = _add(tasks, latest, READ_COPY, s.ifm.port, beats, bursts, issued, 0)
            continue
        # Writing keeps pace with reading, so the last burst's write is all that follows the last read.
        started = _add(tasks, latest, READ_COPY, 0, 0, 0, issued, 0)
        read, tail = _add(tasks, latest, READ_COPY, s.ifm.port, beats, bursts, 0, 0), _up(beats, bursts)
        if bursts > 1:
            _add(tasks, latest, WRITE_COPY, s.ofm.port, beats - tail, bursts - 1, started, 0)
        done = _add(tasks, latest, WRITE_COPY, s.ofm.port, tail, 1, read, 0)
    _note(latest, _COPY, done)


@compiled(nogil=True)
def fill_tasks(
    tasks: np.ndarray,
    records: np.ndarray,
    indices: np.ndarray,
    ends: np.ndarray,
    command_port: int,
    copies: int,
    beat: int,
    hardware: Any,
) -> int:
    """Returns how many tasks there are, even if `tasks` is too short. `ends` has each step's last command byte."""
    latest = np.zeros((_COUNT + 1, _REMEMBERED), np.int64)
    burst = hardware.short_burst_beats * beat
    readers = np.zeros(_up(ends[-1], burst) + 1, np.int64)  # the task that is done with each burst of commands
    ahead, fetched, parsed, arrived, accumulators = hardware.command_bursts, 0, 0, 0, ALL_BANKS
    for step, end in enumerate(ends):
        latest[_COUNT, 1] = min(step, len(indices) - 1)
        while parsed < end:
            if parsed == fetched * burst:
                beats = _up(min(burst, ends[-1] - parsed), beat)
                arrived = _add(
                    tasks,
                    latest,
                    COMMANDS,
                    command_port,
                    beats,
                    1,
                    readers[fetched - ahead] if fetched >= ahead else 0,
                    0,
                )
                fetched += 1
            words = (min(end, fetched * burst) - parsed) // 4
            readers[fetched - 1] = _add(tasks, latest, CONTROL, 0, words, 0, arrived, 0)
            parsed += 4 * words
        if step == len(indices):
            break
        s = records[indices[step]]
        if s.kind == DMA_WAIT or s.kind == KERNEL_WAIT:
            _add(tasks, latest, CONTROL, 0, 0, 0, latest[_COPY if s.kind == DMA_WAIT else _KERNEL, s.count], 0)
        elif s.kind == COPY:
            _copy(
                tasks,
                latest,
                s,
                _add(tasks, latest, CONTROL, 0, hardware.kernel_cycles, 0, latest[_COPY, copies - 1], 0),
                beat,
                hardware.burst_beats,
            )
        else:
            # SHRAM can be divided anew only once the previous kernel is done with it.
            overlapped = latest[_BLOCK, 0] if s.accumulator_start != accumulators else 0
            issued = _add(tasks, latest, CONTROL, 0, hardware.kernel_cycles, 0, latest[_KERNEL, 1], 0)
            _add(tasks, latest, INPUT, 0, 0, 0, overlapped, 0)
            _kernel(tasks, latest, s, issued, beat, hardware)
            accumulators = s.accumulator_start
    return latest[_COUNT, 0] + 1
