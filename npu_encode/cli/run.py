"""`npu-encode run`."""

import argparse

from npu_encode.cli.console import DONE, print_json, print_lines
from npu_encode.cli.flags import add_data_flags, add_memory_flags
from npu_encode.errors import NpuEncodeError
from npu_encode.report.runs import BACKENDS, DEFAULT_TIME_LIMIT_SECONDS, run_text, uart_text

HELP = "run a compiled or source model, on this computer or on a virtual board"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model, or the ELF file of firmware of your own")
    parser.add_argument(
        "--input",
        metavar="FILE",
        dest="inputs",
        action="append",
        default=[],
        help="a .npy or raw .bin file, once for each input",
    )
    add_data_flags(parser)
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="for the random inputs used without --input")
    parser.add_argument(
        "-o", "--output", metavar="OUT.npz", help="save the outputs in order, or a lone one as .npy or .bin"
    )
    parser.add_argument("--save-input", metavar="FILE.npy", help="save the input that was used, or several as .npz")
    parser.add_argument("--method", metavar="NAME", help="the method of a .pte to run (forward, or else the first)")
    parser.add_argument("--delegate", metavar="N", type=int, help="run only this delegate of a .pte, from 0")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    board = parser.add_argument_group("where the NPU operators run")
    board.add_argument(
        "--backend",
        choices=BACKENDS,
        default="sim",
        help="the simulator (the default), firmware on Arm's Corstone FVP, or the same firmware on an emulator",
    )
    board.add_argument("--accelerator-config", metavar="NAME", help="the board's NPU (default: that of the model)")
    board.add_argument("--fvp", metavar="PATH", help="the FVP or its folder (default: $NPU_ENCODE_FVP, then PATH)")
    board.add_argument(
        "--time-limit", metavar="SECONDS", type=float, help=f"for each NPU operator ({DEFAULT_TIME_LIMIT_SECONDS})"
    )
    board.add_argument("--keep", metavar="DIR", help="save each firmware image and what it printed")
    add_memory_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from npu_encode.api.run import run as run_model

    try:
        result = run_model(
            **{name: value for name, value in vars(arguments).items() if name not in ("command", "json")}
        )
    except NpuEncodeError as error:
        print_lines([] if arguments.json else uart_text(error.uart))
        raise
    if arguments.json:
        print_json(result.to_dict())
    else:
        print_lines(run_text(result))
    return DONE
