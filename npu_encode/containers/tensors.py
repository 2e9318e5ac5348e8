"""A model's inputs and outputs, whatever its container."""

import math
from typing import NamedTuple

import numpy as np


class Signature(NamedTuple):
    """Names for a model's inputs and outputs, each with its position among them."""

    inputs: dict[str, int]
    outputs: dict[str, int]


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    scale: float = 0.0  # 0 if the tensor is not quantised
    zero_point: int = 0

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"
