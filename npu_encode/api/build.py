"""`load` and `build`, the two ends of a custom pipeline: a model to a TIR module, and such a module to a model."""

from typing import TYPE_CHECKING

from npu_encode.api.built import BuiltModel
from npu_encode.api.inputs import ModelSource, opened, require_compiled
from npu_encode.arguments import checked
from npu_encode.compiler.building import build_module
from npu_encode.compiler.lifting import lift
from npu_encode.files import FilePath
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.tir import origin

if TYPE_CHECKING:
    from tvm import IRModule


@checked
def load(model: ModelSource) -> "IRModule":
    """Turns a compiled model into a module with a function for each NPU operator, and the file as an attribute."""
    with opened(model) as container:
        require_compiled(container)
        return lift(container)


@checked
def build(
    mod: "IRModule", output: FilePath | None = None, *, accelerator: str | None = None, function: str | None = None
) -> BuiltModel:
    """Encodes the module's constants, makes the choices that it leaves open, and emits a model.

    A module from `load` goes back into its file. Any other becomes a `.tflite` file of one function, which
    `function` names if there are several. `accelerator` is for functions without `ethosu.accelerator`.
    """
    target = None if accelerator is None else accelerator_named(accelerator)
    model = BuiltModel(build_module(origin.as_module(mod), target, function))
    if output is not None:
        model.save(output)
    return model
