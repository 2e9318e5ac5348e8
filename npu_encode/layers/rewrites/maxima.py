"""Faster forms of a maximum over many elements."""

from collections.abc import Iterator
from dataclasses import replace

from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.rewrites.pixels import shaped
from npu_encode.layers.strided import LONGEST_AXIS
from npu_encode.layers.views import by_halves, view
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import tile_address

_WORTHWHILE = 0.9  # of the cycles, since the other forms need more commands


def split_maxima(draft: Draft) -> None:
    for index, kernel in enumerate(draft.operations):
        if not isinstance(kernel, ops.Pooling) or not ops.is_plain_maximum(kernel) or kernel.loop or kernel.chain:
            continue
        if not draft.can_insert_before(index) or not (forms := list(_forms(kernel, draft))):
            continue
        least = _WORTHWHILE * draft.cycles([kernel])[0]
        for parts in forms:
            blocked = [draft.reshaped(replace(each, origin=kernel.origin)) for each in parts]
            if all(blocked) and (cost := draft.cycles(blocked).sum() + (len(parts) - 1) * draft.kernel_cycles) < least:
                least = cost
                draft.replace(index, blocked)


def _forms(kernel: ops.Pooling, draft: Draft) -> Iterator[list[ops.Kernel]]:
    if min(kernel.window[:2]) >= 3:
        yield _columns_then_rows(kernel, draft)
    elif _reduces_the_last_axis(kernel):
        source, result = _as_one_row(kernel.ifm, kernel.window.width), _as_one_row(kernel.ofm, 1)
        yield list(by_halves(ops.BinaryMode.MAX, source, 2, result, draft.new_tensor))
        yield _by_pooled_parts(kernel, source, result, draft)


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


def _by_pooled_parts(
    kernel: ops.Pooling, source: ops.FeatureMap, result: ops.FeatureMap, draft: Draft
) -> list[ops.Kernel]:
    """Reads the halves or the thirds of each pixel as pixels of their own, as long as the channels divide so."""
    kernels, pixels = list[ops.Kernel](), source.width
    rows = next(each for each in range(1, pixels + 1) if pixels % each == 0 and 3 * pixels <= each * LONGEST_AXIS)
    is_dense = all(each.stride_x_bytes == each.depth * each.element_bytes for each in (source, result))
    while is_dense and (parts := next((each for each in (3, 2) if source.depth % each == 0), None)):
        depth = source.depth // parts
        kept = result if depth == 1 else shaped(source, (1, pixels, depth))
        if depth > 1:
            kept = kept._replace(tiles=(draft.new_tensor(pixels * depth * source.element_bytes), None, None, None))
        ifm, ofm = shaped(source, (rows, parts * pixels // rows, depth)), shaped(kept, (rows, pixels // rows, depth))
        kernels.append(replace(kernel, ifm=ifm, ofm=ofm, window=ops.Window(parts, 1, parts, 1)))
        source = kept
    return [*kernels, *by_halves(ops.BinaryMode.MAX, source, 2, result, draft.new_tensor)]


def _as_one_row(feature_map: ops.FeatureMap, depth: int) -> ops.FeatureMap:
    """Each of its rows becomes a pixel."""
    steps = 0, feature_map.stride_y_bytes // feature_map.element_bytes
    row = view(feature_map.dtype, tile_address(feature_map, 0), (1, feature_map.height, depth), steps)
    return row._replace(zero_point=feature_map.zero_point)
