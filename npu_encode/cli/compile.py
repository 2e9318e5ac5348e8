"""`npu-encode compile`."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from npu_encode.cli.console import DONE, PROGRAM, print_aside, print_json, print_lines, report_error
from npu_encode.cli.flags import add_memory_flags
from npu_encode.codegen.c_names import distinct, identifier, require_identifier
from npu_encode.errors import InputError, NpuEncodeError
from npu_encode.files import is_stream, one_command
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.report.results import Compilation
from npu_encode.report.text import batch_text, compilation_text
from npu_encode.vela.options import PASSED_ON, STRATEGIES, VelaOptions

HELP = "compile source models, or shrink compiled ones"


class _PassOn(argparse.Action):
    def __call__(
        self, parser: Any, namespace: Any, values: str | Sequence[Any] | None, flag: str | None = None
    ) -> None:
        namespace.vela_args = [*namespace.vela_args, f"{flag}={values}" if isinstance(values, str) else flag]


class _Replaced(argparse.Action):
    def __call__(self, parser: Any, _namespace: Any, _values: Any, flag: str | None = None) -> None:
        parser.error(f"Vela's {flag} is {self.const} here")


def add_search_flags(parser: Any) -> None:
    """Adds those that `explore` takes too."""
    add = parser.add_argument
    add("--sram-budget", metavar="SIZE", help="the most fast memory that the file may need, like 256KiB, or min")
    add("--flash-budget", metavar="SIZE", help="the largest that the file may be")
    add("--cycle-budget", metavar="N", help="the most modelled cycles that an inference may take, or vela for Vela's")
    add("--resident", action="store_true", help="keep constants in the room of --sram-budget between inferences")
    add("--require-npu", action="store_true", help="lower every operator that can be, and fail if one stays on the CPU")
    add("--integer-ports", action="store_true", help="drop the conversions of float inputs and outputs")
    add("--encoder", choices=("vela", "search"), default="vela", help="search is smaller, but no NPU has read it yet")
    add("--no-placement", dest="placement", action="store_false", help="keep Vela's kernels, blocks and addresses")
    add("--no-check", dest="check", action="store_false", help="do not run a source model against the result")


def add_own_flags(parser: Any) -> None:
    """Adds those that `npu-vela` takes too."""
    add_search_flags(parser)
    add = parser.add_argument
    add("--calibration", metavar="DATA", help="real inputs; lets weights change if nothing else meets --flash-budget")
    add("--trust-calibration", action="store_true", help="take real inputs that look like noise, or all alike")
    add("--save-changed", metavar="FILE.tflite", help="write the source model with the weights that were compiled")
    add("--report", metavar="FILE.html", help="write a page on flash, SRAM and cycles")
    add("--dump-tir", metavar="DIR", help="write the TIR before and after each pass")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models", metavar="MODEL", nargs="+", help="a .tflite, .tosa, .pte, .bpte or raw .npz file, or C that holds one"
    )
    add("-o", "--output", metavar="OUT", required=True, help="the file to write, or a folder for several models")
    add_own_flags(parser)
    add(
        "--format",
        choices=("tflite", "raw", "pte", "bpte", "c", "mlf", "same"),
        help="by default from OUT's suffix, or the input's; same keeps a C file's own text",
    )
    add("--module-name", metavar="NAME", default="default", help="for the names in C and MLF output")
    add("--json", action="store_true", help="print the summary as one JSON object")
    add_vela_flags(parser)


def add_vela_flags(parser: argparse.ArgumentParser) -> None:
    vela = parser.add_argument_group("Vela's flags", "Its other flags, such as --cop-format, are passed on too.")
    vela.add_argument("--accelerator-config", metavar="NAME", help=", ".join(ACCELERATORS))
    vela.add_argument("--optimise", choices=STRATEGIES, help="less SRAM, or fewer cycles (the default)")
    vela.add_argument("--arena-cache-size", metavar="SIZE", help="the SRAM that Vela aims for")
    for flag, takes_value in PASSED_ON.items():
        count = None if takes_value else 0
        vela.add_argument(flag, action=_PassOn, nargs=count, dest="vela_args", default=[], help=argparse.SUPPRESS)
    for flag, ours in (("--output-dir", "-o"), ("--output-format", "--format")):
        vela.add_argument(flag, action=_Replaced, const=ours, default=argparse.SUPPRESS, help=argparse.SUPPRESS)
    add_memory_flags(parser)


def _compile(model: str, **options: Any) -> Compilation:
    from npu_encode.api.compile import compile as compile_model

    result = compile_model(model, **options)
    if VelaOptions(extra=options["vela_args"]).wants_log:
        print_aside(result.vela_log)
    return result


def run(arguments: argparse.Namespace) -> int:
    options = {name: value for name, value in vars(arguments).items() if name not in ("command", "json", "models")}
    if len(arguments.models) > 1 or arguments.output.endswith(("/", os.sep)) or os.path.isdir(arguments.output):
        with one_command():
            return _run_batch(arguments.models, options, arguments.json)
    [model] = arguments.models
    result = _compile(model, **options)
    if arguments.json:
        print_json({"model": model, **result.to_dict()})
    else:
        print_lines(compilation_text(result, model))
    return DONE


def _output_of(model: str, folder: Path, asked: str | None) -> Path | NpuEncodeError:
    from npu_encode.api.outputs import path_in_folder

    try:
        return path_in_folder(model, folder, asked)
    except NpuEncodeError as error:
        return error


def _run_batch(models: list[str], options: dict[str, Any], as_json: bool) -> int:
    """A model that fails is reported, and the others go on."""
    from npu_encode.api.outputs import FORMAT_BY_SUFFIX

    folder = Path(options["output"])
    is_like_a_file = os.path.exists(folder) or options["output"].lower().endswith(tuple(FORMAT_BY_SUFFIX))
    if is_like_a_file and not os.path.isdir(folder):
        raise InputError(f"{folder} names a file, but several models need a folder", "give one to -o")
    if len(models) > 1 and options["report"] and is_stream(options["report"]):
        raise InputError(f"{options['report']} cannot take a page for each model", "give --report a file name")
    outcomes: list[tuple[str, Compilation | NpuEncodeError]] = []
    taken, code = {os.path.realpath(model): model for model in models}, DONE
    module_names: list[str] = []  # distinct, so that the models' C can be linked together
    # All are opened before any is written, so that no output replaces what a later model needs.
    outputs = {model: _output_of(model, folder, options["format"]) for model in dict.fromkeys(models)}
    for model, output in outputs.items():
        try:
            if isinstance(output, NpuEncodeError):
                raise output
            if (other := taken.setdefault(os.path.realpath(output), model)) != model:
                raise InputError(f"{model}: {output} is taken by {other}", "rename one, or choose another folder")
            own: dict[str, Any] = {"output": output}
            if len(models) > 1:
                for name, path in ((name, Path(options[name])) for name in ("report", "save_changed") if options[name]):
                    own[name] = path.with_name(f"{path.stem}_{output.name}{path.suffix}")
                own["dump_tir"] = options["dump_tir"] and Path(options["dump_tir"], output.name)
                prefix = require_identifier(options["module_name"], "module name")
                module_names += distinct([identifier(f"{prefix}_{output.stem.lower()}")], module_names)
                own["module_name"] = module_names[-1]
            outcomes.append((model, _compile(model, **options | own)))
        except NpuEncodeError as error:
            outcomes.append((model, error))
            code = max(code, report_error(PROGRAM, error))
    if as_json:
        described = [each.to_dict() if isinstance(each, Compilation) else {"error": str(each)} for _, each in outcomes]
        print_json({"models": [{"model": model, **each} for (model, _), each in zip(outcomes, described, strict=True)]})
    else:
        print_lines(batch_text([(model, each if isinstance(each, Compilation) else None) for model, each in outcomes]))
    return code
