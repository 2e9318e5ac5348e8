"""Runs an NPU program for Relax's virtual machine, on the simulator."""

import threading
from functools import lru_cache
from typing import Any

from npu_encode.api.interpreter import Interpreter

_busy = threading.Lock()  # virtual machines share an interpreter, which holds one inference at a time


@lru_cache(maxsize=32)
def _interpreter(model: bytes) -> Interpreter:
    """Kept, so that a program's weights are decoded once."""
    return Interpreter(model_content=model)


def run_program(model: Any, *tensors: Any) -> None:
    """`model` holds the bytes of a `.tflite` file. Its inputs follow, and then the outputs to fill."""
    interpreter = _interpreter(model.numpy().tobytes())
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    with _busy:
        for details, tensor in zip(inputs, tensors, strict=False):
            interpreter.set_tensor(details["index"], tensor.numpy())
        interpreter.invoke()
        for details, tensor in zip(outputs, tensors[len(inputs) :], strict=True):
            tensor.copyfrom(interpreter.get_tensor(details["index"]))
