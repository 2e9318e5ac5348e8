"""The passes of TVM 0.18 in its own call forms, where constants travel in a dictionary beside the module."""

from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np
import tvm

from npu_encode.arguments import checked
from npu_encode.constants.copies import copy_earlier, merge_copies
from npu_encode.constants.encode import encode_programs
from npu_encode.constants.weights import Encoder
from npu_encode.errors import InputError
from npu_encode.npu.accelerators import OLD_DEFAULT_ACCELERATOR
from npu_encode.passes.program_pass import program_pass
from npu_encode.tir.attributes import ACCELERATOR, attach_constants, detach_constants
from npu_encode.tir.reader import dialect_functions

WithConstants = tuple[tvm.IRModule, dict[int, np.ndarray]]
Maker = TypeVar("Maker", bound=Callable[..., Any])


def beside_constants(
    transform: Callable[[Any], Any], mod: tvm.IRModule, const_dict: Mapping[Any, Any]
) -> WithConstants:
    """Runs a pass over a module with one NPU function, and changes neither argument."""
    functions = dialect_functions(mod)
    if len(functions) != 1:
        raise InputError(f"const_dict describes one function with Ethos-U calls, but the module has {len(functions)}")
    [(name, function)] = functions.items()
    attached = mod.clone()
    attached[name] = attach_constants(function, const_dict)
    result = transform(attached)
    result[name], new_const_dict = detach_constants(result[name])
    return result, new_const_dict


def _or_default(accelerator: str | None, mod: tvm.IRModule) -> str | None:
    is_named = any(ACCELERATOR in function.attrs for function in dialect_functions(mod).values())
    return accelerator or (None if is_named else OLD_DEFAULT_ACCELERATOR)


def _old_form(
    name: str, rewrite: Any, const_dict: Mapping[Any, Any], accelerator: str | None
) -> Callable[[tvm.IRModule], WithConstants]:
    @checked
    def run(mod: tvm.IRModule) -> WithConstants:
        return beside_constants(program_pass(name, rewrite, _or_default(accelerator, mod)), mod, const_dict)

    return run


def also_with_const_dict(make_pass: Maker) -> Maker:
    """Lets `EncodeConstants` take a dictionary of constants first."""

    @checked
    def EncodeConstants(  # noqa: N802
        const_dict: Mapping[Any, np.ndarray], accelerator: str | None = None, encoder: str = "vela"
    ) -> Callable[[tvm.IRModule], WithConstants]:
        rewrite = partial(encode_programs, encoder=Encoder.named(encoder))
        return _old_form("EncodeConstants", rewrite, const_dict, accelerator)

    @wraps(make_pass)
    def either(*arguments: Any, **keywords: Any) -> Any:
        is_old = "const_dict" in keywords or any(isinstance(first, Mapping) for first in arguments[:1])
        return (EncodeConstants if is_old else make_pass)(*arguments, **keywords)

    return cast(Maker, either)


@checked
def MergeConstants(  # noqa: N802
    const_dict: Mapping[Any, np.ndarray], accelerator: str | None = None
) -> Callable[[tvm.IRModule], WithConstants]:
    """Makes one constant and one copy of each kernel's copied weights and scales, encoding them if they are raw.

    The result takes a module, and returns the new module and its constants.
    """
    return _old_form(
        "MergeConstants", lambda programs: merge_copies(encode_programs(programs)), const_dict, accelerator
    )


@checked
def CopyComputeReordering(  # noqa: N802
    max_copy_movements: int | None = None, reorder_by_cycles: bool | None = None
) -> tvm.transform.Pass:
    """Moves each copy ahead of up to `max_copy_movements` earlier kernels, 1 by default, where that is safe."""
    if reorder_by_cycles:
        raise InputError("reorder_by_cycles is not offered", "compile the built model, which prefetches by its cycles")
    if (most := 1 if max_copy_movements is None else max_copy_movements) < 0:
        raise InputError(f"max_copy_movements is {most}", "give 0 or more")

    def run(mod: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        return program_pass("CopyEarlier", partial(copy_earlier, most_kernels=most), _or_default(None, mod))(mod)

    return tvm.transform.module_pass(run, opt_level=0, name="CopyComputeReordering")
