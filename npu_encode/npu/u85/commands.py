"""The U85 command set under the hardware's names, and the codes of its fields."""

from npu_encode.npu.operations import ClipRange, Function, Rounding
from npu_encode.npu.registers import TILES_AND_STRIDES, WIDE, CommandSet, numbered

_TILES = "ZERO_POINT WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1 - - REGION"
OPCODES = {
    **numbered(0x000, "", "STOP IRQ CONV DEPTHWISE - POOL ELEMENTWISE RESIZE"),
    **numbered(0x010, "", "DMA_START DMA_WAIT KERNEL_WAIT PMU_MASK"),
    **numbered(0x100, "IFM_", f"PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM DEPTH_M1 PRECISION - UPSCALE BROADCAST {_TILES}"),
    **numbered(
        0x111, "OFM_", "WIDTH_M1 HEIGHT_M1 DEPTH_M1 PRECISION BLK_WIDTH_M1 BLK_HEIGHT_M1 BLK_DEPTH_M1 ZERO_POINT"
    ),
    **numbered(0x11A, "OFM_", "WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1 - - REGION"),
    **numbered(0x120, "", "KERNEL_WIDTH_M1 KERNEL_HEIGHT_M1 KERNEL_STRIDE - ACC_FORMAT ACTIVATION ACTIVATION_MIN"),
    **numbered(0x127, "", "ACTIVATION_MAX WEIGHT_REGION SCALE_REGION RESIZE_X_SCALE_N_M1 RESIZE_Y_SCALE_N_M1"),
    **numbered(0x12C, "", "RESIZE_X_OFFSET RESIZE_Y_OFFSET WEIGHT_FORMAT BLOCKDEP"),
    **numbered(0x130, "DMA0_", "SRC_REGION DST_REGION SIZE0 SIZE1 IDX_REGION"),
    **numbered(0x180, "IFM2_", f"BROADCAST - - - - PRECISION - - - {_TILES}"),
    **numbered(WIDE | 0x00, "IFM_", TILES_AND_STRIDES),
    **numbered(WIDE | 0x10, "OFM_", TILES_AND_STRIDES),
    **numbered(
        WIDE | 0x20, "", "WEIGHT_BASE WEIGHT_LENGTH SCALE_BASE SCALE_LENGTH OFM_SCALE IFM_SCALE IFM2_SCALE OP_SCALAR"
    ),
    **numbered(
        WIDE | 0x30, "DMA0_", "SRC DST LEN SRC_STRIDE0 SRC_STRIDE1 DST_STRIDE0 DST_STRIDE1 IDX IDX_MAX IDX_SKIP1"
    ),
    **numbered(WIDE | 0x80, "IFM2_", TILES_AND_STRIDES),
    **numbered(WIDE | 0x90, "WEIGHT", "1_BASE 1_LENGTH 2_BASE 2_LENGTH 3_BASE 3_LENGTH"),
    **numbered(WIDE | 0x96, "RESIZE_", "X_STEP Y_STEP"),
    "BRANCH": WIDE | 0x100,
}
COMMANDS = CommandSet(OPCODES, 0xFFFF)

# Vela writes these anew before a chain and after each member, even unchanged. We take that for a rule of the hardware.
CHAIN_REGISTERS = frozenset(
    f"{side}_{name}"
    for side in ("IFM", "IFM2")
    for name in f"PRECISION {TILES_AND_STRIDES} {_TILES}".split()
    if name != "-"
) | {"OFM_PRECISION"}

# By the logarithm of the size, and whether it is signed.
DTYPES = {
    (0, 0): "uint8",
    (0, 1): "int8",
    (1, 0): "uint16",
    (1, 1): "int16",
    (2, 0): "uint32",
    (2, 1): "int32",
    (3, 1): "int64",
}
IN_MEMORY, LINKED, NOWHERE = 0, 2, 3  # bits 15:14 of a precision
GLOBAL_SCALE, SCALAR, INDEXED = 0x100, 8, 0x800  # in OFM_PRECISION, in a broadcast, and in a DMA's region
ROUNDINGS = (Rounding.TFL, Rounding.NATURAL, Rounding.ASYMMETRIC, Rounding.SYMMETRIC, Rounding.TRUNCATE, Rounding.FLOOR)
MICRO_BLOCKS = ((1, 1), (1, 2), (1, 4), (2, 2), (2, 4), (4, 4))
# Each kind of table: its function, the type of its index where that is not the OFM's, and the OFM's type.
TABLE_KINDS = {
    1: (Function.LUT, ClipRange.OFM, "uint8"),
    4: (Function.LUT, ClipRange.OFM, "int8"),
    5: (Function.LUT, ClipRange.INT8, "int16"),
    7: (Function.LUT, ClipRange.INT8, "int32"),
    8: (Function.LUT, ClipRange.OFM, "int16"),
    9: (Function.LUT, ClipRange.INT16, "int32"),
    10: (Function.TANH_LUT, ClipRange.OFM, "int16"),
    11: (Function.SIGMOID_LUT, ClipRange.OFM, "int16"),
}


def resize_step(parts: int, step: int, block: int) -> int:
    """Returns the register that holds how far one output, and one block, moves on in the input."""
    (whole, rest), (block_whole, block_rest) = divmod(step, parts), divmod((block - 1) * step, parts)
    return (block_whole << 4 | whole) << 32 | block_rest << 16 | rest
