"""The outside references, as the worker's process calls them."""

import importlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np


def litert_results(model: bytes, values: Sequence[np.ndarray], given: list[int], wanted: list[int]) -> list[np.ndarray]:
    """Sets the tensors in `given`, runs the model once, and returns the tensors in `wanted`."""
    interpreter = _interpreter(model, tuple(zip(given, (value.shape for value in values), strict=True)))
    for tensor, value in zip(given, values, strict=True):
        interpreter.set_tensor(tensor, value)
    interpreter.invoke()
    return [interpreter.get_tensor(tensor) for tensor in wanted]


@lru_cache(maxsize=8)  # enough for the body of a small loop, and little memory
def _interpreter(model: bytes, shapes: tuple[tuple[int, tuple[int, ...]], ...]) -> Any:
    from ai_edge_litert import interpreter as litert

    interpreter = litert.Interpreter(
        model_content=model, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF
    )
    for tensor, shape in shapes:
        interpreter.resize_tensor_input(tensor, np.array(shape, np.int32))
    interpreter.allocate_tensors()
    return interpreter


def tosa_results(model: bytes, inputs: Sequence[np.ndarray], module: str) -> list[np.ndarray]:
    outputs, status = importlib.import_module(module).run(model, list(inputs))
    if status.name != "TOSA_VALID":
        raise ValueError("its result is unpredictable" if "UNPREDICTABLE" in status.name else "it is no valid graph")
    return list(outputs)
