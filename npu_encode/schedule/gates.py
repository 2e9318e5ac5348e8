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
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import place_of, tile_address
from npu_encode.npu.memory import aligned
from npu_encode.npu.program import feature_maps, input_maps, streams
from npu_encode.schedule.layers import Layers, weights_key
from npu_encode.schedule.values import Values
from npu_encode.schedule.webs import shifted
from npu_encode.vela.blocks import with_block, with_shram

_MOST_PIXELS, _LONGEST_BATCH = 8, 64
_HORIZON = 256  # operations within which the gates of one step lie
_OWN = ("ifm", "ifm2", "ofm", "weights", "scales", "block", "shram", "ifm2_start", "unit_broadcast")


def fuse_gates(values: Values, layers: Layers) -> None:
    moved_to = list(range(len(values.operations)))
    for group in _sibling_products(values):
        _fuse(values, group, layers, moved_to)
    for index in range(len(values.operations)):
        if moved_to[index] == index and len(group := _siblings(values, index, moved_to)) > 1:
            _fuse(values, group, layers, moved_to)


def _is_small(values: Values, index: int) -> bool:
    kernel = values.operations[index]
    return (
        isinstance(kernel, ops.Kernel)
        and kernel.ofm.height * kernel.ofm.width <= _MOST_PIXELS
        and (
            not isinstance(kernel, ops.WindowKernel) or (kernel.window, kernel.padding) == (ops.Window(), ops.Padding())
        )
        and not (kernel.upscale or kernel.table or kernel.awaits_previous)
        and values.is_whole(index)
    )


def _settings(values: Values, index: int) -> tuple[object, ...]:
    """Returns what two kernels must share to become one."""
    kernel = values.operations[index]
    maps = [
        (each.dtype, each.zero_point, each.shape[:2])
        for each in (*feature_maps(kernel).values(), getattr(kernel, "ifm2", None) or kernel.ifm)
    ]
    others = [getattr(kernel, name) for name in kernel.__dataclass_fields__ if name not in _OWN]
    return type(kernel), values.streams[index], kernel.shram.accumulator, *maps, *others


def _sibling_products(values: Values) -> list[list[int]]:
    """Finds products of one input. Those with like readers come together, so that those can be fused too."""
    groups: dict[object, list[int]] = defaultdict(list)
    for index, kernel in enumerate(values.operations):
        if isinstance(kernel, ops.Convolution) and _is_small(values, index) and values.touches[index, "ofm"].readers:
            groups[_settings(values, index), place_of(kernel.ifm), values.sources(index)].append(index)

    def by_reader(index: int) -> tuple[int, int]:
        reader = values.touches[index, "ofm"].readers[0].index
        return values.operations[reader].activation.function, reader

    found = [sorted(group, key=by_reader) for group in groups.values() if len(group) > 1]
    # Weights that also serve in another company would have to be stored twice.
    company = {
        index: tuple(weights_key(values.operations[each]) for each in group) for group in found for index in group
    }
    companies = defaultdict(set)
    for index, kernel in enumerate(values.operations):
        if isinstance(kernel, ops.WeightedKernel):
            companies[weights_key(kernel)].add(company.get(index))
    return [
        g for g in found if len(set(company[g[0]])) == len(g) and all(len(companies[key]) == 1 for key in company[g[0]])
    ]


def _siblings(values: Values, index: int, moved_to: list[int]) -> list[int]:
    """Finds the kernels that do the same as one, on the channels that follow its own in a fused output."""

    def is_lane_wise(number: int) -> bool:
        kernel = values.operations[number]
        return (
            _is_small(values, number)
            and not (ops.sums_channels(kernel) or streams(kernel))
            and all(each.shape == kernel.ofm.shape and _is_fresh(values, each) for each in input_maps(kernel).values())
        )

    def starts(number: int, lanes: int) -> list[tuple[int, int]]:
        maps = input_maps(values.operations[number]).values()
        return [(tile_address(each, 0).offset + lanes * each.element_bytes, each.stride_x_bytes) for each in maps]

    if not is_lane_wise(index):
        return []
    fused = {moved_to[source] for source in values.sources(index)}
    cousins = [
        reader.index
        for number in range(min(fused), min(len(moved_to), index + _HORIZON))
        if moved_to[number] in fused and (write := values.touches.get((number, "ofm")))
        for reader in write.readers
    ]
    group, lanes = [index], values.operations[index].ofm.depth
    for other in sorted(set(cousins)):
        is_ready = (
            other > index and values.operations[other] and max(moved_to[s] for s in values.sources(other)) < index
        )
        is_alike = is_ready and is_lane_wise(other) and _settings(values, other) == _settings(values, index)
        if is_alike and starts(other, 0) == starts(index, lanes):
            group, lanes = [*group, other], lanes + values.operations[other].ofm.depth
    return group


def _is_fresh(values: Values, feature_map: ops.FeatureMap) -> bool:
    address = tile_address(feature_map, 0)
    return address.buffer is values.buffer and address.offset >= values.fresh_from


