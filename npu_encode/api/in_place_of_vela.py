"""Runs Vela as a build would, and swaps its model for ours where that is possible."""

import importlib
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from npu_encode.api.compile import compile as compile_model
from npu_encode.api.inputs import opened
from npu_encode.compiler.baselines import baseline_of
from npu_encode.compiler.provenance import debug_database
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.errors import CheckError, DataError, NothingOffloadedError, NpuEncodeError
from npu_encode.files import read_file
from npu_encode.report.describing import stored_bytes
from npu_encode.report.records import provenance_of
from npu_encode.report.results import Compilation
from npu_encode.vela import summary
from npu_encode.vela.options import VELA_KEYWORDS, VelaOptions
from npu_encode.vela.process import vela_exit_code
from npu_encode.vela.sizes import LEAST, parse_budget, parse_size

_MODEL_ENDINGS = ("_vela.tflite", "_vela.npz")


class VelaRun(NamedTuple):
    exit_code: int
    log: str
    errors: str
    files: dict[str, bytes]  # by name


class Replacement(NamedTuple):
    run: VelaRun  # with our files
    compilation: Compilation | None  # None if the model has none of our gains
    reason: str = ""  # why not
    mended: Sequence[str] | None = None  # notes, if it is still not quite as Vela made it
    unchanged: Compilation | None = None  # that found no gain


def run_vela_itself(arguments: Sequence[str], folder: str, will_compile: bool) -> VelaRun:
    """Keeps Vela's files in memory, and has its log name the `folder` in which they will be."""
    with tempfile.TemporaryDirectory(prefix="npu-vela-") as name:
        own, streams = Path(name, "output"), [Path(name, each) for each in ("log", "errors")]
        code = vela_exit_code(
            [*arguments, f"--output-dir={own}"],
            Path.cwd(),
            streams[0],
            streams[1],
            meanwhile=lambda: will_compile and importlib.import_module("tvm"),
        )
        files = {path.name: path.read_bytes() for path in sorted(own.glob("*"))}
        texts = (each.read_text("utf-8", "replace").replace(str(own), folder) for each in streams)
        return VelaRun(
            code,
            next(texts),
            next(texts),
            {
                name: data.replace(bytes(own), os.fsencode(folder)) if name.endswith(".xml") else data
                for name, data in files.items()
            },
        )


def replacement_for(run: VelaRun, model: str, options: Mapping[str, Any]) -> Replacement:
    """Raises `CheckError` unless its model has passed the check and keeps the budgets. It may raise `DataError`."""
    names = [name for name in run.files if name.endswith(_MODEL_ENDINGS)]
    if len(names) > 1 and options["check"]:
        raise CheckError(
            f"Vela wrote {len(names)} models, which cannot be checked", "write a .tflite, or add --no-check"
        )
    if len(names) != 1:
        return _within_budgets(Replacement(run, None, "it wrote no single model"), options)
    [name] = names
    try:
        result = compile_model(model, format="raw" if name.endswith(".npz") else "tflite", **options)
    except NothingOffloadedError:
        return _within_budgets(Replacement(run, None, "the NPU runs none of it"), options)
    except (CheckError, DataError):
        raise
    except Exception as error:  # our own trouble need not break a build that Vela passes, if its values are right
        return _within_budgets(_only_checked(run, name, model, options, _reason(error, model)), options)
    if result.data == run.files[name]:
        return Replacement(run, None, "; ".join(["no change is a clear gain", *result.notices]), unchanged=result)
    run = _with_model(run, name, result.data, result.vela_log, options, is_source=result.from_source)
    return Replacement(_with_database(run, result._debug_database), result)


def summary_of(replacement: Replacement, model: str, files: Mapping[Path, bytes]) -> dict[str, Any]:
    """Returns the JSON of `compile`, with all of `files`. If that did not run, there is only the reason."""
    result = replacement.compilation or replacement.unchanged
    record = provenance_of({model: read_file(model)}, files)
    if result:
        record = replace(record, input_sha256=result.provenance.input_sha256)
    own = {"outputs": list(map(str, files)), "provenance": asdict(record), "reason": replacement.reason or None}
    return {"model": model, **(result.to_dict() if result else {}), **own}


