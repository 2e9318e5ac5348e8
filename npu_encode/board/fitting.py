"""Finds memories with which the cycle model gives the counts that a board measured for the probes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from npu_encode.board.log import Target
from npu_encode.containers.container import Container
from npu_encode.cycles.memory_system import MemorySystem, board_memories, with_memory_mode, with_system_config
from npu_encode.cycles.model import NOISE, estimate
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.progress import track

_NAME = "measured"
_TRAITS = ("clock_scale", "read_latency", "write_latency", "max_reads", "max_writes")
# The search is over the logarithms of those traits, for the first port and then the second.
_LEAST, _MOST = np.log([0.001, 1, 1, 1, 1] * 2), np.log([1, 2000, 2000, 64, 64] * 2)
_SLOW_PORTS = ((64, 64, 2, 2), (64, 64, 8, 8), (300, 150, 24, 12))  # latencies and limits to start from
_FITS_KEPT = (6, 4, 3, 2, 1)  # after each stage, of those from all starts
_SLOPE_STEPS = (0.5, 0.2, 0.07, 0.025)  # for the rounds of a stage. They are wide, since the cycles move in steps.
_PULL = 0.004  # towards the start, which settles the traits that the probes say little about
_HEADROOM = 1.2
_DAMPINGS = (0.0001, 0.001, 0.01, 0.1, 1)

Pulses = tuple[tuple[int, int], ...]  # for each port, the cycles on and off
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

    def errors(pulses: Pulses, traits: np.ndarray) -> np.ndarray:
        section = _system_config(target, traits, pulses)
        return np.log(cycles_with(tuple(section.items()))) - np.log([cycles for _, cycles in probes])

    # A real memory keeps an even pace, while a timing adapter, as on an FVP or an FPGA, works in pulses.
    kinds: list[Pulses] = [(), tuple((port.pulse_on, port.pulse_off) for port in default.ports)]
    fits = [(kind, start) for start in _starts(with_memory_mode(default, mode, accelerator), probes) for kind in kinds]
    for kept in track(_FITS_KEPT, "fitting the memories"):
        fits = [(kind, _descended(partial(errors, kind), traits)) for kind, traits in fits]
        fits = sorted(fits, key=lambda fit: float(np.square(errors(*fit)).sum()))[:kept]
    [(pulses, best)] = fits
    best = _with_headroom(partial(errors, pulses), best)
    sections = {
        "Board": {"accelerator_config": target.accelerator, "system_config": _NAME, "memory_mode": _NAME},
        f"System_Config.{_NAME}": _system_config(target, best, pulses),
        f"Memory_Mode.{_NAME}": mode,
    }
    lines = [
        "; Fitted by `npu-encode kit read` to the cycles of a board. The clock is the kit's, and was not measured."
    ]
    for title, values in sections.items():
        lines += [f"[{title}]", *(f"{key}={value}" for key, value in values.items()), ""]
    return Fit("\n".join(lines), float(np.abs(np.expm1(errors(pulses, best))).max()))


def _starts(system: MemorySystem, probes: Sequence[tuple[Container, int]]) -> list[np.ndarray]:
    """Starts at the bandwidths that the probes reached, since no count would change with a higher one."""
    reached = []
    for model, cycles in probes:
        beats = sum(estimate(call.stream, system).beats.sum(axis=0) for call in model.calls)
        reached.append(np.reshape(beats, (2, 2)).sum(axis=1) / model.accelerator.bus_widths / cycles)
    fast, slow = np.maximum(np.max(reached, axis=0), np.exp(_LEAST[0]))
    sram = system.ports[0]
    usual = sram.rlatency, sram.wlatency, sram.maxr, sram.maxw
    return [np.clip(np.log([share, *usual, slow, *port]), _LEAST, _MOST) for share in (1, fast) for port in _SLOW_PORTS]


def _descended(errors: Errors, start: np.ndarray) -> np.ndarray:
    """Takes Levenberg-Marquardt steps, and tries a small step in each trait beside them."""

    def loss(traits: np.ndarray) -> float:
        return float(np.square(errors(traits)).sum() + np.square(_PULL * (traits - start)).sum())

    traits, unit = start, np.eye(len(start))
    for width in _SLOPE_STEPS:
        ups, downs = (np.clip(traits + sign * width * unit, _LEAST, _MOST) for sign in (1, -1))
        slopes = np.array(
            [(errors(up) - errors(down)) / (up - down).sum() for up, down in zip(ups, downs, strict=True)]
        )
        gradient = slopes @ errors(traits) + _PULL**2 * (traits - start)
        steps = (np.linalg.solve(slopes @ slopes.T + each * unit, gradient) for each in _DAMPINGS)
        traits = min([traits, *ups, *downs, *(np.clip(traits - step, _LEAST, _MOST) for step in steps)], key=loss)
    return traits


def _with_headroom(errors: Errors, traits: np.ndarray) -> np.ndarray:
    """A bandwidth that limited no probe is higher than they reached: the whole bus for SRAM, and somewhat for flash."""
    for trait, factor in ((0, np.inf), (len(_TRAITS), _HEADROOM)):
        raised = traits.copy()
        raised[trait] = min(raised[trait] + np.log(factor), _MOST[trait])
        if np.abs(errors(raised)).max() <= np.abs(errors(traits)).max() + NOISE:
            traits = raised
    return traits


def _memory_mode(target: Target) -> Mapping[str, str]:
    is_dedicated = target.memory_mode == "Dedicated_Sram"
    areas = {
        "const_mem_area": "Axi0" if target.memory_mode == "Sram_Only" else "Axi1",
        "arena_mem_area": "Axi1" if is_dedicated else "Axi0",
        "cache_mem_area": "Axi0",
    }
    return areas | ({"arena_cache_size": str(target.cache_bytes)} if is_dedicated else {})


def _system_config(target: Target, traits: np.ndarray, pulses: Pulses) -> dict[str, str]:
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
    for (name, _, _), (on, off) in zip(ports, pulses, strict=False):
        section |= {f"{name}_pulse_on": str(on), f"{name}_pulse_off": str(off)}
    return section
