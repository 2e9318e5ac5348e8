"""A method's tensors, in the buffers that its program plans.

They share bytes as they do on a board. So a view needs no instruction, and a mutable buffer lasts between inferences.
"""

from typing import Any

import numpy as np

from npu_encode import limits
from npu_encode.containers.pte.method import Method, methods_of, shared_buffer_bytes
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.pte.values import TensorValue, ValueList, data_of, external_name
from npu_encode.errors import CannotFollowError, InputError

Buffers = dict[int, np.ndarray]  # by their numbers in the plan


def shared_state(model: PteModel) -> Buffers:
    """Returns the buffers that all methods share, as they start."""
    buffers = {number: np.zeros(size, np.uint8) for number, size in shared_buffer_bytes(model).items()}
    for method in methods_of(model) if buffers else ():
        memory = MethodMemory(model, method, {})
        for number in buffers.keys() & memory.buffers.keys():
            buffers[number] |= memory.buffers[number]  # a method starts only the tensors that it uses
    return buffers


class MethodMemory:
    def __init__(self, model: PteModel, method: Method, shared: Buffers) -> None:
        """State for which the file has no first values starts as zeros."""
        self._model, self._method, self.buffers = model, method, dict(shared)
        self._tensors: dict[int, np.ndarray] = {}
        for tensor in map(self.details, method.state):
            if tensor.place and tensor.place.buffer not in shared and (data := self._data(tensor)):
                self._bytes(tensor)[: len(data)] = np.frombuffer(data, np.uint8)

    def details(self, index: int) -> TensorValue:
        if not isinstance(value := self._method.values[index], TensorValue) or min(value.shape, default=0) < 0:
            raise CannotFollowError(f"its value {index} is no plain tensor")
        limits.TENSOR_BYTES.check(value.size_bytes)
        return value

    def operand(self, index: int) -> Any:
        value = self._method.values[index] if index >= 0 else None
        if isinstance(value, ValueList):
            return [self.operand(each) for each in value.indices]
        return self.tensor(index) if isinstance(value, TensorValue) else value

    def tensor(self, index: int) -> np.ndarray:
        """Returns the tensor itself, not a copy."""
        if index not in self._tensors:
            tensor = self.details(index)
            stored = self._bytes(tensor).view(tensor.dtype).reshape([tensor.shape[axis] for axis in tensor.order])
            self._tensors[index] = stored.transpose(np.argsort(tensor.order).tolist())
        return self._tensors[index]

    def _bytes(self, tensor: TensorValue) -> np.ndarray:
        if not tensor.place:
            return np.frombuffer(bytearray(self._data(tensor).ljust(tensor.size_bytes, b"\0")), np.uint8)
        (number, offset), sizes = tensor.place, self._method.buffer_bytes
        if number >= len(sizes) or offset + tensor.size_bytes > sizes[number]:
            raise InputError("it is damaged: a tensor lies outside its method's memory", "export it again")
        if number not in self.buffers:
            limits.TENSOR_BYTES.check(sizes[number])
            self.buffers[number] = np.zeros(sizes[number], np.uint8)
        return self.buffers[number][offset : offset + tensor.size_bytes]

    def _data(self, tensor: TensorValue) -> bytes:
        data = data_of(self._model.file, tensor.table, self._model.named_data)
        if data is None and (key := external_name(self._model.file.flatbuffer, tensor.table)) is not None:
            raise CannotFollowError(
                f"its constant {key.decode(errors='replace')!r} lies in a .ptd", "put that beside the .pte"
            )
        return (data or b"")[: tensor.size_bytes]
