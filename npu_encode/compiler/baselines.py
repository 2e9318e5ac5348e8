"""Gets from what the user passed to a model that Vela has compiled."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from npu_encode.compiler.checking import SourceCheck
from npu_encode.compiler.comparing import port_names
from npu_encode.compiler.steering import first_build, steered_build
from npu_encode.compiler.vela_builds import Build, Steering, build_tosa, build_with_vela
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.safe_state import with_safe_state
from npu_encode.containers.tflite.schema import schema
from npu_encode.errors import InputError
from npu_encode.graph.barriers import QUANTISED
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.faults import approximations
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.report.results import CpuOperator
from npu_encode.vela.config import VelaConfig
from npu_encode.vela.options import VelaOptions


@dataclass(frozen=True)
class Baseline:
    """The compiled model to improve on. For a source model that is Vela's build, with Vela's faults avoided."""

    container: Container
    options: VelaOptions  # as the user or a budget gave them
    notices: list[str] = field(default_factory=list)
    build: Build | None = None
    steering: Steering = field(default_factory=Steering)
    check: SourceCheck | None = None

    @property
    def from_source(self) -> bool:
        return self.build is not None

    @property
    def vela_log(self) -> str:
        return self.build.vela.log if self.build else ""

    @property
    def cpu_operators(self) -> tuple[CpuOperator, ...]:
        if self.build:
            return self.build.cpu_operators
        return tuple(CpuOperator(kind, ", ".join(outputs)) for kind, outputs in self.container.cpu_operators)

    def confirms(self, result: Container) -> bool:
        """Whether what was made of this baseline computes what the source does. Only a rewritten one may fail to."""
        if self.build and self.check:
            if self.steering.rewrites:
                return self.check.accepts(result, self.build, self.options, self.steering)
            self.check.confirm(result, self.build, self.options, self.steering)
        return True


def baseline_of(
    container: Container, options: VelaOptions, meanwhile: Callable[[], object] = lambda: None, check: bool = True
) -> Baseline:
    """Compiles a source model with Vela, and calls `meanwhile` while Vela works. A compiled model stays as it is."""
    if container.calls:
        safe = with_safe_state(container) if isinstance(container, TfliteModel) else container
        return Baseline(safe, options, _check_flags(container, options))
    if not isinstance(container, TfliteModel):
        return _from_tosa(build_tosa(container, options, meanwhile))
    tensors = [tensor for subgraph in container.model.subgraphs for tensor in subgraph.tensors or ()]
    if not any(t.type in QUANTISED for t in tensors) and any(t.type == schema.TensorType.FLOAT32 for t in tensors):
        raise InputError("this is a float model, and the NPU runs only integers", "quantise it to int8 or int16 first")
    checker = SourceCheck(container) if check else None
    with ThreadPoolExecutor(1) as pool:
        reference = pool.submit(checker.run_reference if checker else lambda: None)
        build, steering = first_build(container, options, meanwhile)
        reference.result()
    return _steered(container, options, steering, checker, build)


def rescheduled(source: Container, first: Baseline, options: VelaOptions) -> Baseline:
    """Compiles the source of `first` with other flags. The faults that were found in `first` stay avoided."""
    if not isinstance(source, TfliteModel):
        return _from_tosa(build_tosa(source, options))
    build = build_with_vela(source, options, first.steering)
    return _steered(source, options, first.steering, first.check, build)


def _steered(
    source: TfliteModel, options: VelaOptions, steering: Steering, check: SourceCheck | None, build: Build
) -> Baseline:
    build, steering = steered_build(source, options, steering, check, build)
    notices = [*build.notes, *steering.notes, *approximations(EditableModel(source), build.container, build.options)]
    notices += [*(check.notes if check else ()), *_port_notices(source, build)]
    return Baseline(build.container, options, notices + _assumed(build), build, steering, check)


def _from_tosa(build: Build) -> Baseline:
    return Baseline(build.container, build.options, build.notes + _assumed(build), build)


def _assumed(build: Build) -> list[str]:
    is_assumed = build.options.accelerator_config is None
    return [f"no --accelerator-config was given, so Vela chose {build.container.accelerator.name}"] * is_assumed


def _port_notices(source: TfliteModel, build: Build) -> list[str]:
    """Warns if Vela reordered the inputs or outputs, since firmware finds them by position."""
    is_raw = build.container is not build.labelled and build.labelled is not source
    names = [[info.name for info in side] for side in (build.labelled.inputs, build.labelled.outputs)]
    return [
        f"Vela lists the {role} as {', '.join(map(repr, ours))}, which is not as in the source"
        for role, ours, theirs in zip(
            ("inputs", "outputs"),
            port_names(build.container, build.labelled) if is_raw else names,
            (source.inputs, source.outputs),
            strict=True,
        )
        if ours != [info.name for info in theirs]
    ]


def _check_flags(container: Container, options: VelaOptions) -> list[str]:
    """Flags that contradict a compiled file are errors. Those that merely come too late get a notice."""

    def contradiction(has: str, flag: str) -> InputError:
        return InputError(f"it was compiled for {has}, not for {flag}", "drop the flag, or compile the source model")

    if options.accelerator_config and accelerator_named(options.accelerator_config) != container.accelerator:
        raise contradiction(container.accelerator.name, f"--accelerator-config {options.accelerator_config}")
    mode = None if options.memory_mode == "internal-default" else options.memory_mode
    if mode and VelaConfig(options.config).has_dedicated_sram(mode) != container.has_dedicated_sram:
        has = "a dedicated SRAM" if container.has_dedicated_sram else "an SRAM that holds the arena"
        raise contradiction(has, f"--memory-mode {mode}")
    payload = container.calls[0].payload
    if (cop_format := options.extra_value("--cop-format")) not in (None, payload.format):
        raise contradiction(payload.format, f"--cop-format {cop_format}")
    if "--separate-io-regions" in options.extra and not payload.separate_io:
        raise contradiction("inputs and outputs in the arena", "--separate-io-regions")
    checked = ("--accelerator-config", "--system-config", "--memory-mode", "--cop-format", "--separate-io-regions")
    late = [flag.split("=")[0] for flag in options.flags() if flag.startswith("--") and not flag.startswith(checked)]
    return [f"the model is compiled already, so these flags had no effect: {' '.join(late)}"] if late else []
