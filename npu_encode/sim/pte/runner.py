"""Follows a method's instructions: its delegates on a device, and the operators around them here."""

import math
from collections.abc import Generator, Sequence

import numpy as np

from npu_encode.containers.container import NpuCall
from npu_encode.containers.pte.blocks import UNUSED
from npu_encode.containers.pte.method import Instruction, Method, port_infos
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.raw import Port
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import CannotFollowError, InputError, located
from npu_encode.sim.device import Regions
from npu_encode.sim.graph import Inference
from npu_encode.sim.pte.memory import Buffers, MethodMemory
from npu_encode.sim.pte.operators import MOVES, OPERATORS, dequantise
from npu_encode.sim.raw_runner import RawRunner

_ALONE = "run one delegate alone with --delegate N"


class PteRunner:
    def __init__(
        self, model: PteModel, method: Method, seed: int = 0, shared: Buffers | None = None, shows_state: bool = False
    ) -> None:
        """With `shows_state`, the mutable buffers follow the outputs."""
        self._model, self._method = model, method
        self._state = method.state if shows_state else []
        if unknown := dict.fromkeys(e.name for e in method.instructions if not e.call and e.name not in OPERATORS):
            raise CannotFollowError(f"it has {', '.join(unknown)} on the CPU, which only ExecuTorch can run", _ALONE)
        self._runners = {call: RawRunner(model, seed, [call]) for call in method.calls}
        with located("", _ALONE):
            self._memory = MethodMemory(model, method, shared or {})
            self.inputs, self.outputs = port_infos(model, method)
            for number, index in enumerate(self._state):
                self.outputs.append(TensorInfo(f"state_{number}", *self._memory.details(index)[:2]))
        self.notices = ("its state started from zeros, since the file gives it no values",) * bool(method.unset_state)

    @property
    def output_steps(self) -> list[float]:
        """The scale at which each output was last quantised, or 0 if the CPU has computed with it since."""
        method, steps = self._method, dict[object, float]()
        for each in method.instructions:
            step = 0.0
            if OPERATORS.get(each.name) is dequantise:
                step = method.values[each.operands[1]]
            elif each.name in MOVES:
                step = steps.get(method.storage(each.operands[0]), 0.0)
            steps |= {method.storage(index): step for index in each.results}
        pairs = zip(method.outputs, self.outputs, strict=True)
        return [info.scale or steps.get(method.storage(index), 0.0) for index, info in pairs]

    def infer(self, inputs: Sequence[np.ndarray]) -> Inference:
        memory = self._memory
        try:
            with located("", _ALONE):
                for index, value, info in zip(self._method.inputs, inputs, self.inputs, strict=True):
                    memory.tensor(index)[...] = np.reshape(value, info.shape)
            for each in self._method.instructions:
                if each.call:
                    yield from self._delegate(each.call, each)
                else:
                    self._operator(each)
            return [memory.tensor(index).copy() for index in (*self._method.outputs, *self._state)]
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise InputError(f"the operands of an instruction do not fit ({error})", "export it again") from None

    def _operator(self, instruction: Instruction) -> None:
        with np.errstate(all="ignore"), located("", _ALONE):
            operands = list(map(self._memory.operand, instruction.operands))
            try:
                made = OPERATORS[instruction.name](*operands)
            except IndexError as error:
                raise CannotFollowError(f"in {instruction.name}, {error}", "give inputs that it can take") from None
            results = [np.array(each) for each in (made if isinstance(made, list) else [made])]
            for index, values in zip(instruction.results, results, strict=True):
                tensor = self._memory.tensor(index)
                tensor[...] = values.reshape(tensor.shape) if values.size == tensor.size else values

    def _delegate(self, call: NpuCall, instruction: Instruction) -> Generator[tuple[NpuCall, Regions], None, None]:
        blocks = self._model.delegates[call].blocks
        given, results = (
            [
                self._as_stored(i, port)
                for i, port in zip(own, blocks.ports(side), strict=False)
                if port.offset != UNUSED
            ]
            for own, side in ((instruction.operands, "inputs"), (instruction.results, "outputs"))
        )
        if [each.nbytes for each in given] != [port.end - port.offset for port in self._model.ports[call].inputs]:
            raise CannotFollowError(f"the inputs of {call.name} do not have the sizes of its ports", _ALONE)
        for tensor, values in zip(results, (yield from self._runners[call].infer(given)), strict=True):
            if values.itemsize != tensor.itemsize or values.size < tensor.size:
                raise CannotFollowError(f"an output of {call.name} is packed into fewer bits", _ALONE)
            rows = values.view(tensor.dtype).reshape(math.prod(tensor.shape[:-1]), -1)  # the last axis may be padded
            tensor[...] = rows[:, : math.prod(tensor.shape[-1:])].reshape(tensor.shape)

    def _as_stored(self, index: int, port: Port) -> np.ndarray:
        """Before ExecuTorch 1.0, ports had four axes, and the runtime turned NCHW into NHWC where they asked for it."""
        with located("", _ALONE):
            shape, _, order, *_ = self._memory.details(index)
            is_turned = len(shape) == len(port.shape) == 4 and shape != port.shape == (shape[0], *shape[2:], shape[1])
            return self._memory.tensor(index).transpose((0, 2, 3, 1) if is_turned else order)
