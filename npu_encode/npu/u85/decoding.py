"""From the register file to a typed operation. A bit that the operation cannot hold is refused, not dropped."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import TABLE_SLOT_BYTES, Accelerator
from npu_encode.npu.chains import goes_on, unplaced
from npu_encode.npu.memory import TABLES, Address, Buffer, Span
from npu_encode.npu.registers import (
    PADDING_REGISTERS,
    TABLE_REGION,
    RegisterFile,
    RegisterReader,
    code_of,
    typed_number,
)
from npu_encode.npu.u85 import commands as codes

Item = TypeVar("Item")

_KNOWN_BITS = {
    "IFM_PRECISION": 0xC04D,
    "IFM2_PRECISION": 0xC04D,
    "OFM_PRECISION": 0xFF47,
    "ACTIVATION": 0x10FF,
    "ACC_FORMAT": 0x0771,
    "KERNEL_STRIDE": 0x025F,
    "IFM_BROADCAST": 0xF,
    "IFM2_BROADCAST": 0xF,
    "OFM_SCALE": 0xE03F_7FFF_FFFF,
    "IFM_SCALE": 0x27FF_7FFF_FFFF,
    "IFM2_SCALE": 0x27FF_7FFF_FFFF,
    "OP_SCALAR": 0xFFFF_FFFF,
    "DMA0_SRC_REGION": 0x0E07,
    "DMA0_DST_REGION": 0x0907,
}


def _listed(choices: Sequence[Item], number: int, what: str) -> Item:
    if number >= len(choices):
        raise InputError(f"unknown {what} code {number}")
    return choices[number]


def _signed(value: int, bits: int) -> int:
    return (value ^ 1 << bits - 1) - (1 << bits - 1)


class _Registers(RegisterFile):
    """Around a chain, older releases of Vela write only the precisions and zero points anew."""

    def __init__(self) -> None:
        self.stale: dict[str, int] = {}
        self.has_read_stale = False

    def __missing__(self, name: str) -> int:
        self.has_read_stale = True
        return self.stale[name] if name in self.stale else super().__missing__(name)

    def forget(self, names: frozenset[str]) -> None:
        for name in names & self.keys():
            value = self.pop(name)
            self.stale |= {} if name.endswith(("PRECISION", "ZERO_POINT")) else {name: value}


class Decoder(RegisterReader):
    """It gives each member of a chain as an operation of its own."""

    def __init__(self, accelerator: Accelerator, regions: Mapping[int, Buffer]) -> None:
        super().__init__(accelerator, regions, _KNOWN_BITS)
        self.registers: _Registers = _Registers()
        self._fresh: set[str] = set()  # written since the last kernel
        self._is_in_chain = False

    def set_register(self, name: str, value: int) -> None:
        self.registers[name] = value
        self._fresh.add(name)

    def repeated_at(self, command: str, parameter: int) -> None:
        return None

    def operation(self, command: str, parameter: int) -> ops.Operation:
        if command == "BRANCH":
            raise InputError(
                "branches are not supported, since no command could be moved", "leave IF and WHILE to the CPU"
            )
        if command == "DMA_START" and not parameter:
            return self._copy()
        if self._storage("OFM") == codes.LINKED:
            self.registers.forget(codes.CHAIN_REGISTERS - self._fresh)
        kernel = self._kernel(command, parameter)
        if table := kernel.table:  # it is numbered in units of its own size
            kernel = replace(kernel, table_slot=kernel.table_slot * table.length // TABLE_SLOT_BYTES)
        if self._is_in_chain or goes_on(kernel):
            self.registers.forget(codes.CHAIN_REGISTERS)
        self._is_in_chain, self._fresh = goes_on(kernel), set()
        return kernel

    @property
    def is_lax(self) -> bool:
        return self.registers.has_read_stale

    def _kernel(self, command: str, parameter: int) -> ops.Kernel:
        if command == "ELEMENTWISE":
            return self._elementwise(parameter)
        if command == "POOL":
            return self._pooling(code_of(ops.PoolingMode, parameter))
        if command == "RESIZE":
            return self._resize(code_of(ops.ResizeMode, parameter))
        if (command, parameter) == ("CONV", 1):
            return self._matrix_product()
        if command not in ("CONV", "DEPTHWISE") or parameter:
            raise InputError(f"Vela never emits OP_{command} with parameter {parameter}")
        return self._weighted(ops.Convolution if command == "CONV" else ops.Depthwise)

    def _copy(self) -> ops.Copy:
        r, origin, target = self.registers, self._fields("DMA0_SRC_REGION"), self._fields("DMA0_DST_REGION")
        buffer = TABLES if target == TABLE_REGION else self._region("DMA0_DST_REGION", 0x1FF)
        ends: dict[str, Any] = {
            "source": Address(self._region("DMA0_SRC_REGION", 7), r["DMA0_SRC"]),
            "length": r["DMA0_LEN"],
            "destination": Address(buffer, r["DMA0_DST"]),
        }
        axes, is_gather, is_scatter = origin >> 9 & 3, bool(origin & codes.INDEXED), bool(target & codes.INDEXED)
        if not (axes or is_gather or is_scatter):
            return ops.Copy(**ends)
        if is_gather == is_scatter or axes == 3:
            raise InputError("Vela never emits a strided DMA without indices, or with indices on both sides")
        return ops.IndexedCopy(
            **ends,
            rows=ops.Repeat(r["DMA0_SIZE0"] if axes else 1, r["DMA0_DST_STRIDE0"] if axes or is_scatter else 0),
            planes=ops.Repeat(r["DMA0_SIZE1"], r["DMA0_DST_STRIDE1"]) if axes == 2 else None,
            indices=Address(self._region("DMA0_IDX_REGION"), r["DMA0_IDX"]),
            most_index=r["DMA0_IDX_MAX"],
            is_scatter=is_scatter,
            source_row_bytes=r["DMA0_SRC_STRIDE0"] if axes or is_gather else 0,
            source_plane_bytes=r["DMA0_SRC_STRIDE1"] if axes == 2 else 0,
            index_skip_bytes=r["DMA0_IDX_SKIP1"] if axes == 2 else 0,
        )

    def _storage(self, name: str) -> int:
        if (storage := self.registers[name + "_PRECISION"] >> 14) == 1:
            raise InputError(f"Vela never stores the {name} in three tiles side by side")
        return storage

    def _link(self, name: str) -> int:
        return self.registers[name + "_REGION"] if self._storage(name) == codes.LINKED else ops.NO_LINK

    def _type(self, name: str) -> tuple[str, ops.Layout, int]:
        precision = self._fields(name + "_PRECISION")
        if not (dtype := codes.DTYPES.get((precision >> (1 if name == "OFM" else 2) & 3, precision & 1))):
            raise InputError(f"{name}_PRECISION = {precision:#x} names an unknown element type")
        return dtype, ops.Layout(precision >> 6 & 1), typed_number(self.registers[name + "_ZERO_POINT"], dtype)

    def _feature_map(self, name: str, height: int, width: int, depth: int) -> ops.FeatureMap:
        # An output that is switched off still has its addresses.
        if (storage := self._storage(name)) == codes.IN_MEMORY or (name, storage) == ("OFM", codes.NOWHERE):
            return super()._feature_map(name, height, width, depth)
        dtype, layout, zero_point = self._type(name)
        return unplaced(dtype, (height, width, depth), layout, zero_point)

    def _common(self, has_global_scale: bool = True) -> dict[str, Any]:
        """Reads the fields that all kernels have, except the IFM."""
        r, precision, sums = self.registers, self._fields("OFM_PRECISION"), self._fields("ACC_FORMAT")
        if bool(precision & codes.GLOBAL_SCALE) != has_global_scale:
            raise InputError("Vela never sets the global scale bit so for this operation")
        if bool(sums & 0x40) != (self._storage("OFM") == codes.NOWHERE):
            raise InputError("ACC_FORMAT and OFM_PRECISION disagree about whether there is an output")
        transpose, activation = code_of(ops.Transpose, precision >> 11 & 7), self._fields("ACTIVATION")
        sizes = {"H": r["OFM_HEIGHT_M1"] + 1, "W": r["OFM_WIDTH_M1"] + 1, "C": r["OFM_DEPTH_M1"] + 1}
        stored = self._feature_map("OFM", *(sizes[axis] for axis in transpose.name))
        ofm = stored._replace(height=sizes["H"], width=sizes["W"], depth=sizes["C"])
        plain = ops.Function.CLIP, ops.ClipRange.OFM, ofm.dtype
        function, clip_range, dtype = codes.TABLE_KINDS.get(activation & 0x1F, plain)
        if dtype != ofm.dtype or (function is ops.Function.CLIP and activation & 0xFF):
            raise InputError(f"Vela never sets ACTIVATION = {activation:#x} for an OFM of {ofm.dtype}")
        low = typed_number(r["ACTIVATION_MIN"], ofm.dtype.replace("uint32", "uint16"))
        high = typed_number(r["ACTIVATION_MAX"], ofm.dtype.replace("uint32", "uint16"))
        scale = self._fields("OFM_SCALE")
        return {
            "ofm": ofm,
            # A wide type's upper bound may lie above 32767.
            "activation": ops.Activation(function, low, high + 0x10000 * (high < low and ofm.element_bytes > 2)),
            "table_slot": activation >> 5 & 7,
            "clip_range": clip_range,
            "rounding": _listed(codes.ROUNDINGS, scale >> 45, "rounding"),
            "upscale": code_of(ops.Upscale, r["IFM_UPSCALE"]),
            "block": ops.Block(r["OFM_BLK_HEIGHT_M1"] + 1, r["OFM_BLK_WIDTH_M1"] + 1, r["OFM_BLK_DEPTH_M1"] + 1),
            "block_dependency": 0 if self._is_in_chain else r["BLOCKDEP"],
            "engine": ops.Engine(
                ops.Accumulator.INT48 if sums & 1 else ops.Accumulator.INT32,
                code_of(ops.Start, sums >> 4 & 3),
                int(not sums & 0x40),
                *_listed(codes.MICRO_BLOCKS, sums >> 8, "micro-block"),
            ),
            "routing": ops.Routing(
                self._link("IFM"),
                ops.NO_LINK,
                self._link("OFM"),
                transpose,
                ops.Reverse(precision >> 9 & 3),
                int(not activation >> 12),
            ),
            # Beside scale records, the register only says how to round.
            **({"ofm_scale": ops.Scale(scale & 0xFFFF_FFFF, scale >> 32 & 63)} if has_global_scale else {}),
        }

    def _window_kernel(self, has_global_scale: bool) -> dict[str, Any]:
        r, fields = self.registers, self._common(has_global_scale)
        fields |= self._window(fields["ofm"], fields["upscale"])
        if fields["engine"].start is ops.Start.IFM2:
            fields["ifm2"] = self._feature_map("IFM2", *fields["ofm"].shape)
        if not has_global_scale:
            fields["scales"] = (Span(self._region("SCALE_REGION"), r["SCALE_BASE"], r["SCALE_LENGTH"]),)
        return fields

    def _weighted(self, kind: type[ops.WeightedKernel]) -> ops.WeightedKernel:
        r, fields, buffer = self.registers, self._window_kernel(False), self._region("WEIGHT_REGION")
        names = [f"WEIGHT{number or ''}" for number in range(self._accelerator.weight_decoders)]
        while len(names) > 1 and not r[names[-1] + "_LENGTH"]:
            names.pop()
        fields["engine"] = fields["engine"]._replace(weight_format=code_of(ops.WeightFormat, r["WEIGHT_FORMAT"]))
        return kind(**fields, weights=tuple(Span(buffer, r[name + "_BASE"], r[name + "_LENGTH"]) for name in names))

    def _matrix_product(self) -> ops.MatrixProduct:
        fields = self._window_kernel(True)
        if self.registers["WEIGHT_FORMAT"] or "ifm2" in fields:
            raise InputError("Vela never gives a matrix product a weight format, or sums to start from")
        ifm2 = self._feature_map("IFM2", fields["ofm"].height, fields["ofm"].depth, fields["ifm"].depth)
        return ops.MatrixProduct(**fields, ifm2=ifm2)

    def _pooling(self, mode: ops.PoolingMode) -> ops.Pooling:
        fields = self._window_kernel(bool(self.registers["OFM_PRECISION"] & codes.GLOBAL_SCALE))
        if mode is ops.PoolingMode.PASS:  # its input comes as the sums to start from; the IFM calls that place bytes
            ifm, wide = fields["ifm"], fields.pop("ifm2", None)
            if not wide or (ifm.dtype, ifm.shape, ifm.tiles[0]) != ("int8", wide.shape, wide.tiles[0]):
                raise InputError("Vela emits pooling NONE only with one place for its IFM and its IFM2")
            fields["ifm"] = wide
        return ops.Pooling(mode=mode, **fields)

    def _resize(self, mode: ops.ResizeMode) -> ops.Resize:
        r, fields = self.registers, self._common()
        for name, axis, block in (("down", "Y", fields["block"].height), ("across", "X", fields["block"].width)):
            parts, steps = r[f"RESIZE_{axis}_SCALE_N_M1"] + 1, r[f"RESIZE_{axis}_STEP"]
            step = (steps >> 32 & 15) * parts + (steps & 0x7FF)
            if steps != codes.resize_step(parts, step, block) or r["IFM2_ZERO_POINT"]:
                raise InputError(f"RESIZE_{axis}_STEP does not suit the block, or IFM2_ZERO_POINT is not 0")
            fields[name] = ops.Sampling(parts, step, _signed(r[f"RESIZE_{axis}_OFFSET"], 12))
        ifm = self._feature_map("IFM", r["KERNEL_HEIGHT_M1"] + 1, r["KERNEL_WIDTH_M1"] + 1, r["IFM_DEPTH_M1"] + 1)
        padding = ops.Padding(*(r[name] for name in PADDING_REGISTERS))
        return ops.Resize(mode=mode, ifm=ifm, padding=padding, **fields)

    def _input_scale(self, name: str) -> ops.InputScale:
        value = self._fields(name + "_SCALE")
        return ops.InputScale(value & 0xFFFF_FFFF, value >> 32 & 63, value >> 38 & 31, codes.ROUNDINGS[value >> 45])

    def _operand(self, name: str, shape: tuple[int, int, int]) -> tuple[ops.FeatureMap, int | None]:
        bits = self._fields(name + "_BROADCAST")
        if (bits == codes.SCALAR) != (self._storage(name) == codes.NOWHERE) or bits > codes.SCALAR:
            raise InputError(f"{name}_BROADCAST and {name}_PRECISION disagree about whether it is a scalar")
        if bits == codes.SCALAR:
            return self._feature_map(name, 1, 1, 1), _signed(self._fields("OP_SCALAR"), 32)
        return self._feature_map(name, *(1 if bits >> axis & 1 else shape[axis] for axis in range(3))), None

    def _elementwise(self, mode: int) -> ops.Elementwise:
        fields = self._common()
        fields["ifm"], fields["ifm_scalar"] = self._operand("IFM", fields["ofm"].shape)
        is_unary, fields["ifm_scale"] = mode in set(ops.UnaryMode), self._input_scale("IFM")
        if not is_unary or mode == ops.UnaryMode.LRELU:
            fields["ifm2_scale"] = self._input_scale("IFM2")
        if not is_unary:
            fields["ifm2"], fields["scalar"] = self._operand("IFM2", fields["ofm"].shape)
            fields["routing"] = fields["routing"]._replace(ifm2_link=self._link("IFM2"))
        has_depth = fields["ifm"].tiles[0] and fields["routing"].ifm2_link == ops.NO_LINK
        if has_depth and self.registers["IFM_DEPTH_M1"] + 1 != fields["ifm"].depth:
            raise InputError("IFM_DEPTH_M1 suits neither the OFM's depth nor a broadcast")
        if is_unary:
            return ops.Unary(mode=ops.UnaryMode(mode), **fields)
        return ops.Binary(mode=code_of(ops.BinaryMode, mode), **fields)
