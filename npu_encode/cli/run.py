"""`npu-encode run`."""

import argparse

from npu_encode.cli.console import DONE, print_json, print_lines
from npu_encode.cli.flags import Flags
from npu_encode.errors import NpuEncodeError
from npu_encode.report.runs import BACKENDS, DEFAULT_TIME_LIMIT_SECONDS, run_text, uart_text

HELP = "run a compiled or source model, on this computer or on a virtual board"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [--input FILE] [-o OUT.npz] [more flags]"
    parser.add_argument("model", metavar="MODEL", help="a model, or the ELF file of firmware of your own")
    flags = Flags(parser)
    flags.inputs(
        "--input", metavar="FILE", dest="inputs", action="append", default=[], help="a .npy or raw .bin for each input"
    )
    flags.inputs("--seed", metavar="N", type=int, default=0, help="for the random inputs used without --input")
    flags.add_data()
    flags.files("-o", "--output", metavar="OUT.npz", help="save the outputs in order, or a lone one as .npy or .bin")
    flags.files("--save-input", metavar="FILE.npy", help="save the input that was used, or several as .npz")
    flags.add_hardware("or only its NPU (that of the model)")
    add = flags.firmware
    add("--backend", choices=BACKENDS, default="sim", help="no firmware (sim), Arm's Corstone FVP, or our emulator")
    add("--fvp", metavar="PATH", help="the FVP or its folder ($NPU_ENCODE_FVP, then PATH)")
    add("--time-limit", metavar="SECONDS", type=float, help=f"for each NPU operator ({DEFAULT_TIME_LIMIT_SECONDS})")
    add("--keep", metavar="DIR", help="save each firmware image and what it printed")
    flags.add_json()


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
