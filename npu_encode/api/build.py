"""The two ends of a custom pipeline: a model to a module of the dialect, and any such module to a model."""

from typing import TYPE_CHECKING

from npu_encode.api.built import BuiltModel
from npu_encode.api.inputs import ModelSource, opened, require_compiled
from npu_encode.arguments import checked
from npu_encode.compiler.emitting import emit
from npu_encode.constants.link import link_constants
from npu_encode.constants.orders import with_orders
from npu_encode.containers.container import CallContent, Container, caller_region
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.npu_model import npu_model
from npu_encode.errors import CheckError, InputError
from npu_encode.files import FilePath
from npu_encode.lowering.arena import moved_into, plan_arena
from npu_encode.lowering.interface import interface_of
from npu_encode.lowering.kernels import complete_kernels, without_stale_dependencies, without_stale_layouts
from npu_encode.npu.accelerators import Accelerator, accelerator_named
from npu_encode.npu.memory import ARENA_REGION, aligned
from npu_encode.npu.program import OperationError, Program
from npu_encode.npu.stream import write_stream
from npu_encode.passes import EncodeConstants
from npu_encode.proof.equivalence import prove_equivalent
from npu_encode.tir import origin
from npu_encode.tir.dialect import in_dialect_terms
from npu_encode.tir.memo import remembering
from npu_encode.tir.reader import dialect_functions, to_programs
from npu_encode.tir.writer import to_module

if TYPE_CHECKING:
    from tvm import IRModule


@checked
def load(model: ModelSource) -> "IRModule":
    """A compiled model as a module with a function for each NPU operator. The rest of the file is an attribute."""
    with opened(model) as container:
        require_compiled(container)
        module = to_module([with_orders(call.stream.program(call.name)) for call in container.calls])
        return origin.with_model(module, container.data)


@checked
def build(
    mod: "IRModule", output: FilePath | None = None, *, accelerator: str | None = None, function: str | None = None
) -> BuiltModel:
    """Encodes the module's constants, makes the choices that it leaves open, and emits a model.

    A module from `load` goes back into its file. Any other becomes a `.tflite` file of one function, which
    `function` names if there are several. `accelerator` is for functions without `ethosu.accelerator`.
    """
    module = origin.as_module(mod)
    target = None if accelerator is None else accelerator_named(accelerator)
    try:
        if (source := origin.model_of(module)) is None:
            data = _new_model(module, _chosen_function(module, function), target)
        elif function is None:
            data = _refilled(open_model(source), module, target)
        else:
            raise InputError("a loaded model is built whole; leave `function` out")
    except OperationError as error:
        raise in_dialect_terms(error) from None
    _check(data)
    model = BuiltModel(data)
    if output is not None:
        model.save(output)
    return model


def _chosen_function(module: "IRModule", name: str | None) -> str:
    names = list(dialect_functions(module))
    if not names:
        raise InputError("the module has no function with Ethos-U calls; for Relax, use tvm.compile with our target")
    if name not in names and (name is not None or len(names) > 1):
        raise InputError(f"a model holds one function; choose it with `function`, from: {', '.join(names)}")
    return name or names[0]


def _lowered(programs: list[Program], module: "IRModule") -> list[Program]:
    """Kernels are completed first, while each still has the number under which the user knows it."""
    with remembering():
        completed = to_module([complete_kernels(program) for program in programs], like=module)
        return to_programs(EncodeConstants()(completed))


def _new_model(module: "IRModule", name: str, accelerator: Accelerator | None) -> bytes:
    module = origin.only_function(module, name)
    [written] = to_programs(module, accelerator)
    if any(buffer.region is not None for buffer in written.parameters):
        raise InputError(
            f"{name} has regions, as a lifted function does, but its module lacks the attribute {origin.MODEL}; "
            "change the module that npu_encode.load gave, or copy its attributes"
        )
    interface = interface_of(written, origin.declared_quantisation(module[name]))
    [program] = _lowered([written], module)
    offsets, size = plan_arena(program, *([program.parameters[index] for index in side] for side in interface))
    constants, [linked] = link_constants([moved_into(program, caller_region(ARENA_REGION, size, None), offsets)])
    inputs, outputs = ([(info, offsets[program.parameters[i]]) for i, info in side.items()] for side in interface)
    return npu_model(CallContent(write_stream(linked), constants), program.accelerator, size, inputs, outputs)


def _refilled(container: Container, module: "IRModule", accelerator: Accelerator | None) -> bytes:
    expected, found = [call.name for call in container.calls], list(dialect_functions(module))
    if sorted(expected) != sorted(found):
        raise InputError(
            f"the loaded model has the NPU operators {', '.join(expected)}, but the module has "
            f"{', '.join(found) or 'none'}; keep one function for each, under its name"
        )
    written = to_programs(module, accelerator)
    for program in written:
        if program.accelerator != container.accelerator:
            raise InputError(f"{program.name}: the loaded model is for {container.accelerator.name}; keep it so")
        if added := [buffer.name for buffer in program.parameters if buffer.region is None]:
            raise InputError(
                f"{program.name}: the loaded model has no place for the parameter {added[0]!r}; "
                "make it an allocation or a constant"
            )
    originals = {call.name: call.stream.program() for call in container.calls}
    written = [without_stale_layouts(program, originals[program.name]) for program in written]
    programs = _with_allocations(container, _lowered(written, module))
    for buffer in (buffer for program in programs for buffer in program.parameters):
        if not container.can_hold(buffer.region or 0, buffer.size_bytes):
            raise InputError(f"the {buffer.name} of this {container.format} file cannot grow; load the .tflite")
    return emit(container, [without_stale_dependencies(program, originals[program.name]) for program in programs])


def _with_allocations(container: Container, programs: list[Program]) -> list[Program]:
    """Allocations that a pass added go after all that the file's own plan holds."""
    plans = [plan_arena(program) for program in programs]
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
    """There is no earlier model to equal, but a stream must read back, be free of races, and find its constants."""
    try:
        for call in open_model(data).calls:
            prove_equivalent(call.stream, call.stream)
    except (CheckError, InputError) as error:
        cause = str(error).partition(";")[0]
        raise CheckError(f"the model is not safe to run, so nothing was written: {cause}; check that call") from None
