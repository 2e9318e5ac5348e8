"""Executes command streams over real memory, one operation after another."""

from collections.abc import Callable, Sequence

import numpy as np

from npu_encode.codec.decoder import decode_weights
from npu_encode.codec.order import WeightOrder, core_orders, from_stream_order, weight_shape
from npu_encode.codec.scales import RECORD_BYTES, ScaleRecords, core_record_bytes, unpack_records
from npu_encode.errors import InputError
from npu_encode.npu.addressing import buffer_of, gather, perform_copy, scatter
from npu_encode.npu.memory import TABLES, Buffer, Space, Span
from npu_encode.npu.operations import Copy, FeatureMap, Kernel, WeightedKernel, kind_name
from npu_encode.npu.program import SCALE_OPERANDS, WEIGHT_OPERANDS, input_maps, streams
from npu_encode.npu.stream import Stream
from npu_encode.npu.u55.checks import BoundsError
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
        self._weights: dict[tuple[tuple[bytes, WeightOrder], ...], Weights] = {}
        self._records: dict[tuple[bytes, ...], ScaleRecords] = {}

    def run(self, call: Runnable, runs: Sequence[Regions]) -> None:
        try:
            stream = call.stream
        except BoundsError as error:
            raise HazardError(f"hazard in {error}") from None
        if call not in self._races:
            self._races[call] = list(find_races(stream))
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
        return Operands(
            maps[0],
            maps[1] if len(maps) > 1 else None,
            self._decoded(kernel, contents, machine.stream) if isinstance(kernel, WeightedKernel) else None,
            self._unpacked(kernel, contents, machine.stream) if contents else None,
            machine.span("table", table) if (table := kernel.table) else None,
        )

    def _decoded(self, kernel: WeightedKernel, contents: dict[str, bytes], stream: Stream) -> Weights:
        orders = core_orders(kernel, stream.accelerator)
        key = tuple((contents.get(name, b""), order) for name, order in zip(WEIGHT_OPERANDS, orders, strict=False))
        if key not in self._weights:
            ohwi = np.empty(weight_shape(kernel), np.int16)
            for core, (content, order) in enumerate(key):
                ohwi[core :: len(key)] = from_stream_order(decode_weights(content, order.stream_length), order)
            self._weights[key] = Weights.of(ohwi)
        return self._weights[key]

    def _unpacked(self, kernel: Kernel, contents: dict[str, bytes], stream: Stream) -> ScaleRecords:
        needs = core_record_bytes(kernel.ofm.depth, stream.accelerator.cores)
        key = tuple(contents.get(name, b"")[:need] for name, need in zip(SCALE_OPERANDS, needs, strict=False))
        if list(map(len, key)) != needs:
            raise InputError(f"its scale streams are too short for {kernel.ofm.depth} channels")
        if key not in self._records:
            records = np.empty((kernel.ofm.depth, RECORD_BYTES), np.uint8)
            for core, content in enumerate(key):
                records[core :: len(key)] = np.frombuffer(content, np.uint8).reshape(-1, RECORD_BYTES)
            self._records[key] = unpack_records(records)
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
