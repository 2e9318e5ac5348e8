"""`npu-encode verify`."""

import argparse

from npu_encode.cli.console import CHECK_FAILED, DONE, print_json, print_lines
from npu_encode.cli.flags import Flags
from npu_encode.report.text import verification_text

HELP = "compare the outputs of two models, each source or compiled"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s A B [--data DATA] [more flags]"
    parser.add_argument("a", metavar="A", help="a model, such as the source")
    parser.add_argument("b", metavar="B", help="another, such as the compiled file")
    flags = Flags(parser)
    flags.inputs("--runs", metavar="N", type=int, default=3, help="random inputs, before three extreme ones (3)")
    flags.inputs("--seed", metavar="N", type=int, default=0, help="for the random inputs (0)")
    flags.add_data()
    flags.add_board()
    flags.add_json()
    flags.reports("--labels", metavar="FILE", help="each sample's right class, as a .npy or as text, for the accuracy")


def run(arguments: argparse.Namespace) -> int:
    from npu_encode.api.verify import verify

    result = verify(**{name: value for name, value in vars(arguments).items() if name not in ("command", "json")})
    if arguments.json:
        print_json(result.to_dict())
    else:
        print_lines(verification_text(result))
    return DONE if result.equal else CHECK_FAILED
