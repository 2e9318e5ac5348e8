"""Chooses the memory system under which cycles are modelled or measured."""

import os
from collections.abc import Mapping, Sequence

from npu_encode.arguments import checked
from npu_encode.containers.container import Container
from npu_encode.cycles.memory_system import MemorySystem, adapter_of_vela, board_memories, is_the_boards_own
from npu_encode.files import FilePath
from npu_encode.npu.accelerators import Accelerator, accelerator_named
from npu_encode.vela.config import VelaConfig
from npu_encode.vela.sizes import parse_clock

ConfigFiles = FilePath | Sequence[FilePath]


def config_names(config: ConfigFiles) -> list[str]:
    return [os.fspath(path) for path in ([config] if isinstance(config, str | os.PathLike) else config)]


def memory_system_for(
    container: Container,
    config: ConfigFiles = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    timing_adapter: Mapping[str, int] | None = None,
) -> MemorySystem:
    """Returns the memories of the Corstone board as Arm's evaluation kit sets them, changed by whatever is given."""
    flags = config, system_config, memory_mode, timing_adapter
    return _changed(container.accelerator, container.has_dedicated_sram, *flags)


@checked
def memory_system(
    accelerator_config: str,
    *,
    config: ConfigFiles = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    timing_adapter: Mapping[str, int] | None = None,
) -> MemorySystem:
    """Returns the memories that these flags of `compile` stand for, as `PlaceConstants` takes them."""
    return memories_of_flags(accelerator_config, config, system_config, memory_mode, timing_adapter)


def memories_of_flags(
    accelerator_config: str,
    config: ConfigFiles,
    system_config: str | None,
    memory_mode: str | None,
    timing_adapter: Mapping[str, int] | None,
) -> MemorySystem:
    mode = None if memory_mode == "internal-default" else memory_mode
    is_dedicated = bool(mode and VelaConfig(config_names(config)).has_dedicated_sram(mode))
    return _changed(accelerator_named(accelerator_config), is_dedicated, config, system_config, mode, timing_adapter)


def _changed(
    accelerator: Accelerator,
    has_dedicated_sram: bool,
    config: ConfigFiles,
    system_config: str | None,
    memory_mode: str | None,
    timing_adapter: Mapping[str, int] | None,
) -> MemorySystem:
    system = board_memories(accelerator, has_dedicated_sram)
    if system_config not in (None, "internal-default"):
        section = VelaConfig(config_names(config)).section("System_Config", str(system_config))
        if not is_the_boards_own(str(system_config), section):
            first, second = (adapter_of_vela(str(system_config), section, *each) for each in enumerate(system.ports))
            system = system._replace(ports=(first, second), name=str(system_config))
    if memory_mode not in (None, "internal-default"):
        mode = VelaConfig(config_names(config)).section("Memory_Mode", str(memory_mode))
        ports = [int(mode.get(f"{area}_mem_area", "Axi0").lower() == "axi1") for area in ("const", "arena", "cache")]
        if len(set(ports)) == 1:
            # With one memory for everything, the constants take the second port, unless there are several first ones.
            is_narrow = accelerator.bus_widths[0] == 1
            system = MemorySystem((system.ports[ports[0]],) * 2, int(is_narrow), 0, name=system.name)
        else:
            system = MemorySystem(system.ports, ports[0], ports[1], ports[2], system.name)
    return system.with_values(timing_adapter or {})


def clock_of(container: Container, clock: float | str | None, config: ConfigFiles, system_config: str | None) -> float:
    """Returns the hertz that were given, or else those of the system configuration, or else those that Vela assumes."""
    if clock is not None:
        return parse_clock(clock)
    if system_config not in (None, "internal-default"):
        section = VelaConfig(config_names(config)).section("System_Config", str(system_config))
        if (hertz := float(section.get("core_clock", 0))) > 1:
            return hertz
    return 500e6 if container.accelerator.product == "U55" else 1e9
