"""What firmware must register with TFLite Micro's `MicroMutableOpResolver`, and what TFLite Micro lacks.

The methods are those of `micro_mutable_op_resolver.h` at commit 90b983c of tensorflow/tflite-micro.
"""

from typing import NamedTuple

from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import operator_kind, schema

# The built-in operators whose method is their name in camel case.
_REGULAR = """ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_ARGS
    BROADCAST_TO CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE DIV
    DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED
    GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH IF L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG
    NOT_EQUAL PACK PAD PRELU QUANTIZE READ_VARIABLE REDUCE_ALL REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF TANH TRANSPOSE
    TRANSPOSE_CONV UNPACK VAR_HANDLE WHILE ZEROS_LIKE""".split()
_BUILT_IN = {kind: kind.title().replace("_", "") for kind in _REGULAR} | {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}
_SIGNAL = """Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction FilterBankSquareRoot
    Framer Irfft OverlapAdd PCAN Rfft Stacker Window""".split()
_CUSTOM = {f"Signal{name}": name for name in _SIGNAL} | {
    "ethos-u": "EthosU",
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "TFLM_DECODE": "Decode",
}


class ResolverNeeds(NamedTuple):
    calls: tuple[str, ...] = ()
    missing_kernels: tuple[str, ...] = ()  # a custom one is among the calls too, since the firmware can bring its own


def resolver_needs(container: Container) -> ResolverNeeds:
    """Lists the resolver's calls for a model, and its operators for which TFLite Micro has no kernel."""
    if not isinstance(container, TfliteModel):
        return ResolverNeeds()
    calls, missing = [], []
    for _, _, operator in container.operators():
        kind, code = operator_kind(container.model, operator), container.model.operatorCodes[operator.opcodeIndex]
        is_custom = max(code.builtinCode, code.deprecatedBuiltinCode) == schema.BuiltinOperator.CUSTOM
        if method := (_CUSTOM if is_custom else _BUILT_IN).get(kind):
            calls.append(f"Add{method}()")
        else:
            missing.append(kind)
            calls += [f"AddCustom({kind!r}, ...)"] * is_custom
    return ResolverNeeds(tuple(dict.fromkeys(calls)), tuple(dict.fromkeys(missing)))
