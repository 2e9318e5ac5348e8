"""The one way in: from a compiled model to a TIR module."""

from typing import TYPE_CHECKING

from npu_encode.constants.orders import with_orders
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.residents import programs_in_flash
from npu_encode.npu.joining import rewritten_together
from npu_encode.tir.origin import with_model
from npu_encode.tir.writer import to_module

if TYPE_CHECKING:
    from tvm import IRModule


def lift(container: Container) -> "IRModule":
    """Returns a module with a function for each NPU operator. The rest of the file is an attribute."""
    programs = rewritten_together(lambda each: list(map(with_orders, each)), programs_in_flash(container))
    return with_model(to_module(programs), container.data)
