"""Which built-in operators TFLite Micro has a kernel for, and what each kernel takes of the arena.

The kernels are those of `micro_mutable_op_resolver.h` at commit 90b983c of tensorflow/tflite-micro.
"""

from typing import Any

from npu_encode.containers.tflite.schema import NPU_OPERATOR, indices, operator_kind, schema

# The reference kernel or CMSIS-NN's asks for scratch.
_WITH_SCRATCH = """ADD_N BATCH_MATMUL MEAN MIRROR_PAD REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM SVDF TRANSPOSE_CONV
    UNIDIRECTIONAL_SEQUENCE_LSTM""".split()
_WITH_SCRATCH_FOR_INTEGERS = "AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED".split()
_WITHOUT_SCRATCH = """ABS ADD ARG_MAX ARG_MIN ASSIGN_VARIABLE BATCH_TO_SPACE_ND BROADCAST_ARGS BROADCAST_TO CALL_ONCE
    CAST CEIL CONCATENATION COS CUMSUM DEPTH_TO_SPACE DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP
    EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH IF L2_NORMALIZATION
    L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM
    MAX_POOL_2D MINIMUM MUL NEG NOT_EQUAL PACK PAD PADV2 PRELU QUANTIZE READ_VARIABLE RELU RELU6 RESHAPE RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH
    SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB TANH TRANSPOSE UNPACK VAR_HANDLE WHILE
    ZEROS_LIKE""".split()
BUILT_IN_KERNELS = frozenset(_WITH_SCRATCH + _WITH_SCRATCH_FOR_INTEGERS + _WITHOUT_SCRATCH)
# Their kernels refuse uint8 when the model is loaded or run.
WITHOUT_UINT8 = """ADD AVERAGE_POOL_2D CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED HARD_SWISH LEAKY_RELU LOGISTIC
    MAX_POOL_2D MEAN MUL PRELU RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SOFTMAX SUB SUM TANH TRANSPOSE_CONV""".split()

# The most bytes of an operator's options and its kernel's data, alignment included. They were measured with the
# reference kernels on a 64-bit host, where no record is smaller, but for the NPU's and for control flow.
_KINDS_BY_RECORD_BYTES = {
    16: """ARG_MAX ARG_MIN CAST FLOOR_DIV L2_NORMALIZATION MAXIMUM MINIMUM RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
        REVERSE_V2 SHAPE SIN SQRT SQUARE TRANSPOSE UNPACK ethos-u""",
    32: "CALL_ONCE DEPTH_TO_SPACE GATHER_ND HARD_SWISH IF LOGISTIC PACK SPACE_TO_DEPTH SPLIT SPLIT_V TANH WHILE",
    48: "ABS DEQUANTIZE DIV GATHER LEAKY_RELU PRELU QUANTIZE RESHAPE",
    64: "MUL SVDF",
    80: "PAD PADV2 SUB",
    96: "ADD MAX_POOL_2D",
    112: "CONCATENATION SOFTMAX",
    128: "SQUARED_DIFFERENCE STRIDED_SLICE",
}
_RECORD_BYTES = {kind: size for size, kinds in _KINDS_BY_RECORD_BYTES.items() for kind in kinds.split()}
_SOFTMAX_TABLE_BYTES = 2 * 1040  # for int16
_BASE_BYTES = (8, 4)  # the NPU's kernel lists the address and the size of each base


def record_bytes(model: Any, graph: Any, operator: Any) -> int | None:
    """Returns what the operator's kernel keeps for good, or None if its needs depend on the firmware or are unknown."""
    kind = operator_kind(model, operator)
    if kind == "SOFTMAX" and graph.tensors[operator.inputs[0]].type == schema.TensorType.INT16:
        return _RECORD_BYTES[kind] + _SOFTMAX_TABLE_BYTES
    return _RECORD_BYTES.get(kind)


def scratch_requests(model: Any, graph: Any, operator: Any) -> list[int]:
    """Returns the bytes of each scratch buffer that the operator's kernel is known to ask for."""
    kind, inputs, outputs = operator_kind(model, operator), indices(operator.inputs), indices(operator.outputs)
    if kind == NPU_OPERATOR:
        return [size * (len(inputs) + len(outputs)) for size in _BASE_BYTES]
    if kind == "SVDF" and len(inputs) > 1 and outputs:
        shapes = (indices(graph.tensors[tensor].shape) for tensor in (outputs[0], inputs[1]))
        match tuple(shapes):
            case [batches, units], [filters, _]:
                return [4 * batches * filters, 4 * batches * units]
    return []


def least_scratch_bytes(model: Any, graph: Any, operator: Any) -> int:
    """Returns the smallest scratch buffer that the operator's kernel may ask for, or 0 if it asks for none.

    A custom kernel, the NPU's among them, and one that the firmware must bring may ask for any size.
    """
    kind = operator_kind(model, operator)
    if kind in _WITHOUT_SCRATCH:
        return 0
    inputs = [graph.tensors[tensor] for tensor in indices(operator.inputs) if tensor >= 0]
    if kind in _WITH_SCRATCH_FOR_INTEGERS and inputs and inputs[0].type == schema.TensorType.FLOAT32:
        return 0
    if kind == "SVDF" and (outputs := indices(operator.outputs)):
        # It takes a word for each batch and filter, and one for each batch and unit, which is the output's shape.
        shape = indices(graph.tensors[outputs[0]].shape)
        if len(shape) == 2:
            return max(4 * shape[0] * shape[1], 1)
    return 1
