"""The U55/U65 command set: opcodes under the hardware's names, and words to commands and back."""

from collections.abc import Iterator

import numpy as np

from npu_encode.errors import InputError

_WIDE = 0x4000  # the command has a second word
_SETS_REGISTER = _WIDE | 0x100

TABLE_REGION = 0x103  # bit 8 selects SHRAM, and the low bits select both cores
FIRST_BASES = {"ifm": "IFM_BASE0", "ofm": "OFM_BASE0", "ifm2": "IFM2_BASE0"}


def _numbered(first: int, prefix: str, names: str) -> dict[str, int]:
    return {prefix + name: first + step for step, name in enumerate(names.split()) if name != "-"}


_TILES_AND_STRIDES = "BASE0 BASE1 BASE2 BASE3 STRIDE_X STRIDE_Y STRIDE_C"
OPCODES = {
    **_numbered(0x000, "", "STOP IRQ CONV DEPTHWISE - POOL ELEMENTWISE"),
    **_numbered(0x010, "", "DMA_START DMA_WAIT KERNEL_WAIT PMU_MASK"),
    **_numbered(0x100, "IFM_", "PAD_TOP PAD_LEFT PAD_RIGHT PAD_BOTTOM DEPTH_M1 PRECISION - UPSCALE"),
    **_numbered(0x109, "IFM_", "ZERO_POINT WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1 IB_END - REGION"),
    **_numbered(0x111, "OFM_", "WIDTH_M1 HEIGHT_M1 DEPTH_M1 PRECISION BLK_WIDTH_M1 BLK_HEIGHT_M1 BLK_DEPTH_M1"),
    **_numbered(0x118, "OFM_", "ZERO_POINT - WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1 - - REGION"),
    **_numbered(0x120, "", "KERNEL_WIDTH_M1 KERNEL_HEIGHT_M1 KERNEL_STRIDE PARALLEL_MODE ACC_FORMAT ACTIVATION"),
    **_numbered(0x126, "", "ACTIVATION_MIN ACTIVATION_MAX WEIGHT_REGION SCALE_REGION - - - AB_START - BLOCKDEP"),
    **_numbered(0x130, "DMA0_", "SRC_REGION DST_REGION SIZE0 SIZE1"),
    **_numbered(0x180, "IFM2_", "BROADCAST SCALAR - - - PRECISION"),
    **_numbered(0x189, "IFM2_", "ZERO_POINT WIDTH0_M1 HEIGHT0_M1 HEIGHT1_M1 IB_START - REGION"),
    **_numbered(_WIDE | 0x00, "IFM_", _TILES_AND_STRIDES),
    **_numbered(_WIDE | 0x10, "OFM_", _TILES_AND_STRIDES),
    **_numbered(_WIDE | 0x20, "", "WEIGHT_BASE WEIGHT_LENGTH SCALE_BASE SCALE_LENGTH OFM_SCALE OPA_SCALE OPB_SCALE"),
    **_numbered(_WIDE | 0x30, "DMA0_", "SRC DST LEN SKIP0 SKIP1"),
    **_numbered(_WIDE | 0x80, "IFM2_", _TILES_AND_STRIDES),
    **_numbered(_WIDE | 0x90, "", "WEIGHT1_BASE WEIGHT1_LENGTH SCALE1_BASE SCALE1_LENGTH"),
}
_NAMES = {opcode: name for name, opcode in OPCODES.items()}
REGISTERS = frozenset(name for name, opcode in OPCODES.items() if opcode & _SETS_REGISTER)


def read_commands(stream: bytes) -> Iterator[tuple[int, str, int]]:
    """Yields (word index, name, value). A wide command's 16-bit parameter becomes bits 47:32 of its value."""
    if len(stream) % 4:
        raise InputError(f"the command stream has {len(stream)} bytes, which is no whole number of words")
    words = enumerate(np.frombuffer(stream, "<u4").tolist())
    for position, word in words:
        name, value = _NAMES.get(word & 0xFFFF), word >> 16
        if name is None:
            raise InputError(f"unknown opcode {word & 0xFFFF:#06x} at word {position}")
        if word & _WIDE:
            _, payload = next(words, (0, None))
            if payload is None:
                raise InputError(f"the command stream ends inside {name} at word {position}")
            value = value << 32 | payload
        yield position, name, value


def command_words(name: str, value: int) -> tuple[int, ...]:
    opcode = OPCODES[name]
    if opcode & _WIDE:
        # Negative strides are 40-bit numbers.
        return opcode | (value >> 32 & 0xFF) << 16, value & 0xFFFF_FFFF
    return (opcode | (value & 0xFFFF) << 16,)
