"""The `npu-encode` command. Subcommands import their work only when they run, so that `--help` is quick."""

import sys
from collections.abc import Sequence
from typing import NoReturn

from npu_encode import __version__
from npu_encode.cli import compile as compile_command
from npu_encode.cli import explore as explore_command
from npu_encode.cli import inspect as inspect_command
from npu_encode.cli import kit as kit_command
from npu_encode.cli import run as run_command
from npu_encode.cli import verify as verify_command
from npu_encode.cli.console import PROGRAM, Parser, guarded, print_json, printing_clear_of
from npu_encode.cli.process import run_process
from npu_encode.errors import NpuEncodeError
from npu_encode.report.records import invoked_as

_COMMANDS = {
    "compile": compile_command,
    "explore": explore_command,
    "inspect": inspect_command,
    "run": run_command,
    "verify": verify_command,
    "kit": kit_command,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog=PROGRAM,
        description="Makes models for Arm Ethos-U NPUs smaller and faster, and proves the result equal.",
        epilog="Exit codes: 0 done, 1 a check or a budget failed, 2 bad input or usage.",
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.HELP, description=module.HELP[0].upper() + module.HELP[1:] + ".")
        )

    def dispatch() -> int:
        arguments = parser.parse_args(argv)
        outputs = getattr(arguments, "output", None), getattr(arguments, "report", None)
        with printing_clear_of(*outputs), invoked_as(PROGRAM, sys.argv[1:] if argv is None else argv):
            try:
                return int(_COMMANDS[arguments.command].run(arguments))
            except NpuEncodeError as error:
                if arguments.json:
                    print_json({"error": str(error)})
                raise

    return guarded(PROGRAM, dispatch)


def run() -> NoReturn:
    run_process(PROGRAM, main)
