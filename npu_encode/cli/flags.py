"""Flags that several commands share."""

import argparse
from collections.abc import Sequence
from typing import Any

from npu_encode.vela.boards import PRESETS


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


def add_memory_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "the memory system", "Cycles are for the Corstone board unless these say otherwise."
    )
    add_board_flag(group)
    group.add_argument("--config", metavar="FILE.ini", action="append", default=[], help="for example Arm/vela.ini")
    group.add_argument("--system-config", metavar="NAME", help="for example Ethos_U55_High_End_Embedded")
    group.add_argument("--memory-mode", metavar="NAME", help="for example Shared_Sram")
    add_timing_flag(group)


def add_board_flag(group: Any) -> None:
    group.add_argument(
        "--board", metavar="NAME", help=f"the NPU, clock and memories of {', '.join(PRESETS)}, or of a FILE.ini"
    )


def add_timing_flag(group: Any) -> None:
    group.add_argument("--timing-adapter", metavar="VALUES", action=_AdapterValues, help="for example axi1.rlatency=16")


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="DATA", help="many samples: a .npy, an .npz, or a folder of .npy or .bin")
    parser.add_argument("--reset-state", action="store_true", help="start each sample from fresh state")
