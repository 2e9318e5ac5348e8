"""SQUARED_DIFFERENCE as TFLite Micro computes it. LiteRT has it for int8 only."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npu_encode.containers.tflite.schema import indices, tensor_info
from npu_encode.sim.cpu.quantised import finished, is_quantised, scaled

_HEADROOM_BITS = {1: 7, 2: 0}  # by the bytes of an element


class SquaredDifference:
    @staticmethod
    def accepts(tensors: list[Any], operator: Any) -> bool:
        used = indices(operator.inputs) + indices(operator.outputs)
        return len(used) == 3 and all(is_quantised(tensors[tensor]) for tensor in used)

    def __init__(self, _kind: str, tensors: list[Any], operator: Any) -> None:
        self.inputs, self._output = indices(operator.inputs), int(operator.outputs[0])
        self._infos, self._y = [tensor_info(tensors[t]) for t in self.inputs], tensor_info(tensors[self._output])

    def __call__(self, values: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        headroom, common = _HEADROOM_BITS[self._y.dtype.itemsize], 2 * max(info.scale for info in self._infos)
        a, b = (
            scaled(values[tensor].astype(np.int64) - info.zero_point << headroom, info.scale / common)
            for tensor, info in zip(self.inputs, self._infos, strict=True)
        )
        squares = scaled(np.asarray((a - b) ** 2), common**2 / (4**headroom * self._y.scale))
        return {self._output: np.asarray(finished(squares, self._y))}
