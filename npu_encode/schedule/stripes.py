"""Cuts kernels into stripes of rows, so that later rows of the output can take the place of finished input."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from npu_encode.npu import operations as ops
from npu_encode.npu.chains import is_regular
from npu_encode.npu.program import Program, feature_maps, input_maps

_STRIPES = 8


def can_be_striped(kernel: ops.Operation) -> bool:
    if not isinstance(kernel, ops.Kernel) or kernel.loop or kernel.upscale or kernel.ofm.height < 2 * _rows(kernel):
        return False
    if kernel.chain or not is_regular(kernel) or isinstance(kernel, ops.Resize | ops.MatrixProduct):
        return False
    # An average with padding divides in another way than one without.
    is_padded_average = isinstance(kernel, ops.Pooling) and kernel.mode is ops.PoolingMode.AVG and any(kernel.padding)
    return not is_padded_average and not any(tile for each in feature_maps(kernel).values() for tile in each.tiles[1:])


def with_stripes(program: Program, indices: Collection[int]) -> Program:
    operations = (
        part for n, each in enumerate(program.operations) for part in (_stripes(each) if n in indices else [each])
    )
    return replace(program, operations=tuple(operations))


def _rows(kernel: ops.Kernel) -> int:
    """At least 2, since SHRAM is divided in another way for one row, and enough to cover the padding."""
    return max(-(-kernel.ofm.height // _STRIPES), 2, *getattr(kernel, "padding", ()))


def _stripes(kernel: Any) -> list[ops.Kernel]:
    height, rows = kernel.ofm.height, _rows(kernel)
    starts = range(0, height - rows + 1, rows)
    return [_stripe(kernel, first, end) for first, end in zip(starts, [*starts[1:], height], strict=True)]


def _stripe(kernel: ops.Kernel, first: int, end: int) -> ops.Kernel:
    changes: dict[str, Any] = {"ofm": _rows_of(kernel.ofm, first, end)}
    if isinstance(kernel, ops.WindowKernel):
        top = first * kernel.window.stride_y - kernel.padding.top
        bottom = (end - 1) * kernel.window.stride_y + kernel.window.dilated_height - kernel.padding.top
        height = ops.needed_ifm_shape(kernel)[0]
        changes["ifm"] = _rows_of(kernel.ifm, max(top, 0), min(bottom, height))
        changes["padding"] = kernel.padding._replace(top=max(-top, 0), bottom=max(bottom - height, 0))
    else:
        changes |= {name: _rows_of(each, first, end) for name, each in input_maps(kernel).items() if each.height > 1}
    return replace(kernel, awaits_previous=kernel.awaits_previous and not first, **changes)


def _rows_of(feature_map: ops.FeatureMap, first: int, end: int) -> ops.FeatureMap:
    tiles, rows = (
        tuple(tile and tile.plus(first * feature_map.stride_y_bytes) for tile in feature_map.tiles),
        end - first,
    )
    return feature_map._replace(height=rows, tile_height_0=rows, tile_height_1=rows, tiles=tiles)
