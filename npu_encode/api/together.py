"""Compiles several models as one product, with one flash budget, one arena and one resolver."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from npu_encode.codegen.shared_arena import HEADER_NAME, Window, arena_end, header_text, windows_for
from npu_encode.containers.detect import open_model
from npu_encode.containers.state import NOT_TO_BE_SHARED
from npu_encode.containers.tflite.micro_arena import micro_arena
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import CheckError, FlashBudgetError, InputError
from npu_encode.files import held_back, write_files
from npu_encode.report.results import Compilation
from npu_encode.schedule.sharing import shares_of
from npu_encode.vela.sizes import parse_size


class Product(NamedTuple):
    results: dict[str, Compilation]  # by model
    windows: dict[str, Window]  # likewise, in the order in which their interpreters allocate
    arena_bytes: int
    header: Path


def compile_together(
    options_by_model: Mapping[str, Mapping[str, Any]], folder: Path, compile_model: Callable[..., Compilation]
) -> Product:
    """The options are keywords of `compile`, whose flash budget is for the sum. It writes all files or none."""
    common = next(iter(options_by_model.values()))
    if common["calibration"] is not None:
        raise InputError("--calibration is for one model", "compile that alone, and give its --save-changed model here")
    budget = common["flash_budget"] and parse_size(common["flash_budget"], "--flash-budget")
    results, files = dict[str, Compilation](), dict[str, dict[Path, bytes]]()

    def compile_within(model: str, flash_bytes: int | None) -> None:
        with held_back() as files[model]:
            results[model] = compile_model(model, **{**options_by_model[model], "flash_budget": flash_bytes})

    for model in options_by_model:
        compile_within(model, budget)
    if budget is not None and sum(each.after.file_bytes for each in results.values()) > budget:
        shares = shares_of(budget, [each._trades for each in results.values()])
        if shares is None:
            raise _failure(budget, results)
        for model, share in zip(options_by_model, shares, strict=True):
            if share < results[model].after.file_bytes:
                compile_within(model, share)
    if len(npus := sorted({each.after.accelerator for each in results.values()})) > 1:
        raise CheckError(
            f"the models are for {' and '.join(npus)}, but one product has one NPU", "compile their sources"
        )
    names = {options["module_name"]: model for model, options in options_by_model.items()}
    models = {name: _for_tflite_micro(model, results[model]) for name, model in names.items()}
    windows, header = windows_for(models), folder / HEADER_NAME
    written = {path: data for own in files.values() for path, data in own.items()}
    if header in written:
        raise InputError(f"{header} is taken by a model", "rename the model")
    write_files(written | {header: header_text(models, windows).encode()})
    results = {model: _without_advice_on_state(each) for model, each in results.items()}
    return Product(results, {names[each.name]: each for each in windows}, arena_end(windows), header)


def _for_tflite_micro(name: str, result: Compilation) -> TfliteModel:
    model = open_model(result.data)
    if result.builds or not isinstance(model, TfliteModel) or not micro_arena(model):
        raise InputError(f"{name}: --together shares an arena of TFLite Micro", "give each model as one .tflite file")
    return model


def _without_advice_on_state(result: Compilation) -> Compilation:
    """The state is still named, but the header's windows keep it safe."""
    notices = (
        each.replace(NOT_TO_BE_SHARED, "they count from its offset, and no other model gets them")
        for each in result.notices
    )
    return replace(result, notices=tuple(notices))


def _failure(budget: int, results: Mapping[str, Compilation]) -> FlashBudgetError:
    least = {model: min(each._trades)[0] for model, each in results.items()}
    parts = ", ".join(f"{model} ({size:,})" for model, size in least.items())
    return FlashBudgetError(
        f"nothing fits --flash-budget {budget:,}: the least in all is {sum(least.values()):,} bytes, of {parts}",
        "raise the budget, or shrink one model by itself with --calibration",
    )
