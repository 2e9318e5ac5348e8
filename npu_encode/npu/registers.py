"""What all families share about commands: their framing, and the registers of feature maps and windows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import buffer_of, parts
from npu_encode.npu.memory import Address, Buffer, Space

Code = TypeVar("Code", bound=IntEnum)
Registers = dict[str, int]

WIDE = 0x4000  # the command has a second word
TABLE_REGION = 0x103  # bit 8 selects the NPU's own memory
TILES_AND_STRIDES = "BASE0 BASE1 BASE2 BASE3 STRIDE_X STRIDE_Y STRIDE_C"
PADDING_REGISTERS = ("IFM_PAD_TOP", "IFM_PAD_LEFT", "IFM_PAD_BOTTOM", "IFM_PAD_RIGHT")


def numbered(first: int, prefix: str, names: str) -> dict[str, int]:
    return {prefix + name: first + step for step, name in enumerate(names.split()) if name != "-"}


class CommandSet:
    """Turns words into named commands and back. A wide command's 16-bit parameter is bits 47:32 of its value."""

    def __init__(self, opcodes: Mapping[str, int], wide_parameter_mask: int) -> None:
        self._opcodes, self._mask = opcodes, wide_parameter_mask
        self._names = {opcode: name for name, opcode in opcodes.items()}
        self.registers = frozenset(name for name, code in opcodes.items() if bool(code & WIDE) != bool(code & 0x100))

    def read(self, stream: bytes) -> Iterator[tuple[int, str, int]]:
        """Yields each command's word, name and value."""
        if len(stream) % 4:
            raise InputError(f"the command stream has {len(stream)} bytes, which is no whole number of words")
        words, names = enumerate(np.frombuffer(stream, "<u4").tolist()), self._names
        for position, word in words:
            name, value = names.get(word & 0xFFFF), word >> 16
            if name is None:
                raise InputError(f"unknown opcode {word & 0xFFFF:#06x} at word {position}")
            if word & WIDE:
                _, payload = next(words, (0, None))
                if payload is None:
                    raise InputError(f"the command stream ends inside {name} at word {position}")
                value = value << 32 | payload
            yield position, name, value

    def words(self, name: str, value: int) -> tuple[int, ...]:
        opcode = self._opcodes[name]
        if opcode & WIDE:
            return opcode | (value >> 32 & self._mask) << 16, value & 0xFFFF_FFFF
        return (opcode | (value & 0xFFFF) << 16,)


class RegisterFile(dict[str, int]):
    """Registers are undefined when a stream starts."""

    def __missing__(self, name: str) -> int:
        raise InputError(f"register {name} is read but was never written")


def code_of(codes: type[Code], value: int) -> Code:
    try:
        return codes(value)
    except ValueError:
        raise InputError(f"unknown {codes.__name__} code {value}") from None


def typed_number(value: int, dtype: str) -> int:
    """Reads a 16-bit register that holds a value of the feature map's type."""
    return value if dtype == "uint16" or value < 0x8000 else value - 0x10000


