"""What the user is told about a choice, or about a budget that nothing keeps."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from operator import attrgetter

import numpy as np

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.outcomes import PLACEMENT, Outcome, Outcomes
from npu_encode.compiler.provenance import layer_names
from npu_encode.compiler.settings import Settings, cost_of_build
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.residents import residents_of
from npu_encode.errors import CheckError, FlashBudgetError
from npu_encode.report.describing import describe
from npu_encode.report.memory_use import memory_use
from npu_encode.report.naming import operation_labels
from npu_encode.report.results import Gain
from npu_encode.schedule.costs import Cost, pick
from npu_encode.schedule.thresholds import MUCH_LESS_SRAM
from npu_encode.vela.options import VelaOptions
from npu_encode.vela.sizes import LEAST

_NOTABLE_SAVING = 0.01  # of the cycles
_NOTABLE_SHRINKING = 0.05  # of the file
_SHOWN = 4


def rival_among(builds: list[Outcomes], settings: Settings) -> Outcomes:
    """Returns the best of Vela's builds that keep the budgets, or the nearest if none does."""
    plain = [each.unchanged for each in builds]
    return builds[plain.index(pick(plain, settings.given, settings.budgets))]


def gains_of(winner: Outcome, rival: Outcomes, settings: Settings) -> tuple[Gain, ...]:
    """Returns what each change saved. They add up to the whole difference from plain Vela's build of the rival."""
    is_mended = rival.baseline.is_edited
    history = [
        ("", cost_of_build(rival.baseline.plain, settings.system)),
        ("Vela's faults avoided" if is_mended else "state set in order", rival.cost),
        (PLACEMENT if settings.placement else "another schedule of Vela's", winner.history[0][1]),
        *winner.history[1:],
    ]
    savings: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(Cost._fields), np.int64))
    for (_, before), (title, after) in pairwise(history):
        savings[title] += np.subtract(before, after)
    last_steps = {title: step for step, (title, _) in enumerate(history)}
    titles = sorted(savings, key=last_steps.__getitem__)
    return tuple(Gain(title, *savings[title].tolist()) for title in titles if savings[title].any())


def schedule_flags(options: VelaOptions) -> str:
    cache = "" if options.arena_cache_size is None else f" --arena-cache-size {options.arena_cache_size}"
    return f"--optimise {options.optimise or 'Performance'}{cache}"


def choice_notices(
    winner: Outcome,
    result: Container,
    first: Baseline,
    rival: Outcomes,
    outcomes: list[Outcome],
    settings: Settings,
) -> list[str]:
    notices, cost, budgets = list(winner.baseline.notices), winner.cost, settings.budgets
    if residents_of(first.container):
        notices.append("it keeps constants in the arena, and so stays as it is; compile its source for other budgets")
    elif budgets.keeps_constants and not residents_of(result):
        notices.append(
            "no constants are resident, since the room in --sram-budget gains more in other ways, or nothing"
        )
    if winner.baseline.options != first.options:
        notices.append(f"for the budget, Vela's schedule is that of {schedule_flags(winner.baseline.options)}")
    if first.from_source and not budgets.allow_sram(rival.cost.sram_bytes):
        smallest = schedule_flags(rival.baseline.options)
        notices.append(f"no build of Vela's fits the SRAM budget; the one shown is its smallest, {smallest}")
    elif rival.baseline is not first:
        notices.append(
            f"Vela's figures are those of its best build for the SRAM budget, {schedule_flags(rival.baseline.options)}"
        )
    if budgets.sram_bytes is not None:
        notices += [
            f"to save SRAM, the model now overwrites its input {result.inputs[number].name!r}"
            for number in sorted(first.container.whole_inputs - result.whole_inputs)
        ]
    return [*notices, *_offers(cost, outcomes, settings)]


def less_sram(winner: Outcome, builds: list[Outcomes], settings: Settings) -> int | None:
    """Returns bytes of SRAM that would do at the input's speed, where that is much less than the winner takes."""
    if settings.budgets.sram_bytes is not None:
        return None
    build = next(each for each in builds if each.baseline is winner.baseline)
    cycles = settings.given.cycles_beside(winner.cost)
    return build.least_sram_within(cycles, int(MUCH_LESS_SRAM * winner.cost.sram_bytes))


