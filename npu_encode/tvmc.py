"""TVM 0.18's `tvmc` for Ethos-U: `load` and `compile` in Python, and the command as `python -m npu_encode.tvmc`."""

from types import SimpleNamespace

from npu_encode.cli.tvmc import run
from npu_encode.cli.tvmc_calls import Executor, Runtime, compile, load  # noqa: A004

__all__ = ["Executor", "Runtime", "compile", "compiler", "load"]

compiler = SimpleNamespace(compile_model=compile)

if __name__ == "__main__":
    run()
