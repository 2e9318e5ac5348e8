"""Stores less of constant feature maps that hold one value: all four tiles point at one quarter."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from npu_encode.npu.addressing import buffer_of, gather, parts
from npu_encode.npu.memory import Address, Space, encoded_constant
from npu_encode.npu.operations import FeatureMap, Kernel, Layout
from npu_encode.npu.program import Program, input_maps, reads_constants

_TILING_COMMAND_BYTES = 80  # to set three more bases, the splits and a stride, and to set them back


class _Fill(NamedTuple):
    program: int
    kernel: int
    operand: str
    feature_map: FeatureMap

    @property
    def stored_bytes(self) -> int:
        return max(part.box.high - part.box.low for part in parts(self.feature_map))

    @property
    def quarter(self) -> tuple[int, int]:
        return (self.feature_map.height + 1) // 2, (self.feature_map.width + 1) // 2

    @property
    def pixel_bytes(self) -> int:
        return self.feature_map.depth * self.feature_map.element_bytes


def shrink_fills(programs: Sequence[Program]) -> list[Program]:
    """Fills of one value share one block, as large as the largest quarter. Those that fit it whole are not tiled."""
    changes: dict[tuple[int, int], dict[str, Any]] = defaultdict(dict)
    found = _find_fills(programs)
    # Each lone element would otherwise be padded to 16 bytes. The widest come first, which aligns them all.
    lone = sorted(
        (e for e, fills in found.items() if all(f.stored_bytes == len(e) for f in fills)), key=len, reverse=True
    )
    scalars = Address(encoded_constant("scalars", b"".join(lone)), 0)
    for element, offset in zip(lone, accumulate(map(len, lone), initial=0), strict=False):
        for fill in found.pop(element):
            tiles = tuple(tile and scalars.plus(offset) for tile in fill.feature_map.tiles)
            changes[fill.program, fill.kernel][fill.operand] = fill.feature_map._replace(tiles=tiles)
    for element, fills in found.items():
        needed = max(fill.quarter[0] * fill.quarter[1] * fill.pixel_bytes for fill in fills)
        too_large = [fill for fill in fills if fill.stored_bytes > needed]
        if max(fill.stored_bytes for fill in fills) - needed > _TILING_COMMAND_BYTES * len(too_large):
            block = Address(encoded_constant("fill", element * (needed // len(element))), 0)
            for fill in fills:
                changes[fill.program, fill.kernel][fill.operand] = _within(fill, block, needed)
    return [
        replace(
            program,
            operations=tuple(
                replace(operation, **changes[number, index]) if (number, index) in changes else operation
                for index, operation in enumerate(program.operations)
            ),
        )
        for number, program in enumerate(programs)
    ]


def _within(fill: _Fill, block: Address, room: int) -> FeatureMap:
    fm = fill.feature_map
    height, width = fm.shape[:2] if fm.height * fm.width * fill.pixel_bytes <= room else fill.quarter
    split = fm._replace(tile_height_0=height, tile_height_1=height, tile_width_0=width)
    split = split._replace(stride_y_bytes=width * fill.pixel_bytes, stride_x_bytes=fill.pixel_bytes)
    used = {part.tile for part in parts(split)}
    return split._replace(tiles=tuple(block if tile in used else None for tile in range(4)))


def _find_fills(programs: Sequence[Program]) -> dict[bytes, list[_Fill]]:
    """By the bytes of their one element."""
    found: dict[bytes, list[_Fill]] = defaultdict(list)
    for number, program in enumerate(programs):
        for index, kernel in enumerate(program.operations):
            if not isinstance(kernel, Kernel) or not reads_constants(kernel):
                continue
            for operand, fm in input_maps(kernel).items():
                if buffer_of(fm).space is Space.CONSTANT and fm.layout is Layout.NHWC:
                    elements = gather(fm, np.frombuffer(buffer_of(fm).content, np.uint8)).view(fm.dtype).ravel()
                    if (elements == elements[0]).all():
                        found[elements[0].tobytes()].append(_Fill(number, index, operand, fm))
    return found
