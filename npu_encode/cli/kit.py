"""`npu-encode kit`."""

import argparse

from npu_encode.cli.console import CHECK_FAILED, DONE, print_json, print_lines
from npu_encode.cli.flags import Flags
from npu_encode.report.text import notes, printable, table

HELP = "write C that tests models on your board, and read what it printed"
_CODE_BYTES = 6144  # of the kit's own, with its tables and the adapter for the driver
_GOOD_FIT = 0.05


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True, prog=parser.prog)
    write = actions.add_parser("write", help="compile models, and write the kit with Vela's builds and ours")
    write.usage = "%(prog)s MODEL [MODEL ...] -o DIR [--board NAME] [more flags]"
    write.add_argument("models", metavar="MODEL", nargs="+", help="a source or compiled .tflite model")
    flags = Flags(write)
    flags.files("-o", "--output", metavar="DIR", required=True, help="the folder for the kit's files")
    flags.add_search()
    flags.add_calibration()
    flags.add_vela()
    flags.add_json()
    read = actions.add_parser("read", help="say PASS or FAIL for each model, with the measured speed-up")
    read.add_argument("log", metavar="LOG", help="all that the board printed")
    flags = Flags(read)
    flags.files("-o", "--output", metavar="BOARD.ini", help="fit the memories, and write them for --board")
    flags.add_json()


def run(arguments: argparse.Namespace) -> int:
    return _write(arguments) if arguments.action == "write" else _read(arguments)


def _write(arguments: argparse.Namespace) -> int:
    from npu_encode.api.kit import write_kit

    own = ("command", "action", "models", "output", "json")
    kit = write_kit(arguments.models, arguments.output, {k: v for k, v in vars(arguments).items() if k not in own})
    titles = ("case", "name", "purpose", "build", "flash_bytes")
    rows = [
        (n, each.name, each.purpose.value, each.build.value, len(each.model.data)) for n, each in enumerate(kit.cases)
    ]
    whole, alone = (_CODE_BYTES + total(row[-1] for row in rows) for total in (sum, max))
    if arguments.json:
        print_json(
            {
                "outputs": list(map(str, kit.files)),
                "accelerator": kit.target.accelerator,
                "cases": [dict(zip(titles, row, strict=True)) for row in rows],
                "flash_bytes": whole,
                "arena_bytes": kit.arena_bytes,
                "notices": kit.notices,
            }
        )
        return DONE
    print_lines([printable(f"{arguments.output}: a kit for {kit.target.accelerator}, with {kit.target.memory_mode}")])
    print_lines(table([(*titles[:-1], "flash"), *rows], left=(1, 2, 3)))
    print_lines(
        [
            f"It needs about {whole:,} bytes of flash, and an arena of {kit.arena_bytes:,}.",
            f"With -DNPU_KIT_ONLY=N it holds one case at a time, in at most {alone:,} bytes.",
            "Add it to your firmware as npu_kit.h says, and give what that prints to `npu-encode kit read`.",
            *notes(kit.notices),
        ]
    )
    return DONE


def _read(arguments: argparse.Namespace) -> int:
    from npu_encode.api.kit import read_kit_log
    from npu_encode.board.verdicts import PASS, report_text

    report = read_kit_log(arguments.log, arguments.output)
    if arguments.json:
        print_json(report.to_dict())
    else:
        print_lines(report_text(report))
        if (error := report.fit_error) is not None:
            doubt = "" if error <= _GOOD_FIT else " That is rough, so expect modelled cycles to be as far off."
            print_lines(
                [printable(f"With --board {arguments.output}, the probes' cycles are met within {error:.1%}.{doubt}")]
            )
    return DONE if report.verdict == PASS else CHECK_FAILED
