"""`npu-vela`: Vela's command line, files, exit codes and log, with our model."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from npu_encode.cli.console import BAD_INPUT, CHECK_FAILED, DONE, Parser, guarded, print_aside, print_lines
from npu_encode.cli.flags import Flags
from npu_encode.cli.process import run_process
from npu_encode.errors import InputError
from npu_encode.files import one_command, protect, write_files
from npu_encode.report.records import invoked_as
from npu_encode.report.text import printable, replacement_text
from npu_encode.vela.boards import BoardFlags, flags_for
from npu_encode.vela.options import PASSED_ON, VELA_KEYWORDS

PROGRAM = "npu-vela"
_QUESTIONS = ("--help", "--version", "--api-version", "--supported-ops-report", "--list-config-files")


def own_parser() -> Parser:
    parser = Parser(prog=PROGRAM, usage=argparse.SUPPRESS, description="npu-vela also takes these.", add_help=False)
    flags = Flags(parser)
    flags.add_board()
    flags.add_timing()
    flags.add_compiling()
    flags.reports("--json", metavar="FILE.json", help="write the summary of `npu-encode compile --json`")
    return parser


def _read_as_vela_would(arguments: list[str]) -> tuple[argparse.Namespace, list[str]] | None:
    """Returns None for a line that asks Vela a question, or that it must refuse itself. Vela allows abbreviations."""
    parser = Parser(prog=PROGRAM, add_help=False)
    parser.allow_abbrev = True
    parser.add_argument("network", nargs="?")
    parser.add_argument("--config", action="append", default=[])
    parser.add_argument("--output-dir", default="output")
    for flag in (*(f"--{name.replace('_', '-')}" for name in VELA_KEYWORDS), "--output-format", "--list-configs"):
        parser.add_argument(flag)
    parser.add_argument("--enable-debug-db", action="store_true")
    parser.add_argument("-h", *_QUESTIONS, dest="asks", action="store_true")
    for flag, takes_value in PASSED_ON.items():
        parser.add_argument(flag, dest=flag, action="append" if takes_value else "count")
    try:
        given, unknown = parser.parse_known_args(arguments)
    except InputError:
        return None
    if given.asks or given.list_configs or given.network is None:
        return None
    for flag, takes_value in PASSED_ON.items():
        values = getattr(given, flag)
        unknown += [] if not values else [f"{flag}={each}" for each in values] if takes_value else [flag]
    return given, unknown


def _command_line(given: argparse.Namespace, passed_on: list[str]) -> list[str]:
    """Vela takes `tools/vela.ini` for one of its own files, so a file of the user's gets its full path."""
    from npu_encode.vela.config import config_path

    names = (*VELA_KEYWORDS, "output_format")
    flags = [f"--{name.replace('_', '-')}={getattr(given, name)}" for name in names if getattr(given, name) is not None]
    is_own = {name: config_path(name) == Path(name) and os.path.isfile(name) for name in given.config}
    flags += [f"--config={os.path.abspath(name) if is_own[name] else name}" for name in given.config]
    network = os.path.join(os.curdir, given.network) if given.network.startswith("-") else given.network
    return [*flags, *passed_on, *["--enable-debug-db"] * given.enable_debug_db, network]


def _run(argv: Sequence[str] | None) -> int:
    line = sys.argv[1:] if argv is None else [os.fspath(each) for each in argv]
    own, rest = own_parser().parse_known_args(line)
    return run_arguments(vars(own), rest, line)


@one_command()
def run_arguments(own: dict[str, Any], rest: list[str], line: Sequence[str]) -> int:
    """`own` has the values of our flags, and `rest` is for Vela. The `line` goes into the records."""
    from npu_encode.api.in_place_of_vela import replacement_for, run_vela_itself, summary_of
    from npu_encode.api.outputs import refuse_overwriting
    from npu_encode.vela.config import config_path
    from npu_encode.vela.sizes import parse_budget, parse_cycles, parse_size

    for flag, size, parse in (
        ("--sram-budget", own["sram_budget"], parse_budget),
        ("--flash-budget", own["flash_budget"], parse_size),
        ("--cycle-budget", own["cycle_budget"], lambda cycles, _flag: parse_cycles(cycles)),
    ):
        if size is not None:
            parse(size, flag)
    read = _read_as_vela_would(rest)
    board, json_path = own.pop("board"), own.pop("json")
    if read:
        given = read[0]
        flags = BoardFlags(given.accelerator_config, given.config, given.system_config, given.memory_mode)
        vars(given).update(flags_for(board, flags)._asdict())
    folder = read[0].output_dir if read else "output"
    run = run_vela_itself(_command_line(*read) if read else rest, folder, will_compile=bool(read))
    if run.exit_code or not read:
        is_help = not run.exit_code and run.log.startswith("usage:")
        print_lines([*run.log.splitlines(), *(own_parser().format_help().splitlines() if is_help else ())])
        _report_failure(run.exit_code, run.errors)
        return run.exit_code if run.exit_code >= 0 else CHECK_FAILED
    given, passed_on = read
    protect([given.network, *map(config_path, given.config)])  # Vela has read them
    options: dict[str, Any] = own | {name: getattr(given, name) for name in VELA_KEYWORDS}
    passed_on = [flag for flag in passed_on if not flag.startswith(("--verbose-", "--show-", "--timing"))]
    with invoked_as(PROGRAM, line):
        replacement = replacement_for(run, given.network, options | {"config": given.config, "vela_args": passed_on})
        run, compilation, reason, mended = replacement[:4]
        files = {Path(folder, name): data for name, data in run.files.items()}
        if json_path is not None:
            refuse_overwriting([*files, Path(json_path)])
            files[Path(json_path)] = (
                json.dumps(summary_of(replacement, given.network, files), indent=2).encode() + b"\n"
            )
    write_files(files)
    print_lines(
        [*run.log.splitlines(), *(f"{PROGRAM}: {line}" for line in replacement_text(compilation, reason, mended))]
    )
    if not compilation and given.accelerator_config is None:
        print_lines([f"{PROGRAM}: note: no --accelerator-config was given, so Vela chose {_chosen(run.log)}"])
    if run.errors.strip():
        print_aside(run.errors.rstrip())
    return DONE


def _chosen(log: str) -> str:
    line = next((line for line in log.splitlines() if line.startswith("Accelerator configuration")), "its default")
    return line.removeprefix("Accelerator configuration").strip().lower().replace("_", "-")


def _report_failure(code: int, errors: str) -> None:
    """Vela ends in a traceback for most bad input, of which only the last line helps."""
    lines = [line for line in errors.splitlines() if line.strip()] or ["it crashed"] * (code < 0)
    if code and lines:
        remedy = f"see `{PROGRAM} --help`" if code == BAD_INPUT else "check the model and the flags"
        cause = lines[-1].removeprefix("vela: error: ")
        print_aside(printable(f"{PROGRAM}: error: Vela failed ({cause}); {remedy}"))


def main(argv: Sequence[str] | None = None) -> int:
    """Takes Vela's arguments and ours, and returns the exit code. As in Vela, bad usage raises `SystemExit`."""
    if (code := guarded(PROGRAM, lambda: _run(argv))) == BAD_INPUT:
        sys.exit(code)
    return code


def run() -> NoReturn:
    run_process(PROGRAM, lambda: guarded(PROGRAM, lambda: _run(None)))
