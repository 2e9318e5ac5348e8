"""Lays a network out with the cascades that were chosen for it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from npu_encode.layers.cascading.writing import Cascade, Cuttable, as_network
from npu_encode.layers.tensors import Use
from npu_encode.layers.weights import estimated_bytes
from npu_encode.npu.memory import ALIGNMENT, Buffer
from npu_encode.schedule.arena.layouts import Layout, Side, packed_layout
from npu_encode.schedule.cascades.cuts import Choice
from npu_encode.schedule.prices import Prices
from npu_encode.schedule.thresholds import CROWDED, STREAM_MARGIN


def cascaded_layout(cuttable: Cuttable, choice: Choice, prices: Prices, room_bytes: float) -> Layout:
    cascades, sides = _with_directions(cuttable, choice.cascades, room_bytes)
    heights = {index: cuttable.layers[index].rows for index in choice.in_flash}
    for cascade in cascades:
        stripes = defaultdict(list)
        for each in cuttable.stripes(cascade):
            stripes[each.layer].append(each.end - each.first)
        heights |= {
            index: max(own, key=lambda height: (own.count(height) * height, height)) for index, own in stripes.items()
        }
    kernels = {
        index: prices.with_best_block(cuttable.operations[index], height, index in choice.in_flash)
        for index, height in heights.items()
    }
    steps = cuttable.written(cascades, kernels)
    layers = [index for index, _ in steps]
    reserved = list(_rooms_for_weights(cuttable, cascades, choice, layers, room_bytes))
    settled = frozenset(number for number, index in enumerate(layers) if index in kernels)
    return packed_layout(as_network(cuttable.network, steps), sides, reserved, settled)


def _with_directions(
    cuttable: Cuttable, cascades: Sequence[Cascade], room_bytes: float
) -> tuple[list[Cascade], dict[Buffer, Side]]:
    """An output that replaces its input row by row lies below it, or above it if the last row comes first.

    So cascades take turns in their direction, and tensors stay near the two ends of the SRAM.
    """
    network, starts = cuttable.network, {cascade.layers[0]: cascade for cascade in cascades}
    inside, sides, found = {index for each in cascades for index in each.layers}, dict[Buffer, Side](), []
    uses: dict[int, list[Use]] = defaultdict(list)
    for use in network.tensor_of:
        uses[use.index].append(use)
    for index in cuttable.tables.layers:
        cascade = starts.get(index)
        if not cascade and (index in inside or network.bytes_in_use[index] < CROWDED * room_bytes):
            continue
        layers = cascade.layers if cascade else (index,)
        tensors = [network.tensor_of[use] for layer in layers for use in uses[layer]]
        given = [each for each in tensors if each.uses[0].index >= index and each.uses[-1].index > layers[-1]]
        taken = [each for each in tensors if each.uses[0].index < index]
        taken.sort(key=lambda each: (each.uses[-1].index <= layers[-1], each.buffer.size_bytes))
        side = sides.get(taken[-1].buffer) if taken else None
        if cascade:
            side = sides.setdefault(taken[-1].buffer, Side.HIGH) if taken else Side.HIGH
            found.append(cascade._replace(runs_upwards=side is Side.LOW))
        if side is not None:
            sides |= {each.buffer: Side.HIGH if side is Side.LOW else Side.LOW for each in given}
    return found, sides


def _rooms_for_weights(
    cuttable: Cuttable, cascades: Sequence[Cascade], choice: Choice, layers: list[int | None], room_bytes: float
) -> Iterator[np.ndarray]:
    """Yields a rectangle for the weights that stay in SRAM during each cascade, and during each crowded whole layer."""
    network, inside = cuttable.network, {index for cascade in cascades for index in cascade.layers}
    firsts, lasts = {n: at for at, n in reversed(list(enumerate(layers)))}, {n: at for at, n in enumerate(layers)}
    for own in [*(cascade.layers for cascade in cascades), *((index,) for index in sorted(choice.in_sram - inside))]:
        kept = [cuttable.operations[index] for index in own if index in choice.in_sram]
        size = sum(STREAM_MARGIN * estimated_bytes(each, network.program.accelerator)[-1] + 64 for each in kept)
        if own[0] not in inside:
            spare = room_bytes - network.bytes_in_use[own[0]]
            size = min(size, CROWDED * spare if size > spare else spare) if spare < CROWDED * room_bytes else 0
        if size >= ALIGNMENT:
            first, last = min(firsts[index] for index in own), max(lasts[index] for index in own)
            yield np.array([[first, last, 0, int(size) // ALIGNMENT * ALIGNMENT]])
