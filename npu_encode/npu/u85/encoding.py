"""From a typed operation, or one member of a chain, to the registers that Vela would write for it."""

from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import TABLE_SLOT_BYTES, Accelerator
from npu_encode.npu.memory import TABLES
from npu_encode.npu.registers import (
    PADDING_REGISTERS,
    TABLE_REGION,
    Registers,
    place_registers,
    region_of,
    window_registers,
)
from npu_encode.npu.u85 import commands as codes

_TYPE_BITS = {dtype: bits for bits, dtype in codes.DTYPES.items()}
_TABLE_CODES = {kind: code for code, kind in codes.TABLE_KINDS.items()}
_ADDRESS_MASK = (1 << 40) - 1


def encode_operation(operation: ops.Operation, accelerator: Accelerator) -> tuple[Registers, str, int]:
    """Returns the registers that the operation needs, then its command and that command's parameter."""
    if isinstance(operation, ops.Copy):
        return _copy(operation), "DMA_START", 0
    assert isinstance(operation, ops.Kernel)
    registers = _kernel(operation)
    if isinstance(operation, ops.Unary | ops.Binary):
        return registers | _elementwise(operation), "ELEMENTWISE", operation.mode
    if isinstance(operation, ops.Resize):
        return registers | _resize(operation), "RESIZE", operation.mode
    assert isinstance(operation, ops.WindowKernel)
    registers |= window_registers(operation) | (_operand("IFM2", operation.ifm2) if operation.ifm2 else {})
    for buffer, offset, length in operation.scales:
        registers |= {"SCALE_REGION": region_of(buffer), "SCALE_BASE": offset, "SCALE_LENGTH": length}
    if isinstance(operation, ops.Pooling):
        if operation.mode is ops.PoolingMode.PASS:
            registers |= _operand("IFM", operation.ifm._replace(dtype="int8")) | _operand("IFM2", operation.ifm)
        return registers, "POOL", operation.mode
    if isinstance(operation, ops.WeightedKernel):
        command = "CONV" if isinstance(operation, ops.Convolution) else "DEPTHWISE"
        return registers | _weights(operation, accelerator), command, 0
    return registers | {"WEIGHT_FORMAT": 0}, "CONV", 1


def _copy(copy: ops.Copy) -> Registers:
    buffer, offset = copy.destination
    registers = {
        "DMA0_SRC_REGION": region_of(copy.source.buffer),
        "DMA0_SRC": copy.source.offset,
        "DMA0_DST_REGION": TABLE_REGION if buffer is TABLES else region_of(buffer),
        "DMA0_DST": offset,
        "DMA0_LEN": copy.length,
        "DMA0_SIZE0": copy.rows.times if copy.rows else 1,
    }
    if isinstance(copy, ops.IndexedCopy) and copy.rows:
        axes = 2 if copy.planes else int(copy.rows.times > 1)
        registers["DMA0_SRC_REGION"] |= axes << 9
        registers["DMA0_DST_REGION" if copy.is_scatter else "DMA0_SRC_REGION"] |= codes.INDEXED
        registers |= {"DMA0_SRC_STRIDE0": copy.source_row_bytes} if axes or not copy.is_scatter else {}
        registers |= {"DMA0_DST_STRIDE0": copy.rows.stride_bytes} if axes or copy.is_scatter else {}
        registers |= {"DMA0_IDX_REGION": region_of(copy.indices.buffer), "DMA0_IDX": copy.indices.offset}
        registers["DMA0_IDX_MAX"] = copy.most_index
        if copy.planes:
            registers |= {"DMA0_SIZE1": copy.planes.times, "DMA0_DST_STRIDE1": copy.planes.stride_bytes}
            registers |= {"DMA0_SRC_STRIDE1": copy.source_plane_bytes, "DMA0_IDX_SKIP1": copy.index_skip_bytes}
    return registers


def _operand(name: str, feature_map: ops.FeatureMap, link: int = ops.NO_LINK) -> Registers:
    if feature_map.tiles[0]:
        storage, place = codes.IN_MEMORY, {k: v & _ADDRESS_MASK for k, v in place_registers(name, feature_map).items()}
    else:
        storage, place = (codes.NOWHERE, {}) if link == ops.NO_LINK else (codes.LINKED, {name + "_REGION": link})
    size, signed = _TYPE_BITS[feature_map.dtype]
    precision = signed | size << (1 if name == "OFM" else 2) | feature_map.layout << 6 | storage << 14
    return {name + "_PRECISION": precision, **place, name + "_ZERO_POINT": feature_map.zero_point}


def _scale(multiplier: int, shift: int, headroom_bits: int, rounding: ops.Rounding) -> int:
    return (codes.ROUNDINGS.index(rounding) << 13 | headroom_bits << 6 | shift) << 32 | multiplier


