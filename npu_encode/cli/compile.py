"""`npu-encode compile`."""

import argparse
import os

from npu_encode.cli.batches import compile_and_log, run_batch, run_together
from npu_encode.cli.console import DONE, print_json, print_lines
from npu_encode.cli.flags import Flags
from npu_encode.files import one_command
from npu_encode.report.text import compilation_text

HELP = "compile source models, or shrink compiled ones"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [MODEL ...] -o OUT [--board NAME] [more flags]"
    parser.add_argument(
        "models",
        metavar="MODEL",
        nargs="+",
        help="a .tflite, .onnx, .pte, .bpte, .tosa or .npz, or C that holds one",
    )
    flags = Flags(parser)
    flags.files("-o", "--output", metavar="OUT", required=True, help="the file, or a folder for several models")
    flags.files(
        "--format",
        choices=("tflite", "raw", "pte", "bpte", "c", "mlf", "same"),
        help="by default from OUT's suffix, or the input's; same keeps a C file's own text",
    )
    flags.files("--module-name", metavar="NAME", default="default", help="for the names in C and MLF output")
    flags.files("--together", action="store_true", help="give the models one flash budget, arena and resolver")
    flags.add_json()
    flags.add_compiling()
    flags.add_vela()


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
