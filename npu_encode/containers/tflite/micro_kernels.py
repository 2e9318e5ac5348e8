"""Which built-in operators TFLite Micro has a kernel for, and which kernels ask its planner for scratch buffers.

The kernels are those of `micro_mutable_op_resolver.h` at commit 90b983c of tensorflow/tflite-micro.
"""

from typing import Any

from npu_encode.containers.tflite.schema import indices, operator_kind, schema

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
