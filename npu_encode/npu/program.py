"""A straight line of operations, and ways to visit the memory that they name."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from npu_encode.errors import InputError
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.memory import Address, Buffer, Space, Span
from npu_encode.npu.operations import Binary, Copy, FeatureMap, Kernel, Operation, WeightedKernel, WindowKernel

WEIGHT_OPERANDS = ("weights", "weights1")
SCALE_OPERANDS = ("scales", "scales1")


@dataclass(frozen=True)
class Program:
    """One command stream without its waits, which follow from the operations."""

    name: str
    accelerator: Accelerator
    parameters: tuple[Buffer, ...]  # the caller's buffers; the others are found in the operations
    operations: tuple[Operation, ...]
    # By a digest of each weight stream, the orders for which it was encoded. See `constants/orders.py`.
    weight_orders: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    def buffers(self) -> list[Buffer]:
        """The parameters, then every other buffer in order of first use."""
        found = dict.fromkeys(self.parameters)
        for operation in self.operations:
            for address in addresses(operation):
                found[address.buffer] = None
            if isinstance(operation, Kernel) and (table := operation.table):
                found[table.buffer] = None
        return list(found)


class OperationError(InputError):
    """Says which operation is at fault, so that a caller can name it in its own terms."""

    def __init__(self, program: Program, index: int, problem: str) -> None:
        super().__init__(f"{program.name}: operation {index}: {problem}")
        self.program, self.index, self.problem = program, index, problem


@contextmanager
def blaming(program: Program, index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise OperationError(program, index, str(error)) from None


def input_maps(kernel: Kernel) -> dict[str, FeatureMap]:
    if isinstance(kernel, Binary) and kernel.scalar is None:
        return {"ifm": kernel.ifm, "ifm2": kernel.ifm2}
    return {"ifm": kernel.ifm}


def streams(kernel: Kernel) -> dict[str, Span]:
    """The scale and weight streams that a kernel reads, by operand."""
    if not isinstance(kernel, WindowKernel):
        return {}
    if kernel.scales is None and not isinstance(kernel, WeightedKernel):
        return {}
    names = SCALE_OPERANDS + WEIGHT_OPERANDS if isinstance(kernel, WeightedKernel) else SCALE_OPERANDS
    return {name: span for name in names if (span := getattr(kernel, name))}


def addresses(operation: Operation) -> list[Address | Span]:
    if isinstance(operation, Copy):
        return [operation.source, operation.destination]
    second = operation.ifm2.tiles if isinstance(operation, Binary) else ()
    return [*filter(None, operation.ifm.tiles + second + operation.ofm.tiles), *streams(operation).values()]


def reads_constants(operation: Operation) -> bool:
    return Space.CONSTANT in [address.buffer.space for address in addresses(operation)]


def relocated(operation: Operation, move: Callable[[Address], Address]) -> Operation:
    """The operation with `move` applied to each of its addresses."""
    if isinstance(operation, Copy):
        return replace(operation, source=move(operation.source), destination=move(operation.destination))
    changes: dict[str, Any] = {}
    for name, feature_map in (*input_maps(operation).items(), ("ofm", operation.ofm)):
        tiles = tuple(tile and move(tile) for tile in feature_map.tiles)
        if tiles != feature_map.tiles:
            changes[name] = feature_map._replace(tiles=tiles)
    for name, span in streams(operation).items():
        changes[name] = move(span.start).span(span.length)
    return replace(operation, **changes) if changes else operation


def is_same_but_for_names(first: Program, second: Program) -> bool:
    """Constants with equal bytes count as one buffer."""
    constants: dict[tuple[Any, ...], Buffer] = {}

    def by_content(address: Address) -> Address:
        buffer = address.buffer
        if buffer.space is Space.CONSTANT:
            buffer = constants.setdefault((buffer.content, buffer.shape, buffer.dtype, buffer.region), buffer)
        return Address(buffer, address.offset)

    return (
        replace(first, operations=()) == replace(second, operations=())
        and len(first.operations) == len(second.operations)
        and all(
            one is other or relocated(one, by_content) == relocated(other, by_content)
            for one, other in zip(first.operations, second.operations, strict=True)
        )
    )
