"""Lifts a compiled model to TIR, runs the passes, and emits it again."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from npu_encode.constants.link import link_constants
from npu_encode.formats.container import CallContent, Container, NpuCall
from npu_encode.formats.files import FilePath, write_file
from npu_encode.npu.idle_registers import reuse_idle_registers
from npu_encode.npu.program import Program
from npu_encode.npu.stream import write_stream
from npu_encode.tir.memo import remembering
from npu_encode.tir.reader import to_programs
from npu_encode.tir.writer import module_text, to_module


class Linked(NamedTuple):
    program: Program
    constants: bytes


def transform(
    container: Container, passes: Sequence[Any], dump_tir: FilePath | None = None
) -> tuple[dict[NpuCall, Linked], bool]:
    """Each call's result, and whether the first pass would find nothing more to do."""
    linked, is_settled = {}, True
    for number, calls in enumerate(container.groups):
        prefix = f"group{number}_" if number else ""
        module = to_module([call.stream.program(call.name) for call in calls])
        _dump(module, dump_tir, f"{prefix}0_lifted")
        with remembering():
            results = []
            for step, each in enumerate(passes, 1):
                module = each(module)
                results.append(module)
                _dump(module, dump_tir, f"{prefix}{step}_{each.info.name}")
            is_settled = is_settled and (_is_same(module, results[0]) or _is_same(module, passes[0](module)))
            constants, programs = link_constants(to_programs(module))
        by_name = {program.name: program for program in programs}
        for call in calls:
            linked[call] = Linked(by_name[call.name], constants)
    return linked, is_settled


def _is_same(module: Any, other: Any) -> bool:
    return all(function.same_as(other[name.name_hint]) for name, function in module.functions.items())


def emit(container: Container, linked: Mapping[NpuCall, Linked], unshortened: int = 0) -> bytes:
    """The first `unshortened` operations of each stream set their idle registers as before."""
    contents = {}
    for call, (program, constants) in linked.items():
        sizes = {buffer.region or 0: buffer.size_bytes for buffer in program.parameters}
        contents[call] = CallContent(write_stream(reuse_idle_registers(program, unshortened)), constants, sizes)
    return container.rewritten(contents)


def _dump(module: Any, folder: FilePath | None, name: str) -> None:
    if folder is not None:
        write_file(Path(folder, f"{name}.py"), module_text(module).encode())
