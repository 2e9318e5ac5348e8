"""What went to the NPU and what stayed. It travels inside the executable, and so survives `export_library`."""

import json
from collections import Counter
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import tvm
from tvm import relax

from npu_encode.api.built import BuiltModel
from npu_encode.arguments import checked
from npu_encode.errors import InputError
from npu_encode.report.results import CpuOperator

REPORT_FUNCTION = "ethosu_partitioning"


class CpuFallbackWarning(UserWarning):
    """Some operators of a module stay on the CPU."""


@dataclass(frozen=True)
class Partitioning:
    programs: tuple[BuiltModel, ...]  # in the order in which they run
    cpu_operators: tuple[CpuOperator, ...]

    def __str__(self) -> str:
        counts = Counter((operator.kind, operator.reason) for operator in self.cpu_operators)
        lines = [f"  {count} x {kind}: {reason}" for (kind, reason), count in counts.items()]
        return "\n".join([f"{len(self.programs)} NPU program(s), {counts.total()} operator(s) on the CPU", *lines])


def bytes_constant(data: bytes) -> Any:
    return relax.const(np.frombuffer(data, np.uint8))


def report_function(report: Partitioning) -> relax.Function:
    """Returns the CPU's operators as JSON, and then each program."""
    listed = json.dumps([astuple(operator) for operator in report.cpu_operators]).encode()
    contents = [listed, *(program.data for program in report.programs)]
    function = relax.Function([], relax.Tuple([bytes_constant(content) for content in contents]))
    return function.with_attr("global_symbol", REPORT_FUNCTION)


@checked
def partitioning(executable: Any) -> Partitioning:
    """The NPU programs and the CPU's operators of what `tvm.compile` gave, or of that library loaded again."""
    try:
        function = relax.VirtualMachine(executable, tvm.cpu())[REPORT_FUNCTION]
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            "this is no executable for an Ethos-U target", "pass what tvm.compile returned for one"
        ) from None
    listed, *programs = (tensor.numpy().tobytes() for tensor in function())
    return Partitioning(tuple(map(BuiltModel, programs)), tuple(CpuOperator(*row) for row in json.loads(listed)))