def _reason(error: Exception, model: str) -> str:
    if isinstance(error, NpuEncodeError):
        return error.problem.removeprefix(f"{model}: ")
    return f"npu_encode has a bug ({error!r})"


def _only_checked(run: VelaRun, name: str, model: str, options: Mapping[str, Any], reason: str) -> Replacement:
    """Returns Vela's build with its faults avoided, and with none of our gains."""
    flags = VelaOptions(
        **{each: options[each] for each in VELA_KEYWORDS}, config=options["config"], extra=options["vela_args"]
    )
    if name.endswith(".npz"):
        flags = replace(flags, extra=[*flags.extra, "--output-format=raw"])
    try:
        if not open_model(run.files[name]).calls:
            return Replacement(run, None, "the NPU runs none of it")
        with opened(model, check=options["check"]) as source:
            baseline = baseline_of(source, flags, check=options["check"])
    except CheckError:
        raise
    except Exception as error:
        if not options["check"]:
            return Replacement(run, None, reason)
        cause = f"Vela's build could not be checked, since {_reason(error, model)}"
        raise CheckError(cause, "mend that, or add --no-check to take the build as it is") from None
    if baseline.container.data == run.files[name]:
        return Replacement(run, None, reason)
    run = _with_model(run, name, baseline.container.data, baseline.vela_log, options, is_source=baseline.from_source)
    return Replacement(
        _with_database(run, partial(debug_database, baseline, baseline.container)), None, reason, baseline.notices
    )


def _within_budgets(result: Replacement, options: Mapping[str, Any]) -> Replacement:
    if flag := next((each for each in ("require_npu", "integer_ports") if options.get(each)), None):
        raise CheckError(f"--{flag.replace('_', '-')} cannot be kept, since {result.reason}", "mend that, or drop it")
    files = result.run.files
    table = next((name for name in files if _is_summary(name)), None)
    sram = summary.sram_bytes(files[table].decode(errors="replace")) if table else 0
    flash = sum(len(data) for name, data in files.items() if name.endswith(_MODEL_ENDINGS))
    for flag, size, parse in (("sram", sram, parse_budget), ("flash", flash, parse_size)):
        budget = options.get(f"{flag}_budget")
        if budget is not None and LEAST != parse(budget, f"--{flag}-budget") < size:
            raise CheckError(
                f"Vela's build needs {size:,} bytes, over --{flag}-budget {budget}, and {result.reason}", "raise it"
            )
    return result


def _is_summary(name: str) -> bool:
    return "_summary_" in name and name.endswith(".csv")


def _with_model(
    run: VelaRun, name: str, data: bytes, own_log: str, options: Mapping[str, Any], is_source: bool
) -> VelaRun:
    """`own_log` is Vela's for the build that `data` was made from."""
    files, log = run.files | {name: data}, summary.with_operator_counts(run.log, own_log)
    old, new = _sizes(open_model(run.files[name])), _sizes(open_model(data))
    is_old_core = VelaOptions(extra=options["vela_args"]).uses_old_core
    for each in filter(_is_summary, run.files) if is_source else ():
        text, log = summary.corrected(files[each].decode(errors="replace"), log, old, new, is_old_core)
        files[each] = text.encode()
    return run._replace(files=files, log=summary.with_estimates_set_apart(log))


def _with_database(run: VelaRun, own: Callable[[], str]) -> VelaRun:
    files = dict(run.files)
    for name, data in run.files.items():
        if name.endswith("_debug.xml") and (database := own()):
            head = data.decode(errors="replace").partition("<table")[0]
            files[name] = (head + "".join(database.partition("<table")[1:])).encode()
    return run._replace(files=files)


def _sizes(model: Container) -> summary.Sizes:
    constants = sum(pool.size_bytes for pool in {call.constants for call in model.calls})
    commands = sum(len(call.payload.commands) for call in model.calls)
    cache = model.sram_bytes * model.has_dedicated_sram
    return summary.Sizes(constants, commands, stored_bytes(model)["weights"], model.used_arena_bytes, cache)