def _offers(cost: Cost, outcomes: list[Outcome], settings: Settings) -> Iterator[str]:
    """Names the trades between flash and cycles that are not made unless a flash budget asks for them."""
    limits = settings.budgets.limits(settings.given)
    most_sram = max(limits.sram_bytes, cost.sram_bytes)
    allowed = (each for each in outcomes if limits.sram_bytes < settings.given.sram_bytes or not each.overwrites_inputs)
    others = [each for each in allowed if each.cost.sram_bytes <= most_sram]
    safe = [cost, *(each.cost for each in others if not each.is_slower_elsewhere)]
    fastest = min(safe, key=lambda each: each.cycles_beside(cost))
    smallest = min(
        (each.cost for each in others if each.cost.cpu_cycles == cost.cpu_cycles), key=attrgetter("file_bytes")
    )
    moves = fastest.cpu_cycles != cost.cpu_cycles
    saving = (cost.cycles - fastest.cycles_beside(cost)) / max(cost.cycles + cost.cpu_cycles * moves, 1)
    if fastest.file_bytes > max(limits.file_bytes, cost.file_bytes) and saving > _NOTABLE_SAVING:
        yield (
            f"{fastest.file_bytes - cost.file_bytes:,} more bytes of flash would save "
            f"{saving:.0%} of the {'estimated' if moves else 'modelled'} cycles; allow them with "
            f"--flash-budget {fastest.file_bytes}"
        )
    is_much_smaller = smallest.file_bytes < (1 - _NOTABLE_SHRINKING) * cost.file_bytes
    if settings.budgets.flash_bytes is None and is_much_smaller and smallest.cycles > cost.cycles:
        yield (
            f"{smallest.cycles / cost.cycles - 1:.1%} more modelled cycles would save "
            f"{cost.file_bytes - smallest.file_bytes:,} bytes of flash; allow them with "
            f"--flash-budget {smallest.file_bytes}"
        )


def budget_failure(source: Container, nearest: Outcome, settings: Settings) -> CheckError:
    budgets, smallest = settings.budgets, nearest.cost.sram_bytes
    if budgets._replace(cycles=None).allow(nearest.cost):
        has_limit = budgets.sram_bytes not in (None, LEAST)
        return CheckError(
            f"nothing meets --cycle-budget {budgets.cycles:,}: the fewest reached are {nearest.cost.cycles:,} modelled "
            f"cycles, with {smallest:,} bytes of SRAM",
            "raise the budget, or " + ("that for SRAM" if has_limit else "allow more SRAM with --sram-budget"),
        )
    if budgets.allow_sram(smallest):
        return _flash_failure(source, nearest, settings)
    result, least = open_model(nearest.data), nearest.baseline
    use = memory_use(result, operation_labels(result, layer_names(source, least, nearest.origins)))
    gaps = smallest - sum(size for _, size in use.peak_holders)
    layout = f", and the layout leaves {gaps:,} more bytes idle there" if gaps > 0 else ""
    return CheckError(
        f"nothing fits --sram-budget {settings.budgets.sram_bytes:,}: the smallest reached is {smallest:,} bytes. "
        f"The peak is at {use.peak_layer}, which needs {_largest(use.peak_holders)}{layout}",
        "raise the budget, or shrink those layers or the input",
    )


def _flash_failure(source: Container, smallest: Outcome, settings: Settings) -> CheckError:
    container = open_model(smallest.data)
    labels = operation_labels(container, layer_names(source, smallest.baseline, smallest.origins))
    inspection = describe(container, settings.system)
    layers: Counter[str] = Counter()
    for call, operator in zip(container.calls, inspection.npu_operators, strict=True):
        for constant in operator.constants:
            layers[labels[call.name][constant.readers[0]]] += constant.size_bytes
    lossy = "let weights change with --calibration and real inputs"
    remedies = [
        "raise the budget",
        *["try --encoder search, whose forms no NPU has run yet"] * (settings.encoder != "search"),
        lossy
        if isinstance(source, TfliteModel) and smallest.baseline.from_source
        else f"take the source .tflite and {lossy}",
    ]
    error = FlashBudgetError(
        f"nothing fits --flash-budget {settings.budgets.flash_bytes:,}: the smallest reached is "
        f"{inspection.file_bytes:,} bytes, mostly {_largest(inspection.bytes_by_kind.items())}. "
        f"The largest constants are those of {_largest(layers.items())}",
        ", or ".join(remedies),
    )
    error.smallest_bytes = inspection.file_bytes
    return error


def _largest(sizes: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} ({size:,})" for name, size in sorted(sizes, key=lambda item: -item[1])[:_SHOWN] if size)
