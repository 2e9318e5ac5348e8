"""What a function from TVM 0.18's compiler means, where that compiler left a choice to Vela's API."""

from contextlib import suppress
from dataclasses import replace

from npu_encode.constants.trace import trace_constants
from npu_encode.errors import InputError
from npu_encode.layers.handwritten.scales import integer_scale
from npu_encode.layers.views import UNSCALED
from npu_encode.npu import operations as ops
from npu_encode.npu.program import Program, blaming
from npu_encode.tir.tvm018.blocks import with_deepest_block

MARK = "from_legacy_te_schedule"  # the attribute that it gave each function


def with_its_compilers_choices(program: Program) -> Program:
    operations, encoded = list(program.operations), _kernels_with_encoded_weights(program)
    for index, kernel in enumerate(operations):
        if isinstance(kernel, ops.Kernel) and not (kernel.shram or kernel.engine):
            with blaming(program, index):
                if index in encoded:  # they are in the order of the block that it chose, and did not write down
                    kernel = with_deepest_block(kernel, program.accelerator)  # noqa: PLW2901
                operations[index] = _with_its_scale(kernel)
    return replace(program, operations=tuple(operations))


def _kernels_with_encoded_weights(program: Program) -> set[int]:
    if any(isinstance(each, ops.WeightedKernel) and each.traversal is None for each in program.operations):
        with suppress(InputError):  # the pass that needs the constants says what is wrong with them
            reads = trace_constants(program).streams
            return {read.kernel for read in reads if read.kind == "weights" and not read.origin.buffer.is_raw}
    return set()


def _with_its_scale(kernel: ops.Kernel) -> ops.Kernel:
    if not isinstance(kernel, ops.Pooling | ops.Unary | ops.Binary) or kernel.ofm_scale:
        return kernel
    mode, first, result = kernel.mode, kernel.ifm.scale, kernel.ofm.scale
    if mode is ops.UnaryMode.ABS and result:
        return replace(kernel, ofm_scale=integer_scale(result))  # it wrote the whole factor as the OFM's scale
    if (
        mode is ops.BinaryMode.MUL
        and isinstance(kernel, ops.Binary)
        and "int32" in (kernel.ifm.dtype, kernel.ofm.dtype)
    ):
        # The NPU takes only this scale's shift, which is about 31. Its softmax counts on that.
        product = first * kernel.ifm2.scale
        return replace(kernel, ofm_scale=integer_scale(product / result) if product and result else UNSCALED)
    is_unscaled = any(mode is each for each in (ops.BinaryMode.MIN, ops.BinaryMode.MAX, ops.PoolingMode.MAX))
    is_padded = isinstance(kernel, ops.Pooling) and any(kernel.padding) and first != result
    return replace(kernel, ofm_scale=UNSCALED) if is_unscaled or is_padded else kernel
