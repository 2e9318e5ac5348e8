"""A straight line of operations, and ways to visit the memory that they name."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from npu_encode.errors import InputError
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.chains import inputs_in_memory, member_name, members, output_map, with_maps
from npu_encode.npu.memory import TABLES, Address, Buffer, Space, Span
from npu_encode.npu.operations import Binary, Copy, FeatureMap, HostStep, IndexedCopy, Kernel, Operation

AnyOperation = TypeVar("AnyOperation", bound=Operation)


@dataclass(frozen=True)
class Program:
    """One command stream without its waits, which follow from the operations."""

    name: str
    accelerator: Accelerator
    parameters: tuple[Buffer, ...]  # the caller's buffers; the others are found in the operations
    operations: tuple[Operation, ...]
    # By a digest of each weight stream, the orders for which it was encoded. See `constants/orders.py`.
    weight_orders: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    pool: int = 0  # programs of one pool can share constants
    # What the CPU does before and after it. Only the programs of a model without control flow know that.
    host_steps: tuple[tuple[HostStep, ...], tuple[HostStep, ...]] | None = None
    stored_bytes: int = 0  # of commands and constants that its pool had in the file; 0 if there was none
    needs_precedent: bool = True  # whether its commands may have only forms that Vela or TVM 0.18 emits

    def buffers(self) -> list[Buffer]:
        """The parameters, then every other buffer in order of first use."""
        found = dict.fromkeys(self.parameters)
        for operation in self.operations:
            for address in addresses(operation):
                found[address.buffer] = None
            if isinstance(operation, Kernel) and tables(operation):
                found[TABLES] = None
        return list(found)


class OperationError(InputError):
    """Says which operation is at fault, so that a caller can name it in its own terms."""

    def __init__(self, program: Program, index: int, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.program, self.index = program, index
        self.locate(f"{program.name}: operation {index}")


@contextmanager
def blaming(program: Program, index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise OperationError(program, index, error.problem, error.remedy) from None


def input_maps(kernel: Kernel) -> dict[str, FeatureMap]:
    """Returns the feature maps that a kernel reads from memory, by name."""
    if kernel.engine:
        return inputs_in_memory(kernel)
    if isinstance(kernel, Binary) and kernel.scalar is None:
        return {"ifm": kernel.ifm, "ifm2": kernel.ifm2}
    return {"ifm": kernel.ifm}


def feature_maps(kernel: Kernel) -> dict[str, FeatureMap]:
    return {**input_maps(kernel), "ofm": output_map(kernel)}


def operand_of(operation: Operation, name: str) -> Any:
    """Returns a feature map, a stream or an address by the name that it has among the operation's accesses."""
    if isinstance(operation, Kernel):
        return feature_maps(operation).get(name) or streams(operation)[name]
    return getattr(operation, name)


def tables(kernel: Kernel) -> dict[str, Span]:
    if not kernel.chain:
        return {"table": table} if (table := kernel.table) else {}
    return {member_name("table", n): table for n, member in enumerate(members(kernel)) if (table := member.table)}


def stream_name(kind: str, number: int) -> str:
    """Returns a stream's name in the dialect and in messages: `weights`, then `weights1`."""
    return f"{kind}{number or ''}"


def streams(kernel: Kernel) -> dict[str, Span]:
    """Returns the scale and weight streams that a kernel reads, by name."""
    kinds = [(kind, spans) for kind in ("scales", "weights") if (spans := getattr(kernel, kind, ()))]
    return {stream_name(kind, number): span for kind, spans in kinds for number, span in enumerate(spans)}


def with_operands(operation: AnyOperation, operands: Mapping[str, Any], keeps_streams: bool = True) -> AnyOperation:
    """Does what `dataclasses.replace` does, but takes each stream by its own name."""
    changes = {name: value for name, value in operands.items() if not name.startswith(("scales", "weights"))}
    if len(changes) < len(operands):
        assert isinstance(operation, Kernel)
        spans = sorted(((streams(operation) if keeps_streams else {}) | dict(operands)).items())
        for kind in filter(partial(hasattr, operation), ("scales", "weights")):
            changes[kind] = tuple(span for name, span in spans if name.startswith(kind))
    if changes and isinstance(operation, Kernel) and operation.engine:
        maps = {name: changes.pop(name) for name in list(changes) if name.startswith(("ifm", "ofm"))}
        return with_maps(replace(operation, **changes), maps)
    return replace(operation, **changes) if changes else operation


def with_broadcast(kernel: Binary, name: str, smaller: FeatureMap) -> Binary:
    """Returns the kernel with one operand broadcast. Before Ethos-U85 only the second can be, so they change places."""
    if name == "ifm2" or kernel.engine:
        return with_operands(kernel, {name: smaller})
    return replace(kernel, ifm=kernel.ifm2, ifm2=smaller, reversed_operands=not kernel.reversed_operands)


def _copy_operands(copy: Copy) -> tuple[str, ...]:
    return ("source", "destination", "indices") if isinstance(copy, IndexedCopy) else ("source", "destination")


def addresses(operation: Operation) -> list[Address | Span]:
    if isinstance(operation, Copy):
        return [getattr(operation, name) for name in _copy_operands(operation)]
    if isinstance(operation, HostStep):
        return []
    if operation.engine:
        return [
            *(t for each in feature_maps(operation).values() for t in each.tiles if t),
            *streams(operation).values(),
        ]
    second = operation.ifm2.tiles if isinstance(operation, Binary) else ()
    return [*filter(None, operation.ifm.tiles + second + operation.ofm.tiles), *streams(operation).values()]


def reads_constants(operation: Operation) -> bool:
    return Space.CONSTANT in [address.buffer.space for address in addresses(operation)]


def relocated(operation: Operation, move: Callable[[Address], Address]) -> Operation:
    """The operation with `move` applied to each of its addresses."""
    if isinstance(operation, Copy):
        return with_operands(operation, {name: move(getattr(operation, name)) for name in _copy_operands(operation)})
    if isinstance(operation, HostStep):
        return replace(operation, arena=operation.arena and move(Address(operation.arena, 0)).buffer)
    changes: dict[str, Any] = {}
    for name, feature_map in feature_maps(operation).items():
        tiles = tuple(tile and move(tile) for tile in feature_map.tiles)
        if tiles != feature_map.tiles:
            changes[name] = feature_map._replace(tiles=tiles)
    for name, span in streams(operation).items():
        changes[name] = move(span.start).span(span.length)
    return with_operands(operation, changes)


def with_buffers(program: Program, buffers: Mapping[Buffer, Buffer]) -> Program:
    """Returns the program with some of its buffers exchanged for others."""

    def move(address: Address) -> Address:
        return Address(buffers[address.buffer], address.offset) if address.buffer in buffers else address

    if all(old is new for old, new in buffers.items()):
        return program
    parameters = tuple(buffers.get(each, each) for each in program.parameters)
    return replace(program, parameters=parameters, operations=tuple(relocated(op, move) for op in program.operations))


def resized(program: Program, buffer: Buffer, size_bytes: int) -> Program:
    if size_bytes == buffer.size_bytes:
        return program
    return with_buffers(program, {buffer: replace(buffer, shape=(size_bytes,), dtype="uint8")})
