"""From the register file to a typed operation. A bit that the operation cannot hold is refused, not dropped."""

from collections.abc import Mapping
from typing import Any

from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import TABLES, Address, Buffer, Span
from npu_encode.npu.program import feature_maps
from npu_encode.npu.registers import TABLE_REGION, RegisterReader, code_of, typed_number
from npu_encode.npu.u55.commands import FIRST_BASES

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


def _scale(value: int) -> ops.Scale:
    return ops.Scale(value & 0xFFFF_FFFF, value >> 32)


class Decoder(RegisterReader):
    def __init__(self, accelerator: Accelerator, regions: Mapping[int, Buffer]) -> None:
        super().__init__(accelerator, regions, _KNOWN_BITS)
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
            return self._pooling(code_of(ops.PoolingMode, parameter))
        if command == "ELEMENTWISE":
            if ops.UnaryMode.LRELU <= parameter <= ops.UnaryMode.CLZ:
                return self._unary(ops.UnaryMode(parameter))
            return self._binary(code_of(ops.BinaryMode, parameter))
        if command not in ("DMA_START", "CONV", "DEPTHWISE") or parameter:
            raise InputError(f"Vela never emits OP_{command} with parameter {parameter}")
        if command == "DMA_START":
            return self._copy()
        return self._weighted(ops.Convolution if command == "CONV" else ops.Depthwise)

    def _copy(self) -> ops.Copy:
        r = self.registers
        target, length = self._fields("DMA0_DST_REGION"), r["DMA0_LEN"]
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
        precision = self._fields(name + "_PRECISION")
        dtype = DTYPES.get((precision >> (1 if name == "OFM" else 2) & 3, precision & 1))
        if dtype is None:
            raise InputError(f"{name}_PRECISION = {precision:#x} names an unknown element type")
        layout = ops.Layout.NHCWB16 if precision & 0x40 else ops.Layout.NHWC
        return dtype, layout, typed_number(self.registers[name + "_ZERO_POINT"], dtype)

    def _kernel(self) -> dict[str, Any]:
        """Reads the fields that all kernels have, except the IFM."""
        r = self.registers
        if (self._accelerator.product == "U65" or "PARALLEL_MODE" in r) and r[
            "PARALLEL_MODE"
        ] != self._accelerator.cores - 1:
            raise InputError(f"Vela never sets PARALLEL_MODE {r['PARALLEL_MODE']} on {self._accelerator.name}")
        ofm = self._feature_map("OFM", r["OFM_HEIGHT_M1"] + 1, r["OFM_WIDTH_M1"] + 1, r["OFM_DEPTH_M1"] + 1)
        activation = self._fields("ACTIVATION")
        slot = activation & 7 if activation & ops.Function.LUT else 0
        function = code_of(ops.Function, (activation & 0x1F) - slot)
        clamp = typed_number(r["ACTIVATION_MIN"], ofm.dtype), typed_number(r["ACTIVATION_MAX"], ofm.dtype)
        return {
            "ofm": ofm,
            "activation": ops.Activation(function, *clamp),
            "table_slot": slot,
            "clip_range": code_of(ops.ClipRange, activation >> 12),
            "rounding": code_of(ops.Rounding, r["OFM_PRECISION"] >> 14),
            "ifm_rounding": code_of(ops.Rounding, r["IFM_PRECISION"] >> 14),
            "upscale": code_of(ops.Upscale, r["IFM_UPSCALE"]),
            "block": ops.Block(r["OFM_BLK_HEIGHT_M1"] + 1, r["OFM_BLK_WIDTH_M1"] + 1, r["OFM_BLK_DEPTH_M1"] + 1),
            "shram": ops.Shram(r["IFM_IB_END"], r["AB_START"], code_of(ops.Accumulator, r["ACC_FORMAT"])),
            "block_dependency": r["BLOCKDEP"],
        }

    def _window_kernel(self) -> dict[str, Any]:
        fields = self._kernel()
        self._expect_no_operand_scaling()
        return fields | self._window(fields["ofm"], fields["upscale"])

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
        bits, shape = self._fields("IFM2_BROADCAST"), fields["ofm"].shape
        if bits & SCALAR:
            dtype, layout, zero_point = self._type("IFM2")
            ifm2 = ops.FeatureMap(dtype, 1, 1, 1, 1, 1, 1, layout, 0, 0, 0, zero_point, 1.0, (None,) * 4)
            fields |= {"scalar": typed_number(r["IFM2_SCALAR"], dtype), "ifm2_start": r.get("IFM2_IB_START")}
            fields["unit_broadcast"] = bits & 7
        else:
            ifm2 = self._feature_map("IFM2", *(1 if bits >> axis & 1 else shape[axis] for axis in range(3)))
            fields["ifm2_start"] = r["IFM2_IB_START"]
            fields["unit_broadcast"] = sum(bits & 1 << axis for axis in range(3) if shape[axis] == 1)
        if mode in (ops.BinaryMode.ADD, ops.BinaryMode.SUB):
            operand = code_of(ops.ScaledOperand, r["IFM_PRECISION"] >> 8 & 3)
            fields["operand_scales"] = ops.OperandScales(operand, *_scale(r["OPA_SCALE"]), self._fields("OPB_SCALE"))
        else:
            self._expect_no_operand_scaling()
        kernel = ops.Binary(mode=mode, ifm2=ifm2, reversed_operands=bool(bits & REVERSED), **fields)
        self._expect_global_scale(kernel.is_scaled)
        return kernel
