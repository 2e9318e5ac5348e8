"""Puts right the operands of a hand-written call that the hardware never reads, such as the stride of a lone row."""

from dataclasses import replace
from typing import Any

from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import parts
from npu_encode.npu.memory import ALIGNMENT


def without_unread_operands(operation: ops.Operation) -> ops.Operation:
    """A call with a SHRAM layout or an engine was lifted from a stream, and stays as it is."""
    if not isinstance(operation, ops.Kernel) or operation.shram or operation.engine:
        return operation
    changes: dict[str, Any] = {"ifm": _as_far_as_read(operation), "ofm": operation.ofm}
    changes |= {"ifm2": operation.ifm2} if isinstance(operation, ops.Binary) else {}
    changes = {name: _with_whole_strides(each) for name, each in changes.items()}
    for kind in ("weights", "scales"):
        if len(spans := list(getattr(operation, kind, ()))) == 2 and not spans[1].length:
            changes[kind] = (spans[0],)
    function, low, high = operation.activation
    if operation.clip_range is ops.ClipRange.OFM and low <= high:
        least, most = ops.FULL_CLAMP[operation.ofm.dtype]
        changes["activation"] = ops.Activation(function, *(min(max(bound, least), most) for bound in (low, high)))
    return replace(operation, **changes)


def _as_far_as_read(kernel: ops.Kernel) -> ops.FeatureMap:
    """An IFM may claim rows and columns beyond its buffer, if the OFM needs none of them."""
    ifm, (height, width, _) = kernel.ifm, ops.needed_ifm_shape(kernel)
    if not (0 < height <= ifm.height and 0 < width <= ifm.width) or (height, width) == ifm.shape[:2]:
        return ifm
    tiles = [(ifm.tiles[part.tile], part.box) for part in parts(ifm)]
    fits = all(tile and tile.offset + box.high <= tile.buffer.size_bytes for tile, box in tiles)
    return ifm if fits else ifm._replace(height=height, width=width)


def _with_whole_strides(fm: ops.FeatureMap) -> ops.FeatureMap:
    """TVM 0.18 gives 1 for an axis without a loop. The registers of NHCWB16 get what Vela would give them."""
    if fm.layout is not ops.Layout.NHCWB16:
        return fm
    brick, bricks = ops.BRICK_DEPTH * fm.element_bytes, -(-fm.depth // ops.BRICK_DEPTH)
    across_bricks, down = fm.stride_c_bytes, fm.stride_y_bytes
    if bricks == 1 and across_bricks % ALIGNMENT:
        across_bricks = fm.width * brick if down % ALIGNMENT else down
    if down % ALIGNMENT and all(part.box.shape[0] == 1 for part in parts(fm)):
        down = bricks * across_bricks
    return fm._replace(stride_y_bytes=down, stride_x_bytes=brick, stride_c_bytes=across_bricks)
