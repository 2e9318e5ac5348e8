"""Cuts a kernel into stripes of rows."""

from dataclasses import replace
from typing import Any, TypeVar

from npu_encode.npu import operations as ops
from npu_encode.npu.chains import is_regular, own_inputs

AnyKernel = TypeVar("AnyKernel", bound=ops.Kernel)


def works_by_rows(kernel: ops.Operation) -> bool:
    """Whether each row of its output needs only some rows of its inputs, and the same work as any other."""
    if not isinstance(kernel, ops.Kernel) or isinstance(kernel, ops.Resize | ops.MatrixProduct):
        return False
    return not kernel.loop and is_regular(kernel)


def first_input_row(kernel: ops.Kernel, output_row: int) -> int:
    if not isinstance(kernel, ops.WindowKernel):
        return output_row
    return max(output_row * kernel.window.stride_y - kernel.padding.top, 0) // (2 if kernel.upscale else 1)


def stripe(kernel: AnyKernel, first: int, end: int) -> AnyKernel:
    """Returns the kernel for some rows of its output. With upscaling, they must start at a whole row of the input."""
    changes: dict[str, Any] = {"ofm": rows_of(kernel.ofm, first, end)}
    if isinstance(kernel, ops.WindowKernel):
        window, padding = kernel.window, kernel.padding
        top = first * window.stride_y - padding.top
        bottom = (end - 1) * window.stride_y + window.dilated_height - padding.top
        height = ops.window_input_size(kernel.ofm, window, padding, ops.Upscale.NONE)[0]
        changes["padding"] = padding._replace(top=max(-top, 0), bottom=max(bottom - height, 0))
        start = first_input_row(kernel, first)
        rows = ops.window_input_size(changes["ofm"], window, changes["padding"], kernel.upscale)[0]
        changes["ifm"] = rows_of(kernel.ifm, start, start + rows)
    else:
        changes |= {name: rows_of(each, first, end) for name, each in own_inputs(kernel).items() if each.height > 1}
    chain = tuple(stripe(member, first, end) for member in kernel.chain)
    return replace(kernel, awaits_previous=kernel.awaits_previous and not first, chain=chain, **changes)


def rows_of(feature_map: ops.FeatureMap, first: int, end: int) -> ops.FeatureMap:
    """The feature map must have one tile."""
    tiles = tuple(tile and tile.plus(first * feature_map.stride_y_bytes) for tile in feature_map.tiles)
    rows = end - first
    return feature_map._replace(height=rows, tile_height_0=rows, tile_height_1=rows, tiles=tiles)
