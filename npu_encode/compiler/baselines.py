"""Gets from what the user passed to a model that Vela has compiled."""

from dataclasses import dataclass, field, replace

from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.residents import residents_of
from npu_encode.containers.tflite.schema import schema
from npu_encode.containers.tosa import TosaModel
from npu_encode.errors import InputError, ProofError
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.excerpts import Excerpt
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.report.results import CpuOperator
from npu_encode.source.builds import Build, Meanwhile, nothing_offloaded
from npu_encode.source.checking import SourceCheck
from npu_encode.source.comparing import port_names
from npu_encode.source.edits import Edits, remedy_notes
from npu_encode.source.formats import Source
from npu_encode.source.lowerings.barriers import QUANTISED
from npu_encode.source.mending import first_edits, mended_build, right_build
from npu_encode.source.reference import layers_on_cpu
from npu_encode.source.repairs import repaired
from npu_encode.source.tflite import TfliteSource
from npu_encode.source.tosa.source import TosaSource
from npu_encode.vela.config import VelaConfig
from npu_encode.vela.options import VelaOptions


@dataclass(frozen=True)
class Baseline:
    """The compiled model to improve on. For a source model that is Vela's build, with Vela's faults avoided."""

    container: Container
    plain: Container  # what results are compared with: the user's file, or Vela's build of the model as it is
    options: VelaOptions  # as the user or a budget gave them
    notices: list[str] = field(default_factory=list)
    build: Build | None = None
    check: SourceCheck | None = None

    @property
    def from_source(self) -> bool:
        return self.build is not None

    @property
    def edits(self) -> Edits:
        return self.build.edits if self.build else Edits()

    @property
    def is_edited(self) -> bool:
        """Whether Vela got another model than the user's, which no proof covers."""
        return bool(self.build and self.build.applied)

    @property
    def is_lowered(self) -> bool:
        """Whether some of those edits are for speed."""
        return bool(self.build and any(not each.cause for each in self.build.applied))

    @property
    def vela_log(self) -> str:
        return self.build.vela.log if self.build else ""

    @property
    def cpu_operators(self) -> tuple[CpuOperator, ...]:
        if self.build:
            return self.build.cpu_operators
        return tuple(CpuOperator(kind, ", ".join(outputs)) for kind, outputs in self.container.cpu_operators)

    def require_offloaded(self, source: Container) -> None:
        """Raises if the NPU runs none of it, unless that is our doing."""
        if not self.container.calls and not self.plain.calls:
            raise nothing_offloaded(source, self.cpu_operators)

    def confirm(self, result: Container) -> None:
        """Runs what was made of this baseline beside the source."""
        if self.build and self.check and (problem := self.check.problem_of(result, self.build, is_brief=True)):
            raise ProofError(
                f"the result differs from the source although Vela's build does not ({problem})",
                "this is a bug in npu_encode, so please report it",
            )


def baseline_of(
    container: Container, options: VelaOptions, meanwhile: Meanwhile = lambda: None, check: bool = True
) -> Baseline:
    """Compiles a source model with Vela, and calls `meanwhile` while Vela works. A compiled model stays as it is."""
    if container.calls:
        return Baseline(
            container if residents_of(container) else repaired(container),
            container,
            options,
            _check_flags(container, options),
        )
    source = source_of(container)
    checker = SourceCheck(source, options) if check else None
    return _built(container, options, first_edits(check), checker, meanwhile)


def rescheduled(source: Container, first: Baseline, options: VelaOptions) -> Baseline:
    """Compiles the source of `first` with other flags. The faults that were found in `first` stay avoided."""
    return _built(source, options, first.edits, first.check, lambda: None)


def with_edits(source: Container, base: Baseline, edits: Edits) -> Baseline:
    """Compiles the source of `base` after other edits."""
    assert base.build
    build = mended_build(source_of(source), base.options, edits, base.check)
    kept = [each for each in base.notices if each not in remedy_notes(base.build.applied)]
    return replace(
        base, container=repaired(build.container), build=build, notices=[*remedy_notes(build.applied), *kept]
    )


def untouchable_layers(source: TfliteModel, base: Baseline) -> frozenset[int]:
    """Returns the positions of the layers that run on the CPU, and of those that Vela gets wrong."""
    lowered = {each.site for each in base.build.applied} if base.build else set()
    sites = lowered | layers_on_cpu(EditableModel(source), base.container)
    return frozenset(site.operator for site in sites if not site.subgraph)


def source_of(model: Container) -> Source:
    if isinstance(model, TosaModel):
        return TosaSource(model)
    assert isinstance(model, TfliteModel)
    tensors = [tensor for subgraph in model.model.subgraphs for tensor in subgraph.tensors or ()]
    if not any(t.type in QUANTISED for t in tensors) and any(t.type == schema.TensorType.FLOAT32 for t in tensors):
        raise InputError("this is a float model, and the NPU runs only integers", "quantise it to int8 or int16 first")
    return TfliteSource(Excerpt(model))


def _built(
    model: Container, options: VelaOptions, edits: Edits, check: SourceCheck | None, meanwhile: Meanwhile
) -> Baseline:
    plain, build = right_build(source_of(model), options, edits, check, meanwhile)
    notices = [*remedy_notes(build.applied), *_port_notices(model, build)]
    as_written = plain and (
        build.container if build.container.data == plain.vela.model else open_model(plain.vela.model)
    )
    if not as_written or not as_written.is_readable:
        as_written = build.container
        notices.append("Vela makes no valid build of this model as it is, so its figures are those of the changed one")
    if options.accelerator_config is None and as_written.calls:
        notices.append(f"no --accelerator-config was given, so Vela chose {as_written.accelerator.name}")
    return Baseline(repaired(build.container), as_written, options, notices, build, check)


def _port_notices(source: Container, build: Build) -> list[str]:
    """Warns if Vela reordered the inputs or outputs, since firmware finds them by position."""
    names = tuple([info.name for info in side] for side in (build.labelled.inputs, build.labelled.outputs))
    if isinstance(build.labelled, TfliteModel) and build.labelled.calls and build.labelled is not build.container:
        names = port_names(build.container, build.labelled)
    return [
        f"Vela lists the {role} as {', '.join(map(repr, ours))}, which is not as in the source"
        for role, ours, theirs in zip(
            ("inputs", "outputs"),
            names,
            (source.inputs, source.outputs),
            strict=True,
        )
        if ours != [info.name for info in theirs]
    ]


def _check_flags(container: Container, options: VelaOptions) -> list[str]:
    """Flags that contradict a compiled file are errors. Those that merely come too late get a notice."""

    def contradiction(has: str, flag: str) -> InputError:
        return InputError(
            f"it was compiled for {has}, not for {flag}",
            "drop the flag or any --board, or compile the source model",
        )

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
