"""`npu-encode verify`."""

import argparse

from npu_encode.cli.console import CHECK_FAILED, DONE, print_json, print_lines
from npu_encode.cli.flags import add_board_flag, add_data_flags
from npu_encode.report.text import verification_text

HELP = "compare the outputs of two models, each source or compiled"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A")
    parser.add_argument("b", metavar="B")
    parser.add_argument("--runs", metavar="N", type=int, default=3, help="random inputs, before three extreme ones (3)")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="for the random inputs (0)")
    add_data_flags(parser)
    add_board_flag(parser)
    parser.add_argument("--labels", metavar="FILE", help="each sample's right class, as a .npy or as text")
    parser.add_argument("--method", metavar="NAME", help="compare only this method of a .pte")
    parser.add_argument("--delegate", metavar="N", type=int, help="compare only this delegate of a .pte, from 0")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from npu_encode.api.verify import verify

    result = verify(**{name: value for name, value in vars(arguments).items() if name not in ("command", "json")})
    if arguments.json:
        print_json(result.to_dict())
    else:
        print_lines(verification_text(result))
    return DONE if result.equal else CHECK_FAILED
