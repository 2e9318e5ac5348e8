"""Lifts a compiled model to TIR and runs the passes over it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from npu_encode.containers.container import Container
from npu_encode.files import FilePath, write_file
from npu_encode.npu.program import Program
from npu_encode.tir.memo import remembering
from npu_encode.tir.reader import to_programs
from npu_encode.tir.writer import module_text, to_module


def transform(container: Container, passes: Sequence[Any], dump_tir: FilePath | None = None) -> list[list[Program]]:
    """The model's programs after each pass."""
    stages: list[list[Program]] = [[] for _ in passes]
    for number, calls in enumerate(container.groups):
        prefix = f"group{number}_" if number else ""
        module = to_module([call.stream.program(call.name) for call in calls])
        _dump(module, dump_tir, f"{prefix}0_lifted")
        with remembering():
            for step, each in enumerate(passes, 1):
                module = each(module)
                stages[step - 1] += to_programs(module)
                _dump(module, dump_tir, f"{prefix}{step}_{each.info.name}")
    return stages


def _dump(module: Any, folder: FilePath | None, name: str) -> None:
    if folder is not None:
        write_file(Path(folder, f"{name}.py"), module_text(module).encode())
