"""Faster forms of a maximum over many elements."""

from dataclasses import replace

from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.views import by_halves, view
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import tile_address

_WORTHWHILE = 0.9  # of the cycles, since the other forms need more commands


def split_maxima(draft: Draft) -> None:
    for index, kernel in enumerate(draft.operations):
        if not isinstance(kernel, ops.Pooling) or not ops.is_plain_maximum(kernel) or kernel.loop or kernel.chain:
            continue
        if not draft.can_insert_before(index):
            continue
        if min(kernel.window[:2]) >= 3:
            parts = _columns_then_rows(kernel, draft)
        elif _reduces_the_last_axis(kernel):
            parts = _by_halves(kernel, draft)
        else:
            continue
        blocked, commands = [draft.reshaped(each) for each in parts], (len(parts) - 1) * draft.kernel_cycles
        if all(blocked) and draft.cycles(blocked).sum() + commands < _WORTHWHILE * draft.cycles([kernel])[0]:
            draft.replace(index, blocked)


def _columns_then_rows(kernel: ops.Pooling, draft: Draft) -> list[ops.Kernel]:
    """The maximum of a window is that of a row of its columns' maxima."""
    window, padding = kernel.window, kernel.padding
    between = draft.bricks_for(kernel.ifm, (kernel.ofm.height, ops.needed_ifm_shape(kernel)[1], kernel.ofm.depth))
    down = replace(
        kernel, ofm=between, window=window._replace(width=1, stride_x=1), padding=padding._replace(left=0, right=0)
    )
    across = replace(
        kernel, ifm=between, window=window._replace(height=1, stride_y=1), padding=padding._replace(top=0, bottom=0)
    )
    return [down, across]


def _reduces_the_last_axis(kernel: ops.Pooling) -> bool:
    """For a softmax or an ARG_MAX, Vela reads the channels as columns of one channel, which idles most of the MACs."""
    ifm, ofm = kernel.ifm, kernel.ofm
    return (
        kernel.window == ops.Window(width=kernel.window.width)
        and kernel.window.width > 1
        and ofm.shape[1:] == (1, 1)
        and not any(kernel.padding)
        and ifm.stride_x_bytes == ifm.element_bytes
        and ifm.stride_y_bytes >= kernel.window.width * ifm.element_bytes
        and ofm.stride_y_bytes > 0
        and all(each.layout is ops.Layout.NHWC and not any(each.tiles[1:]) for each in (ifm, ofm))
    )


def _by_halves(kernel: ops.Pooling, draft: Draft) -> list[ops.Kernel]:
    source, result = _as_one_row(kernel.ifm, kernel.window.width), _as_one_row(kernel.ofm, 1)
    halves = by_halves(ops.BinaryMode.MAX, source, 2, result, draft.new_tensor)
    return [replace(each, origin=kernel.origin) for each in halves]


def _as_one_row(feature_map: ops.FeatureMap, depth: int) -> ops.FeatureMap:
    """Each of its rows becomes a pixel."""
    steps = 0, feature_map.stride_y_bytes // feature_map.element_bytes
    row = view(feature_map.dtype, tile_address(feature_map, 0), (1, feature_map.height, depth), steps)
    return row._replace(zero_point=feature_map.zero_point)
