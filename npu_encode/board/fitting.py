"""Finds memories with which the cycle model gives the counts that a board measured for the probes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from npu_encode.board.log import Target
from npu_encode.containers.container import Container
from npu_encode.cycles.memory_system import board_memories, with_memory_mode, with_system_config
from npu_encode.cycles.model import estimate
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.progress import track

_NAME = "measured"
_TRAITS = ("clock_scale", "read_latency", "write_latency", "max_reads", "max_writes")
# The search is over the logarithms of those traits, for the first port and then the second.
_LEAST, _MOST = np.log([0.001, 1, 1, 1, 1] * 2), np.log([1, 2000, 2000, 64, 64] * 2)
_FIRST_PORTS = ((1, 32, 32, 8, 8), (0.5, 8, 8, 3, 3))
_SECOND_PORTS = ((0.12, 64, 64, 2, 2), (0.03, 64, 64, 8, 8), (0.4, 300, 150, 24, 12))
_ROUNDS = 14
_PULL = 0.004  # towards the start, which settles the traits that the probes say little about
_SLOPE_STEP = 0.25  # wide, since the cycles move in steps
_DAMPINGS = (0.001, 0.01, 0.1, 1)

Errors = Callable[[np.ndarray], np.ndarray]


class Fit(NamedTuple):
    text: str  # of a file for `--board`
    largest_error: float  # as a share of a probe's cycles


def fit_memories(target: Target, probes: Sequence[tuple[Container, int]]) -> Fit:
    """Each probe comes with its measured cycles."""
    accelerator, mode = accelerator_named(target.accelerator), _memory_mode(target)
    default = board_memories(accelerator, target.memory_mode == "Dedicated_Sram")

    @cache
    def cycles_with(section: tuple[tuple[str, str], ...]) -> list[int]:
        system = with_system_config(default, _NAME, {key.lower(): value for key, value in section})
        system = with_memory_mode(system, mode, accelerator)
        return [sum(estimate(call.stream, system).counters.active_cycles for call in each.calls) for each, _ in probes]

    def errors(traits: np.ndarray) -> np.ndarray:
        return np.log(cycles_with(tuple(_system_config(target, traits).items()))) - np.log([each for _, each in probes])

    starts = [np.log([*first, *second]) for first in _FIRST_PORTS for second in _SECOND_PORTS]
    fits = [_descended(errors, start) for start in track(starts, "fitting the memories")]
    best = min(fits, key=lambda traits: float(np.square(errors(traits)).sum()))
    sections = {
        "Board": {"accelerator_config": target.accelerator, "system_config": _NAME, "memory_mode": _NAME},
        f"System_Config.{_NAME}": _system_config(target, best),
        f"Memory_Mode.{_NAME}": mode,
    }
    lines = [
        "; Fitted by `npu-encode kit read` to the cycles of a board. The clock is the kit's, and was not measured."
    ]
    for title, values in sections.items():
        lines += [f"[{title}]", *(f"{key}={value}" for key, value in values.items()), ""]
    return Fit("\n".join(lines), float(np.abs(np.expm1(errors(best))).max()))


def _descended(errors: Errors, start: np.ndarray) -> np.ndarray:
    """Takes Levenberg-Marquardt steps, and tries a small step in each trait beside them."""

    def loss(traits: np.ndarray) -> float:
        return float(np.square(errors(traits)).sum() + np.square(_PULL * (traits - start)).sum())

    traits, unit = start, np.eye(len(start))
    for round_number in range(_ROUNDS):
        width = _SLOPE_STEP / (1 + round_number % 3)
        ups, downs = (np.clip(traits + sign * width * unit, _LEAST, _MOST) for sign in (1, -1))
        slopes = np.array(
            [(errors(up) - errors(down)) / (up - down).sum() for up, down in zip(ups, downs, strict=True)]
        )
        gradient = slopes @ errors(traits) + _PULL**2 * (traits - start)
        steps = (np.linalg.solve(slopes @ slopes.T + each * unit, gradient) for each in _DAMPINGS)
        traits = min([traits, *ups, *downs, *(np.clip(traits - step, _LEAST, _MOST) for step in steps)], key=loss)
    return traits


def _memory_mode(target: Target) -> Mapping[str, str]:
    is_dedicated = target.memory_mode == "Dedicated_Sram"
    areas = {
        "const_mem_area": "Axi0" if target.memory_mode == "Sram_Only" else "Axi1",
        "arena_mem_area": "Axi1" if is_dedicated else "Axi0",
        "cache_mem_area": "Axi0",
    }
    return areas | ({"arena_cache_size": str(target.cache_bytes)} if is_dedicated else {})


def _system_config(target: Target, traits: np.ndarray) -> dict[str, str]:
    first, second = np.exp(traits).reshape(2, -1)
    memory = {"Sram_Only": "OnChipFlash", "Dedicated_Sram": "Dram"}.get(target.memory_mode, "OffChipFlash")
    section = {"core_clock": str(target.clock_hertz), "axi0_port": "Sram", "axi1_port": memory}
    ports = (("Sram", 32, first), (memory, 128, first if target.memory_mode == "Sram_Only" else second))
    for (name, burst_bytes, (scale, *counts)), width in zip(
        ports, accelerator_named(target.accelerator).bus_widths, strict=True
    ):
        values = [f"{scale:.4f}", *(str(round(each)) for each in counts)]
        section |= {f"{name}_{trait}": value for trait, value in zip(_TRAITS, values, strict=True)}
        section |= {f"{name}_burst_length": str(burst_bytes), f"{name}_ports_used": str(width)}
    return section
