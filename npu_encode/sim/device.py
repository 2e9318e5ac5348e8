"""What runs a command stream: the simulator, or a Corstone board with its firmware."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from npu_encode.errors import CheckError
from npu_encode.npu.stream import Stream
from npu_encode.proof.races import Hazard


class Memory(NamedTuple):
    content: np.ndarray  # uint8
    written: np.ndarray  # bool; whether each byte holds a value that somebody meant

    @staticmethod
    def undefined(size: int, seed: int = 0) -> "Memory":
        """Noise, as on a board, so that no result can lean on zeros."""
        return Memory(np.frombuffer(bytearray(np.random.default_rng(seed).bytes(size)), np.uint8), np.zeros(size, bool))

    def part(self, offset: int, size: int) -> "Memory":
        return Memory(self.content[offset : offset + size], self.written[offset : offset + size])

    def store(self, offset: int, data: bytes) -> None:
        self.content[offset : offset + len(data)] = np.frombuffer(data, np.uint8)
        self.written[offset : offset + len(data)] = True


Regions = Mapping[int, Memory]  # all but the constants, which the stream brings


class Runnable(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def stream(self) -> Stream: ...


class Device(Protocol):
    def run(self, call: Runnable, runs: Sequence[Regions]) -> None:
        """Runs the call once on each set of regions, changing them in place."""


class HazardError(CheckError):
    def __init__(self, cause: str, hazards: Sequence[Hazard] = (), remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.hazards = tuple(hazards)

    @staticmethod
    def of(name: str, hazards: Sequence[Hazard]) -> "HazardError":
        more = f" (and {len(hazards) - 1} more)" if len(hazards) > 1 else ""
        return HazardError(f"hazard in {name}: {hazards[0]}{more}", hazards, "compile the model again from its source")