def _fuse(values: Values, group: list[int], layers: Layers, moved_to: list[int]) -> None:
    """Replaces the kernels with one at the place of the earliest. Their outputs lie side by side in each pixel."""
    kernels = [values.operations[index] for index in group]
    first, depth = kernels[0], sum(kernel.ofm.depth for kernel in kernels)
    offset = values.fresh(first.ofm.height * first.ofm.width * depth * first.ofm.element_bytes)
    maps = (
        {}
        if ops.sums_channels(first)
        else {name: each._replace(depth=depth) for name, each in input_maps(first).items()}
    )
    whole = replace(first, ofm=values.dense(first.ofm._replace(depth=depth), offset, depth), **maps)
    if isinstance(whole, ops.Binary):
        whole = replace(whole, unit_broadcast=whole.unit_broadcast & (7 if whole.scalar is not None else 3))
    if not (whole := _with_new_block(layers.stacked(whole, kernels) if ops.sums_channels(first) else whole, layers)):
        return
    for index, kernel in zip(group, kernels, strict=True):
        values.redirect(index, values.dense(kernel.ofm, offset, depth))
        offset += kernel.ofm.depth * kernel.ofm.element_bytes
        values.operations[index], moved_to[index] = None, min(group)
    values.operations[min(group)] = whole


def _with_new_block(kernel: Any, layers: Layers) -> Any:
    """Returns None if no block fits, or if the kernel would add up in another format."""
    try:
        chosen = with_shram(with_block(replace(kernel, block=None, shram=None), layers.accelerator), layers.accelerator)
    except InputError:
        return None
    return chosen if chosen.shram and chosen.shram.accumulator is kernel.shram.accumulator else None


def batch_steps(values: Values, layers: Layers, limit: int, share: float) -> None:
    """Makes one product of several with the same constants, whose inputs are rows of one tensor.

    Their results wait in the region, where they may take a `share` of what is free below `limit`.
    """
    series: dict[object, list[int]] = defaultdict(list)
    for index, kernel in enumerate(values.operations):
        if isinstance(kernel, ops.Convolution) and _can_be_batched(values, index):
            scales = tuple(span.content for span in kernel.scales)
            series[_settings(values, index), weights_key(kernel), scales].append(index)
    long = [steps for steps in series.values() if any(_continues(values, [a], b) for a, b in pairwise(steps))]
    room, step_bytes = (limit - values.usage) * share, np.zeros(len(values.operations) + 1)
    for steps in long:
        ofm = values.operations[steps[0]].ofm
        step_bytes[steps[0] : steps[-1] + 1] += aligned(ofm.depth * ofm.element_bytes)
    for steps in long:
        batches: list[list[int]] = []
        for index in steps:
            waiting = len(batches[-1]) * step_bytes[index] if batches and len(batches[-1]) < _LONGEST_BATCH else np.inf
            fits = waiting < np.inf and waiting <= room[batches[-1][0] : batches[-1][0] + (steps[1] - steps[0])].min()
            if fits and _continues(values, batches[-1], index):
                batches[-1].append(index)
            else:
                batches.append([index])
        if len(batches) < len(steps):
            _batch(values, batches, layers)


def _can_be_batched(values: Values, index: int) -> bool:
    kernel, write = values.operations[index], values.touches.get((index, "ofm"))
    return (
        write is not None
        and not (kernel.table or kernel.loop or kernel.awaits_previous or kernel.upscale)
        and (kernel.window, kernel.padding) == (ops.Window(), ops.Padding())
        and all(map(_is_one_run, (kernel.ifm, kernel.ofm)))
        and not (web := values.webs[values.touches[index, "ofm"]]).is_pinned
        and all(touch is write or (not touch.writes and touch.operand.startswith("ifm")) for touch in web.touches)
    )


def _is_one_run(feature_map: ops.FeatureMap) -> bool:
    """Whether it is one pixel whose channels lie end to end, as in NHWC."""
    is_packed = feature_map.stride_c_bytes == ops.BRICK_DEPTH * feature_map.element_bytes
    return feature_map.shape[:2] == (1, 1) and (feature_map.layout is ops.Layout.NHWC or is_packed)


def _continues(values: Values, batch: list[int], index: int) -> bool:
    last, ifm = values.operations[batch[-1]].ifm, values.operations[index].ifm
    is_ready = max(values.sources(index), default=-1) < batch[0]
    return is_ready and tile_address(ifm, 0) == tile_address(last, 0).plus(ifm.depth * ifm.element_bytes)


def _batch(values: Values, batches: list[list[int]], layers: Layers) -> None:
    """All batches get the block of the longest, so that they share their encoded weights."""
    model = values.operations[batches[0][0]]
    model, size = layers.with_values(model, layers.weights(model), layers.records(model)), model.ofm.element_bytes
    pitch = aligned(model.ofm.depth, ops.BRICK_DEPTH) * size

    def widened(kernel: Any, width: int, offset: int) -> Any:
        ifm = values.dense(kernel.ifm._replace(width=width), 0, kernel.ifm.depth)._replace(tiles=kernel.ifm.tiles)
        return replace(model, ifm=ifm, ofm=values.dense(kernel.ofm._replace(width=width), offset, pitch // size))

    if not (longest := _with_new_block(widened(model, max(map(len, batches)), 0), layers)):
        return
    for batch in batches:
        start, first = values.fresh(pitch * len(batch)), values.operations[batch[0]]
        for row, index in enumerate(batch):
            write = values.touches[index, "ofm"]
            for touch in write.readers:
                values.operations[touch.index] = shifted(
                    values.operations[touch.index], {touch.operand: start + row * pitch - write.low}
                )
            values.operations[index] = None
        values.operations[batch[0]] = replace(
            widened(first, len(batch), start), block=longest.block, shram=longest.shram
        )
