"""Puts the branches of a network in an order that keeps fewer bytes alive. The CPU's steps keep their places."""

from collections import defaultdict
from itertools import groupby, pairwise
from typing import NamedTuple

from npu_encode.layers.cascading.tables import TableLoads
from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.tensors import HIGH, LOW
from npu_encode.npu.addressing import Access, accesses
from npu_encode.npu.chains import is_regular
from npu_encode.npu.memory import TABLES, Buffer

_ORDERS_KEPT = 24  # at each step
_MOST_LAYERS = 400  # between two steps of the CPU's. More are the steps of a recurrence, which has no other order.
_WORTHWHILE = 0.97  # of the peak


class _Order(NamedTuple):
    peak: int
    alive: int
    layers: tuple[int, ...]
    done: int  # a bit for each operation


def lower_the_peak(draft: Draft) -> None:
    network, operations = draft.network, draft.operations
    in_use, tables = network.bytes_in_use, TableLoads(network.program)

    def can_move(index: int) -> bool:
        return tables.can_move(index) and is_regular(operations[index]) and not operations[index].awaits_previous

    order: list[int] = []
    for may_move, group in groupby(tables.layers, can_move):
        run = list(group)
        is_crowded = may_move and len(run) <= _MOST_LAYERS and in_use[run].max() >= _WORTHWHILE * in_use.max()
        order += _best_order(run, draft) if is_crowded else run
    if order != tables.layers:
        draft.operations = [each for _, each in tables.with_loads((index, operations[index]) for index in order)]


def _best_order(run: list[int], draft: Draft) -> list[int]:
    """A beam search, in which a tensor counts whole from its first use to its last."""
    awaited, tensors = _awaited(run, draft), defaultdict(list)
    if all(awaited[later] >> earlier & 1 for earlier, later in pairwise(run)):
        return run
    start = _Order(0, 0, (), (1 << run[0]) - 1)
    for tensor in draft.network.tensors:
        indices, size = {use.index for use in tensor.uses}, int(tensor.outline[-1, HIGH] - tensor.outline[0, LOW])
        for index in indices:
            tensors[index].append((sum(1 << each for each in indices), size))
        if min(indices) < run[0] <= max(indices):
            start = start._replace(alive=start.alive + size)

    def after(order: _Order, index: int) -> _Order:
        done = order.done | 1 << index
        alive = order.alive + sum(size for users, size in tensors[index] if not users & order.done)
        freed = sum(size for users, size in tensors[index] if not users & ~done)
        return _Order(max(order.peak, alive), alive - freed, (*order.layers, index), done)

    given, orders = start, [start]
    for step in run:
        given, found = after(given, step), dict[int, _Order]()
        ready = (
            (order, n) for order in orders for n in run if not order.done >> n & 1 and not awaited[n] & ~order.done
        )
        for order in sorted(after(*each) for each in ready):
            found.setdefault(order.done, order)
        orders = list(found.values())[:_ORDERS_KEPT]
    return list(orders[0].layers) if orders[0].peak < _WORTHWHILE * given.peak else run


def _awaited(run: list[int], draft: Draft) -> dict[int, int]:
    """Returns for each layer a bit for each earlier one that it must follow."""
    earlier: dict[Buffer, list[tuple[int, Access]]] = defaultdict(list)
    found = dict.fromkeys(run, 0)
    for index in run:
        own = [each for each in accesses(draft.operations[index]) if each.buffer is not TABLES]
        for access in own:
            for other_index, other in earlier[access.buffer]:
                if (access.writes or other.writes) and access.extent.overlaps(other.extent):
                    found[index] |= 1 << other_index
        for access in own:
            earlier[access.buffer].append((index, access))
    return found
