"""Stores less of constant feature maps that hold one value."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from npu_encode.npu.addressing import buffer_of, gather, parts
from npu_encode.npu.memory import Address, Space, aligned, encoded_constant
from npu_encode.npu.operations import BRICK_DEPTH, FeatureMap, Kernel, Layout, Pooling, sums_channels
from npu_encode.npu.program import Program, input_maps, reads_constants, with_operands

_TILING_COMMAND_BYTES = 80  # to set three more bases, the splits and a stride, and to set them back


class _Fill(NamedTuple):
    program: int
    kernel: int
    operand: str
    feature_map: FeatureMap


def pack_scalars(programs: Sequence[Program]) -> list[Program]:
    """Lays constants of a single element side by side. Each would otherwise be padded to 16 bytes."""
    found = _find_fills(programs)
    lone = [e for e, fills in found.items() if all(_is_lone_element(fill.feature_map) for fill in fills)]
    lone.sort(key=len, reverse=True)  # the widest come first, which aligns them all
    scalars = Address(encoded_constant("scalars", b"".join(lone)), 0)
    return _with_fills(
        programs,
        (
            fill._replace(feature_map=_pointed_at(fill.feature_map, scalars.plus(offset)))
            for element, offset in zip(lone, accumulate(map(len, lone), initial=0), strict=False)
            for fill in found[element]
        ),
    )


def tile_fills(programs: Sequence[Program], layout: Layout) -> list[Program]:
    """Stores a quarter of each large fill, at which all four tiles point. Fills of one value share it.

    Vela has such tiles only in NHCWB16, which pads the depth to whole bricks.
    """
    changed: list[_Fill] = []
    for element, fills in _find_fills(programs).items():
        forms = {fill: _forms(programs[fill.program].operations[fill.kernel], fill, layout) for fill in fills}
        needed = max(min(map(_stored_bytes, each)) for each in forms.values())
        too_large = [fill for fill in fills if _stored_bytes(fill.feature_map) > needed]
        if max(_stored_bytes(fill.feature_map) for fill in fills) - needed > _TILING_COMMAND_BYTES * len(too_large):
            block = Address(encoded_constant("fill", element * (needed // len(element))), 0)
            for fill in too_large:
                fitting = next(form for form in forms[fill] if _stored_bytes(form) <= needed)
                changed.append(fill._replace(feature_map=_pointed_at(fitting, block)))
    return _with_fills(programs, changed)


def _stored_bytes(fm: FeatureMap) -> int:
    return max(part.box.high - min(part.box.low, 0) for part in parts(fm))


def _is_lone_element(fm: FeatureMap) -> bool:
    return fm.shape == (1, 1, 1) and fm.layout is Layout.NHWC


def _forms(kernel: Any, fill: _Fill, layout: Layout) -> list[FeatureMap]:
    """The ways in which the kernel could read the fill, plainest first."""
    fm = fill.feature_map
    forms = [fm, _dense(fm, Layout.NHWC, fm.height, fm.width)]
    if kernel.engine:  # Vela never puts tiles side by side for it
        return forms
    if layout is Layout.NHWC or (isinstance(kernel, Pooling) and not sums_channels(kernel)):
        forms.append(_dense(fm, layout, (fm.height + 1) // 2, (fm.width + 1) // 2))
    return forms


def _dense(fm: FeatureMap, layout: Layout, tile_height: int, tile_width: int) -> FeatureMap:
    size = fm.element_bytes
    if layout is Layout.NHWC:
        strides = tile_width * fm.depth * size, fm.depth * size, size
    else:
        brick = BRICK_DEPTH * size
        strides = tile_width * aligned(fm.depth, BRICK_DEPTH) * size, brick, tile_width * brick
    return FeatureMap(*fm[:4], tile_height, tile_height, tile_width, layout, *strides, *fm[-3:])


def _pointed_at(fm: FeatureMap, address: Address) -> FeatureMap:
    used = {part.tile for part in parts(fm)}
    return fm._replace(tiles=tuple(address if tile in used else None for tile in range(4)))


def _with_fills(programs: Sequence[Program], fills: Iterable[_Fill]) -> list[Program]:
    operations = [list(program.operations) for program in programs]
    for number, kernel, operand, feature_map in fills:
        operations[number][kernel] = with_operands(operations[number][kernel], {operand: feature_map})
    return [replace(program, operations=tuple(own)) for program, own in zip(programs, operations, strict=True)]


def _find_fills(programs: Sequence[Program]) -> dict[bytes, list[_Fill]]:
    """By the bytes of their one element."""
    found: dict[bytes, list[_Fill]] = defaultdict(list)
    for number, program in enumerate(programs):
        for index, kernel in enumerate(program.operations):
            if not isinstance(kernel, Kernel) or not reads_constants(kernel):
                continue
            for operand, fm in input_maps(kernel).items():
                if buffer_of(fm).space is Space.CONSTANT:
                    elements = gather(fm, np.frombuffer(buffer_of(fm).content, np.uint8)).view(fm.dtype).ravel()
                    if (elements == elements[0]).all():
                        found[elements[0].tobytes()].append(_Fill(number, index, operand, fm))
    return found
