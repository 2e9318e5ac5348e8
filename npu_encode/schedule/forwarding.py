"""Saves the NPU from moving bytes that it need not move: copies between kernels, half-idle bricks, slow inputs."""

from dataclasses import replace

import numpy as np

from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import accesses, parts, place_of
from npu_encode.npu.memory import ALIGNMENT, Address, Space
from npu_encode.schedule.costs import Target, cycles_per_byte
from npu_encode.schedule.layers import Layers
from npu_encode.schedule.stand_ins import cycles_alone, rough_stream_bytes, stand_in
from npu_encode.schedule.values import Values
from npu_encode.schedule.webs import Touch

_NARROW_DEPTH = 8
_FEWEST_BYTES, _WORTHWHILE = 256, 0.8  # of an input that is copied, and of the time without that copy


def drop_idle_copies(values: Values) -> None:
    """Removes each kernel that copies a feature map onto itself."""
    for index, kernel in enumerate(values.operations):
        if _is_copy(kernel) and place_of(kernel.ifm) == place_of(kernel.ofm) and kernel.ifm.shape == kernel.ofm.shape:
            values.operations[index] = None


def forward_copies(values: Values) -> None:
    """Lets a kernel write straight to where a later one would copy its output, such as a part of a concatenation."""
    producers = {
        index: producer for index in range(len(values.operations)) if (producer := _forwardable(values, index))
    }
    chosen: dict[Touch, int] = {}
    for index, producer in producers.items():
        if producer.index not in producers and producer not in chosen:
            chosen[producer] = index
    # A destination is now needed earlier, when its old addresses may still be in use.
    for web in {
        id(web): web for index in chosen.values() if (web := values.webs[values.touches[index, "ofm"]])
    }.values():
        values.move(web, values.fresh(web.high - web.low + web.alignment) - web.low // web.alignment * web.alignment)
    for producer, index in chosen.items():
        values.redirect(producer.index, values.operations[index].ofm)
    for index in chosen.values():
        values.operations[index] = None


def _is_copy(operation: ops.Operation) -> bool:
    return (
        isinstance(operation, ops.Kernel)
        and ops.only_copies(operation)
        and not (operation.loop or operation.awaits_previous)
    )


def _forwardable(values: Values, index: int) -> Touch | None:
    """Returns the write that the copy at `index` could take over."""
    copy, read, write = values.operations[index], values.touches.get((index, "ifm")), values.touches.get((index, "ofm"))
    if not _is_copy(copy) or not read or not write or len(read.sources) != 1 or values.webs[write].is_pinned:
        return None
    [producer], place = read.sources, copy.ofm
    if producer.operand != "ofm" or not values.is_whole(producer.index) or values.webs[read] is values.webs[write]:
        return None
    is_bricked = place.layout is ops.Layout.NHCWB16
    is_upright = place.stride_x_bytes > 0 and (
        place.height == 1 or place.stride_y_bytes >= place.width * place.stride_x_bytes
    )
    if any(place.tiles[1:]) or not is_upright or (is_bricked and copy.ifm.layout is not place.layout):
        return None
    last_read, cells = max(each.index for each in producer.readers), np.empty(values.webs[write].high, bool)
    others = [t for t in values.webs[write].touches if t.writes and t is not write and t.index <= last_read]
    near = (
        access for other in others if other.low < write.high and write.low < other.high for access in other.accesses
    )
    clashes = any(np.shares_memory(theirs.view(cells), own.view(cells)) for theirs in near for own in write.accesses)
    return None if clashes else producer


def narrow_bricks(values: Values) -> None:
    """Stores a feature map of up to 8 channels in NHWC, where a brick of 16 would be half empty."""
    for index, kernel in enumerate(values.operations):
        if isinstance(kernel, ops.Kernel) and (ofm := kernel.ofm).layout is ops.Layout.NHCWB16:
            pixels = ofm.height * ofm.width
            if ofm.depth <= _NARROW_DEPTH and pixels >= ops.BRICK_DEPTH and values.is_whole(index):
                values.redirect(
                    index, values.dense(ofm, values.fresh(pixels * ofm.depth * ofm.element_bytes), ofm.depth)
                )


def stage_slow_inputs(values: Values, layers: Layers, target: Target) -> None:
    """Copies an input from a slow arena to the SRAM in one go, where a kernel would fetch it in short bursts."""
    system, accelerator = target.system, layers.accelerator
    for index, kernel in enumerate(values.operations):
        if not isinstance(kernel, ops.WindowKernel) or kernel.loop or len(parts(kernel.ifm)) > 1:
            continue
        [read] = (each for each in accesses(kernel) if each.operand == "ifm")
        extent, is_slow = read.extent, system.port_of(read.buffer.region) != system.port_of(target.region)
        if (
            read.buffer.space is not Space.CALLER
            or not is_slow
            or not _FEWEST_BYTES <= extent.length <= target.region_bytes
        ):
            continue
        near = replace(kernel, ifm=kernel.ifm._replace(tiles=(Address(values.buffer, 0), None, None, None)))
        both = [stand_in(each, rough_stream_bytes(kernel, layers), target) for each in (kernel, near)]
        slow, fast = cycles_alone(both, accelerator, system)
        copying = extent.length * cycles_per_byte(accelerator, system, target.region)
        if fast + copying + system.ports[system.constants_port].rlatency < _WORTHWHILE * slow:
            place = Address(values.buffer, values.fresh(extent.length + ALIGNMENT) + extent.offset % ALIGNMENT)
            values.copies[index] = ops.Copy(source=extent.start, length=extent.length, destination=place)
            tiles = place.plus(read.base - extent.offset), None, None, None
            values.operations[index] = replace(kernel, ifm=kernel.ifm._replace(tiles=tiles))
