"""Follows an ExecuTorch program's instructions: its delegates on a device, and the operators around them here."""

import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np

from npu_encode import limits
from npu_encode.containers.container import NpuCall
from npu_encode.containers.pte.blocks import UNUSED
from npu_encode.containers.pte.method import Instruction, Method, TensorValue
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.raw import Port
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError
from npu_encode.sim.device import Regions
from npu_encode.sim.graph import Inference
from npu_encode.sim.raw_runner import RawRunner

_ALONE = "run one delegate alone with --delegate N"


def _quantise(x: np.ndarray, scale: float, zero_point: int, low: int, high: int, *_: Any) -> np.ndarray:
    """Unlike TFLite, it multiplies by the inverse, and rounds ties to even."""
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        steps = np.rint(x.astype(np.float32) * (np.float32(1) / np.float32(scale)))
    return np.clip(np.nan_to_num(steps) + zero_point, low, high)


def _dequantise(x: np.ndarray, scale: float, zero_point: int, *_: Any) -> np.ndarray:
    return (x.astype(np.int64) - zero_point).astype(np.float32) * np.float32(scale)


_OPERATORS: dict[str, Callable[..., np.ndarray]] = {
    **{f"{family}::quantize_per_tensor": _quantise for family in ("quantized_decomposed", "cortex_m")},
    **{f"{family}::dequantize_per_tensor": _dequantise for family in ("quantized_decomposed", "cortex_m")},
    "aten::neg": lambda x, *_: -x,
    "dim_order_ops::_to_dim_order_copy": lambda x, *_: x,
    "dim_order_ops::_clone_dim_order": lambda x, *_: x,
}


class CannotFollowError(InputError):
    """The program has an instruction that only ExecuTorch can run."""


class PteRunner:
    notices: tuple[str, ...] = ()

    def __init__(self, model: PteModel, method: Method, seed: int = 0) -> None:
        self._model, self._method = model, method
        if name := next(
            (each.name for each in method.instructions if not each.call and each.name not in _OPERATORS), None
        ):
            raise CannotFollowError(f"it has {name} on the CPU, which only ExecuTorch can run", _ALONE)
        self._runners = {call: RawRunner(model, seed, [call]) for call in method.calls}
        self.inputs, self.outputs = (
            [self._info(f"{role}_{number}", index) for number, index in enumerate(side)]
            for role, side in (("input", method.inputs), ("output", method.outputs))
        )

    def _tensor(self, index: int) -> TensorValue:
        if not isinstance(value := self._method.values[index], TensorValue) or min(value.shape, default=0) < 0:
            raise CannotFollowError(f"its value {index} is no plain tensor", _ALONE)
        limits.TENSOR_BYTES.check(math.prod(value.shape) * value.dtype.itemsize)
        return value

    def _info(self, name: str, index: int) -> TensorInfo:
        return TensorInfo(name, *self._tensor(index)[:2])

    def infer(self, inputs: Sequence[np.ndarray]) -> Inference:
        pairs = zip(self._method.inputs, inputs, self.inputs, strict=True)
        held = {index: np.asarray(value).reshape(info.shape) for index, value, info in pairs}
        try:
            for each in self._method.instructions:
                if each.call:
                    yield from self._delegate(each.call, each.arguments, held)
                else:
                    self._operator(each, held)
            return [held[index] for index in self._method.outputs]
        except KeyError:
            raise CannotFollowError("it reads a constant or a buffer of the CPU's", _ALONE) from None
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(f"the operands of an instruction do not fit ({error})", "export it again") from None

    def _operator(self, instruction: Instruction, held: dict[int, np.ndarray]) -> None:
        source, *settings, _, result = instruction.arguments
        values = _OPERATORS[instruction.name](held[source], *(self._method.values[index] for index in settings))
        held[result] = np.asarray(values).astype(self._tensor(result).dtype).reshape(self._tensor(result).shape)

    def _delegate(
        self, call: NpuCall, arguments: list[int], held: dict[int, np.ndarray]
    ) -> Generator[tuple[NpuCall, Regions], None, None]:
        inputs, outputs = (self._model.delegates[call].blocks.ports(side) for side in ("inputs", "outputs"))
        given, results = (
            [(index, port) for index, port in zip(own, ports, strict=False) if port.offset != UNUSED]
            for own, ports in ((arguments, inputs), (arguments[len(arguments) - len(outputs) :], outputs))
        )
        arrays = [held[index].transpose(self._order(index, port)) for index, port in given]
        if [array.nbytes for array in arrays] != [port.end - port.offset for _, port in given]:
            raise CannotFollowError(f"the inputs of {call.name} do not have the sizes of its ports", _ALONE)
        for (index, port), values in zip(results, (yield from self._runners[call].infer(arrays)), strict=True):
            tensor, order = self._tensor(index), self._order(index, port)
            shape = [tensor.shape[axis] for axis in order]
            if values.itemsize != tensor.dtype.itemsize or values.size < math.prod(shape):
                raise CannotFollowError(f"an output of {call.name} is packed into fewer bits", _ALONE)
            rows = values.view(tensor.dtype).reshape(math.prod(shape[:-1]), -1)  # the last axis may be padded
            held[index] = rows[:, : math.prod(shape[-1:])].reshape(shape).transpose(np.argsort(order))

    def _order(self, index: int, port: Port) -> tuple[int, ...]:
        """Before ExecuTorch 1.0, ports had four axes, and the runtime turned NCHW into NHWC where they asked for it."""
        shape, _, order = self._tensor(index)
        is_turned = len(shape) == len(port.shape) == 4 and shape != port.shape == (shape[0], *shape[2:], shape[1])
        return (0, 2, 3, 1) if is_turned else order
