"""What the model takes the NPU to be."""

from typing import NamedTuple

from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator


class Hardware(NamedTuple):
    """Sizes and delays that Arm does not publish. `benchmarks/cycles.py` fits them to published counters."""

    bus_cycles: int = 4  # that the NPU and the interconnect add to each burst's latency
    job_cycles: int = 0  # between two jobs of the MAC unit
    kernel_cycles: int = 20  # to start a kernel or a copy
    weight_bursts: int = 12  # how far one core's weight fetch runs ahead
    command_bursts: int = 1  # how far the command fetch runs ahead
    feature_map_bursts: int = 12  # that one core's input or output channel keeps in flight
    copy_bursts: int = 24  # that a copy keeps in flight


WEIGHTS_PER_CYCLE = 8  # one core's decoder

# Cycles of one core's output unit for one element, with 32, 64, 128 and 256 MACs. From Vela's performance tables.
_OUTPUT_CYCLES = {
    "unary int32": (2, 1, 0.75, 0.625),
    "binary int32": (3, 1.5, 1.25, 1.125),
    "multiply to int32": (3, 1.5, 0.75, 0.5),
    "wide product": (3, 1.5, 0.75, 0.375),
    "plain sum": (4, 2, 1, 0.5),
    "scaled sum": (6, 3, 1.5, 0.75),
    "maximum": (1, 0.5, 0.25, 0.125),
    "other": (2, 1, 0.5, 0.25),
}


def _output_path(kernel: ops.Kernel) -> str:
    if isinstance(kernel, ops.WindowKernel):
        if isinstance(kernel, ops.Pooling) and kernel.mode is ops.PoolingMode.MAX:
            return "maximum"
        return "wide product" if kernel.shram and kernel.shram.accumulator is ops.Accumulator.INT40 else "other"
    if kernel.ifm.element_bytes == 4:
        return "binary int32" if isinstance(kernel, ops.Binary) else "unary int32"
    if isinstance(kernel, ops.Binary) and kernel.mode is ops.BinaryMode.MUL:
        return "multiply to int32" if kernel.ofm.element_bytes == 4 else "wide product"
    if isinstance(kernel, ops.Binary) and kernel.operand_scales:
        return "plain sum" if kernel.operand_scales.operand is ops.ScaledOperand.BOTH else "scaled sum"
    return "other"


def output_cycles(kernel: ops.Kernel, accelerator: Accelerator) -> float:
    """Returns the output unit's cycles for one element. A table or a curve takes at least one."""
    cycles = _OUTPUT_CYCLES[_output_path(kernel)][(accelerator.macs // accelerator.cores).bit_length() - 6]
    return max(cycles, kernel.activation.function is not ops.Function.CLIP) / accelerator.cores
