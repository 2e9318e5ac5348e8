"""Finds the build that keeps the budgets in the fewest modelled cycles."""

from collections import Counter
from typing import NamedTuple

from npu_encode.api.inspect import describe
from npu_encode.compiler.baselines import Baseline, kernel_names, rescheduled
from npu_encode.compiler.budgets import alternatives, flash_failure, sram_failure
from npu_encode.compiler.memory_use import KernelNames, memory_use, operation_labels
from npu_encode.compiler.optimising import Optimiser, Result, Settings
from npu_encode.containers.container import Container
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.errors import CheckError
from npu_encode.progress import track
from npu_encode.proof.files import prove
from npu_encode.report.results import Inspection


class Choice(NamedTuple):
    baseline: Baseline
    result: Result


def choose(source: Container, first: Baseline, before: Inspection, system: MemorySystem, settings: Settings) -> Choice:
    """`first` is the build with the user's own flags. The choice is proved. Raises `CheckError` if nothing fits."""
    budgets, tried = settings.budgets, [first]
    choices: list[Choice] = []
    optimisers: list[tuple[Baseline, Optimiser]] = []

    def consider(baseline: Baseline) -> None:
        if budgets.allow_sram(baseline.container.sram_bytes):
            start = Result(baseline.container, before if baseline is first else describe(baseline.container, system))
            optimisers.append((baseline, Optimiser(start, system, settings)))
            choices.append(Choice(baseline, optimisers[-1][1].best))

    consider(first)
    if first.from_source and (budgets.sram_bytes is not None or not budgets.allow(choices[0].result.inspection)):
        sram_bytes = before.sram_bytes if budgets.sram_bytes is None else budgets.sram_bytes
        for options in track(list(alternatives(first.options, sram_bytes)), "trying Vela's schedules"):
            try:
                baseline = rescheduled(source, first, options)
            except CheckError:
                continue  # Vela miscompiles this schedule, and another may do
            is_new = all(baseline.container.data != other.container.data for other in tried)
            if is_new and (baseline.container.sram_bytes <= sram_bytes or not choices):
                tried.append(baseline)
                consider(baseline)
    if not any(budgets.allow(choice.result.inspection) for choice in choices):
        choices += [Choice(baseline, optimiser.last_resort) for baseline, optimiser in optimisers]
    if fitting := [choice for choice in choices if budgets.allow(choice.result.inspection)]:
        # Another schedule may make the file larger than the first only if a budget asks for that.
        most_bytes = budgets.flash_bytes or before.file_bytes
        choice = min(
            fitting, key=lambda it: (it.result.inspection.file_bytes > most_bytes, it.result.inspection.cycles)
        )
        prove(choice.baseline.container, choice.result.container, budgets.sram_bytes)
        return choice
    if not choices:
        least = min(tried, key=lambda baseline: baseline.container.sram_bytes)
        use = memory_use(least.container, kernel_names(source, least))
        raise CheckError(sram_failure(budgets.sram_bytes or 0, least.container.sram_bytes, use, first.from_source))
    baseline, result = min(choices, key=lambda choice: choice.result.inspection.file_bytes)
    layers = _constant_bytes_by_layer(result, kernel_names(source, baseline))
    raise CheckError(flash_failure(budgets.flash_bytes or 0, result.inspection, layers, settings.encoder == "search"))


def _constant_bytes_by_layer(result: Result, names: KernelNames) -> list[tuple[str, int]]:
    sizes: Counter[str] = Counter()
    for call, operator in zip(result.container.calls, result.inspection.npu_operators, strict=True):
        labels = operation_labels(call.stream.program(call.name), names)
        for constant in operator.constants:
            sizes[labels[constant.readers[0]]] += constant.size_bytes
    return sizes.most_common()
