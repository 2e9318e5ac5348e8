"""Encodes the constants of Ethos-U command streams once, and proves the result equal."""

import importlib
from typing import TYPE_CHECKING, Any

from npu_encode.errors import CheckError, InputError, NpuEncodeError

if TYPE_CHECKING:
    from npu_encode import passes, target
    from npu_encode.api.build import build, load
    from npu_encode.api.built import BuiltModel
    from npu_encode.api.compile import compile  # noqa: A004
    from npu_encode.api.explore import explore
    from npu_encode.api.inspect import inspect
    from npu_encode.api.interpreter import Interpreter
    from npu_encode.api.memories import memory_system
    from npu_encode.api.pytorch import compare_with_pytorch
    from npu_encode.api.run import run
    from npu_encode.api.verify import verify
    from npu_encode.npu_vela import use_in_executorch
    from npu_encode.report.comparison import Comparison
    from npu_encode.report.fronts import Exploration
    from npu_encode.report.results import Compilation, Inspection, Verification
    from npu_encode.report.runs import Run
    from npu_encode.tir.builder import Builder

__version__ = "0.1.0"
__all__ = [
    "Builder",
    "BuiltModel",
    "CheckError",
    "Comparison",
    "Compilation",
    "Exploration",
    "InputError",
    "Inspection",
    "Interpreter",
    "NpuEncodeError",
    "Run",
    "Verification",
    "build",
    "compare_with_pytorch",
    "compile",
    "explore",
    "inspect",
    "load",
    "memory_system",
    "passes",
    "run",
    "target",
    "use_in_executorch",
    "verify",
]

# Loaded on first use, so that importing the package costs neither TVM's seconds nor NumPy's.
_HOMES = {
    "build": "api.build",
    "load": "api.build",
    "Builder": "tir.builder",
    "BuiltModel": "api.built",
    "compare_with_pytorch": "api.pytorch",
    "Comparison": "report.comparison",
    "compile": "api.compile",
    "explore": "api.explore",
    "Exploration": "report.fronts",
    "memory_system": "api.memories",
    "inspect": "api.inspect",
    "run": "api.run",
    "use_in_executorch": "npu_vela",
    "verify": "api.verify",
    "Interpreter": "api.interpreter",
    "Run": "report.runs",
    "Verification": "report.results",
    "Compilation": "report.results",
    "Inspection": "report.results",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
