"""The builder's tensors: strided, quantised views of buffers."""

import math
from dataclasses import dataclass

import numpy as np

from npu_encode.arguments import checked
from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.memory import Address, Buffer

Index = int | slice
_MOST_AXES = 64  # as in NumPy


def dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@checked
@dataclass(frozen=True)
class Tensor:
    """Indexing and `reshape` give other views of the same memory, as in NumPy.

    The last three axes are a feature map's height, width and depth. A call is repeated along any before them.
    """

    address: Address
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # elements
    scale: float = 1.0
    zero_point: int = 0

    _advice = "; it is no tensor of this builder, so make one with parameter, allocate or constant"

    def __post_init__(self) -> None:
        if len(self.shape) != len(self.strides):
            raise InputError(f"a tensor of shape {self.shape} has the strides {self.strides}", "give one for each axis")

    @staticmethod
    def of(buffer: Buffer) -> "Tensor":
        return Tensor(Address(buffer, 0), buffer.shape, dense_strides(buffer.shape))

    @property
    def name(self) -> str:
        return self.address.buffer.name

    @property
    def dtype(self) -> str:
        return self.address.buffer.dtype

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.address.buffer.element_bytes

    def quantised(self, scale: float, zero_point: int = 0) -> "Tensor":
        """The same integers, standing for `scale * (integer - zero_point)`."""
        limits, single = np.iinfo(self.dtype), np.finfo(np.float32)
        if not float(single.tiny) <= scale <= float(single.max):
            raise InputError(f"{self.name!r}: the scale must be a positive number, not {scale!r}")
        if not limits.min <= zero_point <= limits.max:
            raise InputError(f"{self.name!r}: the zero point must be an integer of {self.dtype}, not {zero_point!r}")
        if zero_point and self.dtype == "int32":
            raise InputError(f"{self.name!r}: the NPU ignores the zero point of int32", "make it 0")
        return self._changed(scale=float(np.float32(scale)), zero_point=int(zero_point))  # a model stores float32

    def __getitem__(self, key: Index | tuple[Index, ...]) -> "Tensor":
        indices = key if isinstance(key, tuple) else (key,)
        if len(indices) > len(self.shape):
            raise InputError(
                f"{self.name!r} has shape {self.shape}", "index it with an integer or a slice for each axis"
            )
        whole = (slice(None),) * (len(self.shape) - len(indices))
        offset, shape, strides = 0, [], []
        for index, size, stride in zip(indices + whole, self.shape, self.strides, strict=True):
            if isinstance(index, slice):
                taken = range(size)[index]
                shape.append(len(taken))
                strides.append(stride * taken.step)
            else:
                taken = range(size)[index:][:1] if index >= -size else range(0)
            if not taken:
                raise InputError(f"{self.name!r}: the index {index} selects nothing from an axis of length {size}")
            offset += taken[0] * stride
        address = self.address.plus(offset * self.address.buffer.element_bytes)
        return self._changed(address=address, shape=tuple(shape), strides=tuple(strides))

    def reshape(self, *shape: int) -> "Tensor":
        self.require_dense("reshaped")
        if math.prod(shape) != math.prod(self.shape) or min(shape, default=1) < 1:
            raise InputError(f"{self.name!r} has shape {self.shape}, which cannot become {shape}")
        return self._changed(shape=shape, strides=dense_strides(shape))

    def require_dense(self, purpose: str) -> None:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        if any(size > 1 and stride != dense for size, stride, dense in pairs):
            raise InputError(f"this view of {self.name!r} has gaps, so it cannot be {purpose}", "use an identity first")

    def with_rank(self, rank: int) -> "Tensor":
        """With axes of length 1 in front, up to `rank`."""
        if rank > _MOST_AXES:
            raise InputError(f"{self.name!r} cannot have {rank} axes", f"give at most {_MOST_AXES}")
        missing = max(rank - len(self.shape), 0)
        outermost = abs(self.shape[0] * self.strides[0]) if self.shape else 1
        return self._changed(shape=(1,) * missing + self.shape, strides=(outermost,) * missing + self.strides)

    def feature_map(self) -> ops.FeatureMap:
        if len(self.shape) != 3:
            raise InputError(
                f"{self.name!r} has shape {self.shape}, but a feature map has three axes", "index it first"
            )
        (height, width, depth), size = self.shape, self.address.buffer.element_bytes
        if depth > 1 and self.strides[2] != 1:
            raise InputError(
                f"the NPU needs the channels of {self.name!r} side by side",
                "reshape it so that a step in the last axis becomes an index in a new one",
            )
        strides = self.strides[0] * size, self.strides[1] * size, size
        one_tile, tiles = (height, height, width), (self.address, None, None, None)
        return ops.FeatureMap(
            self.dtype, height, width, depth, *one_tile, ops.Layout.NHWC, *strides, self.zero_point, self.scale, tiles
        )

    def _changed(self, **fields: object) -> "Tensor":
        """Does what `dataclasses.replace` does, but skips the constructor's checks: each stripe makes many views."""
        view = object.__new__(Tensor)
        vars(view).update(vars(self), **fields)
        return view
