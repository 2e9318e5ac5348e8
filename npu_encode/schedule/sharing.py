"""Divides one flash budget among several models."""

from collections.abc import Sequence

from npu_encode.schedule.costs import Budgets, Cost, Option, pick

Trade = tuple[int, int]  # the bytes of a file, and its cycles


def flash_trades(options: Sequence[Option], given: Cost, budgets: Budgets) -> tuple[Trade, ...]:
    """Returns what is picked under each flash budget that can be kept beside the other budgets."""
    trades = set()
    for size in {each.cost.file_bytes for each in options}:
        own = budgets._replace(flash_bytes=size)
        if own.allow(cost := pick(options, given, own).cost):
            trades.add((cost.file_bytes, cost.cycles + cost.cpu_cycles))
    return tuple(sorted(trades))


def shares_of(flash_bytes: int, trades_by_model: Sequence[Sequence[Trade]]) -> list[int] | None:
    """Returns the bytes for each model that give the fewest cycles in all, or None if the smallest files do not fit."""
    sums: list[tuple[int, int, list[int]]] = [(0, 0, [])]
    for trades in trades_by_model:
        options = sorted(
            (size + own, cycles + time, [*shares, own]) for size, cycles, shares in sums for own, time in trades
        )
        sums = []
        for option in options:
            if option[0] <= flash_bytes and (not sums or option[1] < sums[-1][1]):
                sums.append(option)
    return sums[-1][2] if sums else None
