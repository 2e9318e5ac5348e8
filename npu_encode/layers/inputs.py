"""Lets a network use the bytes of its inputs again, which only an SRAM budget justifies."""

from dataclasses import replace

from npu_encode.layers.network import Network, allocation
from npu_encode.layers.tensors import Use, moved
from npu_encode.npu.memory import Address, aligned
from npu_encode.npu.operations import HostStep, Role


def reusing_inputs(network: Network) -> Network:
    """Returns the very network that it was given if there is nothing to reuse."""
    network = _without_kept_inputs(network) or network
    return _quantising_in_place(network) or network


def _without_kept_inputs(network: Network) -> Network | None:
    operations = tuple(
        replace(each, reads=tuple(t for t in each.reads if t.role is not Role.KEPT))
        if isinstance(each, HostStep) and each.arena is network.sram
        else each
        for each in network.program.operations
    )
    if operations == network.program.operations:
        return None
    return network.with_program(replace(network.program, operations=operations), reuses_inputs=True)


def _quantising_in_place(network: Network) -> Network | None:
    """Lets the CPU write its result where the floats start, if nothing else reads those."""
    origins: dict[Use, Address] = {}
    for index, step in enumerate(network.program.operations):
        if (
            isinstance(step, HostStep)
            and step.arena is network.sram
            and [t.role for t in step.writes] == [Role.TRAILING]
        ):
            read, write = network.uses[index, "read 0"], network.uses[index, "written 0"]
            floats, result = network.tensor_of[read], network.tensor_of[write]
            is_last = floats.uses[-1].index == index and result.uses[0] is write
            if is_last and floats is not result and not (floats.is_pinned or result.is_pinned):
                start = aligned(max(read.low, write.low), network.cpu_alignment)
                both = allocation(start + max(read.buffer.size_bytes, write.buffer.size_bytes), network.sram)
                origins |= dict.fromkeys(floats.uses, Address(both, start - read.low))
                origins |= dict.fromkeys(result.uses, Address(both, start - write.low))
    return network.with_program(moved(network.program, origins), reuses_inputs=True) if origins else None
