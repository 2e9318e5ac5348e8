"""ExecuTorch's `.bpte` files: a whole `.pte`, bundled with inputs and the outputs that they should give."""

from collections.abc import Mapping

from npu_encode.containers.container import CallContent, NpuCall
from npu_encode.containers.flatbuffer import OPAQUE, Flatbuffer, TableType, Union
from npu_encode.containers.pte import schema
from npu_encode.containers.pte.model import PteModel
from npu_encode.errors import InputError

IDENTIFIER = b"BP08"
_ALIGNMENT = 32

_TENSOR = TableType(4, {1: ("sizes", 4), 2: ("data", 1), 3: ("dim_order", 1)})
_VALUE = TableType(2, {1: ("value", Union(0, {1: _TENSOR, **dict.fromkeys((2, 3, 4), OPAQUE)}))})
_CASE = TableType(2, {0: ("inputs", [_VALUE]), 1: ("expected", [_VALUE])})
_BUNDLE = TableType(3, {1: ("suites", [TableType(2, {0: ("method", 1), 1: ("cases", [_CASE])})]), 2: ("program", 1)})


class BundledModel(PteModel):
    format = "bpte"

    def __init__(self, data: bytes) -> None:
        self._bundle = Flatbuffer(data, _BUNDLE)
        self._place = self._bundle.root["program"]
        if (program := self._bundle.content(self._place))[4:8] != schema.IDENTIFIER:
            raise InputError("this bundle holds no ExecuTorch program")
        super().__init__(program)
        self.data = data

    def rewritten(self, contents: Mapping[NpuCall, CallContent]) -> bytes:
        return self._bundle.edited({self._place: super().rewritten(contents)}, {}, _ALIGNMENT)

    def surroundings(self) -> object:
        return super().surroundings(), self._bundle.fingerprint([self._place], []), self._place.start % _ALIGNMENT
