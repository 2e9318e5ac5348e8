"""Leaves single layers to the CPU, where they are right by definition.

Vela's own switch takes every layer of a kind, and only in its new core. So a layer goes in as a custom operator, which
Vela passes through, and gets its own code back afterwards.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from npu_encode.containers.container import Container
from npu_encode.containers.tflite.builder import new_operator, operator_code
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import called_subgraphs, code_kind, indices, schema
from npu_encode.errors import InputError
from npu_encode.graph.editing import EditableModel, Layer
from npu_encode.source.lowerings.convolutions import as_plain_convolution
from npu_encode.source.lowerings.lowering import Lowering, Risk, Work, by_layer
from npu_encode.source.lowerings.sums import is_inexact_sum
from npu_encode.vela.options import VelaOptions

_VARIABLE_KINDS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")
_BIASES = {"CONV_2D": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 2, "TRANSPOSE_CONV": 3}  # their positions


def _risk(layer: Layer, options: VelaOptions) -> Risk | None:
    is_builtin = hasattr(schema.BuiltinOperator, layer.kind)
    if not is_builtin or layer.kind in _VARIABLE_KINDS or called_subgraphs(layer.operator) or not layer.outputs:
        return None
    return Risk.CERTAIN if options.is_for_u85 and _needs_long_multiplier(layer) else Risk.UNKNOWN


def _needs_long_multiplier(layer: Layer) -> bool:
    """Whether TFLite scales int16 by 31 bits. Beside the sums of int16, the scale records of U85 hold only 15."""
    tensors = layer.graph.tensors
    if tensors[layer.outputs[0]].type != schema.TensorType.INT16:
        return False
    if layer.kind not in _BIASES:
        return is_inexact_sum(layer)
    bias = layer.input(_BIASES[layer.kind])
    bias_type = getattr(layer.options, "quantizedBiasType", 0) if bias is None else tensors[bias].type
    data = layer.inputs[2 if layer.kind == "TRANSPOSE_CONV" else 0]
    return bool(bias_type == schema.TensorType.INT32 and layer.graph.info(data).dtype == np.int16)


def _disguise(layers: Sequence[Layer], work: Work) -> None:
    if work.options.writes_raw:
        raise InputError(f"a raw file cannot leave {layers[0]} to the CPU", "write a .tflite")
    originals = {}
    for number, given in enumerate(layers):
        # The depthwise kernel of TFLite Micro takes any bias of an int16 layer for int64.
        is_misread = given.kind == "DEPTHWISE_CONV_2D" and _needs_long_multiplier(given)
        layer = as_plain_convolution(given) if is_misread else given
        model, layer.kind = layer.graph.model, f"npu_encode.on_the_cpu.{number}"
        original = copy.copy(layer.operator)
        original.inputs = layer.inputs
        originals[layer.kind] = original, model.root.operatorCodes[original.opcodeIndex]
        layer.inputs = [tensor for tensor in layer.inputs if tensor >= 0]
        layer.operator = new_operator(model.code_index(operator_code(layer.kind)), layer.inputs, layer.outputs)
        # The old core fails on a custom operator without options.
        layer.operator.intermediates, layer.operator.customOptions = original.intermediates, [0]
    work.finishes[ON_THE_CPU] = partial(_restored, originals)


def _restored(originals: Mapping[str, tuple[Any, Any]], build: Container) -> Container:
    assert isinstance(build, TfliteModel)
    model = EditableModel(build)
    for layer in model.layers(*originals):
        disguised, given = layer.operator, iter(layer.inputs)
        layer.operator = copy.copy(originals[layer.kind][0])
        layer.inputs = [-1 if tensor < 0 else next(given) for tensor in indices(layer.operator.inputs)]
        layer.operator.opcodeIndex, layer.operator.intermediates = disguised.opcodeIndex, disguised.intermediates
    codes = model.root.operatorCodes
    codes[:] = [originals[code_kind(code)][1] if code_kind(code) in originals else code for code in codes]
    return TfliteModel(model.serialise())


ON_THE_CPU = Lowering("it would scale its int16 sums by too few bits", "runs on the CPU", by_layer(_risk), _disguise)


def _variable_risks(model: EditableModel, options: VelaOptions) -> dict[Layer, Risk]:
    """Only Ethos-U85 takes variables. One that lies in the wrong place shows in whichever layer uses it."""
    has_variables = options.is_for_u85 and any(model.layers(*_VARIABLE_KINDS))
    return dict.fromkeys(model.layers(), Risk.UNKNOWN) if has_variables else {}


def _ignore_variables(_layers: Sequence[Layer], work: Work) -> None:
    """They are not disguised, since Vela keeps their order only if it knows them."""
    kinds = filter(None, [work.options.extra_value("--ignore-ops"), *_VARIABLE_KINDS])
    work.options = replace(work.options, extra=[*work.options.extra, f"--ignore-ops={','.join(kinds)}"])


VARIABLES_ON_THE_CPU = Lowering("", "has its variables kept by the CPU", _variable_risks, _ignore_variables)
