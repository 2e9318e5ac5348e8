"""What firmware must register with TFLite Micro's `MicroMutableOpResolver`."""

from npu_encode.formats.container import Container
from npu_encode.formats.tflite import TfliteModel
from npu_encode.formats.tflite_schema import operator_kind, schema

# The methods whose names do not follow from the operator's.
_IRREGULAR = {
    "ethos-u": "EthosU",
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
}


def resolver_calls(container: Container) -> list[str]:
    if not isinstance(container, TfliteModel):
        return []
    kinds = dict.fromkeys(operator_kind(container.model, operator) for _, _, operator in container.operators())
    return [
        f"Add{_IRREGULAR.get(kind) or kind.title().replace('_', '')}()"
        if kind in _IRREGULAR or (kind.isupper() and hasattr(schema.BuiltinOperator, kind))
        else f"AddCustom({kind!r}, ...)"
        for kind in kinds
    ]
