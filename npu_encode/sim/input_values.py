"""Users' inputs, checked against what the model takes, and seeded inputs where they give none."""

import os
from collections.abc import Iterator, Sequence
from itertools import dropwhile

import numpy as np

from npu_encode.containers.npy import read_npy
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError, located
from npu_encode.files import FilePath, read_file

TensorSource = np.ndarray | FilePath


def _significant(shape: tuple[int, ...]) -> list[int]:
    return list(dropwhile(lambda size: size == 1, shape))


def fitted(value: np.ndarray, info: TensorInfo) -> np.ndarray:
    """Floats for a quantised tensor are quantised. Leading axes of length 1 do not matter."""
    value = np.asarray(value)
    expected = f"input {info.name!r} takes {info}" + (", or floats to quantise" if info.scale else "")
    if _significant(info.shape) != _significant(value.shape):
        raise InputError(f"{expected}, but the shape given is {list(value.shape)}")
    if value.dtype.kind == "f" and info.scale and info.dtype.kind in "iu":
        if np.isnan(value).any():
            raise InputError(f"input {info.name!r} holds NaN, which cannot be quantised", "replace it")
        with np.errstate(over="ignore"):
            steps = (value.astype(np.float32) / np.float32(info.scale)).astype(np.float64)
        limits = np.iinfo(info.dtype)
        value = np.clip(np.copysign(np.floor(np.abs(steps) + 0.5), steps) + info.zero_point, limits.min, limits.max)
    elif value.dtype.newbyteorder("=") != info.dtype and not value.dtype.kind == info.dtype.kind == "f":
        raise InputError(f"{expected}, but the type given is {value.dtype}")
    return value.astype(info.dtype).reshape(info.shape)


def load_input(source: TensorSource, info: TensorInfo) -> np.ndarray:
    """An array, a `.npy` file, or a file of raw little-endian elements. Files are told apart by content."""
    if not isinstance(source, str | os.PathLike):
        return fitted(source, info)
    data = read_file(source)
    with located(os.fspath(source)):
        if data.startswith(np.lib.format.MAGIC_PREFIX):
            return fitted(read_npy(data), info)
        if len(data) != info.size_bytes:
            raise InputError(f"input {info.name!r} takes {info}, which is {info.size_bytes} raw bytes, not {len(data)}")
    return np.frombuffer(data, info.dtype).reshape(info.shape)


def _limits(info: TensorInfo) -> tuple[float, float]:
    if info.dtype.kind == "f":
        return -1.0, 1.0
    if info.dtype.kind == "b" or (info.dtype.itemsize > 2 and not info.scale):
        return 0, 1  # a plain wide integer is most likely an index or a count
    return np.iinfo(info.dtype).min, np.iinfo(info.dtype).max


def random_inputs(infos: Sequence[TensorInfo], random: np.random.Generator) -> list[np.ndarray]:
    def one(info: TensorInfo) -> np.ndarray:
        low, high = _limits(info)
        if info.dtype.kind == "f":
            return random.uniform(low, high, info.shape).astype(info.dtype)
        return random.integers(int(low), int(high), info.shape, endpoint=True).astype(info.dtype)

    return [one(info) for info in infos]


def seeded(seed: int) -> np.random.Generator:
    if seed < 0:
        raise InputError(f"the seed is {seed}", "give one that is not negative")
    return np.random.default_rng(seed)


def trial_inputs(infos: Sequence[TensorInfo], runs: int, seed: int) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Random inputs, then extreme ones, each with a description."""
    random = seeded(seed)
    for number in range(runs):
        yield f"random input {number} of seed {seed}", random_inputs(infos, random)
    for end, name in enumerate(("lowest", "highest")):
        yield f"the {name} input", [np.full(info.shape, _limits(info)[end], info.dtype) for info in infos]
    yield "a mix of lowest and highest inputs", [np.asarray(random.choice(_limits(i), i.shape), i.dtype) for i in infos]
