"""The memories that a board may have, where nobody has said which it has."""

from collections.abc import Mapping

from npu_encode.cycles.memory_system import MemorySystem, board_memories, with_memory_mode, with_system_config
from npu_encode.npu.accelerators import Accelerator
from npu_encode.vela.boards import PRESETS, BoardFlags, flags_for
from npu_encode.vela.config import VelaConfig


def possible_systems(accelerator: Accelerator, mode: Mapping[str, str] | None) -> tuple[MemorySystem, ...]:
    """Returns those of each preset that has the NPU. A memory `mode`, if it is known, replaces each one's own."""
    systems = []
    for board in (flags_for(name, BoardFlags()) for name in PRESETS):
        if board.accelerator_config == accelerator.name:
            config, name = VelaConfig(board.config), str(board.system_config)
            system = with_system_config(board_memories(accelerator, False), name, config.section("System_Config", name))
            own_mode = config.section("Memory_Mode", str(board.memory_mode))
            systems.append(with_memory_mode(system, own_mode if mode is None else mode, accelerator))
    return tuple(systems)
