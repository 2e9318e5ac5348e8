"""Plays tasks out in time, burst by burst, over two AXI ports with a timing adapter each."""

from typing import Any

import numpy as np

from npu_encode.cycles.memory_system import TICKS_PER_CYCLE
from npu_encode.cycles.tasks import (
    AFTER,
    AFTER_TOO,
    AMOUNT,
    BURSTS,
    COMMANDS,
    PORT,
    STEP,
    UNIT,
    UNITS,
    WRITE_OUTPUT,
)
from npu_encode.jit import compiled

_MAXR, _MAXW, _MAXRW, _RLATENCY, _WLATENCY, _PULSE_ON, _PULSE_OFF, _BWCAP, _TICKS_PER_BEAT = range(9)
_RING = 128  # more than can be in flight
_NEVER = 1 << 62


@compiled(inline="always")
def _admitted(time: int, beats: int, adapter: np.ndarray, window: np.ndarray) -> int:
    """Returns when the adapter lets an address pass.

    `window` holds its period's number, its words so far, and the tick up to which a real memory's time is taken.
    """
    period = adapter[_PULSE_ON] + adapter[_PULSE_OFF]
    if adapter[_TICKS_PER_BEAT]:
        # Each burst is paid for in full. As under a cap, time that went unused counts for one period.
        window[2] = max(window[2], (time - period) * TICKS_PER_CYCLE) + beats * adapter[_TICKS_PER_BEAT]
        return max(time, -(-window[2] // TICKS_PER_CYCLE))
    if period == 0:
        return time
    time = max(time, window[0] * period)
    number = time // period
    is_spent = number == window[0] and 0 < adapter[_BWCAP] <= window[1]  # the last burst may overshoot the cap
    if is_spent or time - number * period >= adapter[_PULSE_ON]:
        number += 1
        time = number * period
    window[1] = beats + (window[1] if number == window[0] else 0)
    window[0] = number
    return time


@compiled(nogil=True)
def play(
    tasks: np.ndarray, adapters: np.ndarray, widths: np.ndarray, room: np.ndarray, hardware: Any, steps: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns when each step ends, how long each unit is busy with it, and its beats by port and direction.

    `room` has the most bursts, and the most beats, that each unit may have outstanding.
    `widths` is the beats a cycle of each bus.
    """
    in_flight, most_beats = room[0], room[1]
    following, current = np.zeros(len(tasks), np.int32), np.zeros(UNITS, np.int64)
    for task in range(len(tasks) - 1, 0, -1):
        following[task] = current[tasks[task, UNIT]]
        current[tasks[task, UNIT]] = task
    finished = np.full(len(tasks), _NEVER, np.int64)
    finished[0] = 0
    ends, busy, moved = np.zeros(steps, np.int64), np.zeros((steps, UNITS), np.int64), np.zeros((steps, 2, 2), np.int64)
    free, last_done = np.zeros(UNITS, np.int64), np.zeros(UNITS, np.int64)
    sent, sent_beats = np.zeros(UNITS, np.int64), np.zeros(UNITS, np.int64)
    unit_ring, unit_count = np.zeros((UNITS, _RING), np.int64), np.zeros(UNITS, np.int64)
    beat_ring, oldest, outstanding = np.zeros_like(unit_ring), np.zeros_like(free), np.zeros_like(free)
    # By port, then reads, writes and both.
    port_ring, port_count = np.zeros((2, 3, _RING), np.int64), np.zeros((2, 3), np.int64)
    bus_free, windows = np.zeros((2, 2), np.int64), np.zeros((2, 3), np.int64)
    while True:
        unit, time = -1, _NEVER
        for each in range(UNITS):
            task = current[each]
            if task:
                ready = max(free[each], finished[tasks[task, AFTER]], finished[tasks[task, AFTER_TOO]])
                ready = max(ready, unit_ring[each, (unit_count[each] - in_flight[each]) % _RING])
                if ready < time:
                    unit, time = each, ready
        if unit < 0:
            break
        task = current[unit]
        step, port, amount, bursts = tasks[task, STEP], tasks[task, PORT], tasks[task, AMOUNT], tasks[task, BURSTS]
        if unit < COMMANDS or amount == 0:
            done = free[unit] = time + amount
            busy[step, unit] += amount
        else:
            if bursts > 0:
                beats = amount * (sent[unit] + 1) // bursts - sent_beats[unit]
            else:  # a stream: its bursts run on from one task to the next
                beats = min(hardware.burst_beats, amount - sent_beats[unit])
            writes, adapter, start = 1 if unit >= WRITE_OUTPUT else 0, adapters[port], time
            for kind in (writes, 2):
                if 0 < adapter[kind] < _RING:
                    start = max(start, port_ring[port, kind, (port_count[port, kind] - adapter[kind]) % _RING])
            start = _admitted(start, beats, adapter, windows[port])
            cycles = -(-beats // widths[port])
            if writes:
                bus_free[port, 1] = max(start, bus_free[port, 1]) + cycles
                done = bus_free[port, 1] + adapter[_WLATENCY] + hardware.bus_cycles
            else:
                done = bus_free[port, 0] = (
                    max(start + adapter[_RLATENCY] + hardware.bus_cycles, bus_free[port, 0]) + cycles
                )
            for kind in (writes, 2):
                port_ring[port, kind, port_count[port, kind] % _RING] = done
                port_count[port, kind] += 1
            unit_ring[unit, unit_count[unit] % _RING], beat_ring[unit, unit_count[unit] % _RING] = done, beats
            unit_count[unit] += 1
            busy[step, unit] += max(done - max(time, last_done[unit]), 0)
            moved[step, port, writes] += beats
            free[unit], last_done[unit] = start + 1, max(done, last_done[unit])
            outstanding[unit] += beats
            while most_beats[unit] and (
                outstanding[unit] > max(most_beats[unit] - beats, 0)
                or unit_count[unit] - oldest[unit] > in_flight[unit]
            ):
                free[unit] = max(free[unit], unit_ring[unit, oldest[unit] % _RING])
                outstanding[unit] -= beat_ring[unit, oldest[unit] % _RING]
                oldest[unit] += 1
            sent[unit], sent_beats[unit] = sent[unit] + 1, sent_beats[unit] + beats
            if sent_beats[unit] < amount:
                continue
            done, sent[unit], sent_beats[unit] = last_done[unit], 0, 0
        finished[task], ends[step], current[unit] = done, max(ends[step], done), following[task]
    return ends, busy, moved
