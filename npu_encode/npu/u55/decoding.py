"""From the register file to a typed operation. A bit that the operation cannot hold is refused, not dropped."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, TypeVar

from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import parts
from npu_encode.npu.memory import TABLES, Address, Buffer, Space, Span
from npu_encode.npu.program import feature_maps
from npu_encode.npu.u55.commands import FIRST_BASES, TABLE_REGION

Code = TypeVar("Code", bound=IntEnum)

DTYPES = {(0, 0): "uint8", (0, 1): "int8", (1, 0): "uint16", (1, 1): "int16", (2, 1): "int32"}  # log2 size, signed
GLOBAL_SCALE = 0x100  # in OFM_PRECISION
REVERSED, SCALAR = 0x40, 0x80  # in IFM2_BROADCAST

_FIRST_BASES = frozenset(FIRST_BASES.values())
_KNOWN_BITS = {
    "IFM_PRECISION": 0xC34D,
    "IFM2_PRECISION": 0x004D,
    "OFM_PRECISION": 0xC147,
    "ACTIVATION": 0x701F,
    "KERNEL_STRIDE": 0x025F,
    "IFM2_BROADCAST": 0x00C7,
    "DMA0_DST_REGION": 0x0707,
    "OPB_SCALE": 0xFFFF_FFFF,
}


class RegisterFile(dict[str, int]):
    """Registers are undefined when a stream starts."""

    def __missing__(self, name: str) -> int:
        raise InputError(f"register {name} is read but was never written")

    def fields(self, name: str) -> int:
        value = self[name]
        if value & ~_KNOWN_BITS[name]:
            raise InputError(f"{name} = {value:#x} sets bits that Vela never sets")
        return value


def _code(codes: type[Code], value: int) -> Code:
    try:
        return codes(value)
    except ValueError:
        raise InputError(f"unknown {codes.__name__} code {value}") from None


def _number(value: int, dtype: str) -> int:
    """Reads a 16-bit register that holds a value of the feature map's type."""
    return value if dtype == "uint16" or value < 0x8000 else value - 0x10000


def _scale(value: int) -> ops.Scale:
    return ops.Scale(value & 0xFFFF_FFFF, value >> 32)


