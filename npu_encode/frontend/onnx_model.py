"""Turns a quantised ONNX model into a TFLite model with the same inputs and outputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tvm import ir

from npu_encode.errors import InputError
from npu_encode.frontend.graph import UnsupportedError, dtype_of, variables_in
from npu_encode.frontend.onnx_import import Imported, import_onnx
from npu_encode.frontend.partition import Division
from npu_encode.frontend.writer import ModelWriter, Port

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")


def as_tflite(data: bytes, path: Path | None, shapes: Mapping[str, Sequence[int]]) -> bytes:
    """Raises `InputError`, naming the operators in the way, unless all of the model is made of the NPU's layers."""
    model = import_onnx(data, path, shapes)
    if "DequantizeLinear" not in model.nodes.values():
        raise InputError("it is not quantised in the QDQ format", "use ONNX Runtime's quantize_static with that format")
    division = Division(model.graph, {})
    stage, names = division.stages[0], {variable: name for name, variable in model.inputs.items()}
    sources = [(each, _converted(model, division, each, "quantize")) for each in stage.inputs]
    results = [(name, each, _converted(model, division, each, "dequantize")) for name, each in model.outputs.items()]
    edges = {each for each, real in sources if real in names} | {each for _, each, real in results if real is not None}
    _refuse_the_rest(model, division, edges)
    inputs = [Port(each, names[each if real is None else real], real is not None) for each, real in sources]
    outputs = [Port(each if inner is None else inner, name, inner is not None) for name, each, inner in results]
    if {port.name for port in inputs} != model.inputs.keys() or any(
        port.variable not in division.quantisations for port in outputs
    ):
        raise InputError("one of its inputs or outputs has nothing to do with its layers", "remove that one")
    inputs.sort(key=lambda port: list(model.inputs).index(str(port.name)))
    return ModelWriter(stage.layers, division.quantisations).model(inputs, outputs)


def _converted(model: Imported, division: Division, value: Any, operator: str) -> ir.Var | None:
    """Returns what `value` is made from, if that takes only the conversion which TFLite has at a model's edge."""
    if (call := model.graph.call(value, operator)) is None:
        return None
    real, stored = (call.args[0], value) if operator == "quantize" else (value, call.args[0])
    try:
        is_plain = dtype_of(real) == "float32" and division.quantisations.get(stored) == model.graph.quantisation(call)
    except UnsupportedError:
        return None
    return call.args[0] if is_plain else None


def _refuse_the_rest(model: Imported, division: Division, edges: set[ir.Var]) -> None:
    left = {each.var: division.reason_for(each.var) for stage in division.stages for each in stage.bindings}
    live, found, reason = set(model.inputs.values()), dict[str, str | None](), None
    for binding in model.graph.bindings:
        if not live.isdisjoint(variables_in(binding.value)):
            live.add(binding.var)
            if binding.var in left and binding.var not in edges and (kind := model.nodes.get(binding.var)):
                found.setdefault(kind, reason := left[binding.var])
    if found:
        kinds = [kind for kind in found if kind not in _CONVERSIONS] or list(found)
        listed = ", ".join(f"{kind} ({found[kind] or reason})" for kind in kinds)
        raise InputError(
            f"the NPU cannot run all of it, because of {listed}",
            "change or quantise those, or use tvm.compile, which leaves them to the CPU",
        )
