"""From a typed operation to the registers that it needs."""

from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import TABLES, Span
from npu_encode.npu.registers import TABLE_REGION, Registers, place_registers, region_of, window_registers
from npu_encode.npu.u55.decoding import DTYPES, GLOBAL_SCALE, REVERSED, SCALAR

_TYPE_BITS = {dtype: bits for bits, dtype in DTYPES.items()}


def encode_operation(operation: ops.Operation, accelerator: Accelerator) -> tuple[Registers, str, int]:
    """Returns the registers that the operation needs, then its command and that command's parameter."""
    if isinstance(operation, ops.Copy):
        return _copy(operation, accelerator), "DMA_START", 0
    assert isinstance(operation, ops.Kernel)
    registers = _kernel(operation, accelerator)
    if isinstance(operation, ops.WindowKernel):
        registers |= window_registers(operation)
        registers |= _streams("SCALE", operation.scales, accelerator)
    if isinstance(operation, ops.WeightedKernel):
        registers |= _streams("WEIGHT", operation.weights, accelerator)
        return registers, "CONV" if isinstance(operation, ops.Convolution) else "DEPTHWISE", 0
    assert isinstance(operation, ops.Pooling | ops.Unary | ops.Binary)
    if operation.ofm_scale:
        registers["OFM_SCALE"] = _scale(*operation.ofm_scale)
    if isinstance(operation, ops.Pooling):
        registers["OFM_PRECISION"] |= GLOBAL_SCALE if operation.ofm_scale else 0
        return registers, "POOL", operation.mode
    registers["OFM_PRECISION"] |= GLOBAL_SCALE if operation.is_scaled else 0
    if isinstance(operation, ops.Binary):
        _add_second_operand(registers, operation)
    return registers, "ELEMENTWISE", operation.mode


def _scale(multiplier: int, shift: int) -> int:
    return shift << 32 | multiplier


def _copy(copy: ops.Copy, accelerator: Accelerator) -> Registers:
    buffer, offset = copy.destination
    region, offset = (
        (TABLE_REGION, offset + accelerator.table_base) if buffer is TABLES else (region_of(buffer), offset)
    )
    registers = {
        "DMA0_SRC_REGION": region_of(copy.source.buffer),
        "DMA0_SRC": copy.source.offset,
        "DMA0_DST_REGION": region | (bool(copy.rows) + bool(copy.planes)) << 9,
        "DMA0_DST": offset,
        "DMA0_LEN": copy.length,
    }
    if copy.rows:
        registers |= {"DMA0_SIZE0": copy.rows.times, "DMA0_SKIP0": copy.rows.stride_bytes - copy.length}
        if copy.planes:
            skip = copy.planes.stride_bytes - copy.length * copy.rows.times
            registers |= {"DMA0_SIZE1": copy.planes.times, "DMA0_SKIP1": skip}
    return registers


def _type(name: str, feature_map: ops.FeatureMap) -> Registers:
    size, signed = _TYPE_BITS[feature_map.dtype]
    precision = signed | size << (1 if name == "OFM" else 2) | feature_map.layout << 6
    return {name + "_PRECISION": precision, name + "_ZERO_POINT": feature_map.zero_point}


def _kernel(kernel: ops.Kernel, accelerator: Accelerator) -> Registers:
    if kernel.block is None or kernel.shram is None:
        raise InputError(f"a {ops.kind_name(kernel)} kernel has no block configuration or no SHRAM layout")
    registers = {
        **({"PARALLEL_MODE": accelerator.cores - 1} if accelerator.product == "U65" else {}),
        **place_registers("IFM", kernel.ifm),
        **_type("IFM", kernel.ifm),
        "IFM_DEPTH_M1": kernel.ifm.depth - 1,
        "IFM_UPSCALE": kernel.upscale,
        **place_registers("OFM", kernel.ofm),
        **_type("OFM", kernel.ofm),
        "OFM_HEIGHT_M1": kernel.ofm.height - 1,
        "OFM_WIDTH_M1": kernel.ofm.width - 1,
        "OFM_DEPTH_M1": kernel.ofm.depth - 1,
        "ACTIVATION": kernel.clip_range << 12 | kernel.activation.function | kernel.table_slot,
        "ACTIVATION_MIN": kernel.activation.low,
        "ACTIVATION_MAX": kernel.activation.high,
        "OFM_BLK_HEIGHT_M1": kernel.block.height - 1,
        "OFM_BLK_WIDTH_M1": kernel.block.width - 1,
        "OFM_BLK_DEPTH_M1": kernel.block.depth - 1,
        "IFM_IB_END": kernel.shram.ifm_end,
        "AB_START": kernel.shram.accumulator_start,
        "ACC_FORMAT": kernel.shram.accumulator,
        "BLOCKDEP": kernel.block_dependency,
    }
    registers["IFM_PRECISION"] |= kernel.ifm_rounding << 14
    registers["OFM_PRECISION"] |= kernel.rounding << 14
    return registers


def _streams(name: str, spans: tuple[Span, ...], accelerator: Accelerator) -> Registers:
    if not spans:
        return {}
    first, second, *_ = *spans, None
    registers = {
        name + "_REGION": region_of(first.buffer),
        name + "_BASE": first.offset,
        name + "_LENGTH": first.length,
    }
    if second:
        if second.buffer.region != first.buffer.region:
            raise InputError(f"the two cores' {name.lower()} streams lie in different regions, but share one register")
        registers[name + "1_BASE"] = second.offset
    if accelerator.cores == 2:
        registers[name + "1_LENGTH"] = second.length if second else 0
    return registers


def _add_second_operand(registers: Registers, kernel: ops.Binary) -> None:
    registers |= _type("IFM2", kernel.ifm2)
    if kernel.scalar is None:
        registers |= place_registers("IFM2", kernel.ifm2)
        broadcast = sum(1 << axis for axis in range(3) if kernel.ifm2.shape[axis] < kernel.ofm.shape[axis])
    else:
        registers["IFM2_SCALAR"], broadcast = kernel.scalar, SCALAR
    registers["IFM2_BROADCAST"] = broadcast | kernel.unit_broadcast | REVERSED * kernel.reversed_operands
    if kernel.ifm2_start is not None:
        registers["IFM2_IB_START"] = kernel.ifm2_start
    if scales := kernel.operand_scales:
        registers["IFM_PRECISION"] |= scales.operand << 8
        registers |= {"OPA_SCALE": _scale(scales.a_multiplier, scales.a_shift), "OPB_SCALE": scales.b_multiplier}
