"""`npu-encode compile`."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

from npu_encode.cli.console import DONE, print_json, print_lines
from npu_encode.cli.flags import add_memory_flags
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.report.text import compilation_text
from npu_encode.vela.options import PASSED_ON, VelaOptions

HELP = "compile a source model, or shrink a compiled one"


class _PassOn(argparse.Action):
    def __call__(
        self, parser: Any, namespace: Any, values: str | Sequence[Any] | None, flag: str | None = None
    ) -> None:
        namespace.vela_args = [*namespace.vela_args, f"{flag}={values}" if isinstance(values, str) else flag]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a quantised .tflite file, or one that Vela compiled")
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the file to write")
    parser.add_argument(
        "--encoder",
        choices=("vela", "search"),
        default="vela",
        help="search gives smaller weights, in streams that no FVP or silicon has read yet",
    )
    parser.add_argument(
        "--sram-budget", metavar="SIZE", help="the most fast memory that the file may need, like 256KiB"
    )
    parser.add_argument("--flash-budget", metavar="SIZE", help="the largest that the file may be")
    parser.add_argument("--no-placement", dest="placement", action="store_false", help="keep no constants in SRAM")
    parser.add_argument("--dump-tir", metavar="DIR", help="write the TIR before and after each pass")
    parser.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    vela = parser.add_argument_group("Vela's flags", "Its other flags, such as --cop-format, are passed on too.")
    vela.add_argument("--accelerator-config", metavar="NAME", help=", ".join(ACCELERATORS))
    vela.add_argument("--optimise", choices=("Size", "Performance"), help="less SRAM, or fewer cycles (the default)")
    vela.add_argument("--arena-cache-size", metavar="SIZE", help="the SRAM that Vela aims for")
    add_memory_flags(parser)
    for flag, takes_value in PASSED_ON.items():
        vela.add_argument(
            flag, action=_PassOn, nargs=None if takes_value else 0, dest="vela_args", default=[], help=argparse.SUPPRESS
        )


def run(arguments: argparse.Namespace) -> int:
    from npu_encode.pipeline.compiling import compile as compile_model

    options = {name: value for name, value in vars(arguments).items() if name not in ("command", "json")}
    result = compile_model(**options)
    if VelaOptions(extra=arguments.vela_args).wants_log:
        print(result.vela_log, file=sys.stderr)
    if arguments.json:
        print_json({"model": arguments.model, "output": arguments.output, **result.to_dict()})
    else:
        print_lines(compilation_text(result, arguments.model, arguments.output))
    return DONE
