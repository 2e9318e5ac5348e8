"""Makes a TVM pass of a plain function over programs."""

from collections.abc import Callable, Sequence

import tvm

from npu_encode.npu.accelerators import accelerator_named
from npu_encode.npu.program import OperationError, Program, by_pool
from npu_encode.tir import origin
from npu_encode.tir.dialect import in_dialect_terms
from npu_encode.tir.reader import to_programs
from npu_encode.tir.writer import to_module


def program_pass(
    name: str, rewrite: Callable[[Sequence[Program]], Sequence[Program]], accelerator: object
) -> tvm.transform.Pass:
    """A module pass, because the functions of one model share their constants."""
    target = None if accelerator is None else accelerator_named(accelerator)

    def run(module: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        try:
            programs = to_programs(module, target)
            rewritten = by_pool(rewrite, programs)
            return (
                module if rewritten == programs and origin.MODEL in module.attrs else to_module(rewritten, like=module)
            )
        except OperationError as error:
            raise in_dialect_terms(error) from None

    return tvm.transform.module_pass(run, opt_level=0, name=name)


def is_enabled(transform: tvm.transform.Pass) -> bool:
    """TVM asks this only inside a `Sequential`, and not when a pass is called by itself."""
    return transform.info.name not in tvm.transform.PassContext.current().disabled_pass
