"""Steers a source model around a fault of Vela 5: layers that share weights and scales all get the first one's bias.

Vela recognises equal weights by a hash of their buffer, and then never compares the biases. A few bytes after
the end of a tensor's data change that hash, and nothing else.
"""

import copy
from collections import defaultdict
from typing import Any

import numpy as np

from npu_encode.formats.tflite import TfliteModel
from npu_encode.formats.tflite_builder import pack_model
from npu_encode.formats.tflite_schema import indices, operator_kind, schema, tensor_info, text
from npu_encode.npu.memory import ALIGNMENT

# The positions among an operator's inputs of each (input, weights, bias) that becomes a convolution.
_LSTM_PRODUCTS = [(0, 1 + gate, 12 + gate) for gate in range(4)] + [(18, 5 + gate, None) for gate in range(4)]
_PRODUCTS: dict[str, list[Any]] = {
    **{kind: [(0, 1, 2)] for kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")},
    "TRANSPOSE_CONV": [(2, 1, 3)],
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _LSTM_PRODUCTS,
}


def separate_shared_weights(source: TfliteModel) -> tuple[bytes, list[str]]:
    """The model for Vela, and the outputs of the layers that would have got a wrong bias."""
    model = schema.ModelT.InitFromPackedBuf(source.data, 0)
    contents = [source.buffer_content(index) for index in range(len(model.buffers))]
    # For each content of weights: each layer's factors, bias, and the number of the copy that it reads.
    layers: dict[bytes, list[tuple[np.ndarray, bytes, int]]] = defaultdict(list)
    endangered = []
    for subgraph in model.subgraphs:
        for operator in subgraph.operators or ():
            operands = indices(operator.inputs)
            for positions in _PRODUCTS.get(operator_kind(model, operator), ()):
                x, weights, bias = (_tensor_at(subgraph, operands, position) for position in positions)
                if not (x and weights and weights.quantization and (content := contents[weights.buffer])):
                    continue
                y = subgraph.tensors[indices(operator.outputs)[0]] if len(indices(operator.outputs)) else x
                factors, biases = _factors(x, weights, y), contents[bias.buffer].rstrip(b"\0") if bias else b""
                taken = {
                    number
                    for known, other, number in layers[content]
                    if other != biases and _may_collide(known, factors)
                }
                number = min(set(range(len(taken) + 1)) - taken)
                layers[content].append((factors, biases, number))
                if number:
                    subgraph.tensors.append(copy.copy(weights))
                    subgraph.tensors[-1].buffer = len(contents)
                    contents.append(content + number.to_bytes(ALIGNMENT, "little"))
                    operands[positions[1]] = len(subgraph.tensors) - 1
                    endangered.append(text(y.name))
            operator.inputs = operands
    return (pack_model(model, contents), list(dict.fromkeys(endangered))) if endangered else (source.data, [])


def _tensor_at(subgraph: Any, operands: list[int], position: int | None) -> Any:
    is_given = position is not None and position < len(operands) and operands[position] >= 0
    return subgraph.tensors[operands[position]] if is_given and position is not None else None


def _factors(x: Any, weights: Any, y: Any) -> np.ndarray:
    scales = np.asarray([0] if weights.quantization.scale is None else weights.quantization.scale, np.float64)
    return scales * tensor_info(x).scale / (tensor_info(y).scale or 1)


def _may_collide(first: np.ndarray, second: np.ndarray) -> bool:
    """Vela compares integer multipliers, of only 15 bits for int16, and may cut a layer into slices of channels."""
    count = min(len(first), len(second))
    return bool(np.isclose(first[:count], second[:count], rtol=2**-13, atol=0).any())
