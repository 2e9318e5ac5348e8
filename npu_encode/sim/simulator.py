"""Executes command streams over real memory, one operation after another."""

from collections.abc import Callable, Sequence

import numpy as np

from npu_encode.codec.kernel_constants import records_of, weights_of
from npu_encode.codec.scales import ScaleRecords, unpack_records
from npu_encode.errors import BoundsError, InputError
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.addressing import accesses, buffer_of, gather, perform_copy, scatter
from npu_encode.npu.chains import as_stored, goes_on, members, output_map, own_inputs
from npu_encode.npu.memory import TABLES, Buffer, Space, Span
from npu_encode.npu.operations import NO_LINK, Copy, FeatureMap, IndexedCopy, Kernel, WeightedKernel, kind_name
from npu_encode.npu.program import streams
from npu_encode.npu.stream import Stream
from npu_encode.progress import track
from npu_encode.proof.races import Hazard, find_races
from npu_encode.sim.device import HazardError, Memory, Regions, Runnable
from npu_encode.sim.kernels import compute
from npu_encode.sim.operands import Assumption, Operands, Tap, Weights
from npu_encode.sim.unconfirmed import refuse_unconfirmed

Observer = Callable[[str, int, Kernel, np.ndarray], None]  # the call's name, the word, the kernel, its output


class Simulator:
    """Program order gives the hardware's result as long as there is no race, and every race is reported."""

    def __init__(self, observer: Observer | None = None) -> None:
        self.assumptions: set[Assumption] = set()
        self.tap: Tap | None = None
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
            refuse_unconfirmed(call.name, stream)
            self._races[call] = list(find_races(call.stream))
        for regions in runs:
            if hazards := sorted(self._races[call] + self._execute(call.name, stream, regions)):
                raise HazardError.of(call.name, hazards)

    def _execute(self, name: str, stream: Stream, regions: Regions) -> list[Hazard]:
        machine = _Machine(stream, regions)
        hazards = []
        for word, step in zip(stream.positions, track(stream.steps, "simulating"), strict=True):
            if isinstance(step, IndexedCopy):
                try:
                    machine.indexed_copy(step, self.assumptions)
                except InputError as error:
                    hazards.append(Hazard(word, kind_name(step), str(error)))
            elif isinstance(step, Copy):
                source, destination = machine.memory[step.source.buffer], machine.memory[step.destination.buffer]
                # Copies round their lengths up, so moving undefined bytes is harmless until a kernel reads them.
                perform_copy(step, source.content, destination.content)
                perform_copy(step, source.written, destination.written)
            elif isinstance(step, Kernel):
                for member in members(step):
                    if fault := stream.accelerator.family.fault_of(member):
                        hazards.append(Hazard(word, kind_name(member), fault))
                    try:
                        output = compute(member, self._operands(member, machine), self.assumptions)
                    except InputError as error:
                        output = np.zeros(member.ofm.shape, member.ofm.dtype)
                        hazards.append(Hazard(word, kind_name(member), str(error)))
                    machine.write(member, output)
                    if self._observer:
                        self._observer(name, word, member, output)
        return hazards

    def _operands(self, kernel: Kernel, machine: "_Machine") -> Operands:
        maps = [machine.operand(kernel, name) for name in own_inputs(kernel)]
        contents = {name: machine.span(name, span).tobytes() for name, span in streams(kernel).items()}
        scales, weights = ([each for name, each in contents.items() if kind in name] for kind in ("scales", "weights"))
        accelerator = machine.stream.accelerator
        return Operands(
            maps[0],
            maps[1] if len(maps) > 1 else None,
            self._decoded(kernel, weights, accelerator) if isinstance(kernel, WeightedKernel) else None,
            self._unpacked(kernel, scales, accelerator) if scales else None,
            machine.span("table", table) if (table := kernel.table) else None,
            machine.sums,
            self.tap,
        )

    def _decoded(self, kernel: WeightedKernel, contents: list[bytes], accelerator: Accelerator) -> Weights:
        key = (*contents, *accelerator.family.weight_orders(kernel, accelerator))
        if key not in self._weights:
            self._weights[key] = Weights.of(weights_of(kernel, contents, accelerator))
        return self._weights[key]

    def _unpacked(self, kernel: Kernel, contents: list[bytes], accelerator: Accelerator) -> ScaleRecords:
        depth, layout = kernel.ofm.depth, accelerator.family.record_layout(kernel, accelerator)
        if (key := (depth, layout, *contents)) not in self._records:
            self._records[key] = unpack_records(records_of(depth, contents, accelerator), layout)
        return self._records[key]


class _Machine:
    def __init__(self, stream: Stream, regions: Regions) -> None:
        self.stream, self.sums = stream, [np.zeros(0, np.int64)]
        self._links: dict[int, np.ndarray] = {}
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

    def operand(self, kernel: Kernel, operand: str) -> np.ndarray:
        feature_map: FeatureMap = getattr(kernel, operand)
        if (link := getattr(kernel.routing, f"{operand}_link")) != NO_LINK:
            return self._links[link].reshape(feature_map.shape).astype(feature_map.dtype)
        if not feature_map.tiles[0]:
            return np.full((1, 1, 1), getattr(kernel, "ifm_scalar" if operand == "ifm" else "scalar"))
        buffer = buffer_of(feature_map)
        content, written = self.memory[buffer]
        if buffer.space is not Space.CONSTANT and not gather(feature_map, written).all():
            raise InputError(f"its {operand.upper()} reads bytes of the {buffer.name} that nothing wrote")
        return gather(feature_map, content).view(feature_map.dtype)

    def indexed_copy(self, copy: IndexedCopy, assumed: set[Assumption]) -> None:
        source, listed, *_, destination = accesses(copy)
        if not listed.view(np.ascontiguousarray(self.memory[listed.buffer].written)).all():
            raise InputError(f"its indices lie in bytes of the {listed.buffer.name} that nothing wrote")
        given = listed.view(self.memory[listed.buffer].content).copy().view("<i4")[..., 0]
        assumed.update([Assumption.INDEX] * bool(given.min() < 0 or given.max() > copy.most_index))
        chosen = np.arange(len(given))[:, None], given.clip(0, copy.most_index)
        for read, written in zip(self.memory[source.buffer], self.memory[destination.buffer], strict=True):
            rows = source.view(np.ascontiguousarray(read))
            destination.view(written)[chosen if copy.is_scatter else ...] = rows if copy.is_scatter else rows[chosen]

    def write(self, kernel: Kernel, output: np.ndarray) -> None:
        if goes_on(kernel) or (kernel.engine and not kernel.engine.has_output):
            self._links[kernel.routing.ofm_link] = output
            return
        ofm = output_map(kernel)
        content, written = self.memory[buffer_of(ofm)]
        data = np.ascontiguousarray(as_stored(kernel, output) if kernel.engine else output).view(np.uint8)
        scatter(ofm, content, data)
        scatter(ofm, written, np.ones(data.shape, bool))
        if self.stream.accelerator.kernels_destroy_tables and not kernel.table:
            self.memory[TABLES].written[:] = False
