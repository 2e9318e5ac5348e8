"""TOSA graphs. Only Vela reads them, so this knows no more than their bytes."""

from collections.abc import Mapping
from typing import NoReturn

from npu_encode.containers.container import CallContent, Container, NpuCall
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError

IDENTIFIER = b"TOSA"


class TosaModel(Container):
    format = "tosa"

    def __init__(self, data: bytes) -> None:
        self.data, self.calls = data, []

    @property
    def inputs(self) -> list[TensorInfo]:
        _refuse()

    @property
    def outputs(self) -> list[TensorInfo]:
        _refuse()

    @property
    def whole_inputs(self) -> set[int]:
        _refuse()

    def rewritten(self, contents: Mapping[NpuCall, CallContent]) -> bytes:
        _refuse()

    def surroundings(self) -> object:
        _refuse()


def _refuse() -> NoReturn:
    raise InputError("a TOSA graph can only be compiled", "use the result of `npu-encode compile`")
