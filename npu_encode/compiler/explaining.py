"""What the user is told about a choice, or about a budget that nothing keeps."""

from collections import Counter
from collections.abc import Iterable

from npu_encode.compiler.baselines import Baseline, kernel_names
from npu_encode.compiler.budgets import Budgets
from npu_encode.compiler.candidates import Candidate, Settings
from npu_encode.compiler.describing import describe
from npu_encode.compiler.memory_use import memory_use, operation_labels
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.errors import CheckError

_NOTABLE_SAVING = 0.01  # of the cycles
_SHOWN = 4


def choice_notices(winner: Candidate, first: Baseline, candidates: list[Candidate], budgets: Budgets) -> list[str]:
    notices, options, cost = list(winner.baseline.notices), winner.baseline.options, winner.cost
    if winner.baseline is not first:
        cache = "" if options.arena_cache_size is None else f" --arena-cache-size {options.arena_cache_size}"
        notices.append(f"for the budget, Vela's schedule is that of --optimise {options.optimise}{cache}")
    if winner.is_last_resort:
        notices.append(
            "to meet --flash-budget, the file uses tiled fills or idle registers in forms that Vela never emits and "
            "no NPU has run; test it on your board"
        )
    fastest = min(
        (each.cost for each in candidates if budgets.allow_sram(each.cost.sram_bytes)), key=lambda c: c.cycles
    )
    if fastest.cycles < (1 - _NOTABLE_SAVING) * cost.cycles:
        notices.append(
            f"{fastest.file_bytes - cost.file_bytes:,} more bytes of flash would save "
            f"{1 - fastest.cycles / cost.cycles:.0%} of the modelled cycles; allow them with "
            f"--flash-budget {fastest.file_bytes}"
        )
    return notices


def budget_failure(
    source: Container, baselines: list[Baseline], candidates: list[Candidate], settings: Settings
) -> CheckError:
    if candidates:
        return _flash_failure(source, min(candidates, key=lambda each: each.cost.file_bytes), settings)
    least = min(baselines, key=lambda baseline: baseline.container.sram_bytes)
    use, smallest = memory_use(least.container, kernel_names(source, least)), least.container.sram_bytes
    gaps = smallest - sum(size for _, size in use.peak_holders)
    layout = f", and Vela's layout leaves {gaps:,} more bytes idle there" if gaps > 0 else ""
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
    container, names = open_model(smallest.data), kernel_names(source, smallest.baseline)
    inspection = describe(container, settings.system)
    layers: Counter[str] = Counter()
    for call, operator in zip(container.calls, inspection.npu_operators, strict=True):
        labels = operation_labels(call.stream.unrolled.program(call.name), names)
        for constant in operator.constants:
            layers[labels[constant.readers[0]]] += constant.size_bytes
    return CheckError(
        f"nothing fits --flash-budget {settings.budgets.flash_bytes:,}: the smallest reached is "
        f"{inspection.file_bytes:,} bytes, mostly {_largest(inspection.bytes_by_kind.items())}. "
        f"The largest constants are those of {_largest(layers.items())}",
        f"raise the budget, or {'prune those layers' if settings.encoder == 'search' else 'try --encoder search'}",
    )


def _largest(sizes: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} ({size:,})" for name, size in sorted(sizes, key=lambda item: -item[1])[:_SHOWN] if size)
