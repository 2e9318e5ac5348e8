"""Gets from what the user passed to a model that Vela has compiled."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from npu_encode.errors import InputError
from npu_encode.formats.container import Container
from npu_encode.formats.detect import open_model
from npu_encode.formats.shared_weights import separate_shared_weights
from npu_encode.formats.tflite import TfliteModel
from npu_encode.formats.tflite_schema import schema
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.npu.operations import Kernel
from npu_encode.report.results import CpuOperator
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.config import VelaConfig
from npu_encode.vela.layers import source_operators
from npu_encode.vela.options import VelaOptions

_QUANTISED = (schema.TensorType.INT8, schema.TensorType.UINT8, schema.TensorType.INT16)


@dataclass(frozen=True)
class Baseline:
    container: Container
    from_source: bool
    options: VelaOptions
    notices: list[str] = field(default_factory=list)
    cpu_reasons: dict[str, str] = field(default_factory=dict)
    vela_log: str = ""

    @property
    def cpu_operators(self) -> tuple[CpuOperator, ...]:
        unexplained = "Vela gave no reason" if self.from_source else None
        return tuple(
            CpuOperator(kind, ", ".join(outputs), next(filter(None, map(self.cpu_reasons.get, outputs)), unexplained))
            for kind, outputs in self.container.cpu_operators
        )


def baseline_of(container: Container, options: VelaOptions, meanwhile: Callable[[], object] = lambda: None) -> Baseline:
    if container.calls:
        return Baseline(container, False, options, _check_flags(container, options))
    assert isinstance(container, TfliteModel)
    return _build(container, options, meanwhile)


def _build(source: TfliteModel, options: VelaOptions, meanwhile: Callable[[], object]) -> Baseline:
    tensors = [tensor for subgraph in source.model.subgraphs for tensor in subgraph.tensors or ()]
    if not any(t.type in _QUANTISED for t in tensors) and any(t.type == schema.TensorType.FLOAT32 for t in tensors):
        raise InputError("this is a float model, and the NPU runs only integers; quantise it to int8 or int16 first")
    data, endangered = _for_vela(source, options)
    result = run_vela(data, options, meanwhile)
    built = Baseline(open_model(result.model), True, options, [], result.cpu_reasons, result.log)
    if not built.container.calls:
        first = next((f" ({op.kind}: {op.reason})" for op in built.cpu_operators), "")
        raise InputError(f"Vela put no operator on the NPU{first}; quantise weights and activations to int8 or int16")
    if endangered:
        built.notices.append(
            f"Vela 5 would give a wrong bias to {', '.join(map(repr, endangered))}, whose weights and scales another "
            "layer shares; it was given separate copies of those weights instead"
        )
    if options.accelerator_config is None:
        built.notices.append(f"no --accelerator-config was given, so Vela chose {built.container.accelerator.name}")
    return built


def _for_vela(source: TfliteModel, options: VelaOptions) -> tuple[bytes, list[str]]:
    is_old_core = "--debug-force-legacy-core" in options.extra  # it does not have the fault
    return (source.data, []) if is_old_core else separate_shared_weights(source)


def kernel_names(source: Container, baseline: Baseline) -> dict[str, list[str | None]]:
    """Each kernel's source layer, by the layer's output. It takes another run of Vela, so only reports ask."""
    if not isinstance(source, TfliteModel) or source.calls or len(source.model.subgraphs) > 1:
        return {}
    options = replace(baseline.options, extra=[*baseline.options.extra, "--enable-debug-db"])
    streams = source_operators(run_vela(_for_vela(source, options)[0], options).debug_database)
    layers = {
        # The converter joins the names of all that it fused with semicolons. The first one says enough.
        number: f"{kind} {''.join(outputs[:1]).split(';')[0]!r} (operator {number})"
        for number, (kind, outputs) in enumerate(source.cpu_operators)
    }
    names = {}
    for call, ends in zip(baseline.container.calls, streams, strict=False):
        words = [
            word
            for word, step in zip(call.stream.positions, call.stream.steps, strict=True)
            if isinstance(step, Kernel)
        ]
        found = [bisect_left(ends, (4 * word, -1)) for word in words]
        names[call.name] = [layers.get(ends[place][1]) if place < len(ends) else None for place in found]
    return names


def _check_flags(container: Container, options: VelaOptions) -> list[str]:
    """Flags that contradict a compiled file are errors. Those that merely come too late get a notice."""

    def contradiction(has: str, flag: str) -> InputError:
        return InputError(f"it was compiled for {has}, not for {flag}; drop the flag, or compile the source model")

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
