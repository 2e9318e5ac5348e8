"""`inspect`: describes a compiled model."""

from collections.abc import Iterator, Mapping

from npu_encode.api.inputs import ModelSource, opened, require_compiled
from npu_encode.api.memories import ConfigFiles, memory_system_for
from npu_encode.arguments import checked
from npu_encode.compiler.describing import describe
from npu_encode.containers.container import Container
from npu_encode.errors import CheckError
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.npu.stream import disassemble
from npu_encode.report.results import Inspection


@checked
def inspect(
    model: ModelSource,
    *,
    accelerator_config: str | None = None,
    config: ConfigFiles = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    timing_adapter: Mapping[str, int] | None = None,
) -> Inspection:
    """Describes a compiled model, given as a path or as bytes.

    Raises `CheckError` if it is not for `accelerator_config`. The other keywords choose the memories for its cycles.
    """
    with opened(model) as container:
        require_compiled(container)
        if accelerator_config is not None:
            require_target(container, accelerator_config)
        return describe(container, memory_system_for(container, config, system_config, memory_mode, timing_adapter))


def require_target(container: Container, name: str) -> None:
    wanted = name if str(name).startswith("ethos-u85-") else accelerator_named(name).name
    if wanted != container.accelerator.name:
        raise CheckError(
            f"it was compiled for {container.accelerator.name}, so the driver of an {wanted} will reject it",
            f"compile the source model with --accelerator-config {wanted}",
        )


def commands_text(model: ModelSource) -> Iterator[str]:
    with opened(model) as container:
        require_compiled(container)
        for call in container.calls:
            yield f"# {call.name}: word, command, value"
            yield from disassemble(call.payload.commands, container.accelerator)


def tir_text(model: ModelSource) -> str:
    with opened(model) as container:
        require_compiled(container)
        programs = [call.stream.program(call.name) for call in container.calls]
        from npu_encode.tir.writer import module_text, to_module  # TVM takes seconds to import

        return module_text(to_module(programs))
