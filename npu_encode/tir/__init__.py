"""The TIR dialect: its calls and operands, TIR to `Program` and back, and a builder."""

from npu_encode.tir.editing import NamedCall, rewrite_calls
from npu_encode.tir.views import Tensor

__all__ = ["NamedCall", "Tensor", "rewrite_calls"]
