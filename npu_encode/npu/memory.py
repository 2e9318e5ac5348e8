"""Buffers, and places in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from npu_encode.npu.accelerators import TABLE_MEMORY_BYTES

ALIGNMENT = 16  # satisfies every rule for streams, tables, bricks and copies

CONSTANT_REGION, ARENA_REGION, FAST_REGION, INPUT_REGION, OUTPUT_REGION, STATE_REGION = range(6)
REGION_NAMES = ("constants", "arena", "fast", "inputs", "outputs", "state")


def aligned(size: int, step: int = ALIGNMENT) -> int:
    return -(-size // step) * step


def padded(data: bytes) -> bytes:
    return data.ljust(aligned(len(data)), b"\0")


class Space(Enum):
    CONSTANT = auto()
    CALLER = auto()  # a parameter: its size and its layout are the caller's
    ALLOCATION = auto()  # the program's own, so a pass may resize it
    TABLES = auto()


@dataclass(frozen=True, eq=False)
class Buffer:
    """Two buffers are the same memory only if they are the same object."""

    name: str
    space: Space
    shape: tuple[int, ...]
    dtype: str = "uint8"
    region: int | None = None  # the base pointer that addresses it, once that is decided
    live_out: Sequence[tuple[int, int]] | None = None  # (start, end) of what the caller reads later; None is all
    values: np.ndarray | None = field(default=None, repr=False)

    @cached_property
    def element_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @cached_property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.element_bytes

    @cached_property
    def content(self) -> bytes:
        assert self.values is not None
        return self.values.tobytes()

    @property
    def is_raw(self) -> bool:
        """Flat uint8 is the form of bytes as the NPU reads them. Any other array holds plain values."""
        return self.values is not None and (self.values.ndim != 1 or self.values.dtype != np.uint8)

    @property
    def spans_read_later(self) -> Sequence[tuple[int, int]]:
        if self.space is not Space.CALLER:
            return ()
        return ((0, self.size_bytes),) if self.live_out is None else self.live_out


TABLES = Buffer("tables", Space.TABLES, (TABLE_MEMORY_BYTES,))


def encoded_constant(name: str, content: bytes, region: int | None = None) -> Buffer:
    return Buffer(name, Space.CONSTANT, (len(content),), region=region, values=np.frombuffer(content, np.uint8))


class Address(NamedTuple):
    buffer: Buffer
    offset: int  # bytes

    def plus(self, distance: int) -> "Address":
        return Address(self.buffer, self.offset + distance)

    def span(self, length: int) -> "Span":
        return Span(self.buffer, self.offset, length)


class Span(NamedTuple):
    buffer: Buffer
    offset: int  # bytes
    length: int  # bytes

    @property
    def start(self) -> Address:
        return Address(self.buffer, self.offset)

    @property
    def end(self) -> int:
        return self.offset + self.length

    def overlaps(self, other: "Span") -> bool:
        return self.buffer is other.buffer and self.offset < other.end and other.offset < self.end

    @property
    def content(self) -> bytes:
        return self.buffer.content[self.offset : self.end]
