"""The hook by which ExecuTorch's export calls `npu-vela` for each of its delegates."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from npu_encode.cli.console import Parser, guarded
from npu_encode.cli.npu_vela import PROGRAM, own_parser, run_arguments
from npu_encode.errors import CheckError, InputError
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.vela.boards import BoardFlags, flags_for

# What to do instead of the flags that need a whole `.tflite`.
_INSTEAD = {
    "require_npu": "`npu-encode inspect` lists what the partitioner left on the CPU",
    "integer_ports": "use ExecuTorch's QuantizeInputs and QuantizeOutputs",
    "resident": "a delegate's scratch does not last between inferences",
    "calibration": "it needs a .tflite or an ONNX model",
    "save_changed": "it needs a .tflite or an ONNX model",
}
_FILES = ("report", "json", "dump_tir")
_MEMORIES = ("--config=", "--system-config=", "--memory-mode=")


def use_in_executorch(*flags: str, **options: Any) -> None:
    """Makes ExecuTorch's Ethos-U exports use us in place of Vela.

    It takes the flags of `npu-vela`, as in `"--board=alif-he"`, or as keywords, as in `sram_budget="200K"`.
    """
    try:
        backend = importlib.import_module("executorch.backends.arm.arm_vela")
    except ImportError as error:
        raise InputError(
            f"ExecuTorch's Arm backend cannot be imported ({error})", "install executorch[ethos-u]"
        ) from None
    vars(backend)["vela"] = SimpleNamespace(main=_Hook(flags, options))


class _Hook:
    def __init__(self, flags: Sequence[str], options: dict[str, Any]) -> None:
        self._own, self._for_vela = own_parser().parse_known_args(list(map(str, flags)))
        if unknown := options.keys() - vars(self._own).keys():
            raise InputError(f"use_in_executorch has no keyword {min(unknown)!r}", "see `npu-vela --help`")
        vars(self._own).update(options)
        for name, instead in _INSTEAD.items():
            if getattr(self._own, name):
                raise InputError(f"--{name.replace('_', '-')} cannot be kept for an ExecuTorch program", instead)
        self._npu = _npu_in(self._for_vela) or flags_for(self._own.board, BoardFlags()).accelerator_config
        self._line = [*map(str, flags), *(f"{name}={value}" for name, value in options.items())]
        self._calls = 0

    def __call__(self, arguments: Sequence[str]) -> int:
        own, rest = dict(vars(self._own)), [*self._for_the_board(arguments), *self._for_vela]
        for name in _FILES:
            if self._calls and own[name]:
                own[name] = Path(own[name]).with_stem(f"{Path(own[name]).stem}_{self._calls}")
        self._calls += 1
        # ExecuTorch would ignore an exit code, and then miss the file.
        if code := guarded(PROGRAM, lambda: run_arguments(own, rest, [*rest, *self._line])):
            raise CheckError(f"npu-vela failed with exit code {code}", "see its message above")
        return code

    def _for_the_board(self, arguments: Sequence[str]) -> list[str]:
        """ExecuTorch always names memories, if only its defaults, and they would win over the board's."""
        if not self._own.board or not self._npu:
            return list(arguments)
        npu = _npu_in(arguments) or self._npu
        if accelerator_named(npu) != accelerator_named(self._npu):
            raise InputError(
                f"the export is for {npu}, but the board has an {self._npu}", f"give EthosUCompileSpec {self._npu!r}"
            )
        return [each for each in arguments if not each.startswith(_MEMORIES)]


def _npu_in(arguments: Sequence[str]) -> str | None:
    parser = Parser(prog=PROGRAM, add_help=False)
    parser.add_argument("--accelerator-config")
    return parser.parse_known_args(arguments)[0].accelerator_config
