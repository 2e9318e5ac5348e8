"""What the model takes the NPU to be."""

from typing import NamedTuple

from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.chains import goes_on, members


class Hardware(NamedTuple):
    """Sizes and delays that Arm does not publish. `benchmarks/cycles.py` fits them to published counters."""

    bus_cycles: int = 4  # that the NPU and the interconnect add to each burst's latency
    job_cycles: int = 0  # between two jobs of the MAC unit
    kernel_cycles: int = 20  # to start a kernel or a copy
    weight_bursts: int = 12  # how far one core's weight fetch runs ahead
    command_bursts: int = 1  # how far the command fetch runs ahead
    feature_map_bursts: int = 12  # that one core's input or output channel keeps in flight
    copy_bursts: int = 24  # that a copy keeps in flight
    scale_beats: int = 0  # how far the scale fetch runs ahead. If it is set, a short burst takes less room than a long.
    write_bursts: int = 0  # that a channel keeps in flight, in that case
    kept_slices: int = 0  # of its input that a kernel still has when it turns to its next block of channels
    depthwise_cycles: int = 0  # for ten kernel elements of a micro-block
    least_channels: int = 0  # that a job of a convolution takes the time of
    weights_per_cycle: int = 8  # of one decoder
    burst_beats: int = 8  # the longest
    short_burst_beats: int = 8  # of commands and scales
    fill_cycles: int = 0  # until the first result of a kernel, or of each member of a chain, leaves the output unit


# The beats that Ethos-U85's channels can hold: for copies, weights and inputs. From Vela's performance tables.
_CHANNEL_BEATS = {
    128: (64, 128, 104),
    256: (104, 128, 128),
    512: (128, 256, 128),
    1024: (256, 416, 256),
    2048: (256, 512, 256),
}
FITTED = {
    "u55": Hardware(),
    "u85": Hardware(
        kernel_cycles=60,
        command_bursts=3,
        scale_beats=16,
        write_bursts=8,
        kept_slices=2,
        depthwise_cycles=8,
        least_channels=32,
        burst_beats=16,
        short_burst_beats=4,
        fill_cycles=80,
    ),
}


def channel_beats(accelerator: Accelerator, hardware: Hardware) -> tuple[int, int, int]:
    """Returns how far copies, weights and inputs are fetched ahead. Each decoder holds the burst that it works on."""
    copies, weights, inputs = _CHANNEL_BEATS[accelerator.macs]
    return copies, weights - hardware.burst_beats * accelerator.weight_decoders, inputs


def hardware_of(accelerator: Accelerator, fitted: Hardware | None = None) -> Hardware:
    hardware = fitted or FITTED[accelerator.family_package]
    if not hardware.scale_beats:
        return hardware
    return hardware._replace(weight_bursts=channel_beats(accelerator, hardware)[1] // hardware.burst_beats)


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


# The same for Ethos-U85, from 128 to 2048 MACs. They come from the same tables.
_ENGINE_OUTPUT_CYCLES: dict[int | str, tuple[float, ...]] = {
    1: (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32),
    2: (1 / 2, 1 / 4, 1 / 8, 1 / 8, 1 / 16),
    4: (1 / 2, 1 / 4, 1 / 4, 1 / 4, 1 / 8),
    8: (1, 1 / 2, 1 / 2, 1 / 2, 1 / 4),
    "wide operands": (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16),
    "all wide": (1, 1 / 2, 1 / 4, 1 / 4, 1 / 8),
    "division": (33,) * 5,
}


def _engine_path(member: ops.Kernel) -> int | str:
    reads, writes = member.ifm.element_bytes, member.ofm.element_bytes
    if isinstance(member, ops.Binary) and member.mode is ops.BinaryMode.DIV:
        return "division"
    if goes_on(member) and 4 in (reads, writes):
        return "wide operands"
    if isinstance(member, ops.Binary) and reads == 4:
        return "all wide" if writes == 4 else "wide operands"
    return writes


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
    if kernel.engine:  # each member of a chain passes through it once
        return sum(
            _ENGINE_OUTPUT_CYCLES[_engine_path(each)][accelerator.macs.bit_length() - 8] for each in members(kernel)
        )
    cycles = _OUTPUT_CYCLES[_output_path(kernel)][(accelerator.macs // accelerator.cores).bit_length() - 6]
    return max(cycles, kernel.activation.function is not ops.Function.CLIP) / accelerator.cores
