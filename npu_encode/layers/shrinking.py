"""Changes that lower a network's need for SRAM, at a price that only a budget justifies."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from npu_encode.layers.network import Network, allocation
from npu_encode.layers.stripes import can_be_striped, with_stripes
from npu_encode.layers.tensors import Use, moved
from npu_encode.npu.memory import Address, aligned
from npu_encode.npu.operations import HostStep, Role

_LEAST_SHARE = 0.3  # of the peak, that a kernel's input and output must reach for stripes to help
_NEAR_THE_PEAK = 0.95


def shrunk(network: Network) -> Iterator[Network]:
    """Yields the network after each further change, the cheapest first."""
    for change in (_without_kept_inputs, _quantising_in_place):
        if changed := change(network):
            yield (network := changed)
    while changed := _with_peak_striped(network):
        yield (network := changed)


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


def _with_peak_striped(network: Network) -> Network | None:
    """Later rows of a striped layer's output can take the place of finished rows of its input."""
    operations, peak = network.program.operations, network.bytes_in_use.max(initial=0)

    def is_large(index: int) -> bool:
        read, write = (network.uses.get((index, operand)) for operand in ("ifm", "ofm"))
        if not read or not write or network.tensor_of[read] is network.tensor_of[write]:
            return False
        return read.high - read.low + write.high - write.low >= _LEAST_SHARE * peak

    crowded = np.flatnonzero(network.bytes_in_use[: len(operations)] >= _NEAR_THE_PEAK * peak).tolist()
    indices = [index for index in crowded if can_be_striped(operations[index]) and is_large(index)]
    return network.with_program(with_stripes(network.program, indices)) if indices else None
