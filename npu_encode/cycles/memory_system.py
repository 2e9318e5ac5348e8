"""The memories behind the NPU's two AXI ports, in the terms of the Corstone boards' timing adapters."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from npu_encode.errors import InputError
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import CONSTANT_REGION, FAST_REGION

TICKS_PER_CYCLE = 1 << 16
_LEAST_CLOCK_SCALE = 1e-6


class Adapter(NamedTuple):
    """The adapter's registers in their order, and a bandwidth that they cannot express. A limit of 0 is none."""

    maxr: int  # reads outstanding
    maxw: int  # writes outstanding
    maxrw: int
    rlatency: int  # cycles
    wlatency: int
    pulse_on: int  # cycles of each period in which addresses pass
    pulse_off: int
    bwcap: int  # bus words in one period; the last burst of each period may overshoot it
    ticks_per_beat: int = 0  # the exact pace of a real memory, which replaces the pulses and `bwcap` in the model

    @property
    def registers(self) -> tuple[int, ...]:
        return self[: len(_REGISTERS)]

    def times(self, count: int) -> "Adapter":
        """Returns what so many of them let through together."""
        limits = {name: count * getattr(self, name) for name in ("maxr", "maxw", "maxrw")}
        return self.with_bandwidth_times(count)._replace(**limits)

    def with_bandwidth_times(self, factor: float) -> "Adapter":
        return self._replace(
            bwcap=math.ceil(self.bwcap * factor), ticks_per_beat=math.ceil(self.ticks_per_beat / factor)
        )

    @property
    def share(self) -> float:
        """The part of all cycles in which a word can move."""
        if self.ticks_per_beat:
            return min(TICKS_PER_CYCLE / self.ticks_per_beat, 1)
        return min(self.bwcap / max(self.pulse_on + self.pulse_off, 1), 1) if self.bwcap else 1


_REGISTERS = Adapter._fields[:-1]


class MemorySystem(NamedTuple):
    ports: tuple[Adapter, Adapter]
    constants_port: int  # the commands come this way too
    arena_port: int
    fast_port: int = 0
    name: str = "Corstone-300"

    def __str__(self) -> str:
        def memory(port: int) -> str:
            adapter = self.ports[port]
            share = f"{adapter.share:.0%}" if adapter.share >= 0.01 else f"{adapter.share:.2%}"
            return f"AXI{port} (latency {adapter.rlatency}, {share} of the bus)"

        return f"{self.name}: constants on {memory(self.constants_port)}, arena on {memory(self.arena_port)}"

    def port_of(self, region: int | None) -> int:
        return {CONSTANT_REGION: self.constants_port, FAST_REGION: self.fast_port}.get(region or 0, self.arena_port)

    def has_fast_constants(self, fast_region: int) -> bool:
        return self.ports[self.constants_port] == self.ports[self.port_of(fast_region)]

    def with_values(self, values: Mapping[str, int]) -> "MemorySystem":
        """Keys are like `axi1.rlatency`."""
        ports = list(self.ports)
        for key, value in values.items():
            port, _, field = key.lower().partition(".")
            if port not in ("axi0", "axi1") or field not in _REGISTERS or not 0 <= value <= 0xFFFF:
                known = ", ".join(_REGISTERS)
                raise InputError(
                    f"bad timing adapter value {key}={value}", f"give axi0.NAME or axi1.NAME, 0 to 65535, of {known}"
                )
            changes = {field: value}
            if field in ("pulse_on", "pulse_off", "bwcap"):  # whoever sets these means the adapter's own bandwidth
                changes["ticks_per_beat"] = 0
            ports[int(port[3])] = ports[int(port[3])]._replace(**changes)
        if any(port.pulse_off and not port.pulse_on for port in ports):
            raise InputError("a timing adapter with pulse_on=0 never lets an address pass", "raise it")
        return self._replace(ports=(ports[0], ports[1]))


