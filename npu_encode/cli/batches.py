"""`npu-encode compile` with a folder as its output."""

import os
from pathlib import Path
from typing import Any

from npu_encode.cli.console import DONE, PROGRAM, print_aside, print_json, print_lines, report_error
from npu_encode.codegen.c_names import distinct, identifier, require_identifier
from npu_encode.errors import InputError, NpuEncodeError
from npu_encode.files import is_stream
from npu_encode.report.results import Compilation
from npu_encode.report.text import batch_text, notes, printable, table
from npu_encode.vela.options import VelaOptions

Options = dict[str, Any]
_BUDGETS = ("sram_budget", "flash_budget", "cycle_budget")
_EACH_ALONE = "budgets are for each model by itself; with --together, that for flash is for their sum"


def compile_and_log(model: str, **options: Any) -> Compilation:
    from npu_encode.api.compile import compile as compile_model

    result = compile_model(model, **options)
    if VelaOptions(extra=options["vela_args"]).wants_log:
        print_aside(result.vela_log)
    return result


def _options_by_model(models: list[str], options: Options) -> dict[str, Options | NpuEncodeError]:
    """Gives each its own files and names. All are opened now, so that no output replaces what a later model needs."""
    from npu_encode.api.outputs import FORMAT_BY_SUFFIX, path_in_folder

    folder = Path(options["output"])
    is_like_a_file = os.path.exists(folder) or options["output"].lower().endswith(tuple(FORMAT_BY_SUFFIX))
    if is_like_a_file and not os.path.isdir(folder):
        raise InputError(f"{folder} names a file, but several models need a folder", "give one to -o")
    if len(models) > 1 and options["report"] and is_stream(options["report"]):
        raise InputError(f"{options['report']} cannot take a page for each model", "give --report a file name")
    found: dict[str, Options | NpuEncodeError] = {}
    taken = {os.path.realpath(model): model for model in models}
    module_names: list[str] = []  # distinct, so that the models' C can be linked together
    for model in dict.fromkeys(models):
        try:
            output = path_in_folder(model, folder, options["format"])
            if (other := taken.setdefault(os.path.realpath(output), model)) != model:
                raise InputError(f"{model}: {output} is taken by {other}", "rename one, or choose another folder")
            own = options | {"output": output}
            if len(models) > 1:
                for name, path in ((name, Path(options[name])) for name in ("report", "save_changed") if options[name]):
                    own[name] = path.with_name(f"{path.stem}_{output.name}{path.suffix}")
                own["dump_tir"] = options["dump_tir"] and Path(options["dump_tir"], output.name)
                prefix = require_identifier(options["module_name"], "module name")
                module_names += distinct([identifier(f"{prefix}_{output.stem}").lower()], module_names)
                own["module_name"] = prefix + module_names[-1][len(prefix) :]
            found[model] = own
        except NpuEncodeError as error:
            found[model] = error
    return found


def run_batch(models: list[str], options: Options, as_json: bool) -> int:
    """A model that fails is reported, and the others go on."""
    outcomes: list[tuple[str, Compilation | NpuEncodeError]] = []
    code = DONE
    for model, own in _options_by_model(models, options).items():
        try:
            if isinstance(own, NpuEncodeError):
                raise own
            outcomes.append((model, compile_and_log(model, **own)))
        except NpuEncodeError as error:
            outcomes.append((model, error))
            code = max(code, report_error(PROGRAM, error))
    has_budgets = len(outcomes) > 1 and any(options[name] is not None for name in _BUDGETS)
    notices = [_EACH_ALONE] if has_budgets else []
    if as_json:
        described = [each.to_dict() if isinstance(each, Compilation) else {"error": str(each)} for _, each in outcomes]
        listed = [{"model": model, **each} for (model, _), each in zip(outcomes, described, strict=True)]
        print_json({"models": listed, "notices": notices})
    else:
        print_lines(batch_text([(model, each if isinstance(each, Compilation) else None) for model, each in outcomes]))
        print_lines(notes(notices))
    return code


def run_together(models: list[str], options: Options, as_json: bool) -> int:
    from npu_encode.api.together import compile_together

    by_model: dict[str, Options] = {}
    for model, own in _options_by_model(models, options).items():
        if isinstance(own, NpuEncodeError):
            raise own
        by_model[model] = own
    results, windows, arena_bytes, header = compile_together(by_model, Path(options["output"]), compile_and_log)
    file_bytes = sum(each.after.file_bytes for each in results.values())
    if as_json:
        places = {
            model: {"arena_offset": each.offset, "arena_size": each.size_bytes} for model, each in windows.items()
        }
        listed = [{"model": model, **each.to_dict(), **places[model]} for model, each in results.items()]
        print_json({"models": listed, "file_bytes": file_bytes, "arena_bytes": arena_bytes, "header": str(header)})
        return DONE
    print_lines(batch_text(list(results.items())))
    print_lines([printable(f"In all {file_bytes:,} bytes of flash, and one arena of {arena_bytes:,}. {header} has:")])
    rows = [
        (model, each.offset, each.size_bytes, "" if each.is_exact else "a guess") for model, each in windows.items()
    ]
    print_lines(table([("model", "arena offset", "size", ""), *rows]))
    return DONE
