"""Saves the NPU from moving bytes that it need not move: copies between kernels, half-idle bricks, slow inputs."""

from dataclasses import replace

import numpy as np

from npu_encode.cycles.alone import cycles_per_byte
from npu_encode.layers.rewrites.draft import Draft, dense
from npu_encode.layers.rewrites.pixels import shaped
from npu_encode.layers.tensors import Use
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import accesses, parts, view_of
from npu_encode.npu.chains import is_regular, output_map
from npu_encode.npu.memory import ALIGNMENT, Address, Space
from npu_encode.npu.program import feature_maps, with_operands

_NARROW_DEPTH = 8
_FEWEST_BYTES, _WORTHWHILE = 256, 0.8  # of an input that is copied, and of the time without that copy


def drop_idle_copies(draft: Draft) -> None:
    """Removes each kernel that copies a feature map onto itself."""
    for index, kernel in enumerate(draft.operations):
        if _is_copy(kernel) and view_of(kernel.ifm) == view_of(kernel.ofm) and kernel.ifm.shape == kernel.ofm.shape:
            draft.operations[index] = None


def forward_copies(draft: Draft) -> None:
    """Lets a kernel write straight to where a later one would copy its output, such as a part of a concatenation."""
    producers = {index: producer for index in range(len(draft.operations)) if (producer := _forwardable(draft, index))}
    chosen: dict[Use, int] = {}
    for index, producer in producers.items():
        if producer.index not in producers and producer not in chosen:
            chosen[producer] = index
    for producer, index in chosen.items():
        draft.redirect(producer.index, draft.operations[index].ofm)
    for index in chosen.values():
        draft.operations[index] = None


def _is_copy(operation: ops.Operation) -> bool:
    is_plain_kernel = isinstance(operation, ops.Kernel) and not (operation.loop or operation.awaits_previous)
    return is_plain_kernel and ops.only_copies(operation)  # type: ignore[arg-type]


def _forwardable(draft: Draft, index: int) -> Use | None:
    """Returns the write that the copy at `index` could take over."""
    copy, read, write = draft.operations[index], draft.uses.get((index, "ifm")), draft.uses.get((index, "ofm"))
    if not _is_copy(copy) or not read or not write or len(read.sources) != 1:
        return None
    [producer], place, tensor = read.sources, copy.ofm, draft.network.tensor_of[write]
    if (
        tensor.is_pinned
        or producer.operand != "ofm"
        or not draft.is_whole(producer.index)
        or read.buffer is write.buffer
    ):
        return None
    is_upright = place.stride_x_bytes > 0 and (
        place.height == 1 or place.stride_y_bytes >= place.width * place.stride_x_bytes
    )
    adds_bricks = place.layout is ops.Layout.NHCWB16 and copy.ifm.layout is not place.layout
    if any(place.tiles[1:]) or not is_upright or adds_bricks:
        return None
    last_read, cells = max(each.index for each in producer.readers), np.empty(write.buffer.size_bytes, bool)
    others = [use for use in tensor.uses if use.writes and use is not write and use.index <= last_read]
    near = (access for other in others if other.overlaps(write) for access in other.accesses)
    clashes = any(np.shares_memory(theirs.view(cells), own.view(cells)) for theirs in near for own in write.accesses)
    return None if clashes else producer


def narrow_bricks(draft: Draft) -> None:
    """Stores a feature map of up to 8 channels in NHWC, where a brick of 16 would be half empty."""
    for index, kernel in enumerate(draft.operations):
        if isinstance(kernel, ops.Kernel) and (ofm := output_map(kernel)).layout is ops.Layout.NHCWB16:
            pixels = ofm.height * ofm.width
            if ofm.depth <= _NARROW_DEPTH and pixels >= ops.BRICK_DEPTH and draft.is_read_whole(index):
                draft.redirect(index, dense(ofm, draft.new_tensor(pixels * ofm.depth * ofm.element_bytes), ofm.depth))


def align_rows(draft: Draft) -> None:
    """Vela reshapes a narrow elementwise kernel to fill its lanes. With its neighbours' rows, it can join a cascade."""
    for index, kernel in enumerate(draft.operations):
        read = draft.uses.get((index, "ifm"))
        if not isinstance(kernel, ops.Elementwise) or kernel.loop or kernel.chain or not read or not is_regular(kernel):
            continue
        maps = {name: each for name, each in feature_maps(kernel).items() if each.shape != (1, 1, 1)}
        writers = [draft.operations[each.index] for each in read.sources]
        rows = {output_map(each).height for each in writers if isinstance(each, ops.Kernel)} - {kernel.ofm.height}
        is_flat = all(each == shaped(each, kernel.ofm.shape) and not any(each.tiles[1:]) for each in maps.values())
        if len(rows) == 1 and is_flat and not (pixels := kernel.ofm.height * kernel.ofm.width) % min(rows):
            shape = min(rows), pixels // min(rows), kernel.ofm.depth
            reshaped = with_operands(kernel, {name: shaped(each, shape) for name, each in maps.items()})
            draft.operations[index] = draft.reshaped(reshaped) or kernel


def stage_slow_inputs(draft: Draft, room_bytes: int) -> None:
    """Copies an input from a slow arena to the SRAM in one go, where a kernel would fetch it in short bursts."""
    memory, system, accelerator = draft.memory, draft.memory.system, draft.accelerator
    for index, kernel in enumerate(draft.operations if memory.holds_constants else ()):
        if not isinstance(kernel, ops.WindowKernel) or kernel.loop or len(parts(kernel.ifm)) > 1:
            continue
        [read] = (each for each in accesses(kernel) if each.operand == "ifm")
        extent, is_slow = read.extent, system.port_of(read.buffer.region) != system.port_of(memory.region)
        if read.buffer.space is not Space.CALLER or not is_slow or not _FEWEST_BYTES <= extent.length <= room_bytes:
            continue
        near = replace(kernel, ifm=kernel.ifm._replace(tiles=(Address(draft.network.sram, 0), None, None, None)))
        slow, fast = draft.cycles([kernel, near])
        copying = extent.length * cycles_per_byte(accelerator, memory) + system.ports[system.constants_port].rlatency
        if fast + copying < _WORTHWHILE * slow:
            place = draft.new_tensor(extent.length + ALIGNMENT).plus(extent.offset % ALIGNMENT)
            copy = ops.Copy(source=extent.start, length=extent.length, destination=place)
            tiles = place.plus(read.base - extent.offset), None, None, None
            draft.replace(index, [copy, replace(kernel, ifm=kernel.ifm._replace(tiles=tiles))])
