"""Chooses the memory system under which cycles are modelled or measured."""

import os
from collections.abc import Mapping, Sequence

from npu_encode.arguments import checked
from npu_encode.containers.container import Container
from npu_encode.cycles.memory_system import MemorySystem, board_memories, with_memory_mode, with_system_config
from npu_encode.errors import InputError
from npu_encode.files import FilePath
from npu_encode.npu.accelerators import Accelerator, accelerator_named
from npu_encode.vela.boards import BoardFlags, flags_for
from npu_encode.vela.config import VelaConfig
from npu_encode.vela.sizes import parse_clock

ConfigFiles = FilePath | Sequence[FilePath]


def config_names(config: ConfigFiles) -> list[str]:
    return [os.fspath(path) for path in ([config] if isinstance(config, str | os.PathLike) else config)]


def with_board(
    board: FilePath | None,
    accelerator_config: str | None,
    config: ConfigFiles,
    system_config: str | None,
    memory_mode: str | None,
) -> BoardFlags:
    """Returns the four flags, where the board fills in those that were not given."""
    return flags_for(board, BoardFlags(accelerator_config, config_names(config), system_config, memory_mode))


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
    accelerator_config: str | None = None,
    *,
    board: FilePath | None = None,
    config: ConfigFiles = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    timing_adapter: Mapping[str, int] | None = None,
) -> MemorySystem:
    """Returns the memories that these flags of `compile` stand for, as `PlaceConstants` takes them."""
    flags = with_board(board, accelerator_config, config, system_config, memory_mode)
    if flags.accelerator_config is None:
        raise InputError("memories belong to an NPU", "give accelerator_config or board")
    return memories_of_flags(flags.accelerator_config, *flags[1:], timing_adapter)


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
        system = with_system_config(system, str(system_config), section)
    if memory_mode not in (None, "internal-default"):
        mode = VelaConfig(config_names(config)).section("Memory_Mode", str(memory_mode))
        system = with_memory_mode(system, mode, accelerator)
    return system.with_values(timing_adapter or {})


def clock_of(
    accelerator: Accelerator, clock: float | str | None, config: ConfigFiles, system_config: str | None
) -> float:
    """Returns the hertz that were given, or else those of the system configuration, or else those that Vela assumes."""
    if clock is not None:
        return parse_clock(clock)
    if system_config not in (None, "internal-default"):
        section = VelaConfig(config_names(config)).section("System_Config", str(system_config))
        if (hertz := float(section.get("core_clock", 0))) > 1:
            return hertz
    return 500e6 if accelerator.product == "U55" else 1e9
