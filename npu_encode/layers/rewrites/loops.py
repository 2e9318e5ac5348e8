"""Joins a loop of small stripes, such as Vela makes of a large ARG_MAX, into a few tall kernels."""

from dataclasses import replace

from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.stripes import rows_of
from npu_encode.npu import operations as ops
from npu_encode.npu.loops import iteration
from npu_encode.npu.program import feature_maps, with_operands

_MOST_ROWS = 1 << 15  # half of what Vela gives a smaller ARG_MAX


def join_loops(draft: Draft) -> None:
    for index, kernel in enumerate(draft.operations):
        if not isinstance(kernel, ops.Kernel) or not kernel.loop or not _runs_down_the_rows(kernel):
            continue
        times, most = kernel.loop.times, _MOST_ROWS // kernel.ofm.height
        if most < 2:
            continue
        tall = [_joined(iteration(kernel, first), min(most, times - first)) for first in range(0, times, most)]
        if all(blocked := [draft.reshaped(each) for each in tall]):
            draft.replace(index, blocked)


def _runs_down_the_rows(kernel: ops.Kernel) -> bool:
    """Whether each iteration reads and writes the rows that come next, and no row needs its neighbours."""
    if isinstance(kernel, ops.WindowKernel):
        is_flat = (kernel.window.height, kernel.window.stride_y) == (1, 1) and not any(kernel.padding)
        if not is_flat or kernel.upscale:
            return False
    return all(
        each.height == kernel.ofm.height
        and not any(each.tiles[1:])
        and getattr(kernel.loop, name) == each.height * each.stride_y_bytes > 0
        for name, each in feature_maps(kernel).items()
    )


def _joined(first: ops.Kernel, times: int) -> ops.Kernel:
    maps = {name: rows_of(each, 0, times * each.height) for name, each in feature_maps(first).items()}
    tall = with_operands(first, maps)
    return replace(tall, unit_broadcast=0) if isinstance(tall, ops.Binary) else tall
