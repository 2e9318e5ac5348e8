"""From a typed operation to the registers that it needs."""

from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import buffer_of
from npu_encode.npu.memory import TABLES, Buffer, Span
from npu_encode.npu.u55.commands import TABLE_REGION
from npu_encode.npu.u55.decoding import DTYPES, GLOBAL_SCALE, REVERSED, SCALAR

Registers = dict[str, int]

_TYPE_BITS = {dtype: bits for bits, dtype in DTYPES.items()}


def encode_operation(operation: ops.Operation, accelerator: Accelerator) -> tuple[Registers, str, int]:
    """Returns the registers that the operation needs, then its command and that command's parameter."""
    if isinstance(operation, ops.Copy):
        return _copy(operation, accelerator), "DMA_START", 0
    assert isinstance(operation, ops.Kernel)
    registers = _kernel(operation, accelerator)
    if isinstance(operation, ops.WindowKernel):
        registers |= _window(operation)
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


def _region(buffer: Buffer) -> int:
    if buffer.region is None:
        raise InputError(f"buffer {buffer.name!r} has no region: a command stream needs an address for every buffer")
    return buffer.region


def _scale(multiplier: int, shift: int) -> int:
    return shift << 32 | multiplier


def _copy(copy: ops.Copy, accelerator: Accelerator) -> Registers:
    buffer, offset = copy.destination
    region, offset = (TABLE_REGION, offset + accelerator.table_base) if buffer is TABLES else (_region(buffer), offset)
    registers = {
        "DMA0_SRC_REGION": _region(copy.source.buffer),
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


def _place(name: str, feature_map: ops.FeatureMap) -> Registers:
    first, second, third, fourth = [tile.offset if tile else 0 for tile in feature_map.tiles]
    return {
        name + "_REGION": _region(buffer_of(feature_map)),
        name + "_BASE0": first,
        name + "_BASE1": second,
        name + "_BASE2": third,
        name + "_BASE3": fourth,
        name + "_HEIGHT0_M1": feature_map.tile_height_0 - 1 & 0xFFFF,
        name + "_HEIGHT1_M1": feature_map.tile_height_1 - 1 & 0xFFFF,
        name + "_WIDTH0_M1": feature_map.tile_width_0 - 1 & 0xFFFF,
        name + "_STRIDE_Y": feature_map.stride_y_bytes,
        name + "_STRIDE_X": feature_map.stride_x_bytes,
        name + "_STRIDE_C": feature_map.stride_c_bytes,
    }


def _kernel(kernel: ops.Kernel, accelerator: Accelerator) -> Registers:
    if kernel.block is None or kernel.shram is None:
        raise InputError(f"a {ops.kind_name(kernel)} kernel has no block configuration or no SHRAM layout")
    registers = {
        **({"PARALLEL_MODE": accelerator.cores - 1} if accelerator.product == "U65" else {}),
        **_place("IFM", kernel.ifm),
        **_type("IFM", kernel.ifm),
        "IFM_DEPTH_M1": kernel.ifm.depth - 1,
        "IFM_UPSCALE": kernel.upscale,
        **_place("OFM", kernel.ofm),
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


def _window(kernel: ops.WindowKernel) -> Registers:
    window, padding = kernel.window, kernel.padding
    x, y = window.stride_x - 1, window.stride_y - 1
    strides = x & 1 | (y & 1) << 1 | x >> 1 << 6 | y >> 1 << 9
    dilations = window.dilation_x - 1 << 3 | window.dilation_y - 1 << 4
    return {
        "IFM_PAD_TOP": padding.top,
        "IFM_PAD_LEFT": padding.left,
        "IFM_PAD_BOTTOM": padding.bottom,
        "IFM_PAD_RIGHT": padding.right,
        "KERNEL_HEIGHT_M1": window.dilated_height - 1,
        "KERNEL_WIDTH_M1": window.dilated_width - 1,
        "KERNEL_STRIDE": strides | dilations | (kernel.traversal or 0) << 2,
    }


def _streams(name: str, spans: tuple[Span, ...], accelerator: Accelerator) -> Registers:
    if not spans:
        return {}
    first, second, *_ = *spans, None
    registers = {name + "_REGION": _region(first.buffer), name + "_BASE": first.offset, name + "_LENGTH": first.length}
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
        registers |= _place("IFM2", kernel.ifm2)
        broadcast = sum(1 << axis for axis in range(3) if kernel.ifm2.shape[axis] < kernel.ofm.shape[axis])
    else:
        registers["IFM2_SCALAR"], broadcast = kernel.scalar, SCALAR
    registers["IFM2_BROADCAST"] = broadcast | kernel.unit_broadcast | REVERSED * kernel.reversed_operands
    if kernel.ifm2_start is not None:
        registers["IFM2_IB_START"] = kernel.ifm2_start
    if scales := kernel.operand_scales:
        registers["IFM_PRECISION"] |= scales.operand << 8
        registers |= {"OPA_SCALE": _scale(scales.a_multiplier, scales.a_shift), "OPB_SCALE": scales.b_multiplier}
