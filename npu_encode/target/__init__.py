"""The targets of `tvm.compile`: a quantised Relax module to NPU programs, with the rest left on the CPU."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from npu_encode.target.offload import OffloadToEthosU
    from npu_encode.target.report import CpuFallbackWarning, Partitioning, partitioning

__all__ = ["CpuFallbackWarning", "OffloadToEthosU", "Partitioning", "partitioning"]


def __getattr__(name: str) -> Any:
    """Loaded on first use, because every `import tvm` imports this package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{'offload' if name == 'OffloadToEthosU' else 'report'}"), name)
