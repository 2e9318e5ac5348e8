"""The work of FuseKernels: fewer and cheaper kernels, as far as their feature maps still fit the SRAM."""

from collections.abc import Callable
from functools import partial

from npu_encode.npu.memory import FAST_REGION
from npu_encode.npu.program import Program
from npu_encode.schedule.arena import repacked, size_of
from npu_encode.schedule.costs import Target
from npu_encode.schedule.forwarding import drop_idle_copies, forward_copies, narrow_bricks, stage_slow_inputs
from npu_encode.schedule.gates import batch_steps, fuse_gates
from npu_encode.schedule.layers import Layers, is_unstaged
from npu_encode.schedule.values import Values

_SHARES = (1, 0.85, 0.7, 0.5, 0.3)  # of the free bytes, which no layout can use to the last


def fuse_kernels(program: Program, target: Target) -> Program:
    """Each step is kept only if the region need not grow beyond its limit for it."""
    if not target.buffer_of(program) or not is_unstaged(program) or not program.accelerator.family.has_block_rules:
        return program
    layers = Layers([program])
    steps: list[list[Callable[[Values], None]]] = [
        [drop_idle_copies],
        [narrow_bricks],
        [forward_copies],
        [partial(fuse_gates, layers=layers)],
        [partial(batch_steps, layers=layers, limit=target.region_bytes, share=share) for share in _SHARES],
        [partial(stage_slow_inputs, layers=layers, target=target)] * (target.region == FAST_REGION and target.may_copy),
    ]
    values = None
    for ways in steps:
        for edit in ways:
            buffer = target.buffer_of(program)
            assert buffer
            edit(values := values or Values(program, buffer))
            if (edited := values.program()) is program:
                break
            values, spread = values.afresh(), target.buffer_of(edited)
            assert spread
            if size_of(packed := repacked(edited, spread), target) <= max(target.region_bytes, buffer.size_bytes):
                program, values = packed, None
                break
    return program
