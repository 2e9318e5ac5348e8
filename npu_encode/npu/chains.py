"""Chains of Ethos-U85: a kernel and up to three elementwise ones, whose values pass through links and not memory.

A chain is one `Kernel`, since it is one to the waits and since its members overlap in time. Its operands in memory are
named `ifm` and `ifm2` for the first member, `ifm@1` and so on for the others, and `ofm` for the last one's output.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from npu_encode.npu.operations import DIRECT, NO_LINK, FeatureMap, Kernel, Layout, Start

AnyKernel = TypeVar("AnyKernel", bound=Kernel)


def members(kernel: Kernel) -> tuple[Kernel, ...]:
    return kernel, *kernel.chain


def last_member(kernel: Kernel) -> Kernel:
    return kernel.chain[-1] if kernel.chain else kernel


def goes_on(operation: object) -> bool:
    """Whether another member must follow."""
    return isinstance(operation, Kernel) and operation.routing.ofm_link != NO_LINK


def chained(kernels: Sequence[Any]) -> Any:
    return replace(kernels[0], chain=tuple(kernels[1:])) if len(kernels) > 1 else kernels[0]


def without_chain(kernel: AnyKernel) -> AnyKernel:
    """The caller must give it an output in memory."""
    return replace(kernel, chain=(), routing=DIRECT)


def member_name(operand: str, number: int) -> str:
    return f"{operand}@{number}" if number else operand


def unplaced(dtype: str, shape: Sequence[int], layout: Layout, zero_point: int) -> FeatureMap:
    """Returns a feature map that lies in no memory: a link, or a scalar."""
    height, width, depth = shape
    return FeatureMap(dtype, height, width, depth, height, height, width, layout, 0, 0, 0, zero_point, 1.0, (None,) * 4)


def own_inputs(member: Kernel) -> dict[str, FeatureMap]:
    """Returns one member's inputs, wherever they are."""
    second = getattr(member, "ifm2", None)
    return {"ifm": member.ifm, "ifm2": second} if second else {"ifm": member.ifm}


def inputs_in_memory(kernel: Kernel) -> dict[str, FeatureMap]:
    return {
        member_name(name, number): feature_map
        for number, member in enumerate(members(kernel))
        for name, feature_map in own_inputs(member).items()
        if feature_map.tiles[0]
    }


def _stored_axes(member: Kernel) -> list[int]:
    return ["HWC".index(axis) for axis in member.routing.transpose.name]


def output_map(kernel: Kernel) -> FeatureMap:
    """Returns the output as it lies in memory. A member's own `ofm` has the shape that it has before a transpose."""
    last = kernel.chain[-1] if kernel.chain else kernel
    if not last.routing.transpose:
        return last.ofm
    height, width, depth = (last.ofm.shape[axis] for axis in _stored_axes(last))
    return last.ofm._replace(height=height, width=width, depth=depth)


def as_stored(member: Kernel, values: np.ndarray) -> np.ndarray:
    """Reverses and transposes a member's result. Axes after the third stay as they are."""
    flipped = np.flip(values, member.routing.reverse - 1) if member.routing.reverse else values
    return flipped.transpose(*_stored_axes(member), *range(3, values.ndim))


def with_maps(kernel: AnyKernel, maps: Mapping[str, FeatureMap]) -> AnyKernel:
    """Replaces operands in memory, by their names in the chain."""
    changes: list[dict[str, Any]] = [{} for _ in members(kernel)]
    for name, feature_map in maps.items():
        operand, _, number = name.partition("@")
        changes[-1 if name == "ofm" else int(number or 0)][operand] = feature_map
    if "ofm" in maps and (last := last_member(kernel)).routing.transpose:
        height, width, depth = (maps["ofm"].shape[_stored_axes(last).index(axis)] for axis in range(3))
        changes[-1]["ofm"] = maps["ofm"]._replace(height=height, width=width, depth=depth)
    chain = tuple(replace(member, **own) for member, own in zip(kernel.chain, changes[1:], strict=True))
    return replace(kernel, chain=chain, **changes[0])


def is_regular(kernel: Kernel) -> bool:
    """Whether each member writes each result where its first kernel computes it, so that they can be cut alike."""
    if not kernel.engine:
        return True
    return (kernel.engine.start is Start.ZERO and bool(kernel.engine.has_output)) and all(
        (member.routing.transpose, member.routing.reverse, member.ofm.shape)
        == (DIRECT.transpose, DIRECT.reverse, kernel.ofm.shape)
        for member in members(kernel)
    )
