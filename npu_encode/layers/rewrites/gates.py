"""Fuses the small kernels of a recurrent layer, whose commands and weights take longer than their arithmetic.

Four products of one input become one product with four times the depth, and the gates that follow become one kernel
for each kind. Products of several time steps with the same weights become one, which reads the weights once.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from npu_encode.errors import InputError
from npu_encode.layers.rewrites.draft import Draft, dense
from npu_encode.layers.tensors import with_origins
from npu_encode.layers.weights import weights_key
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import buffer_of, tile_address, view_of
from npu_encode.npu.blocks import fitted
from npu_encode.npu.chains import is_regular
from npu_encode.npu.memory import Address, aligned
from npu_encode.npu.program import feature_maps, input_maps, streams

_MOST_PIXELS, _LONGEST_BATCH = 8, 64
_DEPTH_BIT = 4  # of a broadcast
_HORIZON = 256  # operations within which the gates of one step lie
_OWN = ("ifm", "ifm2", "ofm", "weights", "scales", "block", "shram", "ifm2_start", "unit_broadcast", "origin")


def fuse_gates(draft: Draft) -> None:
    moved_to = list(range(len(draft.operations)))
    for group in _sibling_products(draft):
        _fuse(draft, group, moved_to)
    for index in range(len(draft.operations)):
        if moved_to[index] == index and len(group := _siblings(draft, index, moved_to)) > 1:
            _fuse(draft, group, moved_to)


def _is_small(draft: Draft, index: int) -> bool:
    kernel = draft.operations[index]
    return (
        isinstance(kernel, ops.Kernel)
        and kernel.ofm.height * kernel.ofm.width <= _MOST_PIXELS
        and (
            not isinstance(kernel, ops.WindowKernel) or (kernel.window, kernel.padding) == (ops.Window(), ops.Padding())
        )
        and not isinstance(kernel, ops.Resize | ops.MatrixProduct)
        and not (kernel.upscale or kernel.table or kernel.awaits_previous or kernel.chain)
        and draft.is_whole(index)
    )


def _settings(draft: Draft, index: int) -> tuple[object, ...]:
    """Returns what two kernels must share to become one."""
    kernel = draft.operations[index]
    maps = [
        (each.dtype, each.zero_point, each.shape[:2])
        for each in (*feature_maps(kernel).values(), getattr(kernel, "ifm2", None) or kernel.ifm)
    ]
    others = [getattr(kernel, name) for name in kernel.__dataclass_fields__ if name not in _OWN]
    return type(kernel), draft.streams[index], kernel.shram and kernel.shram.accumulator, *maps, *others


def _sibling_products(draft: Draft) -> list[list[int]]:
    """Finds products of one input. Those with like readers come together, so that those can be fused too."""
    groups: dict[object, list[int]] = defaultdict(list)
    for index, kernel in enumerate(draft.operations):
        if isinstance(kernel, ops.Convolution) and _is_small(draft, index) and draft.uses[index, "ofm"].readers:
            groups[_settings(draft, index), view_of(kernel.ifm), draft.network.sources(index)].append(index)

    def by_reader(index: int) -> tuple[int, int]:
        reader = draft.uses[index, "ofm"].readers[0].index
        return draft.operations[reader].activation.function, reader

    found = [sorted(group, key=by_reader) for group in groups.values() if len(group) > 1]
    # Weights that also serve in another company would have to be stored twice.
    company = {
        index: tuple(weights_key(draft.operations[each]) for each in group) for group in found for index in group
    }
    companies = defaultdict(set)
    for index, kernel in enumerate(draft.operations):
        if isinstance(kernel, ops.WeightedKernel):
            companies[weights_key(kernel)].add(company.get(index))
    return [
        g for g in found if len(set(company[g[0]])) == len(g) and all(len(companies[key]) == 1 for key in company[g[0]])
    ]


def _siblings(draft: Draft, index: int, moved_to: list[int]) -> list[int]:
    """Finds the kernels that do the same as one, on the channels that follow its own in a fused output."""

    def is_lane_wise(number: int) -> bool:
        kernel = draft.operations[number]
        return (
            _is_small(draft, number)
            and not (ops.sums_channels(kernel) or streams(kernel))
            and all(
                each.shape == kernel.ofm.shape and buffer_of(each) in draft.new_tensors
                for each in input_maps(kernel).values()
            )
        )

    def starts(number: int, lanes: int) -> list[tuple[Address, int]]:
        maps = input_maps(draft.operations[number]).values()
        return [(tile_address(each, 0).plus(lanes * each.element_bytes), each.stride_x_bytes) for each in maps]

    if not is_lane_wise(index):
        return []
    fused = {moved_to[source] for source in draft.network.sources(index)}
    cousins = [
        reader.index
        for number in range(min(fused), min(len(moved_to), index + _HORIZON))
        if moved_to[number] in fused and (write := draft.uses.get((number, "ofm")))
        for reader in write.readers
    ]
    group, lanes = [index], draft.operations[index].ofm.depth
    for other in sorted(set(cousins)):
        is_ready = (
            other > index and draft.operations[other] and max(moved_to[s] for s in draft.network.sources(other)) < index
        )
        is_alike = is_ready and is_lane_wise(other) and _settings(draft, other) == _settings(draft, index)
        if is_alike and starts(other, 0) == starts(index, lanes):
            group, lanes = [*group, other], lanes + draft.operations[other].ofm.depth
    return group


def _fuse(draft: Draft, group: list[int], moved_to: list[int]) -> None:
    """Replaces the kernels with one at the place of the earliest. Their outputs lie side by side in each pixel."""
    kernels = [draft.operations[index] for index in group]
    first, depth = kernels[0], sum(kernel.ofm.depth for kernel in kernels)
    place = draft.new_tensor(first.ofm.height * first.ofm.width * depth * first.ofm.element_bytes)
    whole = replace(first, ofm=dense(first.ofm._replace(depth=depth), place, depth))
    if ops.sums_channels(first):
        whole = draft.constants.stacked(whole, kernels)
    else:
        whole = replace(whole, **{name: each._replace(depth=depth) for name, each in input_maps(first).items()})
    if isinstance(whole, ops.Binary) and whole.scalar is None:
        whole = replace(whole, unit_broadcast=whole.unit_broadcast & ~_DEPTH_BIT)
    if not (whole := _with_new_block(whole, draft)):
        return
    for index, kernel in zip(group, kernels, strict=True):
        draft.redirect(index, dense(kernel.ofm, place, depth))
        place = place.plus(kernel.ofm.depth * kernel.ofm.element_bytes)
        draft.operations[index], moved_to[index] = None, min(group)
    draft.operations[min(group)] = whole


def _with_new_block(kernel: Any, draft: Draft) -> Any:
    """Returns None if no block fits."""
    try:
        return fitted(replace(kernel, block=None), draft.accelerator)
    except InputError:
        return None


def batch_steps(draft: Draft, room_bytes: int, share: float) -> None:
    """Makes one product of several with the same constants, whose inputs are rows of one tensor.

    Their results wait in the region, where they may take a `share` of what is free below `room_bytes`.
    """
    series: dict[object, list[int]] = defaultdict(list)
    for index, kernel in enumerate(draft.operations):
        if isinstance(kernel, ops.Convolution) and _can_be_batched(draft, index):
            series[_settings(draft, index), weights_key(kernel), kernel.scales].append(index)
    long = [steps for steps in series.values() if any(_continues(draft, [a], b) for a, b in pairwise(steps))]
    room, step_bytes = (room_bytes - draft.network.bytes_in_use) * share, np.zeros(len(draft.operations) + 1)
    for steps in long:
        ofm = draft.operations[steps[0]].ofm
        step_bytes[steps[0] : steps[-1] + 1] += aligned(ofm.depth * ofm.element_bytes)
    for steps in long:
        batches: list[list[int]] = []
        for index in steps:
            waiting = len(batches[-1]) * step_bytes[index] if batches and len(batches[-1]) < _LONGEST_BATCH else np.inf
            fits = waiting < np.inf and waiting <= room[batches[-1][0] : batches[-1][0] + (steps[1] - steps[0])].min()
            if fits and _continues(draft, batches[-1], index):
                batches[-1].append(index)
            else:
                batches.append([index])
        if len(batches) < len(steps):
            _batch(draft, batches)


def _can_be_batched(draft: Draft, index: int) -> bool:
    kernel, write = draft.operations[index], draft.uses.get((index, "ofm"))
    return (
        write is not None
        and not (kernel.table or kernel.loop or kernel.awaits_previous or kernel.upscale or kernel.chain)
        and is_regular(kernel)
        and (kernel.window, kernel.padding) == (ops.Window(), ops.Padding())
        and all(map(_is_one_run, (kernel.ifm, kernel.ofm)))
        and not (tensor := draft.network.tensor_of[write]).is_pinned
        and all(use is write or (not use.writes and use.operand.startswith("ifm")) for use in tensor.uses)
    )


def _is_one_run(feature_map: ops.FeatureMap) -> bool:
    """Whether it is one pixel whose channels lie end to end, as in NHWC."""
    is_packed = feature_map.stride_c_bytes == ops.BRICK_DEPTH * feature_map.element_bytes
    return feature_map.shape[:2] == (1, 1) and (feature_map.layout is ops.Layout.NHWC or is_packed)


def _continues(draft: Draft, batch: list[int], index: int) -> bool:
    last, ifm = draft.operations[batch[-1]].ifm, draft.operations[index].ifm
    is_ready = max(draft.network.sources(index), default=-1) < batch[0]
    return is_ready and tile_address(ifm, 0) == tile_address(last, 0).plus(ifm.depth * ifm.element_bytes)


def _batch(draft: Draft, batches: list[list[int]]) -> None:
    """All batches get the block of the longest, so that they share their encoded weights."""
    model = draft.operations[batches[0][0]]
    pixel_depth = aligned(model.ofm.depth, ops.BRICK_DEPTH)
    pitch = pixel_depth * model.ofm.element_bytes

    def widened(kernel: Any, like: Any, width: int, place: Address) -> Any:
        ifm = dense(kernel.ifm._replace(width=width), tile_address(kernel.ifm, 0), kernel.ifm.depth)
        return replace(like, ifm=ifm, ofm=dense(kernel.ofm._replace(width=width), place, pixel_depth))

    longest = widened(model, model, max(map(len, batches)), tile_address(model.ofm, 0))
    if not (longest := _with_new_block(longest, draft)):
        return
    for batch in batches:
        start, first = draft.new_tensor(pitch * len(batch)), draft.operations[batch[0]]
        for row, index in enumerate(batch):
            write = draft.uses[index, "ofm"]
            for read in write.readers:
                origins = {read.operand: start.plus(row * pitch - write.low)}
                draft.operations[read.index] = with_origins(draft.operations[read.index], origins)
            draft.operations[index] = None
        draft.operations[batch[0]] = widened(first, longest, len(batch), start)
