"""Executes command streams over real memory, one operation after another."""

from collections.abc import Callable, Sequence

import numpy as np

from npu_encode.codec.kernel_constants import records_of, weights_of
from npu_encode.codec.scales import ScaleRecords, unpack_records
from npu_encode.errors import BoundsError, InputError
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import buffer_of, gather, perform_copy, scatter
from npu_encode.npu.memory import TABLES, Buffer, Space, Span
from npu_encode.npu.operations import Copy, FeatureMap, Kernel, WeightedKernel, kind_name
from npu_encode.npu.program import input_maps, streams
from npu_encode.npu.stream import Stream
from npu_encode.progress import track
from npu_encode.proof.races import Hazard, find_races
from npu_encode.sim.device import HazardError, Memory, Regions, Runnable
from npu_encode.sim.kernels import Assumption, Operands, Weights, compute

Observer = Callable[[str, int, Kernel, np.ndarray], None]  # the call's name, the word, the kernel, its output


class Simulator:
    """Program order gives the hardware's result as long as there is no race, and every race is reported."""

    def __init__(self, observer: Observer | None = None) -> None:
        self.assumptions: set[Assumption] = set()
        self.on_read: Callable[[np.ndarray], None] | None = None  # it is shown each kernel's IFM
        self._observer = observer
        self._races: dict[Runnable, list[Hazard]] = {}
        # Keyed by the bytes in memory at the time, so a stale buffer still gives wrong weights.
        self._weights: dict[tuple[object, ...], Weights] = {}
        self._records: dict[tuple[object, ...], ScaleRecords] = {}

    def run(self, call: Runnable, runs: Sequence[Regions]) -> None:
        try:
            stream = call.stream.unrolled
        except BoundsError as error:
            raise HazardError(f"hazard in {error}") from None
        if call not in self._races:
            self._races[call] = list(find_races(call.stream))
        for regions in runs:
            if hazards := sorted(self._races[call] + self._execute(call.name, stream, regions)):
                raise HazardError.of(call.name, hazards)

    def _execute(self, name: str, stream: Stream, regions: Regions) -> list[Hazard]:
        machine = _Machine(stream, regions)
        hazards = []
        for word, step in zip(stream.positions, track(stream.steps, "simulating"), strict=True):
            if isinstance(step, Copy):
                source, destination = machine.memory[step.source.buffer], machine.memory[step.destination.buffer]
                # Copies round their lengths up, so moving undefined bytes is harmless until a kernel reads them.
                perform_copy(step, source.content, destination.content)
                perform_copy(step, source.written, destination.written)
            elif isinstance(step, Kernel):
                try:
                    output = compute(step, self._operands(step, machine), self.assumptions)
                except InputError as error:
                    output = np.zeros(step.ofm.shape, step.ofm.dtype)
                    hazards.append(Hazard(word, kind_name(step), str(error)))
                machine.write(step, output)
                if self._observer:
                    self._observer(name, word, step, output)
        return hazards

    def _operands(self, kernel: Kernel, machine: "_Machine") -> Operands:
        maps = [machine.feature_map(name, feature_map) for name, feature_map in input_maps(kernel).items()]
        if self.on_read:
            self.on_read(maps[0])
        contents = {name: machine.span(name, span).tobytes() for name, span in streams(kernel).items()}
        scales, weights = ([each for name, each in contents.items() if kind in name] for kind in ("scales", "weights"))
        accelerator = machine.stream.accelerator
        return Operands(
            maps[0],
            maps[1] if len(maps) > 1 else None,
            self._decoded(kernel, weights, accelerator) if isinstance(kernel, WeightedKernel) else None,
            self._unpacked(kernel.ofm.depth, scales, accelerator) if scales else None,
            machine.span("table", table) if (table := kernel.table) else None,
        )

    def _decoded(self, kernel: WeightedKernel, contents: list[bytes], accelerator: Accelerator) -> Weights:
        key = (*contents, *accelerator.family.weight_orders(kernel, accelerator))
        if key not in self._weights:
            self._weights[key] = Weights.of(weights_of(kernel, contents, accelerator))
        return self._weights[key]

    def _unpacked(self, depth: int, contents: list[bytes], accelerator: Accelerator) -> ScaleRecords:
        if (key := (depth, *contents)) not in self._records:
            self._records[key] = unpack_records(records_of(depth, contents, accelerator))
        return self._records[key]


class _Machine:
    def __init__(self, stream: Stream, regions: Regions) -> None:
        self.stream = stream
        self.memory: dict[Buffer, Memory] = {TABLES: Memory.undefined(TABLES.size_bytes)}
        for region, buffer in stream.regions.items():
            if buffer.space is Space.CONSTANT:
                content = np.frombuffer(buffer.content, np.uint8)
                self.memory[buffer] = Memory(content, np.broadcast_to(True, content.shape))
            else:
                self.memory[buffer] = regions[region]

    def span(self, operand: str, span: Span) -> np.ndarray:
        content, written = self.memory[span.buffer].part(span.offset, span.length)
        if span.buffer.space is not Space.CONSTANT and not written.all():
            if span.buffer is TABLES:
                raise InputError("its table was never loaded, or a kernel without a table has destroyed it")
            raise InputError(f"its {operand} lie in bytes of the {span.buffer.name} that nothing wrote")
        return content

    def feature_map(self, operand: str, feature_map: FeatureMap) -> np.ndarray:
        buffer = buffer_of(feature_map)
        content, written = self.memory[buffer]
        if buffer.space is not Space.CONSTANT and not gather(feature_map, written).all():
            raise InputError(f"its {operand.upper()} reads bytes of the {buffer.name} that nothing wrote")
        return gather(feature_map, content).view(feature_map.dtype)

    def write(self, kernel: Kernel, output: np.ndarray) -> None:
        content, written = self.memory[buffer_of(kernel.ofm)]
        data = np.ascontiguousarray(output).view(np.uint8)
        scatter(kernel.ofm, content, data)
        scatter(kernel.ofm, written, np.ones(data.shape, bool))
        if self.stream.accelerator.kernels_destroy_tables and not kernel.table:
            self.memory[TABLES].written[:] = False
