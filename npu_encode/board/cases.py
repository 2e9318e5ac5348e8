"""A case of the kit is one compiled file, with the checksums that its outputs must have on the kit's inputs."""

import zlib
from collections.abc import Iterator
from enum import Enum, IntEnum
from typing import NamedTuple

import numpy as np

from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError
from npu_encode.sim.runner import complete, runner_for
from npu_encode.sim.simulator import Simulator

# These are as in kit/npu_kit.c.
_RUN_LENGTHS = (1, 5, 47, 251)
_MULTIPLIER, _INCREMENT = 1664525, 1013904223


class Values(IntEnum):
    ANY_BYTES = 0
    FLOATS = 1
    ZERO_OR_ONE = 2


class Purpose(Enum):
    MODEL = "model"
    SPEED = "speed"  # a probe that, like a model, comes in two builds
    MEMORY = "memory"
    SEARCH = "search"  # a probe of something that only `--encoder search` writes


class Build(Enum):
    VELA = "vela"
    INPUT = "input"
    OURS = "ours"


class Case(NamedTuple):
    name: str
    purpose: Purpose
    build: Build
    model: TfliteModel
    cycles: int  # modelled
    checksums: tuple[int, ...]  # of each inference's outputs


def case_of(name: str, purpose: Purpose, build: Build, model: TfliteModel, cycles: int) -> Case:
    runner, simulator, checksums = runner_for(model), Simulator(), []
    for inputs in seeded_inputs(model.inputs):
        [outputs] = complete([runner.infer(inputs)], simulator)
        checksums.append(zlib.crc32(b"".join(each.tobytes() for each in outputs)))
    return Case(name, purpose, build, model, cycles, tuple(checksums))


def values_for(info: TensorInfo) -> Values:
    if info.dtype == "float32":
        return Values.FLOATS
    if info.dtype.kind not in "biu":
        raise InputError(f"the kit makes no inputs like {info.name!r}, which is {info}", "export it with integer ports")
    # A wide integer is most likely an index or a count.
    return Values.ZERO_OR_ONE if info.dtype.kind == "b" or info.dtype.itemsize > 2 else Values.ANY_BYTES


def seeded_inputs(infos: list[TensorInfo]) -> Iterator[list[np.ndarray]]:
    """Yields each inference's inputs, as the kit makes them on the board."""
    state = 1
    for run_length in _RUN_LENGTHS:
        inputs = []
        for info in infos:
            count = info.size_bytes // info.dtype.itemsize
            states = _states_from(state, -(-count // run_length))
            state, elements = int(states[-1]), _elements(states[1:] >> 16, info)
            inputs.append(np.repeat(elements, run_length)[:count].reshape(info.shape))
        yield inputs


def _states_from(state: int, count: int) -> np.ndarray:
    """Returns a state of the linear congruential generator, and so many that follow it."""
    powers = np.cumprod(np.append(1, np.full(count, _MULTIPLIER)), dtype=np.uint32)
    sums = np.cumsum(np.append(0, powers[:-1]), dtype=np.uint32)
    return powers * np.uint32(state) + sums * np.uint32(_INCREMENT)


def _elements(drawn: np.ndarray, info: TensorInfo) -> np.ndarray:
    match values_for(info):
        case Values.ZERO_OR_ONE:
            return (drawn >> 15).astype(info.dtype)
        case Values.FLOATS:
            return ((drawn >> 15 << 31) | ((123 << 23) + ((drawn & 0x7FFF) << 10))).view(np.float32)
        case Values.ANY_BYTES:
            return (drawn >> (16 - 8 * info.dtype.itemsize)).astype(info.dtype)
