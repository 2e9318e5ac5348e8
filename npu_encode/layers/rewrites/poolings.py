"""Faster forms of large pooling windows."""

from dataclasses import replace

from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.rewrites.pixels import find_pixels, in_nhwc, shaped
from npu_encode.npu import operations as ops
from npu_encode.npu.scaling import is_linear

_WORTHWHILE = 0.9  # of the cycles, since either form needs more commands
_TALLEST_WINDOW = 256


def split_maxima(draft: Draft) -> None:
    """Takes the maximum of a window as that of a row of its columns' maxima."""
    for index, kernel in enumerate(draft.operations):
        if not isinstance(kernel, ops.Pooling) or not ops.is_plain_maximum(kernel) or kernel.loop:
            continue
        if min(kernel.window[:2]) < 3 or kernel.chain or not draft.can_insert_before(index):
            continue
        window, padding = kernel.window, kernel.padding
        shape = kernel.ofm.height, ops.needed_ifm_shape(kernel)[1], kernel.ofm.depth
        between = draft.bricks_for(kernel.ifm, shape)
        down = replace(
            kernel, ofm=between, window=window._replace(width=1, stride_x=1), padding=padding._replace(left=0, right=0)
        )
        across = replace(
            kernel, ifm=between, window=window._replace(height=1, stride_y=1), padding=padding._replace(top=0, bottom=0)
        )
        both = [draft.reshaped(each) for each in (down, across)]
        if all(both) and draft.cycles(both).sum() < _WORTHWHILE * draft.cycles([kernel])[0] - draft.kernel_cycles:
            draft.inserted[index], draft.operations[index] = both


def widen_global_averages(draft: Draft) -> None:
    """One output pixel leaves half of the MACs idle. So each half of the channels becomes a column of its own."""
    pixels = find_pixels(draft)
    for index, kernel in enumerate(draft.operations):
        source = pixels.get((index, "ifm"))
        if not isinstance(kernel, ops.Pooling) or not is_linear(kernel) or not source or kernel.chain:
            continue
        (height, width, depth), half = kernel.ifm.shape, kernel.ofm.depth // 2
        is_global = kernel.ofm.shape == (1, 1, depth) and kernel.window[:2] == (width, height) and not depth % 2
        is_packed = not kernel.ofm.layout or kernel.ofm.stride_c_bytes == ops.BRICK_DEPTH * kernel.ofm.element_bytes
        if not (is_global and is_packed) or kernel.ifm.shape != source.whole.shape or height * width > _TALLEST_WINDOW:
            continue
        given, near = list(draft.operations), sorted({use.index for use in source.uses})
        source.change(draft, lambda view, whole=source.whole: in_nhwc(view, whole))  # type: ignore[misc]
        ifm, ofm = shaped(kernel.ifm, (height * width, 2, half)), shaped(kernel.ofm, (1, 2, half))
        wide = draft.reshaped(replace(kernel, ifm=ifm, ofm=ofm, window=ops.Window(1, height * width)))
        draft.operations[index] = wide
        old = draft.cycles([given[each] for each in near]).sum() - (1 - _WORTHWHILE) * draft.cycles([kernel])[0]
        if not wide or draft.cycles([draft.operations[each] for each in near]).sum() >= old:
            draft.operations[:] = given
