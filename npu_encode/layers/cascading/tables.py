"""Keeps each lookup table with the layers that use it, while layers are cut or put in another order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from npu_encode.constants.trace import trace_constants
from npu_encode.npu import operations as ops
from npu_encode.npu.memory import TABLES, Space
from npu_encode.npu.program import Program, tables


class TableLoads:
    def __init__(self, program: Program) -> None:
        self._program, operations = program, program.operations
        loads = {
            n: op for n, op in enumerate(operations) if isinstance(op, ops.Copy) and op.destination.buffer is TABLES
        }
        are_constants = all(each.source.buffer.space is Space.CONSTANT for each in loads.values())
        self._loads = loads if are_constants else {}  # one that is computed stays where it is, and so do the others
        self._needs: dict[int, set[int]] = defaultdict(set)
        for read in trace_constants(program).tables if self._loads else ():
            self._needs[read.kernel].update(read.copies)
        self.layers = [index for index in range(len(operations)) if index not in self._loads]

    def can_move(self, index: int) -> bool:
        operation = self._program.operations[index]
        return isinstance(operation, ops.Kernel) and (index in self._needs or not tables(operation))

    def with_loads(self, steps: Iterable[tuple[int, ops.Operation]]) -> Iterator[tuple[int | None, ops.Operation]]:
        """Puts a load before each layer whose table is not there. Each step has the index of its layer."""
        held: list[ops.Copy] = []
        for index, operation in steps:
            for load in (self._loads[each] for each in sorted(self._needs.get(index, ()))):
                if load not in held:
                    place = load.destination.span(load.length)
                    held = [each for each in held if not each.destination.span(each.length).overlaps(place)] + [load]
                    yield None, load
            destroys = self._program.accelerator.kernels_destroy_tables and index not in self._needs
            if isinstance(operation, ops.HostStep) or (destroys and isinstance(operation, ops.Kernel)):
                held = []
            yield index, operation
