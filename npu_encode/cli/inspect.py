"""`npu-encode inspect`."""

import argparse

from npu_encode.cli.console import DONE, print_json, print_lines
from npu_encode.cli.flags import Flags
from npu_encode.report.inspection import constants_text, inspection_text, layers_text, operations_text
from npu_encode.report.text import build_heading

HELP = "show what a compiled model holds and reads"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [--board NAME] [--layers] [more flags]"
    parser.add_argument("model", metavar="MODEL", help="a compiled model")
    group = parser.add_argument_group("to see where the cycles and the bytes go")
    view = group.add_mutually_exclusive_group()
    view.add_argument("--layers", action="store_true", help="profile the layers; MODEL may be a source model too")
    view.add_argument("--constants", action="store_true", help="list the constants, and how often each is read")
    view.add_argument("--operations", action="store_true", help="list the cycles of every operation")
    view.add_argument("--commands", action="store_true", help="disassemble the command streams")
    view.add_argument("--tir", action="store_true", help="print the command streams as TIR")
    group.add_argument("--source", metavar="MODEL", help="the model that it was compiled from, for the layers' names")
    group.add_argument("--clock", metavar="FREQUENCY", help="the NPU's, for the layers' times, like 400MHz")
    flags = Flags(parser)
    flags.add_hardware("exit with 1 unless the model is for this NPU")
    flags.add_json()


def run(arguments: argparse.Namespace) -> int:
    from npu_encode.api.inspect import commands_text, inspect, tir_text

    model = arguments.model
    views = ("command", "model", "json", "constants", "commands", "tir", "operations")
    options = {name: value for name, value in vars(arguments).items() if name not in views}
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
        found = inspect(model, **options)
        for build in found.builds or [found]:
            print_lines(build_heading(build.condition))
            if arguments.constants or arguments.operations:
                print_lines(constants_text(build) if arguments.constants else operations_text(build))
            else:
                print_lines(layers_text(build, model) if build.clock_hertz else inspection_text(build, model))
    return DONE