class Decoder:
    def __init__(self, accelerator: Accelerator, regions: Mapping[int, Buffer]) -> None:
        self.registers = RegisterFile()
        self._accelerator = accelerator
        self._regions = regions
        self._scales_last_read = self._scale_registers()
        # The latest kernel's command and address registers, until any other register changes.
        self._repeatable: dict[tuple[str, int], list[str]] = {}

    def set_register(self, name: str, value: int) -> None:
        self.registers[name] = value
        if name not in _FIRST_BASES:
            self._repeatable.clear()

    def _scale_registers(self) -> tuple[int | None, ...]:
        return tuple(self.registers.get(name) for name in ("SCALE_REGION", "SCALE_BASE", "SCALE_LENGTH"))

    def repeated_at(self, command: str, parameter: int) -> list[int] | None:
        names = self._repeatable.get((command, parameter))
        return None if names is None else [self.registers[name] for name in names]

    def operation(self, command: str, parameter: int) -> ops.Operation:
        operation, self._repeatable = self._decoded(command, parameter), {}
        if isinstance(operation, ops.Kernel):
            self._repeatable[command, parameter] = [FIRST_BASES[name] for name in feature_maps(operation)]
        return operation

    def _decoded(self, command: str, parameter: int) -> ops.Operation:
        if command == "POOL":
            return self._pooling(_code(ops.PoolingMode, parameter))
        if command == "ELEMENTWISE":
            if ops.UnaryMode.LRELU <= parameter <= ops.UnaryMode.CLZ:
                return self._unary(ops.UnaryMode(parameter))
            return self._binary(_code(ops.BinaryMode, parameter))
        if command not in ("DMA_START", "CONV", "DEPTHWISE") or parameter:
            raise InputError(f"Vela never emits OP_{command} with parameter {parameter}")
        if command == "DMA_START":
            return self._copy()
        return self._weighted(ops.Convolution if command == "CONV" else ops.Depthwise)

    def _region(self, register: str, mask: int = 0xFFFF) -> Buffer:
        region = self.registers[register] & mask
        if region not in self._regions:
            raise InputError(f"{register} names region {region}, which the model does not provide")
        return self._regions[region]

    def _copy(self) -> ops.Copy:
        r = self.registers
        target, length = r.fields("DMA0_DST_REGION"), r["DMA0_LEN"]
        if target & 0x1FF == TABLE_REGION:
            destination = Address(TABLES, r["DMA0_DST"] - self._accelerator.table_base)
        else:
            destination = Address(self._region("DMA0_DST_REGION", 0x1FF), r["DMA0_DST"])
        axes = target >> 9
        if axes == 3:
            raise InputError("unknown DMA stride mode 3")
        rows = ops.Repeat(r["DMA0_SIZE0"], length + r["DMA0_SKIP0"]) if axes else None
        planes = ops.Repeat(r["DMA0_SIZE1"], length * r["DMA0_SIZE0"] + r["DMA0_SKIP1"]) if axes == 2 else None
        source = Address(self._region("DMA0_SRC_REGION"), r["DMA0_SRC"])
        return ops.Copy(source=source, length=length, destination=destination, rows=rows, planes=planes)

    def _type(self, name: str) -> tuple[str, ops.Layout, int]:
        precision = self.registers.fields(name + "_PRECISION")
        dtype = DTYPES.get((precision >> (1 if name == "OFM" else 2) & 3, precision & 1))
        if dtype is None:
            raise InputError(f"{name}_PRECISION = {precision:#x} names an unknown element type")
        layout = ops.Layout.NHCWB16 if precision & 0x40 else ops.Layout.NHWC
        return dtype, layout, _number(self.registers[name + "_ZERO_POINT"], dtype)

    def _stride(self, register: str) -> int:
        """Reads a signed number of 32 bits. Above them stands its sign, which Ethos-U55 may leave out."""
        high, low = divmod(self.registers[register], 1 << 32)
        if high not in ((0xFF, 0xFFFF, 0xFF * (self._accelerator.product == "U65")) if low >> 31 else (0,)):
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

    def _kernel(self) -> dict[str, Any]:
        """Reads the fields that all kernels have, except the IFM."""
        r = self.registers
        if (self._accelerator.product == "U65" or "PARALLEL_MODE" in r) and r[
            "PARALLEL_MODE"
        ] != self._accelerator.cores - 1:
            raise InputError(f"Vela never sets PARALLEL_MODE {r['PARALLEL_MODE']} on {self._accelerator.name}")
        ofm = self._feature_map("OFM", r["OFM_HEIGHT_M1"] + 1, r["OFM_WIDTH_M1"] + 1, r["OFM_DEPTH_M1"] + 1)
        activation = r.fields("ACTIVATION")
        slot = activation & 7 if activation & ops.Function.LUT else 0
        function = _code(ops.Function, (activation & 0x1F) - slot)
        clamp = _number(r["ACTIVATION_MIN"], ofm.dtype), _number(r["ACTIVATION_MAX"], ofm.dtype)
        return {
            "ofm": ofm,
            "activation": ops.Activation(function, *clamp),
            "table_slot": slot,
            "clip_range": _code(ops.ClipRange, activation >> 12),
            "rounding": _code(ops.Rounding, r["OFM_PRECISION"] >> 14),
            "ifm_rounding": _code(ops.Rounding, r["IFM_PRECISION"] >> 14),
            "upscale": _code(ops.Upscale, r["IFM_UPSCALE"]),
            "block": ops.Block(r["OFM_BLK_HEIGHT_M1"] + 1, r["OFM_BLK_WIDTH_M1"] + 1, r["OFM_BLK_DEPTH_M1"] + 1),
            "shram": ops.Shram(r["IFM_IB_END"], r["AB_START"], _code(ops.Accumulator, r["ACC_FORMAT"])),
            "block_dependency": r["BLOCKDEP"],
        }

    def _window_kernel(self) -> dict[str, Any]:
        r, fields = self.registers, self._kernel()
        self._expect_no_operand_scaling()
        bits = r.fields("KERNEL_STRIDE")
        dilation_x, dilation_y = 1 + (bits >> 3 & 1), 1 + (bits >> 4 & 1)
        width, odd_x = divmod(r["KERNEL_WIDTH_M1"], dilation_x)
        height, odd_y = divmod(r["KERNEL_HEIGHT_M1"], dilation_y)
        if odd_x or odd_y:
            raise InputError("the kernel size does not fit its dilation")
        stride_x, stride_y = 1 + (bits & 1 | bits >> 5 & 2), 1 + (bits >> 1 & 1 | bits >> 8 & 2)
        window = ops.Window(width + 1, height + 1, stride_x, stride_y, dilation_x, dilation_y)
        padding = ops.Padding(r["IFM_PAD_TOP"], r["IFM_PAD_LEFT"], r["IFM_PAD_BOTTOM"], r["IFM_PAD_RIGHT"])
        size = ops.window_input_size(fields["ofm"], window, padding, fields["upscale"])
        ifm = self._feature_map("IFM", *size, r["IFM_DEPTH_M1"] + 1)
        return fields | {"ifm": ifm, "window": window, "padding": padding, "traversal": ops.Traversal(bits >> 2 & 1)}

    def _streams(self, register: str) -> tuple[Span, ...]:
        r, buffer = self.registers, self._region(register + "_REGION")
        self._scales_last_read = self._scale_registers()
        names = [register, *[register + "1"] * (self._accelerator.cores == 2 and r[register + "1_LENGTH"] > 0)]
        return tuple(Span(buffer, r[name + "_BASE"], r[name + "_LENGTH"]) for name in names)

    def _expect_no_operand_scaling(self) -> None:
        if self.registers["IFM_PRECISION"] & 0x300:
            raise InputError("Vela sets an operand scale mode only for ADD and SUB")

    def _expect_global_scale(self, expected: bool) -> None:
        if bool(self.registers["OFM_PRECISION"] & GLOBAL_SCALE) != expected:
            raise InputError(f"Vela never {'clears' if expected else 'sets'} the global scale bit for this operation")

    def _weighted(self, kind: type[ops.WeightedKernel]) -> ops.WeightedKernel:
        self._expect_global_scale(False)
        return kind(**self._window_kernel(), weights=self._streams("WEIGHT"), scales=self._streams("SCALE"))

    def _pooling(self, mode: ops.PoolingMode) -> ops.Pooling:
        fields = self._window_kernel()
        if self.registers["OFM_PRECISION"] & GLOBAL_SCALE:
            return ops.Pooling(mode=mode, ofm_scale=_scale(self.registers["OFM_SCALE"]), **fields)
        if mode is ops.PoolingMode.MAX or any(fields["padding"]):
            # Vela's old core clears the bit here with no stream, so SCALE_BASE is stale and refers to nothing.
            if self._scale_registers() != self._scales_last_read:
                raise InputError(
                    "it is unknown whether a maximum or a padded average reads the scale stream set for it"
                )
            return ops.Pooling(mode=mode, **fields)
        return ops.Pooling(mode=mode, **fields, scales=self._streams("SCALE"))

    def _elementwise(self) -> dict[str, Any]:
        r, fields = self.registers, self._kernel()
        ofm = fields["ofm"]
        fields["ifm"] = self._feature_map("IFM", ofm.height, ofm.width, r["IFM_DEPTH_M1"] + 1)
        if "OFM_SCALE" in r or r["OFM_PRECISION"] & GLOBAL_SCALE:
            fields["ofm_scale"] = _scale(r["OFM_SCALE"])
        return fields

    def _unary(self, mode: ops.UnaryMode) -> ops.Unary:
        kernel = ops.Unary(mode=mode, **self._elementwise())
        self._expect_no_operand_scaling()
        self._expect_global_scale(kernel.is_scaled)
        return kernel

    def _binary(self, mode: ops.BinaryMode) -> ops.Binary:
        r, fields = self.registers, self._elementwise()
        bits, shape = r.fields("IFM2_BROADCAST"), fields["ofm"].shape
        if bits & SCALAR:
            dtype, layout, zero_point = self._type("IFM2")
            ifm2 = ops.FeatureMap(dtype, 1, 1, 1, 1, 1, 1, layout, 0, 0, 0, zero_point, 1.0, (None,) * 4)
            fields |= {"scalar": _number(r["IFM2_SCALAR"], dtype), "ifm2_start": r.get("IFM2_IB_START")}
            fields["unit_broadcast"] = bits & 7
        else:
            ifm2 = self._feature_map("IFM2", *(1 if bits >> axis & 1 else shape[axis] for axis in range(3)))
            fields["ifm2_start"] = r["IFM2_IB_START"]
            fields["unit_broadcast"] = sum(bits & 1 << axis for axis in range(3) if shape[axis] == 1)
        if mode in (ops.BinaryMode.ADD, ops.BinaryMode.SUB):
            operand = _code(ops.ScaledOperand, r["IFM_PRECISION"] >> 8 & 3)
            fields["operand_scales"] = ops.OperandScales(operand, *_scale(r["OPA_SCALE"]), r.fields("OPB_SCALE"))
        else:
            self._expect_no_operand_scaling()
        kernel = ops.Binary(mode=mode, ifm2=ifm2, reversed_operands=bool(bits & REVERSED), **fields)
        self._expect_global_scale(kernel.is_scaled)
        return kernel