def _kernel(kernel: ops.Kernel) -> Registers:
    assert kernel.engine and kernel.block
    engine, routing, scale, table = kernel.engine, kernel.routing, getattr(kernel, "ofm_scale", None), kernel.table
    activation = (not routing.is_clamped) << 12
    if table:
        code = _TABLE_CODES[kernel.activation.function, kernel.clip_range, kernel.ofm.dtype]
        activation |= kernel.table_slot * TABLE_SLOT_BYTES // table.length << 5 | code
    sums = (engine.accumulator is ops.Accumulator.INT48) | engine.start << 4 | (not engine.has_output) << 6
    is_first = routing.ifm_link == routing.ifm2_link == ops.NO_LINK
    multiplier, shift = scale or (1, 0)
    registers = {
        **({"BLOCKDEP": kernel.block_dependency} if is_first else {}),
        "OFM_SCALE": _scale(multiplier, shift, 0, kernel.rounding),
        **_operand("IFM", kernel.ifm, routing.ifm_link),
        **({"IFM_DEPTH_M1": kernel.ifm.depth - 1} if kernel.ifm.tiles[0] and routing.ifm2_link == ops.NO_LINK else {}),
        "IFM_UPSCALE": kernel.upscale,
        **_operand("OFM", kernel.ofm, routing.ofm_link),
        "OFM_HEIGHT_M1": kernel.ofm.height - 1,
        "OFM_WIDTH_M1": kernel.ofm.width - 1,
        "OFM_DEPTH_M1": kernel.ofm.depth - 1,
        "ACTIVATION": activation,
        "ACTIVATION_MIN": kernel.activation.low,
        "ACTIVATION_MAX": kernel.activation.high,
        "OFM_BLK_HEIGHT_M1": kernel.block.height - 1,
        "OFM_BLK_WIDTH_M1": kernel.block.width - 1,
        "OFM_BLK_DEPTH_M1": kernel.block.depth - 1,
        "ACC_FORMAT": sums | codes.MICRO_BLOCKS.index((engine.micro_height, engine.micro_width)) << 8,
    }
    registers["OFM_PRECISION"] |= codes.GLOBAL_SCALE * bool(scale) | routing.reverse << 9 | routing.transpose << 11
    registers["OFM_PRECISION"] |= (not engine.has_output) * codes.NOWHERE << 14
    return registers


def _weights(kernel: ops.WeightedKernel, accelerator: Accelerator) -> Registers:
    assert kernel.engine
    if len({span.buffer.region for span in kernel.weights}) > 1:
        raise InputError("the weight streams lie in different regions, but share one register")
    registers = {"WEIGHT_FORMAT": kernel.engine.weight_format, "WEIGHT_REGION": region_of(kernel.weights[0].buffer)}
    registers |= {f"WEIGHT{number or ''}_LENGTH": 0 for number in range(accelerator.weight_decoders)}
    for number, span in enumerate(kernel.weights):
        registers |= {f"WEIGHT{number or ''}_BASE": span.offset, f"WEIGHT{number or ''}_LENGTH": span.length}
    return registers


def _broadcast(operand: ops.FeatureMap, ofm: ops.FeatureMap, scalar: int | None) -> int:
    if scalar is not None:
        return codes.SCALAR
    return sum(1 << axis for axis in range(3) if operand.shape[axis] < ofm.shape[axis])


def _elementwise(kernel: ops.Unary | ops.Binary) -> Registers:
    scales = {"IFM_SCALE": kernel.ifm_scale, "IFM2_SCALE": kernel.ifm2_scale}
    registers = {name: _scale(*scale) for name, scale in scales.items() if scale}
    registers |= {"IFM_BROADCAST": _broadcast(kernel.ifm, kernel.ofm, kernel.ifm_scalar), "IFM2_BROADCAST": 0}
    scalar = kernel.ifm_scalar
    if isinstance(kernel, ops.Binary):
        registers |= _operand("IFM2", kernel.ifm2, kernel.routing.ifm2_link)
        registers["IFM2_BROADCAST"] = _broadcast(kernel.ifm2, kernel.ofm, kernel.scalar)
        scalar = kernel.scalar if scalar is None else scalar
    return registers if scalar is None else registers | {"OP_SCALAR": scalar & 0xFFFF_FFFF}


def _resize(kernel: ops.Resize) -> Registers:
    assert kernel.block
    registers = dict(zip(PADDING_REGISTERS, kernel.padding, strict=True)) | {"IFM2_ZERO_POINT": 0}
    registers |= {"KERNEL_HEIGHT_M1": kernel.ifm.height - 1, "KERNEL_WIDTH_M1": kernel.ifm.width - 1}
    for axis, (parts, step, offset), block in zip("YX", (kernel.down, kernel.across), kernel.block, strict=False):
        registers |= {f"RESIZE_{axis}_SCALE_N_M1": parts - 1, f"RESIZE_{axis}_OFFSET": offset & 0xFFF}
        registers[f"RESIZE_{axis}_STEP"] = codes.resize_step(parts, step, block)
    return registers
