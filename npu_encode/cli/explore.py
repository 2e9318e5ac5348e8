"""`npu-encode explore`."""

import argparse

from npu_encode.cli.console import DONE, print_json, print_lines
from npu_encode.cli.flags import Flags

HELP = "list the fastest file for each size of SRAM, beside Vela's"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [--board NAME] [more flags]"
    parser.add_argument("model", metavar="MODEL", help="a source or compiled model, as for compile")
    flags = Flags(parser)
    flags.add_search()
    flags.add_json()
    flags.reports("--report", metavar="FILE.html", help="write a page with a plot")
    flags.add_vela()


def run(arguments: argparse.Namespace) -> int:
    from npu_encode.api.explore import explore
    from npu_encode.report.fronts import exploration_text

    result = explore(**{name: value for name, value in vars(arguments).items() if name not in ("command", "json")})
    if arguments.json:
        print_json({"model": arguments.model, **result.to_dict()})
    else:
        print_lines(exploration_text(result, arguments.model))
    return DONE
