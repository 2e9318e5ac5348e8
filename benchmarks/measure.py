"""Runs commands and measures them. Every benchmark compares with a baseline from the same run."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from npu_encode.vela.options import VelaOptions

STANDARD_OPTIONS: dict[str, Any] = {
    "accelerator_config": "ethos-u55-128",
    "config": ["Arm/vela.ini"],
    "system_config": "Ethos_U55_High_End_Embedded",
    "memory_mode": "Shared_Sram",
}
_U65 = {"accelerator_config": "ethos-u65-512", "system_config": "Ethos_U65_High_End", "memory_mode": "Dedicated_Sram"}
BUILDS = {"standard": STANDARD_OPTIONS, "size": STANDARD_OPTIONS | {"optimise": "Size"}, "u65": STANDARD_OPTIONS | _U65}
ALL_BUILDS = BUILDS | {
    "u55-256": STANDARD_OPTIONS | {"accelerator_config": "ethos-u55-256"},
    "u85": STANDARD_OPTIONS | {"accelerator_config": "ethos-u85-256", "system_config": "Ethos_U85_SYS_DRAM_Mid"},
}


def flags_of(options: dict[str, Any]) -> list[str]:
    return [*VelaOptions(**options).flags(), *(f"--config={name}" for name in options.get("config", ()))]


STANDARD_BUILD = flags_of(STANDARD_OPTIONS)


class Cost(NamedTuple):
    seconds: float
    peak_mib: float  # of the largest process
    output: str


def python(*arguments: str | Path, repeats: int = 1, environment: dict[str, str] | None = None) -> Cost:
    """The fastest of `repeats` runs."""
    return min(_once([sys.executable, *map(str, arguments)], environment) for _ in range(repeats))


def _once(command: list[str], environment: dict[str, str] | None) -> Cost:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        log.seek(0)
        if process.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read()}")
        return Cost(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), log.read())


def models_in(paths: Iterable[Path]) -> list[Path]:
    return [
        model
        for path in paths
        for model in (sorted([*path.glob("*.tflite"), *path.glob("*.pte")]) if path.is_dir() else [path])
    ]


def is_compiled(model: Path) -> bool:
    return model.suffix != ".tflite" or b"ethos-u" in model.read_bytes()


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("---", *["--:"] * (len(titles) - 1))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in cells) + " |", flush=True)
