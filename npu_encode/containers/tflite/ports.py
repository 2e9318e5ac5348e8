"""The conversions between a model's float inputs and outputs and its integers, and the model without them."""

from typing import NamedTuple

from npu_encode.containers.container import CpuOperator
from npu_encode.containers.tflite.editor import Editor, signature_ports
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import indices, operator_kind, schema, tensor_info, text
from npu_encode.errors import InputError


class Conversion(NamedTuple):
    position: int  # of its operator in the main subgraph
    port: int  # the float tensor
    integers: int
    operator: CpuOperator


def float_conversions(model: TfliteModel) -> list[Conversion]:
    """Finds each QUANTIZE that alone reads a float input, and each DEQUANTIZE that only gives an output."""
    main, found = model.model.subgraphs[0], list[Conversion]()
    inputs, outputs = indices(main.inputs), indices(main.outputs)
    read = [tensor for operator in main.operators or () for tensor in indices(operator.inputs)]
    for position, operator in enumerate(main.operators or ()):
        kind, operands = operator_kind(model.model, operator), indices(operator.inputs) + indices(operator.outputs)
        if kind not in ("QUANTIZE", "DEQUANTIZE") or len(operands) != 2:
            continue
        port, integers = operands if kind == "QUANTIZE" else operands[::-1]
        own, others = (inputs, outputs) if kind == "QUANTIZE" else (outputs, inputs)
        is_alone = port in own and port not in others and read.count(port) == (kind == "QUANTIZE")
        is_free = integers not in inputs + outputs + [each.integers for each in found]
        tensor = main.tensors[integers]
        is_computed = tensor_info(tensor).scale and not tensor.isVariable and not model.buffer_content(tensor.buffer)
        if is_alone and is_free and is_computed and main.tensors[port].type == schema.TensorType.FLOAT32:
            found.append(
                Conversion(position, port, integers, CpuOperator(kind, (text(main.tensors[operands[1]].name),)))
            )
    return found


def with_integer_ports(model: TfliteModel) -> TfliteModel:
    """Each port keeps its place and its name."""
    if not (conversions := float_conversions(model)):
        return model
    editor, dropped = Editor(model), {each.position for each in conversions}
    main, swaps = editor.model.subgraphs[0], {each.port: each.integers for each in conversions}
    kept = [position for position in range(len(main.operators)) if position not in dropped]
    if model.calls and (model.has_fixed_plan or any(kept[0] < position < kept[-1] for position in dropped)):
        raise InputError("its plan may use a port's bytes for other tensors", "give --integer-ports with its source")
    main.operators = [main.operators[position] for position in kept]
    main.inputs, main.outputs = (
        [swaps.get(each, each) for each in indices(side)] for side in (main.inputs, main.outputs)
    )
    for entry in signature_ports(editor.model, 0):
        entry.tensorIndex = swaps.get(entry.tensorIndex, entry.tensorIndex)
    for port, integers in swaps.items():
        main.tensors[integers].name = main.tensors[port].name
    editor.drop_unused(set(swaps))
    result = editor.result()
    result.is_from_onnx, result.condition = model.is_from_onnx, model.condition
    return result
