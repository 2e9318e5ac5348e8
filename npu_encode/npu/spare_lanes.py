"""The lanes that fill up the last brick of an NHCWB16 tensor. They are no part of it, so nothing need write them."""

from collections.abc import Iterable

import numpy as np

from npu_encode.npu.addressing import accesses, parts, tile_address
from npu_encode.npu.chains import output_map
from npu_encode.npu.loops import unrolled
from npu_encode.npu.memory import Span
from npu_encode.npu.operations import BRICK_DEPTH, Kernel, Layout, Operation


def spare_lanes(operations: Iterable[Operation], tensor: Span) -> np.ndarray:
    """Marks them among the tensor's bytes. A partial brick counts only if it is the last of its row."""
    marks, starts = np.zeros(tensor.length, bool), {True: [tensor.length], False: [-1]}
    for kernel in unrolled(operations):
        if not isinstance(kernel, Kernel) or (ofm := output_map(kernel)).layout is not Layout.NHCWB16:
            continue
        if not all(each.extent.overlaps(tensor) for each in accesses(kernel) if each.writes):
            continue
        brick, row = BRICK_DEPTH * ofm.element_bytes, max(ofm.stride_y_bytes, 1)
        for tile, box, _ in parts(ofm):
            base, lanes = tile_address(ofm, tile).offset - tensor.offset, box.shape[-1]
            start = (base + box.offset + (box.shape[2] - 1) * ofm.stride_c_bytes) % row
            has_rows = box.shape[0] > 1  # or else its stride says nothing of where a row ends
            is_spare = lanes < brick and (not has_rows or start + ofm.stride_c_bytes >= row)
            starts[is_spare] += [start] * has_rows
            if is_spare:
                spare = (box.byte_addresses(base)[::lanes, None] + np.arange(lanes, brick)).ravel()
                marks[spare[(spare >= 0) & (spare < tensor.length)]] = True
    return marks & marks[-1:] & (max(starts[False]) < min(starts[True]))
