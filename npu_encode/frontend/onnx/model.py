"""Turns a quantised ONNX model into a TFLite model with the same inputs and outputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tvm import ir

from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError
from npu_encode.frontend.graph import UnsupportedError, dtype_of, shape_of, variables_in
from npu_encode.frontend.layers import Constant, Layer
from npu_encode.frontend.onnx.check import Cut, check_conversion
from npu_encode.frontend.onnx.folding import CONVERSIONS
from npu_encode.frontend.onnx.importing import Imported, import_onnx
from npu_encode.frontend.partition import Division
from npu_encode.frontend.writer import ModelWriter, Port


def as_tflite(data: bytes, path: Path | None, shapes: Mapping[str, Sequence[int]], check: bool = True) -> bytes:
    """Raises `InputError`, naming the operators in the way, unless all of the model can be converted.

    With `check`, it raises `CheckError` if a layer of the result does not compute what ONNX Runtime does.
    """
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
    writer = ModelWriter(list(map(_with_wide_bias, stage.layers)), division.quantisations)
    result = writer.model(inputs, outputs)
    if check:
        check_conversion(model.model, TfliteModel(result), list(_cuts(model, division, writer)), model.output_steps)
    return result


def _with_wide_bias(layer: Layer) -> Layer:
    """ONNX has only int32 for a bias. Beside int16, TFLite Micro and Ethos-U85 need int64."""
    *others, bias = layer.operands
    if layer.weights and dtype_of(layer.output) == "int16" and isinstance(bias, Constant):
        return replace(layer, operands=(*others, bias._replace(values=bias.values.astype(np.int64))))
    return layer


def _cuts(model: Imported, division: Division, writer: ModelWriter) -> Iterator[Cut]:
    layers = {layer.output: layer for layer in division.stages[0].layers}
    for variable, (tensor, order, shift) in writer.results.items():
        if variable in model.names:
            quantisation, layer = division.quantisations[variable], layers.get(variable)
            info = TensorInfo(model.names[variable], shape_of(variable), np.dtype(dtype_of(variable)), *quantisation)
            is_curve = layer and layer.kind in ("SOFTMAX", "LOGISTIC", "TANH")
            coarseness = layer.inner.scale / quantisation.scale if is_curve and layer and layer.inner else 1
            yield Cut(info, _kind_of(model, variable), tensor, order, shift, coarseness)


def _kind_of(model: Imported, variable: ir.Var) -> str:
    """Names the node that a QuantizeLinear ends."""
    call = model.graph.call(variable, "quantize")
    return model.nodes.get(variable if call is None else call.args[0], "QuantizeLinear")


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
        kinds = [kind for kind in found if kind not in CONVERSIONS] or list(found)
        listed = ", ".join(f"{kind} ({found[kind] or reason})" for kind in kinds)
        if model.others:  # what else is in the way mostly follows from them
            cause, remedy = f"npu-encode has no conversion for its {', '.join(model.others)}", "replace or remove those"
        else:
            cause, remedy = f"npu-encode cannot convert its {listed}", "change or quantise those"
        raise InputError(cause, f"{remedy}, or use tvm.compile, which leaves them to the CPU")
