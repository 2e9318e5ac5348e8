"""A plan is every decision about one program, as a value. Writing it decides nothing more."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, NamedTuple

from npu_encode.layers.rewrites.table import Rewrite
from npu_encode.layers.slices import depth_slice
from npu_encode.npu import operations as ops
from npu_encode.npu.block_dependency import with_dependencies
from npu_encode.npu.memory import Address, encoded_constant
from npu_encode.npu.program import Program, resized, with_operands
from npu_encode.schedule.arena.layouts import Layout

BlockChoices = tuple[tuple[int, ops.Block], ...]  # the layers that get a new block, by their indices


class Part(Enum):
    """The parts of a plan, each with the name of the pass that writes it."""

    UNSTAGING = "UnstageConstants"
    ADDRESSES = "PlanArena"
    REWRITES = "FuseKernels"
    BLOCKS = "ChooseBlocks"
    FETCHES = "PrefetchConstants"


class Run(NamedTuple):
    """Runs a layer, or a depth slice of it."""

    layer: int
    channels: range | None  # None for a layer without weights
    constants: Mapping[str, Any]  # by operand, where it finds them


class Fetch(NamedTuple):
    """Copies constants to SRAM."""

    content: bytes
    address: int


class Arrangement(NamedTuple):
    """What a plan decides before it comes to the constants."""

    given: Layout  # the input's
    packed: Layout  # of the input's layers, with its stripes or with none
    fused: Layout  # after the rewrites of layers, and in cascades
    blocks: BlockChoices = ()


@dataclass(frozen=True, eq=False)
class Plan:
    arrangement: Arrangement
    steps: tuple[Run | Fetch, ...]
    most_block_dependency: int
    rewrites: tuple[Rewrite, ...] = ()  # of its sums
    has_residents: bool = False  # whether its first fetch is needed only before the first inference

    @property
    def sram_bytes(self) -> int:
        ends = (step.address + len(step.content) for step in self.steps if isinstance(step, Fetch))
        return max([self.arrangement.fused.size_bytes, *ends])

    @property
    def outline(self) -> Hashable:
        """It is equal for plans that give the same program."""
        steps = ((len(step.content), step.address) if isinstance(step, Fetch) else step[:2] for step in self.steps)
        return self.arrangement[2:], self.has_residents, *steps


def arranged(layout: Layout, blocks: BlockChoices = ()) -> Program:
    """Returns the layers at their addresses and with their blocks. Their weights are still raw."""
    program, operations = layout.program, list(layout.program.operations)
    for index, block in blocks:
        kernel = operations[index]
        assert isinstance(kernel, ops.Kernel)
        operations[index] = program.accelerator.family.with_block(kernel, block, program.accelerator)
    return replace(program, operations=tuple(operations))


def write(plan: Plan, layers: Program | None = None) -> Program:
    """`layers` is what `arranged` gives for the plan, if that is at hand."""
    layers, sram = layers or arranged(*plan.arrangement[2:]), plan.arrangement.fused.network.sram
    operations: list[ops.Operation] = []
    for step in plan.steps:
        if isinstance(step, Fetch):
            source = Address(encoded_constant("copied", step.content), 0)
            operations.append(
                ops.Copy(source=source, length=len(step.content), destination=Address(sram, step.address))
            )
            continue
        layer: Any = layers.operations[step.layer]
        if step.channels and len(step.channels) < layer.ofm.depth:
            layer = depth_slice(layer, step.channels.start, step.channels.stop)
        operations.append(with_operands(layer, step.constants, keeps_streams=not step.channels))
    program = with_dependencies(replace(layers, operations=tuple(operations)), plan.most_block_dependency)
    return resized(program, sram, plan.sram_bytes)


def write_parts(plan: Plan, last: Part) -> Program:
    """Returns the program with the parts of the plan's arrangement up to one."""
    given, packed, fused, blocks = plan.arrangement
    layout = {Part.UNSTAGING: given, Part.ADDRESSES: packed}.get(last, fused)
    return resized(arranged(layout, blocks if last is Part.BLOCKS else ()), layout.network.sram, layout.size_bytes)
