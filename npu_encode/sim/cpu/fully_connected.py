"""FULLY_CONNECTED as LiteRT computed it up to 1.2.0, and as Vela lowers it. Later releases round only once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npu_encode.formats.tflite_schema import indices, schema, tensor_dtype, tensor_info
from npu_encode.npu.operations import Rounding
from npu_encode.sim.arithmetic import quantise_multiplier, rescale

_ACTIVATION_BOUNDS = {0: (None, None), 1: (0.0, None), 2: (-1.0, 1.0), 3: (0.0, 6.0)}  # NONE, RELU, RELU_N1_TO_1, RELU6
_NARROW = (schema.TensorType.INT8, schema.TensorType.UINT8)


def scaled_product(
    rows: np.ndarray, weights: np.ndarray, bias: np.ndarray | None, factors: Any, is_wide: bool
) -> np.ndarray:
    """`(rows @ weights.T + bias) * factors`. With 64-bit sums TFLite cuts its multipliers to 16 bits."""
    sums = (rows.astype(np.float64) @ weights.astype(np.float64).T).astype(np.int64) + (0 if bias is None else bias)
    multipliers, shifts = np.array([quantise_multiplier(float(factor)) for factor in np.ravel(factors)]).T
    if is_wide:
        return rescale(sums, np.minimum(multipliers + 0x8000 >> 16, 0x7FFF), shifts - 16, Rounding.NATURAL)
    return rescale(sums, multipliers, shifts, Rounding.TFL)


class FullyConnected:
    @staticmethod
    def accepts(tensors: list[Any], operator: Any) -> bool:
        options, operands = operator.builtinOptions or schema.FullyConnectedOptionsT(), indices(operator.inputs)
        if len(operands) < 2 or len(indices(operator.outputs)) != 1:
            return False
        x, weights, y = tensors[operands[0]], tensors[operands[1]], tensors[operator.outputs[0]]
        return (
            {x.type, y.type} <= {*_NARROW, schema.TensorType.INT16}
            and weights.type in _NARROW
            and len(indices(weights.shape)) == 2
            and not weights.sparsity
            and not options.weightsFormat
            and options.fusedActivationFunction in _ACTIVATION_BOUNDS
            and all(tensor_info(tensor).scale > 0 for tensor in (x, weights, y))
        )

    def __init__(self, tensors: list[Any], operator: Any) -> None:
        self.inputs = [tensor for tensor in indices(operator.inputs) if tensor >= 0]
        self._output = int(operator.outputs[0])
        self._x, self._weights, self._y = (tensor_info(tensors[t]) for t in (*self.inputs[:2], self._output))
        options = operator.builtinOptions or schema.FullyConnectedOptionsT()
        self._keeps_rank = options.keepNumDims
        scales = np.asarray(tensors[self.inputs[1]].quantization.scale, np.float32)
        # One scale for the tensor is multiplied in single precision, a scale for each channel in double.
        products = np.float32(self._x.scale) * scales if len(scales) == 1 else self._x.scale * scales.astype(np.float64)
        self._factors = products.astype(np.float64) / self._y.scale
        self._is_wide = self._x.dtype.itemsize == 2 and any(
            tensor_dtype(tensors[t]).itemsize == 8 for t in self.inputs[2:]
        )
        limits = np.iinfo(self._y.dtype)
        self._low, self._high = (
            limit if bound is None else np.clip(self._quantised(bound), limits.min, limits.max)
            for bound, limit in zip(
                _ACTIVATION_BOUNDS[options.fusedActivationFunction], (limits.min, limits.max), strict=True
            )
        )

    def _quantised(self, bound: float) -> int:
        steps = float(np.float32(bound) / np.float32(self._y.scale))
        return self._y.zero_point + int(np.copysign(np.floor(abs(steps) + 0.5), steps))

    def __call__(self, values: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        x, weights, *bias = (values[tensor].astype(np.int64) for tensor in self.inputs)
        rows = x.reshape(-1, weights.shape[1]) - self._x.zero_point
        result = scaled_product(
            rows, weights - self._weights.zero_point, bias[0] if bias else None, self._factors, self._is_wide
        )
        result = np.clip(result + self._y.zero_point, self._low, self._high).astype(self._y.dtype)
        return {self._output: result.reshape(*x.shape[:-1], -1) if self._keeps_rank else result}
