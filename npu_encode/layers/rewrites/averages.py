"""A faster form of an average over a whole tensor."""

from dataclasses import replace

from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.rewrites.pixels import find_pixels, in_nhwc, shaped
from npu_encode.npu import operations as ops
from npu_encode.npu.scaling import is_linear

_WORTHWHILE = 0.9  # of the kernel's cycles
_TALLEST_WINDOW = 256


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
