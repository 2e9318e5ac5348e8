"""Runs Vela as a build would, and swaps its model for ours where that is possible."""

import importlib
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from npu_encode.api.compile import compile as compile_model
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.errors import CheckError, DataError, NothingOffloadedError, NpuEncodeError, ProofError
from npu_encode.report.results import Compilation, Inspection
from npu_encode.vela import summary
from npu_encode.vela.compiler import VELA, run_to_its_end
from npu_encode.vela.options import VelaOptions
from npu_encode.vela.sizes import LEAST, parse_budget, parse_size


class VelaRun(NamedTuple):
    exit_code: int
    log: str
    errors: str
    files: dict[str, bytes]  # by name

    def name_ending(self, *ends: str) -> str | None:
        names = [name for name in self.files if name.endswith(ends)]
        return names[0] if len(names) == 1 else None


class Replacement(NamedTuple):
    run: VelaRun  # with our files
    compilation: Compilation | None  # None if the model is Vela's
    reason: str = ""  # why it is


def run_vela_itself(arguments: Sequence[str], folder: str, will_compile: bool) -> VelaRun:
    """Keeps Vela's files in memory, and has its log name the `folder` in which they will be."""
    with tempfile.TemporaryDirectory(prefix="npu-vela-") as name:
        own, streams = Path(name, "output"), [Path(name, each) for each in ("log", "errors")]
        with streams[0].open("wb") as log, streams[1].open("wb") as errors:
            command = [*VELA, *arguments, f"--output-dir={own}"]
            start = partial(subprocess.Popen, command, stdin=subprocess.DEVNULL, stdout=log, stderr=errors)
            code = run_to_its_end(start, lambda: will_compile and importlib.import_module("tvm"))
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
    """Raises `CheckError` only for a build that computes wrong values, or misses a budget, and `DataError`."""
    if not (name := run.name_ending("_vela.tflite", "_vela.npz")):
        return _unchanged(run, options, "it wrote no single model")
    try:
        result = _compiled(model, "raw" if name.endswith(".npz") else "tflite", options)
        if result.data == run.files[name]:
            return Replacement(run, None, "; ".join(["no change is a clear gain", *result.notices]))
        is_old_core = VelaOptions(extra=options["vela_args"]).uses_old_core
        return Replacement(_with_model(run, name, result, is_old_core), result)
    except NothingOffloadedError:
        return _unchanged(run, options, "the NPU runs none of it")
    except Exception as error:  # not even a bug of ours may break a build that Vela passes
        if isinstance(error, CheckError | DataError) and not isinstance(error, ProofError):
            raise
        reason = (
            error.problem.removeprefix(f"{model}: ")
            if isinstance(error, NpuEncodeError)
            else f"we have a bug ({error!r})"
        )
        return _unchanged(run, options, reason)


def _compiled(model: str, kind: str, options: Mapping[str, Any]) -> Compilation:
    try:
        return compile_model(model, format=kind, **options)
    except ProofError:  # without placement there is less to go wrong, and Vela's faults are still avoided
        return compile_model(model, format=kind, **{**options, "placement": False})


def _unchanged(run: VelaRun, options: Mapping[str, Any], reason: str) -> Replacement:
    table = next((name for name in run.files if "_summary_" in name and name.endswith(".csv")), None)
    sram = summary.sram_bytes(run.files[table].decode(errors="replace")) if table else 0
    flash = sum(len(data) for name, data in run.files.items() if name.endswith(("_vela.tflite", "_vela.npz")))
    for flag, size, parse in (("sram", sram, parse_budget), ("flash", flash, parse_size)):
        budget = options.get(f"{flag}_budget")
        if budget is not None and LEAST != parse(budget, f"--{flag}-budget") < size:
            raise CheckError(
                f"Vela's build needs {size:,} bytes, over --{flag}-budget {budget}, and {reason}", "raise it"
            )
    return Replacement(run, None, reason)


def _with_model(run: VelaRun, name: str, result: Compilation, is_old_core: bool) -> VelaRun:
    files, log = run.files | {name: result.data}, run.log
    old, new = _sizes(open_model(run.files[name]), result.before), _sizes(open_model(result.data), result.after)
    for each, data in run.files.items():
        if "_summary_" in each and each.endswith(".csv") and result.from_source:
            text, log = summary.corrected(data.decode(errors="replace"), log, old, new, is_old_core)
            files[each] = text.encode()
        elif each.endswith("_debug.xml") and (database := result._debug_database()):
            head = data.decode(errors="replace").partition("<table")[0]
            files[each] = (head + "".join(database.partition("<table")[1:])).encode()
    return run._replace(files=files, log=log)


def _sizes(model: Container, inspection: Inspection) -> summary.Sizes:
    constants = sum(pool.size_bytes for pool in {call.constants for call in model.calls})
    commands = sum(len(call.payload.commands) for call in model.calls)
    cache = model.sram_bytes * model.has_dedicated_sram
    return summary.Sizes(constants, commands, inspection.bytes_by_kind["weights"], model.used_arena_bytes, cache)
