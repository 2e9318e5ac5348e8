"""Vela's raw `.npz` output. Its quantisation entries are pickles, so they are copied and never opened."""

import io
import zipfile
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from npu_encode import limits
from npu_encode.containers.container import CallContent, NpuCall
from npu_encode.containers.npy import read_npy
from npu_encode.containers.payload import read_payload
from npu_encode.containers.raw import Port, Ports, RawContainer, raw_call
from npu_encode.errors import InputError
from npu_encode.npu.memory import ARENA_REGION, FAST_REGION

SIGNATURE = b"PK\x03\x04"
_SCRATCH = {ARENA_REGION: "scratch", FAST_REGION: "scratch_fast"}
_OFFSETS = ("input_offset", "output_offset")


class NpzModel(RawContainer):
    format = "raw"

    def __init__(self, data: bytes) -> None:
        self.data = data
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                self._entries = archive.infolist()
                limits.FILE_BYTES.check(sum(entry.file_size for entry in self._entries))
                self._members = {entry.filename: archive.read(entry) for entry in self._entries}
        except InputError:
            raise
        except Exception as error:  # each of zipfile's decompressors has errors of its own
            raise InputError(f"it is cut short or damaged ({' '.join(str(error).split())})") from None
        if "cmd_data.npy" not in self._members:
            raise InputError("this archive has no cmd_data", "pass a .npz from `vela --output-format raw`")
        sizes: dict[int, int] = {}
        for name in _SCRATCH.values():
            if f"{name}_shape.npy" in self._members:
                region, size = self._number(f"{name}_region"), self._number(f"{name}_shape")
                if region in _SCRATCH:
                    sizes[region] = max(sizes.get(region, 0), size)
        payload, constants = read_payload(self._array("cmd_data").tobytes()), self._array("weight_data").tobytes()
        if not sizes.get(FAST_REGION) and not payload.accelerator.can_have_cache:
            sizes.pop(FAST_REGION, None)
        is_from_old_core = not self._is_string("cmd_data")
        inputs, outputs, variables = map(self._ports, ("input", "output", "variable"))
        ports = Ports(inputs, outputs, variables, inputs_may_be_state=is_from_old_core)
        self.calls = [raw_call("main", payload, constants, {ARENA_REGION: 0} | sizes, ports)]
        self.ports = {self.calls[0]: ports}

    @cached_property
    def has_dedicated_sram(self) -> bool:
        return FAST_REGION in self.calls[0].regions

    def _is_string(self, name: str) -> bool:
        """Tells whether an entry is one string of bytes, as from Vela's new core, and not an array of them."""
        return self._array(name).dtype.kind == "S"

    def _array(self, name: str) -> np.ndarray:
        if f"{name}.npy" not in self._members:
            raise InputError(f"it is damaged: it has no {name}")
        return read_npy(self._members[f"{name}.npy"])

    def _integers(self, name: str) -> np.ndarray:
        array = self._array(name)
        if array.size and array.dtype.kind not in "iu":
            raise InputError(f"it is damaged: its {name} holds no integers")
        return array.astype(np.int64) if array.size else np.zeros(0, np.int64)

    def _number(self, name: str) -> int:
        array = self._integers(name)
        if array.size != 1:
            raise InputError(f"it is damaged: its {name} is not one number")
        return int(array.item())

    def _ports(self, role: str) -> list[Port]:
        if role == "variable" and "variable_shape.npy" not in self._members:
            return []
        shapes, *columns = (self._integers(f"{role}_{field}") for field in ("shape", "elem_size", "offset", "region"))
        if any(column.ndim != 1 for column in columns) or any(len(c) != len(columns[0]) for c in columns):
            raise InputError(f"it is damaged: its lists of {role}s differ in length")
        if shapes.size and (shapes.ndim != 2 or len(shapes) != len(columns[0])):
            raise InputError(f"it is damaged: its {role}s lack shapes")
        return [
            Port(tuple(shape), *rest)
            for shape, *rest in zip(shapes.tolist(), *(c.tolist() for c in columns), strict=False)
        ]

    def _sized_regions(self) -> dict[str, int]:
        """By the name of each entry that holds the size of a region."""
        return {
            f"{name}_{field}": self._number(f"{name}_region")
            for name in _SCRATCH.values()
            for field in ("shape", "size")
            if {f"{name}_region.npy", f"{name}_{field}.npy"} <= self._members.keys()
        }

    def rewritten(self, contents: Mapping[NpuCall, CallContent]) -> bytes:
        [call], growth = self.calls, self.sram_growth(contents)
        content = contents[call]
        arrays = {}
        for name, data in (
            ("cmd_data", call.payload.with_commands(content.commands, growth)),
            ("weight_data", content.constants),
        ):
            if data:
                arrays[name] = np.array(data) if self._is_string(name) else np.frombuffer(data, np.uint8)
        for name, region in self._sized_regions().items():
            if (size := content.region_bytes.get(region)) not in (None, self.region_bytes(region)):
                arrays[name] = np.full_like(self._array(name), size)
        old, new = self.ports[call], self.ports[call].moved(content.tensor_offsets)
        for name, before, after in zip(_OFFSETS, old[:2], new[:2], strict=True):
            if after != before:
                arrays[name] = np.array([port.offset for port in after], self._array(name).dtype)
        members = dict(self._members)
        for name, array in arrays.items():
            np.save(encoded := io.BytesIO(), array, allow_pickle=False)
            members[f"{name}.npy"] = encoded.getvalue()
        with zipfile.ZipFile(result := io.BytesIO(), "w") as archive:
            for entry in self._entries:
                fresh = zipfile.ZipInfo(entry.filename, entry.date_time)
                fresh.external_attr = entry.external_attr
                archive.writestr(fresh, members[entry.filename], entry.compress_type)
        return result.getvalue()

    def surroundings(self) -> object:
        changing = {f"{name}.npy" for name in ("cmd_data", "weight_data", *_OFFSETS, *self._sized_regions())}
        members = [(name, name in changing or content) for name, content in self._members.items()]
        return members, self.ports[self.calls[0]].without_arena_offsets
