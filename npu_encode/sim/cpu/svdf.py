"""The integer SVDF as TFLite Micro computes it. LiteRT takes an int8 state for int16, and writes beyond it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npu_encode.containers.tflite.schema import indices, schema, tensor_info
from npu_encode.sim.cpu.quantised import finished, product, scaled

_BIAS = 3  # its position among the operator's inputs


class Svdf:
    @staticmethod
    def accepts(tensors: list[Any], operator: Any) -> bool:
        operands = indices(operator.inputs)
        return len(operands) == 5 and tensors[operands[0]].type == schema.TensorType.INT8

    def __init__(self, _kind: str, tensors: list[Any], operator: Any) -> None:
        self._operands, self._output = indices(operator.inputs), int(operator.outputs[0])
        self._bias = self._operands.pop(_BIAS)
        self.inputs = [tensor for tensor in indices(operator.inputs) if tensor >= 0]
        self._infos = [tensor_info(tensors[tensor]) for tensor in (*self._operands, self._output)]
        self._rank = operator.builtinOptions.rank
        _, _, time, state, _ = self._infos
        if state.dtype != time.dtype or state.dtype.name not in ("int8", "int16") or self._rank < 1:
            raise ValueError("it needs a rank, and a state and time weights that are both int8 or both int16")
        if not all(info.scale > 0 for info in self._infos):
            raise ValueError("a tensor has no scale")

    def __call__(self, values: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        x, feature_weights, time_weights, state = (values[tensor].astype(np.int64) for tensor in self._operands)
        x_info, feature_info, time_info, state_info, y_info = self._infos
        limits = np.iinfo(state_info.dtype)
        features = scaled(
            product(x - x_info.zero_point, feature_weights.T),
            np.float32(x_info.scale) * np.float32(feature_info.scale) / np.float32(state_info.scale),
        )
        # The zero point is added after the clamp, so the sum can wrap.
        newest = (features.clip(limits.min, limits.max) + state_info.zero_point).astype(state_info.dtype)
        history = np.concatenate([state.reshape(len(x), *time_weights.shape)[..., 1:], newest[..., None]], axis=2)
        sums = (
            ((history - state_info.zero_point) * time_weights).sum(axis=2).reshape(len(x), -1, self._rank).sum(axis=2)
        )
        result = scaled(
            (sums + (values[self._bias] if self._bias >= 0 else 0)).astype(np.int32),
            np.float32(state_info.scale) * np.float32(time_info.scale) / np.float32(y_info.scale),
        )
        # TFLite Micro applies no activation here, whatever the options say.
        return {
            self._output: finished(result, y_info),
            self._operands[-1]: history.astype(state_info.dtype).reshape(state.shape),
        }
