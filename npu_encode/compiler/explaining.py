"""What the user is told about a choice, or about a budget that nothing keeps."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from operator import attrgetter

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.budgets import Cost
from npu_encode.compiler.candidates import Candidate, Settings
from npu_encode.compiler.describing import describe
from npu_encode.compiler.memory_use import memory_use, operation_labels
from npu_encode.compiler.provenance import layer_names
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import CheckError, FlashBudgetError
from npu_encode.report.results import Gain
from npu_encode.vela.options import VelaOptions

_NOTABLE_SAVING = 0.01  # of the cycles
_NOTABLE_SHRINKING = 0.05  # of the file
_SHOWN = 4


def rival_among(builds: list[tuple[Baseline, Cost]], settings: Settings) -> tuple[Baseline, Cost]:
    """Returns the best of Vela's builds that keep the SRAM budget, or the smallest if none does."""
    if settings.budgets.sram_bytes is None:
        return builds[0]
    return min(builds, key=lambda build: settings.budgets.rank(build[1], settings.given))


def gains_of(winner: Candidate, plain: Cost, rival: Cost) -> tuple[Gain, ...]:
    """Returns what each change saved. They add up to the whole difference from the rival's `plain` build."""
    mending = (
        "Vela's faults avoided" if winner.baseline.build and winner.baseline.build.applied else "state set in order"
    )
    history = [("", plain), (mending, rival), ("another schedule of Vela's", winner.history[0][1]), *winner.history[1:]]
    return tuple(
        Gain(title, *(old - new for old, new in zip(before, after, strict=True)))
        for (_, before), (title, after) in pairwise(history)
        if before != after
    )


def _schedule(options: VelaOptions) -> str:
    cache = "" if options.arena_cache_size is None else f" --arena-cache-size {options.arena_cache_size}"
    return f"--optimise {options.optimise or 'Performance'}{cache}"


def choice_notices(
    winner: Candidate,
    result: Container,
    first: Baseline,
    rival: tuple[Baseline, Cost],
    candidates: list[Candidate],
    settings: Settings,
) -> list[str]:
    notices, cost, budgets = list(winner.baseline.notices), winner.cost, settings.budgets
    if winner.baseline.options != first.options:
        notices.append(f"for the budget, Vela's schedule is that of {_schedule(winner.baseline.options)}")
    if first.from_source and not budgets.allow_sram(rival[1].sram_bytes):
        notices.append(
            f"no build of Vela's fits the SRAM budget; the one shown is its smallest, {_schedule(rival[0].options)}"
        )
    elif rival[0] is not first:
        notices.append(f"Vela's figures are those of its best build for the SRAM budget, {_schedule(rival[0].options)}")
    if budgets.sram_bytes is not None:
        notices += [
            f"to save SRAM, the model now overwrites its input {result.inputs[number].name!r}"
            for number in sorted(first.container.whole_inputs - result.whole_inputs)
        ]
    return [*notices, *_offers(cost, candidates, settings)]


def _offers(cost: Cost, candidates: list[Candidate], settings: Settings) -> Iterator[str]:
    """Names the trades between flash and cycles that are not made unless a flash budget asks for them."""
    limits = settings.budgets.limits(settings.given)
    others = [each.cost for each in candidates if each.cost.sram_bytes <= max(limits.sram_bytes, cost.sram_bytes)]
    fastest, smallest = min(others, key=attrgetter("cycles")), min(others, key=attrgetter("file_bytes"))
    if fastest.file_bytes > limits.file_bytes and fastest.cycles < (1 - _NOTABLE_SAVING) * cost.cycles:
        yield (
            f"{fastest.file_bytes - cost.file_bytes:,} more bytes of flash would save "
            f"{1 - fastest.cycles / cost.cycles:.0%} of the modelled cycles; allow them with "
            f"--flash-budget {fastest.file_bytes}"
        )
    is_much_smaller = smallest.file_bytes < (1 - _NOTABLE_SHRINKING) * cost.file_bytes
    if settings.budgets.flash_bytes is None and is_much_smaller and smallest.cycles > cost.cycles:
        yield (
            f"{smallest.cycles / cost.cycles - 1:.1%} more modelled cycles would save "
            f"{cost.file_bytes - smallest.file_bytes:,} bytes of flash; allow them with "
            f"--flash-budget {smallest.file_bytes}"
        )


def budget_failure(source: Container, nearest: Candidate, settings: Settings) -> CheckError:
    if settings.budgets.allow_sram(smallest := nearest.cost.sram_bytes):
        return _flash_failure(source, nearest, settings)
    result, least = open_model(nearest.data), nearest.baseline
    use = memory_use(result, layer_names(source, least, result))
    gaps = smallest - sum(size for _, size in use.peak_holders)
    layout = f", and the layout leaves {gaps:,} more bytes idle there" if gaps > 0 else ""
    remedy = (
        "shrink those layers or the input"
        if least.from_source
        else "compile the source model, which can be scheduled anew"
    )
    return CheckError(
        f"nothing fits --sram-budget {settings.budgets.sram_bytes:,}: the smallest reached is {smallest:,} bytes. "
        f"The peak is at {use.peak_layer}, which needs {_largest(use.peak_holders)}{layout}",
        f"raise the budget, or {remedy}",
    )


def _flash_failure(source: Container, smallest: Candidate, settings: Settings) -> CheckError:
    container = open_model(smallest.data)
    names = layer_names(source, smallest.baseline, container)
    inspection = describe(container, settings.system)
    layers: Counter[str] = Counter()
    for call, operator in zip(container.calls, inspection.npu_operators, strict=True):
        labels = operation_labels(call.stream.unrolled.program(call.name), names)
        for constant in operator.constants:
            layers[labels[constant.readers[0]]] += constant.size_bytes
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
