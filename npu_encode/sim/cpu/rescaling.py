"""Operators whose factor is worked out in single precision. Today's LiteRT uses double."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npu_encode.containers.tflite.schema import indices, tensor_info
from npu_encode.sim.cpu.quantised import ACTIVATIONS, finished, fused_activation, is_quantised, product, scaled

KINDS = ("MUL", "BATCH_MATMUL", "ABS", "LEAKY_RELU", "RELU", "RELU6", "RELU_N1_TO_1")


class Rescaling:
    @staticmethod
    def accepts(tensors: list[Any], operator: Any) -> bool:
        used = indices(operator.inputs) + indices(operator.outputs)
        is_plain = fused_activation(operator) is not None and getattr(operator.builtinOptions, "alpha", 0) >= 0
        return is_plain and all(is_quantised(tensors[tensor]) for tensor in used)

    def __init__(self, kind: str, tensors: list[Any], operator: Any) -> None:
        self.inputs, self._output = indices(operator.inputs), int(operator.outputs[0])
        self._kind, self._options = kind, operator.builtinOptions
        self._infos, self._y = [tensor_info(tensors[t]) for t in self.inputs], tensor_info(tensors[self._output])
        self._activation = kind if kind in ACTIVATIONS else str(fused_activation(operator))

    def __call__(self, values: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        x, *others = (values[t].astype(np.int64) - i.zero_point for t, i in zip(self.inputs, self._infos, strict=True))
        scale, output_scale = np.prod([info.scale for info in self._infos], dtype=np.float32), np.float32(self._y.scale)
        if self._kind == "BATCH_MATMUL":
            flips = getattr(self._options, "adjX", False), getattr(self._options, "adjY", False)
            sums = product(
                *(side.swapaxes(-1, -2) if flip else side for side, flip in zip((x, *others), flips, strict=True))
            )
            result = scaled(sums, float(scale) / self._y.scale, is_wide=self._y.dtype.itemsize == 2)
        elif self._kind == "LEAKY_RELU":
            slope = scale * np.float32(getattr(self._options, "alpha", 0)) / output_scale
            result = np.where(x < 0, scaled(x, slope), scaled(x, scale / output_scale))
        elif self._kind == "ABS" and self._y.dtype == np.int16:  # TFLite Micro differs from LiteRT 1.2.0 here
            result = scaled(np.abs(x), float(scale) / self._y.scale)
        else:
            result = scaled(x * others[0] if others else np.abs(x) if self._kind == "ABS" else x, scale / output_scale)
        return {self._output: np.asarray(finished(result, self._y, self._activation))}