class RegisterReader(ABC):
    """The base of each family's decoder. `known_bits` has a mask for each register that holds several fields."""

    def __init__(self, accelerator: Accelerator, regions: Mapping[int, Buffer], known_bits: Mapping[str, int]) -> None:
        self.registers = RegisterFile()
        self._accelerator, self._regions, self._known_bits = accelerator, regions, known_bits

    @property
    def is_lax(self) -> bool:
        return False

    @abstractmethod
    def _type(self, name: str) -> tuple[str, ops.Layout, int]:
        """Reads a feature map's element type, layout and zero point."""

    def _fields(self, name: str) -> int:
        value = self.registers[name]
        if value & ~self._known_bits[name]:
            raise InputError(f"{name} = {value:#x} sets bits that Vela never sets")
        return value

    def _region(self, register: str, mask: int = 0xFFFF) -> Buffer:
        region = self.registers[register] & mask
        if region not in self._regions:
            raise InputError(f"{register} names region {region}, which the model does not provide")
        return self._regions[region]

    def _stride(self, register: str) -> int:
        """Reads a signed number of 32 bits. Above them stands its sign, which Ethos-U55 may leave out."""
        high, low = divmod(self.registers[register], 1 << 32)
        if high not in ((0xFF, 0xFFFF, 0xFF * (self._accelerator.product != "U55")) if low >> 31 else (0,)):
            raise InputError(f"{register} = {self.registers[register]:#x} sets bits that Vela never sets")
        return (low ^ 1 << 31) - (1 << 31)

    def _feature_map(self, name: str, height: int, width: int, depth: int) -> ops.FeatureMap:
        if min(height, width) < 1:
            raise InputError("the padding leaves no input to read")
        r = self.registers
        dtype, layout, zero_point = self._type(name)
        size = ops.ELEMENT_BYTES[dtype]
        y, x, c = [self._stride(name + axis) for axis in ("_STRIDE_Y", "_STRIDE_X", "_STRIDE_C")]
        if (y | x | c) % size:  # harmless only in a stride that no address depends on
            y = y if height > 1 else size
            x = x if width > 1 and layout is ops.Layout.NHWC else size
            c = c if depth > ops.BRICK_DEPTH and layout is ops.Layout.NHCWB16 else size
        splits = r[name + "_HEIGHT0_M1"] + 1, r[name + "_HEIGHT1_M1"] + 1, r[name + "_WIDTH0_M1"] + 1
        buffer = self._region(name + "_REGION")
        bases = r[name + "_BASE0"], r[name + "_BASE1"], r[name + "_BASE2"], r[name + "_BASE3"]
        first_only = (Address(buffer, bases[0]), None, None, None)
        found = ops.FeatureMap(dtype, height, width, depth, *splits, layout, y, x, c, zero_point, 1.0, first_only)
        if splits[0] >= height and splits[2] >= width and not any(bases[1:]):
            return found
        # The base of an idle tile refers to nothing. It is kept only where it cannot move, to save a write.
        used = {part.tile for part in parts(found)}
        if buffer.space is not Space.CONSTANT:
            used |= {tile for tile, base in enumerate(bases) if 0 < base < buffer.size_bytes}
        return found._replace(
            tiles=tuple(Address(buffer, base) if tile in used else None for tile, base in enumerate(bases))
        )

    def _window(self, ofm: ops.FeatureMap, upscale: ops.Upscale) -> dict[str, Any]:
        """Reads a kernel's window, and the IFM that lies under it."""
        r = self.registers
        bits = self._fields("KERNEL_STRIDE")
        dilation_x, dilation_y = 1 + (bits >> 3 & 1), 1 + (bits >> 4 & 1)
        width, odd_x = divmod(r["KERNEL_WIDTH_M1"], dilation_x)
        height, odd_y = divmod(r["KERNEL_HEIGHT_M1"], dilation_y)
        if odd_x or odd_y:
            raise InputError("the kernel size does not fit its dilation")
        stride_x, stride_y = 1 + (bits & 1 | bits >> 5 & 2), 1 + (bits >> 1 & 1 | bits >> 8 & 2)
        window = ops.Window(width + 1, height + 1, stride_x, stride_y, dilation_x, dilation_y)
        padding = ops.Padding(*[r[name] for name in PADDING_REGISTERS])
        size = ops.window_input_size(ofm, window, padding, upscale)
        ifm = self._feature_map("IFM", *size, r["IFM_DEPTH_M1"] + 1)
        return {"ifm": ifm, "window": window, "padding": padding, "traversal": ops.Traversal(bits >> 2 & 1)}


def region_of(buffer: Buffer) -> int:
    if buffer.region is None:
        raise InputError(f"buffer {buffer.name!r} has no region: a command stream needs an address for every buffer")
    return buffer.region


def place_registers(name: str, feature_map: ops.FeatureMap) -> Registers:
    first, second, third, fourth = [tile.offset if tile else 0 for tile in feature_map.tiles]
    return {
        name + "_REGION": region_of(buffer_of(feature_map)),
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


def window_registers(kernel: ops.WindowKernel) -> Registers:
    window = kernel.window
    x, y = window.stride_x - 1, window.stride_y - 1
    strides = x & 1 | (y & 1) << 1 | x >> 1 << 6 | y >> 1 << 9
    dilations = window.dilation_x - 1 << 3 | window.dilation_y - 1 << 4
    return {
        **dict(zip(PADDING_REGISTERS, kernel.padding, strict=True)),
        "KERNEL_HEIGHT_M1": window.dilated_height - 1,
        "KERNEL_WIDTH_M1": window.dilated_width - 1,
        "KERNEL_STRIDE": strides | dilations | (kernel.traversal or 0) << 2,
    }
