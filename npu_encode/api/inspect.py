"""`inspect`: describes a compiled model."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from npu_encode.api.inputs import ModelSource, builds_for, opened, opened_builds, require_compiled
from npu_encode.api.memories import ConfigFiles, clock_of, config_names, memory_system_for, with_board
from npu_encode.arguments import checked
from npu_encode.compiler.baselines import baseline_of
from npu_encode.compiler.provenance import layer_names, traced_names
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError
from npu_encode.files import FilePath
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.npu.stream import disassemble
from npu_encode.report.describing import describe, with_layers
from npu_encode.report.naming import operation_labels
from npu_encode.report.results import Inspection
from npu_encode.report.text import printable
from npu_encode.vela.config import check_sections
from npu_encode.vela.options import VelaOptions

_OTHER_SOURCE = "no layer of --source computes these values; after --calibration, give the model of --save-changed"


@checked
def inspect(
    model: ModelSource,
    *,
    board: FilePath | None = None,
    accelerator_config: str | None = None,
    config: ConfigFiles = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    timing_adapter: Mapping[str, int] | None = None,
    layers: bool = False,
    source: ModelSource | None = None,
    clock: float | str | None = None,
) -> Inspection:
    """Describes a compiled model, given as a path or as bytes.

    Raises `CheckError` if it is not for `accelerator_config`. The next four keywords choose the memories.
    A `board` stands for those that are not given.
    A source with several builds gives each in `builds`, or only those for `accelerator_config`.
    With `layers`, it adds up the costs by layer, with times at the `clock`. A compiled file names no layers, so
    names come from its `source` model. `model` itself may then be a source model too, of which Vela's build is shown.
    """
    accelerator_config, config, system_config, memory_mode = with_board(
        board, accelerator_config, config, system_config, memory_mode
    )
    origin = None if source is None else _source_model(source)
    layers = layers or source is not None or clock is not None

    def inspected(given: Container) -> Inspection:
        container, names, notices = given, dict[str, list[str | None]](), []
        if layers and not container.calls and not origin:
            target = accelerator_config and accelerator_named(accelerator_config).name
            check_sections(options := VelaOptions(target, config_names(config), system_config, memory_mode))
            first = baseline_of(container, options, check=False)
            first.require_offloaded(container)
            container, names = first.container, layer_names(given, first)
            notices = [
                *first.notices,
                "this is Vela's build; for ours, compile it and inspect the result with --source",
            ]
        require_compiled(container)
        result = describe(container, memory_system_for(container, config, system_config, memory_mode, timing_adapter))
        if not layers:
            return result
        hertz, names = (
            clock_of(container.accelerator, clock, config, system_config),
            traced_names(origin, container) if origin else names,
        )
        if not any(any(each) for each in names.values()):
            notices.append(
                _OTHER_SOURCE if origin else "a compiled file holds no names of layers; --source MODEL finds them"
            )
        result = with_layers(result, container, operation_labels(container, names), hertz)
        return replace(result, notices=(*notices, *result.notices), condition=given.condition)

    with opened_builds(model) as builds:
        is_compiled = any(each.calls for each in builds)
        results = tuple(map(inspected, builds_for(builds, accelerator_config if is_compiled else None)))
    return replace(results[0], builds=results) if len(results) > 1 else results[0]


def _source_model(source: ModelSource) -> TfliteModel:
    with opened(source) as container:
        if container.calls or not isinstance(container, TfliteModel):
            raise InputError(
                "--source takes a .tflite model that is not compiled", "give the one that was given to Vela"
            )
        return container


def commands_text(model: ModelSource) -> Iterator[str]:
    with opened_builds(model) as builds:
        for container in builds:
            require_compiled(container)
            yield from _heading(container)
            for call in container.calls:
                yield f"# {call.name}: word, command, value"
                yield from disassemble(call.payload.commands, container.accelerator)


def tir_text(model: ModelSource) -> str:
    texts: list[str] = []
    with opened_builds(model) as builds:
        for container in builds:
            require_compiled(container)
            programs = [call.stream.program(call.name) for call in container.calls]
            from npu_encode.tir.writer import module_text, to_module  # TVM takes seconds to import

            texts += [*_heading(container), module_text(to_module(programs))]
    return "\n".join(texts)


def _heading(build: Container) -> list[str]:
    return [printable(f"# the build under `{build.condition}`")] if build.condition else []
