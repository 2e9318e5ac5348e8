"""Builds a kit into firmware, and boots it on the emulator."""

import subprocess
from pathlib import Path

import npu_encode
from npu_encode.corstone.toolchain import COMPILER, SOURCES

FIRMWARE = Path(__file__).parents[1] / "board" / "firmware"
CPU = ["-mcpu=cortex-m33", "-mthumb", "-O2", "-ffreestanding", "-fno-tree-loop-distribute-patterns"]


def booted(kit, accelerator, system, *defines):
    """Returns what it printed. `system` is the board's memories, of which the kit knows nothing."""
    board = 320 if "u85" in accelerator else 300
    rows = ", ".join("{" + ", ".join(str(n) for n in port.registers) + "}" for port in system.ports)
    regions = 2 * system.constants_port | 8 * system.arena_port
    own = [kit / name for name in ("npu_kit.c", "npu_kit_cases.c", "npu_kit_driver.c")]
    others = [FIRMWARE / "main.c", *(SOURCES / name for name in ("startup.c", "uart.c", "timing_adapter.c"))]
    flags = [
        f"-DCORSTONE={board}",
        f"-DADAPTERS={{{rows}}}",
        f"-DREGIONS={regions}",
        '-DNPU_KIT_SECTION=".ddr"',
        *defines,
    ]
    folders = [f"-I{kit}", f"-I{FIRMWARE}", f"-I{SOURCES}", f"-L{SOURCES}", f"-T{SOURCES}/corstone_{board}.ld"]
    subprocess.run([COMPILER, *CPU, "-nostdlib", *flags, *folders, *own, *others, "-o", kit / "kit.elf"], check=True)
    return npu_encode.run(kit / "kit.elf", backend="emulator", accelerator_config=accelerator).uart
