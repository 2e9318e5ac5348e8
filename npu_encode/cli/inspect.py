"""`npu-encode inspect`."""

import argparse

from npu_encode.cli.console import DONE, print_json, print_lines
from npu_encode.cli.flags import add_memory_flags
from npu_encode.report.text import inspection_text

HELP = "show what a compiled model holds and reads"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a compiled model")
    parser.add_argument("--accelerator-config", metavar="NAME", help="exit with 1 unless the model is for this NPU")
    view = parser.add_mutually_exclusive_group()
    view.add_argument("--commands", action="store_true", help="disassemble the command streams")
    view.add_argument("--tir", action="store_true", help="print the command streams as TIR")
    view.add_argument("--operations", action="store_true", help="list the cycles of every operation")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_memory_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from npu_encode.api.inspect import commands_text, inspect, tir_text

    model = arguments.model
    options = {
        name: getattr(arguments, name)
        for name in ("accelerator_config", "config", "system_config", "memory_mode", "timing_adapter")
    }
    if arguments.accelerator_config and (arguments.commands or arguments.tir) and not arguments.json:
        inspect(model, **options)
    if arguments.json:
        result = inspect(model, **options).to_dict()
        if arguments.commands:
            result["commands"] = list(commands_text(model))
        if arguments.tir:
            result["tir"] = tir_text(model)
        print_json(result)
    elif arguments.commands:
        print_lines(commands_text(model))
    elif arguments.tir:
        print_lines([tir_text(model)])
    else:
        print_lines(inspection_text(inspect(model, **options), model, arguments.operations))
    return DONE