# The settings of Arm's ML embedded evaluation kit.
_U55 = Adapter(8, 8, 0, 32, 32, 3999, 1, 4000), Adapter(2, 0, 0, 64, 0, 320, 80, 50)
_U65 = Adapter(16, 16, 0, 32, 32, 3999, 1, 4000), Adapter(24, 12, 0, 500, 250, 4000, 1000, 1172)
_U85_LOW = Adapter(8, 8, 0, 16, 16, 3999, 1, 4000), Adapter(24, 12, 0, 250, 125, 4000, 1000, 2344)
_U85_MID = Adapter(8, 8, 0, 32, 32, 3999, 1, 4000), Adapter(64, 32, 0, 500, 250, 4000, 1000, 3750)
_KIT_SYSTEMS = {"Ethos_U55_High_End_Embedded": 0.125, "Ethos_U65_High_End": 0.234375}  # with their slow clock scale
_KIT_DRAMS = {("500", "250", scale) for scale in ("0.46875", "0.75", "1.0")}


def board_memories(accelerator: Accelerator, has_dedicated_sram: bool) -> MemorySystem:
    """Returns those of the Corstone board that has this NPU."""
    by_product = {"U55": _U55, "U65": _U65, "U85": _U85_LOW if accelerator.macs <= 256 else _U85_MID}
    return MemorySystem(by_product[accelerator.product], 1, int(has_dedicated_sram), name=accelerator.board)


def with_system_config(system: MemorySystem, name: str, section: Mapping[str, str]) -> MemorySystem:
    if _is_the_boards_own(name, section):
        return system
    first, second = (adapter_of_vela(name, section, *each) for each in enumerate(system.ports))
    return system._replace(ports=(first, second), name=name)


def with_memory_mode(system: MemorySystem, mode: Mapping[str, str], accelerator: Accelerator) -> MemorySystem:
    ports = [int(mode.get(f"{area}_mem_area", "Axi0").lower() == "axi1") for area in ("const", "arena", "cache")]
    if len(set(ports)) > 1:
        return MemorySystem(system.ports, ports[0], ports[1], ports[2], system.name)
    # With one memory for everything, the constants take the second port, unless there are several first ones.
    is_narrow = accelerator.bus_widths[0] == 1
    return MemorySystem((system.ports[ports[0]],) * 2, int(is_narrow), 0, name=system.name)


def _is_the_boards_own(name: str, section: Mapping[str, str]) -> bool:
    """Whether a system configuration is one for which the kit sets the adapters by the MAC count, whatever it says."""
    dram = tuple(section.get(f"dram_{key}") for key in ("read_latency", "write_latency", "clock_scale"))
    return name.startswith("Ethos_U85_SYS_DRAM_") and dram in _KIT_DRAMS


def adapter_of_vela(name: str, section: Mapping[str, str], port: int, default: Adapter) -> Adapter:
    """Reads a port from a `System_Config`. Its clock scale is the share of cycles in which a word moves.

    The kit's own systems describe a Corstone board, whose adapter lets a little more than that share through.
    So does a section that gives the adapter's pulses.
    """
    memory = section.get(f"axi{port}_port", "Sram").lower()

    def number(key: str, otherwise: float, least: float = 0) -> float:
        text = section.get(f"{memory}_{key}", str(otherwise))
        try:
            if least <= float(text) <= 0xFFFF:
                return float(text)
        except ValueError:
            pass
        raise InputError(
            f"{memory}_{key} is {text!r} in the system configuration", f"give a number from {least} to 65535"
        )

    limits = int(number("max_reads", default.maxr)), int(number("max_writes", default.maxw)), 0
    latencies = int(number("read_latency", 0)), int(number("write_latency", 0))
    share, period = min(number("clock_scale", 1, _LEAST_CLOCK_SCALE), 1), default.pulse_on + default.pulse_off
    if f"{memory}_pulse_on" in section:
        on, off = int(number("pulse_on", 1, 1)), int(number("pulse_off", 0))
        return Adapter(*limits, *latencies, on, off, max(round(share * (on + off)), 1))
    pulses = (period - 1, 1) if share == 1 else (default.pulse_on, default.pulse_off)
    ticks_per_beat = 0 if share in (1, _KIT_SYSTEMS.get(name)) else math.ceil(TICKS_PER_CYCLE / share)
    return Adapter(*limits, *latencies, *pulses, max(round(share * period), 1), ticks_per_beat)
