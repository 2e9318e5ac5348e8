"""`npu-encode explore`."""

import argparse

from npu_encode.cli.compile import add_search_flags, add_vela_flags
from npu_encode.cli.console import DONE, print_json, print_lines

HELP = "list the fastest file for each size of SRAM, beside Vela's"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a source or compiled model, as for compile")
    add_search_flags(parser)
    parser.add_argument("--report", metavar="FILE.html", help="write a page with a plot")
    parser.add_argument("--json", action="store_true", help="print the points as one JSON object")
    add_vela_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from npu_encode.api.explore import explore
    from npu_encode.report.fronts import exploration_text

    result = explore(**{name: value for name, value in vars(arguments).items() if name not in ("command", "json")})
    if arguments.json:
        print_json({"model": arguments.model, **result.to_dict()})
    else:
        print_lines(exploration_text(result, arguments.model))
    return DONE
