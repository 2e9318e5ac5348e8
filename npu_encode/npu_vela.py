"""Stands in for `ethosu.vela.vela`, for builds that call Vela from Python."""

import importlib
from collections.abc import Sequence
from types import SimpleNamespace

from npu_encode.cli.npu_vela import main, run
from npu_encode.errors import CheckError, InputError

__all__ = ["main", "use_in_executorch"]


def use_in_executorch(*flags: str) -> None:
    """Makes ExecuTorch's Ethos-U exports use us in place of Vela. `flags` are ours, like `--encoder=search`."""
    try:
        backend = importlib.import_module("executorch.backends.arm.arm_vela")
    except ImportError as error:
        raise InputError(
            f"ExecuTorch's Arm backend cannot be imported ({error})", "install executorch[ethos-u]"
        ) from None

    def compile_or_raise(arguments: Sequence[str]) -> int:
        if code := main([*arguments, *flags]):  # ExecuTorch would ignore it, and then miss the file
            raise CheckError(f"npu-vela failed with exit code {code}", "see its message above")
        return code

    vars(backend)["vela"] = SimpleNamespace(main=compile_or_raise)


if __name__ == "__main__":
    run()
