"""Makes a TVM pass of a plain function over programs."""

import tvm

from npu_encode.npu.accelerators import accelerator_named
from npu_encode.npu.joining import Rewrite, rewritten_together
from npu_encode.tir import origin
from npu_encode.tir.dialect import in_dialect_errors
from npu_encode.tir.reader import to_programs
from npu_encode.tir.writer import to_module


def program_pass(name: str, rewrite: Rewrite, accelerator: object = None) -> tvm.transform.Pass:
    """A module pass, because the functions of one model share their constants."""
    target = None if accelerator is None else accelerator_named(accelerator)

    def run(module: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        with in_dialect_errors():
            programs = to_programs(module, target)
            rewritten = rewritten_together(rewrite, programs)
        return module if rewritten == programs and origin.MODEL in module.attrs else to_module(rewritten, like=module)

    return tvm.transform.module_pass(run, opt_level=0, name=name)


def is_enabled(name: str) -> bool:
    """TVM asks this only inside a `Sequential`, and not when a pass is called by itself."""
    return name not in tvm.transform.PassContext.current().disabled_pass
