"""The flags that several commands share, in groups by what a user wants to do."""

import argparse
from collections.abc import Sequence
from typing import Any

from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.vela.boards import PRESETS
from npu_encode.vela.options import PASSED_ON, STRATEGIES


class Flags:
    """Each attribute adds a flag to one group. `--help` shows the groups in this order, but for empty ones."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        def group(title: str, description: str | None = None) -> Any:
            return parser.add_argument_group(title, description).add_argument

        self.inputs = group("to choose what runs")
        self.files = group("to say what is written")
        self.board = group("to name your board")
        self.budgets = group("to make it fit")
        self.operators = group("to get the whole model onto the NPU")
        self.lossy = group("to trade accuracy for flash")
        self.firmware = group("to run it as firmware")
        self.reports = group("to see more")
        self.debugging = group("to track down a problem")
        self.vela = group("to steer Vela")

    def add_json(self) -> None:
        self.reports("--json", action="store_true", help="print one JSON object")

    def add_board(self) -> None:
        self.board("--board", metavar="NAME", help=f"the NPU and memories of {', '.join(PRESETS)}, or of a FILE.ini")

    def add_timing(self) -> None:
        self.board("--timing-adapter", metavar="VALUES", action=_AdapterValues, help="for example axi1.rlatency=16")

    def add_hardware(self, npu_help: str = f"or only its NPU: {', '.join(ACCELERATORS)}") -> None:
        self.add_board()
        self.board("--accelerator-config", metavar="NAME", help=npu_help)
        self.board("--config", metavar="FILE.ini", action="append", default=[], help="as in Vela, like Arm/vela.ini")
        self.board("--system-config", metavar="NAME", help="as in Vela, like Ethos_U55_High_End_Embedded")
        self.board("--memory-mode", metavar="NAME", help="as in Vela, like Shared_Sram")
        self.add_timing()

    def add_data(self) -> None:
        self.inputs("--data", metavar="DATA", help="many samples: a .npy, an .npz, or a folder of .npy or .bin")
        self.inputs("--reset-state", action="store_true", help="start each sample from fresh state")
        self.inputs("--method", metavar="NAME", help="only this method of a .pte")
        self.inputs("--delegate", metavar="N", type=int, help="only this delegate of a .pte, from 0")

    def add_search(self) -> None:
        add = self.budgets
        add("--sram-budget", metavar="SIZE", help="the most SRAM that the file may need, like 256K, or min")
        add("--flash-budget", metavar="SIZE", help="the largest that the file may be")
        add("--cycle-budget", metavar="N", help="the most modelled cycles of an inference, or vela for Vela's")
        add("--resident", action="store_true", help="keep constants in the room of --sram-budget between inferences")
        add("--encoder", choices=("vela", "search"), default="vela", help="search is smaller; test it on your board")
        self.operators("--require-npu", action="store_true", help="move all that can be moved, and fail if any is left")
        self.operators("--integer-ports", action="store_true", help="drop the conversions of float inputs and outputs")
        self.debugging("--no-placement", dest="placement", action="store_false", help="keep Vela's schedule and arena")
        self.debugging("--no-check", dest="check", action="store_false", help="do not test it against its source")

    def add_calibration(self) -> None:
        self.lossy("--calibration", metavar="DATA", help="real inputs; weights may then change to meet --flash-budget")
        self.lossy("--trust-calibration", action="store_true", help="take inputs that look like noise, or all alike")

    def add_compiling(self) -> None:
        """Adds those that `compile` and `npu-vela` both have beside Vela's."""
        self.add_search()
        self.add_calibration()
        self.lossy("--save-changed", metavar="FILE.tflite", help="write the source model with the changed weights")
        self.reports("--report", metavar="FILE.html", help="write a page on flash, SRAM and cycles")
        self.debugging("--dump-tir", metavar="DIR", help="write the TIR before and after each pass")

    def add_vela(self) -> None:
        self.add_hardware()
        add = self.vela
        add("--optimise", choices=STRATEGIES, help="the build that we start from and compare with (Performance)")
        add("--arena-cache-size", metavar="SIZE", help="the SRAM that Vela aims for; its other flags are passed on too")
        for flag, takes_value in PASSED_ON.items():
            count = None if takes_value else 0
            add(flag, action=_PassOn, nargs=count, dest="vela_args", default=[], help=argparse.SUPPRESS)
        for flag, ours in (("--output-dir", "-o"), ("--output-format", "--format")):
            add(flag, action=_Replaced, const=ours, default=argparse.SUPPRESS, help=argparse.SUPPRESS)


class _AdapterValues(argparse.Action):
    def __call__(
        self, parser: Any, namespace: Any, values: str | Sequence[Any] | None, _flag: str | None = None
    ) -> None:
        from npu_encode.arguments import settings_of  # it loads NumPy, which --help does without

        try:
            pairs = settings_of(values)
        except ValueError:
            parser.error(f"--timing-adapter takes values like axi1.rlatency=16,axi1.bwcap=200, not {values!r}")
        namespace.timing_adapter = {**(namespace.timing_adapter or {}), **pairs}


class _PassOn(argparse.Action):
    def __call__(
        self, parser: Any, namespace: Any, values: str | Sequence[Any] | None, flag: str | None = None
    ) -> None:
        namespace.vela_args = [*namespace.vela_args, f"{flag}={values}" if isinstance(values, str) else flag]


class _Replaced(argparse.Action):
    def __call__(self, parser: Any, _namespace: Any, _values: Any, flag: str | None = None) -> None:
        parser.error(f"Vela's {flag} is {self.const} here")
