"""FULLY_CONNECTED rounds twice. Since 1.3.0 LiteRT rounds once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npu_encode.containers.tflite.schema import indices, schema, tensor_info
from npu_encode.sim.cpu.quantised import finished, fused_activation, is_quantised, product, scaled, sum_factors


class FullyConnected:
    @staticmethod
    def accepts(tensors: list[Any], operator: Any) -> bool:
        used = indices(operator.inputs)[:2] + indices(operator.outputs)
        return (
            len(used) == 3
            and all(is_quantised(tensors[tensor]) for tensor in used)
            and len(indices(tensors[used[1]].shape)) == 2
            and not getattr(operator.builtinOptions, "weightsFormat", 0)
            and fused_activation(operator) is not None
        )

    def __init__(self, _kind: str, tensors: list[Any], operator: Any) -> None:
        self.inputs = [tensor for tensor in indices(operator.inputs) if tensor >= 0]
        self._output, self._activation = int(operator.outputs[0]), str(fused_activation(operator))
        self._x, self._weights, self._y = (tensor_info(tensors[t]) for t in (*self.inputs[:2], self._output))
        self._keeps_rank = getattr(operator.builtinOptions, "keepNumDims", False)
        self._factors = sum_factors(self._x, tensors[self.inputs[1]].quantization.scale, self._y, is_dense=True)
        bias_types = [tensors[t].type for t in self.inputs[2:]] or [
            getattr(operator.builtinOptions, "quantizedBiasType", 0)
        ]
        self._is_wide = self._x.dtype.itemsize == 2 and bias_types[0] != schema.TensorType.INT32

    def __call__(self, values: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        x, weights, *bias = (values[tensor].astype(np.int64) for tensor in self.inputs)
        sums = product(x.reshape(-1, weights.shape[1]) - self._x.zero_point, weights.T - self._weights.zero_point)
        result = finished(scaled(sums + sum(bias), self._factors, self._is_wide), self._y, self._activation)
        return {self._output: result.reshape(*x.shape[:-1], -1) if self._keeps_rank else result}
