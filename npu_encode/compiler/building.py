"""Completes a module of the dialect, and emits it as a model."""

from dataclasses import replace
from typing import TYPE_CHECKING

from npu_encode.compiler.lifting import lift
from npu_encode.constants.emitting import emit, emit_pool
from npu_encode.constants.encode import encode_programs
from npu_encode.containers.container import Container, caller_region
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.npu_model import npu_model
from npu_encode.errors import CheckError, InputError
from npu_encode.layers.handwritten.completing import complete_kernels, without_stale_dependencies, without_stale_layouts
from npu_encode.layers.handwritten.interface import interface_of
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.joining import rewritten_together
from npu_encode.npu.memory import ARENA_REGION, aligned
from npu_encode.npu.program import Program
from npu_encode.proof.files import prove
from npu_encode.schedule.arena.layouts import arena_for, moved_into
from npu_encode.tir import origin
from npu_encode.tir.dialect import in_dialect_errors
from npu_encode.tir.reader import dialect_functions, to_programs

if TYPE_CHECKING:
    from tvm import IRModule


def build_module(module: "IRModule", accelerator: Accelerator | None, function: str | None) -> bytes:
    source = origin.model_of(module)
    if source is not None and function is not None:
        raise InputError("a loaded model is built whole", "leave `function` out")
    with in_dialect_errors():
        if source is None:
            data = _new_model(module, _chosen_function(module, function), accelerator)
        else:
            data = _refilled(open_model(source), module, accelerator)
    _check(data)
    return data


def _chosen_function(module: "IRModule", name: str | None) -> str:
    names = list(dialect_functions(module))
    if not names:
        raise InputError("the module has no function with Ethos-U calls", "for Relax, use tvm.compile with our target")
    if name not in names and (name is not None or len(names) > 1):
        raise InputError("a model holds one function", f"choose it with `function`, from: {', '.join(names)}")
    return name or names[0]


def _lowered(programs: list[Program]) -> list[Program]:
    """Does the work of EncodeConstants. Kernels are completed first, while each has the number that the user knows."""
    return rewritten_together(encode_programs, [complete_kernels(program) for program in programs])


def _new_model(module: "IRModule", name: str, accelerator: Accelerator | None) -> bytes:
    module = origin.only_function(module, name)
    [written] = to_programs(module, accelerator)
    if any(buffer.region is not None for buffer in written.parameters):
        raise InputError(
            f"{name} has regions, as a lifted function does, but its module lacks the attribute {origin.MODEL}",
            "change the module that npu_encode.load gave, or copy its attributes",
        )
    interface = interface_of(written, origin.declared_quantisation(module[name]))
    [program] = _lowered([without_stale_layouts(written, replace(written, operations=()))])
    offsets, size = arena_for(program, *([program.parameters[index] for index in side] for side in interface))
    [(content, _)] = emit_pool([moved_into(program, caller_region(ARENA_REGION, size, None), offsets)])
    inputs, outputs = ([(info, offsets[program.parameters[i]]) for i, info in side.items()] for side in interface)
    return npu_model(content, program.accelerator, size, inputs, outputs)


def _refilled(container: Container, module: "IRModule", accelerator: Accelerator | None) -> bytes:
    expected, found = [call.name for call in container.calls], list(dialect_functions(module))
    if sorted(expected) != sorted(found):
        raise InputError(
            f"the loaded model has the NPU operators {', '.join(expected)}, but the module has "
            f"{', '.join(found) or 'none'}",
            "keep one function for each, under its name",
        )
    if origin.UNCHANGED in module.attrs and origin.is_equal(module, origin.with_model_unchanged(lift(container))):
        return container.data
    written = to_programs(module, accelerator)
    for program in written:
        if program.accelerator != container.accelerator:
            raise InputError(f"{program.name}: the loaded model is for {container.accelerator.name}", "keep it so")
        if added := [buffer.name for buffer in program.parameters if buffer.region is None]:
            raise InputError(
                f"{program.name}: the loaded model has no place for the parameter {added[0]!r}",
                "make it an allocation or a constant",
            )
    originals = {call.name: call.stream.program() for call in container.calls}
    written = [without_stale_layouts(program, originals[program.name]) for program in written]
    programs = _with_allocations(container, _lowered(written))
    for buffer in (buffer for program in programs for buffer in program.parameters):
        if not container.can_hold(buffer.region or 0, buffer.size_bytes):
            raise InputError(f"the {buffer.name} of this {container.format} file cannot grow", "load the .tflite")
    return emit(container, [without_stale_dependencies(program, originals[program.name]) for program in programs]).data


def _with_allocations(container: Container, programs: list[Program]) -> list[Program]:
    """Allocations that a pass added go after all that the file's own plan holds."""
    plans = [arena_for(program) for program in programs]
    if not (extra_bytes := max(size for _, size in plans)):
        return programs
    old = {buffer: 0 for program in programs for buffer in program.parameters if buffer.region == ARENA_REGION}
    start = aligned(max([container.used_arena_bytes, *(buffer.size_bytes for buffer in old)]))
    arena = caller_region(ARENA_REGION, start + extra_bytes, None)
    return [
        moved_into(program, arena, old | {each: start + at for each, at in offsets.items()})
        for program, (offsets, _) in zip(programs, plans, strict=True)
    ]


def _check(data: bytes) -> None:
    """Requires that each stream reads back, has no race and finds its constants."""
    try:
        prove(model := open_model(data), model)
    except (CheckError, InputError) as error:
        cause = f"the model is not safe to run, so nothing was written: {error.problem}"
        raise CheckError(cause, "check that call") from None
