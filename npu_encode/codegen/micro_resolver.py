"""What firmware must register with TFLite Micro's `MicroMutableOpResolver`, and what TFLite Micro lacks.

The methods are those of `micro_mutable_op_resolver.h` at commit 90b983c of tensorflow/tflite-micro.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from npu_encode.codegen.c_names import comment_text
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.micro_kernels import BUILT_IN_KERNELS, WITHOUT_UINT8
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import indices, operator_kind, schema

_BUILT_IN = {kind: kind.title().replace("_", "") for kind in BUILT_IN_KERNELS} | {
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
    for subgraph, _, operator in container.operators():
        kind, code = operator_kind(container.model, operator), container.model.operatorCodes[operator.opcodeIndex]
        is_custom = max(code.builtinCode, code.deprecatedBuiltinCode) == schema.BuiltinOperator.CUSTOM
        if method := (_CUSTOM if is_custom else _BUILT_IN).get(kind):
            calls.append(f"Add{method}()")
            if kind in WITHOUT_UINT8 and _writes_uint8(container.model.subgraphs[subgraph], operator):
                missing.append(f"{kind} on uint8")
        else:
            missing.append(kind)
            calls += [f"AddCustom({kind!r}, ...)"] * is_custom
    return ResolverNeeds(tuple(dict.fromkeys(calls)), tuple(dict.fromkeys(missing)))


def resolver_macros(prefix: str, models: list[TfliteModel]) -> Iterator[str]:
    calls = list(dict.fromkeys(call for model in models for call in resolver_needs(model).calls))
    yield f"/* For a tflite::MicroMutableOpResolver<{prefix}_OPERATORS>. */"
    yield from (f"/* Add yourself: {comment_text(call)} */" for call in calls if call.startswith("AddCustom"))
    yield f"#define {prefix}_OPERATORS {len(calls)}"
    yield f"#define {prefix}_ADD_OPERATORS(resolver) do {{ \\"
    yield from (f"    (resolver).{call}; \\" for call in calls if not call.startswith("AddCustom"))
    yield "  } while (0)"


def _writes_uint8(graph: Any, operator: Any) -> bool:
    return any(graph.tensors[tensor].type == schema.TensorType.UINT8 for tensor in indices(operator.outputs))
