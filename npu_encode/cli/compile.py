"""`npu-encode compile`."""

import argparse
import os
from collections.abc import Sequence
from typing import Any

from npu_encode.cli.batches import compile_and_log, run_batch, run_together
from npu_encode.cli.console import DONE, print_json, print_lines
from npu_encode.cli.flags import add_memory_flags
from npu_encode.files import one_command
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.report.text import compilation_text
from npu_encode.vela.options import PASSED_ON, STRATEGIES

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


def add_calibration_flags(parser: Any) -> None:
    add = parser.add_argument
    add("--calibration", metavar="DATA", help="real inputs; lets weights change if nothing else meets --flash-budget")
    add("--trust-calibration", action="store_true", help="take real inputs that look like noise, or all alike")


def add_own_flags(parser: Any) -> None:
    """Adds those that `npu-vela` takes too."""
    add_search_flags(parser)
    add_calibration_flags(parser)
    add = parser.add_argument
    add("--save-changed", metavar="FILE.tflite", help="write the source model with the weights that were compiled")
    add("--report", metavar="FILE.html", help="write a page on flash, SRAM and cycles")
    add("--dump-tir", metavar="DIR", help="write the TIR before and after each pass")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models", metavar="MODEL", nargs="+", help="a .tflite, .tosa, .pte, .bpte or raw .npz file, or C that holds one"
    )
    add("-o", "--output", metavar="OUT", required=True, help="the file to write, or a folder for several models")
    add("--together", action="store_true", help="make the models one product: one flash budget, arena and resolver")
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


def run(arguments: argparse.Namespace) -> int:
    options = {
        name: value for name, value in vars(arguments).items() if name not in ("command", "json", "models", "together")
    }
    is_folder = arguments.output.endswith(("/", os.sep)) or os.path.isdir(arguments.output)
    if len(arguments.models) > 1 or is_folder or arguments.together:
        with one_command():
            return (run_together if arguments.together else run_batch)(arguments.models, options, arguments.json)
    [model] = arguments.models
    result = compile_and_log(model, **options)
    if arguments.json:
        print_json({"model": model, **result.to_dict()})
    else:
        print_lines(compilation_text(result, model))
    return DONE
