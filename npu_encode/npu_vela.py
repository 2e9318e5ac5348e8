"""Stands in for `ethosu.vela.vela`, for builds that call Vela from Python."""

from npu_encode.cli.executorch import use_in_executorch
from npu_encode.cli.npu_vela import main, run

__all__ = ["main", "use_in_executorch"]

if __name__ == "__main__":
    run()
