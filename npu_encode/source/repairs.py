"""Mends what would make a compiled model wrong on a board, before any pass sees it."""

from dataclasses import replace

from npu_encode.constants.emitting import emit
from npu_encode.constants.encode import repack_programs
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.safe_state import with_safe_state
from npu_encode.errors import InputError
from npu_encode.npu.joining import rewritten_together
from npu_encode.npu.operations import Kernel, kind_name
from npu_encode.npu.program import Program
from npu_encode.proof.files import read_back_and_prove


def repaired(container: Container) -> Container:
    """Returns its argument if there is nothing to mend. Raises `InputError` for a fault that cannot be mended."""
    if not container.calls:
        return container
    if isinstance(container, TfliteModel):
        container = with_safe_state(container)
    fault_of = container.accelerator.family.fault_of
    steps = (step for call in container.calls for step in call.stream.steps)
    if not any(isinstance(step, Kernel) and fault_of(step) for step in steps):
        return container
    programs = rewritten_together(repack_programs, list(map(_without_faults, container.programs())))
    return read_back_and_prove(container, emit(container, programs).data)


def _without_faults(program: Program) -> Program:
    family, operations = program.accelerator.family, list(program.operations)
    for index, operation in enumerate(operations):
        if isinstance(operation, Kernel):
            operations[index] = kernel = family.without_fault(operation)
            if fault := family.fault_of(kernel):
                cause = f"{program.name}: the NPU would get its {kind_name(kernel)} wrong: {fault}"
                raise InputError(cause, "compile the source model with Vela 5.1 or later")
    return replace(program, operations=tuple(operations))
