"""Gives registers that a kernel does not use the value that its neighbours need, which saves setting them.

By default a register takes only values that Vela or TVM 0.18 gives it:

- An axis of length 1 may have any stride that is at least its own. That is how Vela addresses a slice of a larger
  tensor.
- HEIGHT1 of a feature map with one tile is HEIGHT0, as in Vela's streams, or 0, as Vela's API documents for an unused
  tile and as TVM 0.18 always wrote it.

Without that rule, an idle stride or HEIGHT1 may hold anything, and so may the brick stride of NHWC.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from npu_encode.npu.memory import ALIGNMENT
from npu_encode.npu.operations import BRICK_DEPTH, FeatureMap, Kernel, Layout
from npu_encode.npu.program import Program, feature_maps

_UNUSED_HEIGHT = 1 << 16  # a height of 0, since the register holds one less in 16 bits
_STRIDE_END = 1 << 31

# The values that a register may hold, and those among them to try.
_Choice = tuple[Collection[int], tuple[int, ...]]


def reuse_idle_registers(program: Program) -> Program:
    kernels = {index: each for index, each in enumerate(program.operations) if isinstance(each, Kernel)}
    maps = {index: feature_maps(kernel) for index, kernel in kernels.items()}
    changes: dict[int, dict[str, Any]] = {}
    for operand in ("ifm", "ifm2", "ofm"):
        users = [(index, own[operand]) for index, own in maps.items() if operand in own]
        runs = [list(run) for _, run in groupby(users, lambda user: user[1][:-1])]
        settled = _with_shared_values([run[0][1] for run in runs], program.needs_precedent)
        for run, shared in zip(runs, settled, strict=True):
            for index, own in run if shared != run[0][1] else ():
                changes.setdefault(index, {})[operand] = FeatureMap._make((*shared[:-1], own.tiles))
    operations = (replace(each, **changes[n]) if n in changes else each for n, each in enumerate(program.operations))
    return replace(program, operations=tuple(operations))


def _with_shared_values(maps: list[FeatureMap], needs_precedent: bool) -> list[FeatureMap]:
    """Settles each idle register. The row stride comes last, since a row's size depends on the others."""
    rules: dict[str, Callable[[FeatureMap, bool], _Choice]] = {
        "tile_height_1": _second_height,
        "stride_c_bytes": _brick_stride,
        "stride_x_bytes": _column_stride,
        "stride_y_bytes": _row_stride,
    }
    for field, rule in rules.items():
        values = _fewest_changes([rule(each, needs_precedent) for each in maps])
        if _writes(values) <= _writes([getattr(each, field) for each in maps]):
            maps = [each._replace(**{field: value}) for each, value in zip(maps, values, strict=True)]  # type: ignore[arg-type]
    return maps


def _writes(values: list[int]) -> int:
    return sum(1 for _ in groupby(values))


def _fewest_changes(choices: Sequence[_Choice]) -> list[int]:
    """Picks a value for each choice, and keeps each value for as long as it is allowed."""
    values: list[int] = []
    served: set[Collection[int]] = set()
    candidates: list[int] = []
    for number, (allowed, offered) in enumerate(choices):
        lasting = [value for value in candidates if value in allowed]
        lasting += [value for value in offered if value not in lasting and all(value in each for each in served)]
        if not lasting:
            values += candidates[:1] * (number - len(values))
            served, lasting = set(), list(offered)
        served.add(allowed)
        candidates = lasting
    return values + candidates[:1] * (len(choices) - len(values))


def _only(*values: int) -> _Choice:
    return values, values


def _second_height(fm: FeatureMap, needs_precedent: bool) -> _Choice:
    if fm.width > (fm.tile_width_0 or fm.width):
        return _only(fm.tile_height_1)
    height = fm.tile_height_0 or _UNUSED_HEIGHT
    if not needs_precedent:
        return range(1, _UNUSED_HEIGHT + 1), (height,)
    return _only(height) if height < fm.height else _only(height, _UNUSED_HEIGHT)


def _idle_stride(fm: FeatureMap, least: int, needs_precedent: bool) -> _Choice:
    """Lists the strides for an axis of length 1 that holds `least` bytes. The present stride plays no part."""
    step = ALIGNMENT if fm.layout is Layout.NHCWB16 else fm.element_bytes
    first = least if needs_precedent else step
    return range(first, _STRIDE_END, step), (first,)


def _brick_stride(fm: FeatureMap, needs_precedent: bool) -> _Choice:
    is_idle = fm.depth <= BRICK_DEPTH if fm.layout is Layout.NHCWB16 else not needs_precedent
    if not is_idle or (needs_precedent and fm.height > 1):  # a wider brick would run into the next row
        return _only(fm.stride_c_bytes)
    return _idle_stride(fm, fm.width * BRICK_DEPTH * fm.element_bytes, needs_precedent)


def _column_stride(fm: FeatureMap, needs_precedent: bool) -> _Choice:
    if fm.width > 1 or fm.layout is Layout.NHCWB16 or (needs_precedent and fm.height > 1):
        return _only(fm.stride_x_bytes)
    return _idle_stride(fm, fm.depth * fm.element_bytes, needs_precedent)


def _row_stride(fm: FeatureMap, needs_precedent: bool) -> _Choice:
    if fm.height > 1:
        return _only(fm.stride_y_bytes)
    bricks = -(-fm.depth // BRICK_DEPTH)
    row = bricks * fm.stride_c_bytes if fm.layout is Layout.NHCWB16 else fm.width * fm.stride_x_bytes
    if needs_precedent and not 0 < row < _STRIDE_END:
        return _only(fm.stride_y_bytes)
    return _idle_stride(fm, row, needs_precedent)
