"""`.tflite` files, from source models to those whose `ethos-u` operators Vela made."""

import io
import struct
import zipfile
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from npu_encode import limits
from npu_encode.containers.container import CallContent, Container, CpuOperator, NpuCall, caller_region
from npu_encode.containers.flatbuffer import Flatbuffer, Vector
from npu_encode.containers.hidden_tensors import LazySpans, RegionUse, Step, overlaps
from npu_encode.containers.payload import read_payload
from npu_encode.containers.tensors import Signature, TensorInfo
from npu_encode.containers.tflite.host import Around, steps_around
from npu_encode.containers.tflite.lifetimes import Lifetimes, Site, operators_of
from npu_encode.containers.tflite.schema import (
    MODEL,
    NPU_OPERATOR,
    OWN_INPUTS,
    TENSOR_BUFFER_SLOT,
    comparable,
    indices,
    operator_kind,
    schema,
    tensor_bytes,
    tensor_info,
    text,
)
from npu_encode.errors import InputError
from npu_encode.npu import memory
from npu_encode.npu.liveness import Spans
from npu_encode.npu.memory import Buffer

PLAN = b"OfflineMemoryAllocation"
FIXED_PLAN = b"npu_encode.fixed_plan"  # marks a model whose offsets and arena size are known to other code too
_PLAN_HEADER_WORDS = 3


class TfliteModel(Container):
    format = "tflite"

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._flatbuffer = Flatbuffer(data, MODEL)
        try:
            self.model = schema.ModelT.InitFromPackedBuf(data, 0)
        except (struct.error, ValueError, TypeError, IndexError, OverflowError) as error:
            raise InputError(f"it is cut short or damaged ({error})") from None
        self._check_references()
        self._pools: dict[int, Buffer] = {}
        found = [
            Site(g, o) for g, o, operator in self.operators() if operator_kind(self.model, operator) == NPU_OPERATOR
        ]
        self.sites = {self._call(site, f"npu_{n}" if len(found) > 1 else "main"): site for n, site in enumerate(found)}
        self.calls = list(self.sites)

    def operators(self) -> Iterator[tuple[int, int, Any]]:
        return operators_of(self.model)

    @property
    def cpu_operators(self) -> list[CpuOperator]:
        return [
            CpuOperator(kind, tuple(text(self.model.subgraphs[g].tensors[t].name) for t in indices(operator.outputs)))
            for g, at, operator in self.operators()
            if (kind := operator_kind(self.model, operator)) != NPU_OPERATOR and Site(g, at) not in self.holders
        ]

    @property
    def holders(self) -> Collection[Site]:
        """The operators that compute nothing, and only keep state from TFLite Micro's planner."""
        return self._lifetimes.holders

    @property
    def inputs(self) -> list[TensorInfo]:
        main = self.model.subgraphs[0]
        return [tensor_info(main.tensors[tensor]) for tensor in indices(main.inputs)]

    @property
    def outputs(self) -> list[TensorInfo]:
        main = self.model.subgraphs[0]
        return [tensor_info(main.tensors[tensor]) for tensor in indices(main.outputs)]

    @property
    def signatures(self) -> dict[str, Signature]:
        def positions(entries: Any, tensors: list[int]) -> dict[str, int]:
            return {
                text(each.name): tensors.index(each.tensorIndex)
                for each in entries or ()
                if each.tensorIndex in tensors
            }

        main = self.model.subgraphs[0]
        return {
            text(each.signatureKey): Signature(
                positions(each.inputs, indices(main.inputs)), positions(each.outputs, indices(main.outputs))
            )
            for each in self.model.signatureDefs or ()
            if each.subgraphIndex == 0
        }

    @cached_property
    def arena_bytes(self) -> int:
        """TFLite Micro reserves every planned tensor in its one arena, even a fast scratch that lives elsewhere."""
        return memory.aligned(self._plan_end(set()))

    @cached_property
    def used_arena_bytes(self) -> int:
        return self._plan_end({(site.subgraph, self._own_tensors(site)[3]) for site in self.sites.values()})

    def _plan_end(self, left_out: set[tuple[int, int]]) -> int:
        ends = [
            offset + tensor_bytes(self.model.subgraphs[g].tensors[t])
            for g, plan in enumerate(self.arena_plan)
            for t, offset in enumerate(plan)
            if offset >= 0 and (g, t) not in left_out
        ]
        return max([self.region_bytes(memory.ARENA_REGION), *ends])

    def buffer_content(self, index: int) -> bytes:
        buffer = self.model.buffers[index]
        if getattr(buffer, "offset", 0) > 1:
            return self.data[buffer.offset : buffer.offset + buffer.size]
        return b"" if buffer.data is None else bytes(buffer.data)

    @property
    def appended_archive(self) -> bytes:
        """The zip file of labels and the like that TFLite's metadata tools put behind the flatbuffer."""
        try:
            with zipfile.ZipFile(io.BytesIO(self.data)) as archive:
                return self.data[min(each.header_offset for each in archive.infolist()) :]
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            return b""

    def check_limits(self) -> None:
        super().check_limits()
        sizes = [tensor_bytes(tensor) for subgraph in self.model.subgraphs for tensor in subgraph.tensors or ()]
        limits.TENSOR_BYTES.check(max(sizes, default=0))

    def _check_references(self) -> None:
        model = self.model
        if not model.subgraphs or not model.buffers:
            raise InputError("it is damaged: it has no subgraph or no buffers")
        for subgraph in model.subgraphs:
            tensors, operators = subgraph.tensors or [], subgraph.operators or []
            used = (
                indices(subgraph.inputs)
                + indices(subgraph.outputs)
                + [t for op in operators for t in indices(op.outputs)]
            )
            used += [tensor for operator in operators for tensor in indices(operator.inputs) if tensor != -1]
            if (
                any(not 0 <= tensor < len(tensors) for tensor in used)
                or any(
                    tensor.buffer >= len(model.buffers) or min(indices(tensor.shape), default=0) < 0
                    for tensor in tensors
                )
                or any(operator.opcodeIndex >= len(model.operatorCodes or ()) for operator in operators)
                or any(entry.buffer >= len(model.buffers) for entry in model.metadata or ())
            ):
                raise InputError("it is damaged: it refers to a tensor, buffer or operator that it does not have")

    @property
    def _plan_buffers(self) -> list[int]:
        return [entry.buffer for entry in self.model.metadata or () if entry.name == PLAN]

    @cached_property
    def arena_plan(self) -> list[list[int]]:
        """For each subgraph, each tensor's offset in the arena, or -1."""
        counts = [len(subgraph.tensors or ()) for subgraph in self.model.subgraphs]
        plans = list(map(self.buffer_content, self._plan_buffers))
        if not plans:
            return [[-1] * count for count in counts]
        if len(plans[0]) < 4 * (_PLAN_HEADER_WORDS + sum(counts)):
            raise InputError("it is damaged: its arena plan has fewer entries than it has tensors")
        offsets = iter(np.frombuffer(plans[0], "<i4", sum(counts), 4 * _PLAN_HEADER_WORDS).tolist())
        return [[next(offsets) for _ in range(count)] for count in counts]

    @cached_property
    def _lifetimes(self) -> Lifetimes:
        return Lifetimes(self.model, self.arena_plan)

    def _own_tensors(self, site: Site) -> list[int]:
        own = indices(self.model.subgraphs[site.subgraph].operators[site.operator].inputs)[:OWN_INPUTS]
        if len(own) < OWN_INPUTS or min(own) < 0:
            raise InputError(
                "an ethos-u operator lacks its commands, constants or scratch", "compile it with Vela 3 or later"
            )
        return own

    def _call(self, site: Site, name: str) -> NpuCall:
        subgraph = self.model.subgraphs[site.subgraph]
        operator, own = subgraph.operators[site.operator], self._own_tensors(site)
        commands, constants, arena, fast = (subgraph.tensors[tensor] for tensor in own)
        payload = read_payload(self.buffer_content(commands.buffer))
        if constants.buffer not in self._pools:
            content = self.buffer_content(constants.buffer)
            self._pools[constants.buffer] = memory.encoded_constant("constants", content, memory.CONSTANT_REGION)
        needed = self._lifetimes.needed_later(site)
        if payload.separate_io:
            needed = {tensor for tensor in needed if subgraph.tensors[tensor].isVariable}
        listed = self._lifetimes.spans(site.subgraph, needed, self._arena_start(site))
        if listed is not None and not payload.separate_io:
            for other, tensors in self._lifetimes.needed_elsewhere(site.subgraph).items():
                listed += self._lifetimes.spans(other, tensors, self._arena_start(site)) or ()
        live_out = None if listed is None else LazySpans(lambda: listed + self._unlisted_spans(site))
        regions = {
            memory.CONSTANT_REGION: self._pools[constants.buffer],
            memory.ARENA_REGION: caller_region(memory.ARENA_REGION, tensor_bytes(arena), live_out),
        }
        if own[3] != own[2]:
            hidden = LazySpans(lambda: self._hidden_spans(site, memory.FAST_REGION))
            regions[memory.FAST_REGION] = caller_region(memory.FAST_REGION, tensor_bytes(fast), hidden)
        if payload.separate_io:
            io = indices(operator.inputs)[OWN_INPUTS:], indices(operator.outputs)
            for region, operands in zip((memory.INPUT_REGION, memory.OUTPUT_REGION), io, strict=True):
                spans = self._lifetimes.spans(site.subgraph, set(operands), 0) or []
                regions[region] = caller_region(region, max((end for _, end in spans), default=0), spans)
        return NpuCall(name, payload, regions)

    def _arena_start(self, site: Site) -> int:
        return self.arena_plan[site.subgraph][self._own_tensors(site)[2]]

    @cached_property
    def _uses(self) -> dict[int, RegionUse]:
        return {region: RegionUse(self.calls, region) for region in (memory.ARENA_REGION, memory.FAST_REGION)}

    def _steps(self, number: int, start: int) -> list[Step]:
        """Lists a subgraph's calls, and between them the bytes that the CPU writes, counted from the byte `start`."""
        graph, calls = self.model.subgraphs[number], {site: call for call, site in self.sites.items()}

        def spans(tensors: Any) -> Spans:
            # With regions of their own, the CPU's tensors do not reach the NPU through the arena.
            is_apart = any(call.payload.separate_io for call in self.calls)
            return [] if is_apart else self._lifetimes.spans(number, set(indices(tensors)), start) or []

        operators = [(at, op) for at, op in enumerate(graph.operators or ()) if Site(number, at) not in self.holders]
        return [spans(graph.inputs), *(calls.get(Site(number, at)) or spans(op.outputs) for at, op in operators)]

    @cached_property
    def _hidden(self) -> dict[int, dict[NpuCall, Spans]]:
        """By region."""
        found: dict[int, dict[NpuCall, Spans]] = {memory.ARENA_REGION: {}, memory.FAST_REGION: {}}
        for number, start in {site.subgraph: self._arena_start(site) for site in self.sites.values()}.items():
            steps = self._steps(number, start)
            only_calls = [step for step in steps if isinstance(step, NpuCall)]
            for region, own in ((memory.ARENA_REGION, steps), (memory.FAST_REGION, only_calls)):
                found[region] |= self._uses[region].read_later(own)
        return found

    @cached_property
    def carried_spans(self) -> Spans:
        """The bytes of the arena that a subgraph's streams read from an earlier run of it."""
        last_calls = {site.subgraph: (call, self._arena_start(site)) for call, site in self.sites.items()}
        carried = self._hidden[memory.ARENA_REGION]
        return [(base + start, base + end) for call, base in last_calls.values() for start, end in carried[call]]

    @cached_property
    def is_straight_line(self) -> bool:
        """Whether the main subgraph alone uses the arena, which its NPU operators see from its start."""
        own = {(site.subgraph, *self._own_tensors(site)[2:], self._arena_start(site)) for site in self.sites.values()}
        is_one_arena = [(each[0], each[-1]) for each in own] == [(0, 0)]
        has_other_plans = any(offset >= 0 for plan in self.arena_plan[1:] for offset in plan)
        return is_one_arena and not has_other_plans and not any(call.payload.separate_io for call in self.calls)

    @property
    def has_fixed_plan(self) -> bool:
        return any(entry.name == FIXED_PLAN for entry in self.model.metadata or ())

    @property
    def groups(self) -> list[list[NpuCall]]:
        if not self.has_fixed_plan:
            return [self.calls]
        return [[call for call in self.calls if call.constants is pool] for pool in self._pools.values()]

    def sram_growth(self, contents: Mapping[NpuCall, CallContent]) -> int:
        return 0 if self.has_fixed_plan else super().sram_growth(contents)

    def host_steps(self, call: NpuCall) -> Around | None:
        return self._host_steps.get(self.sites[call].operator)

    @cached_property
    def _host_steps(self) -> dict[int, Around]:
        if not self.is_straight_line or len(self.groups) > 1:
            return {}
        graph, plan, last = self.model.subgraphs[0], self.arena_plan[0], self.calls[-1]
        state = self._lifetimes.spans(0, {t for t, each in enumerate(graph.tensors) if each.isVariable}, 0) or []
        is_listed = all(
            sum(max(min(end, b) - max(start, a), 0) for a, b in set(state)) >= end - start
            for start, end in self.carried_spans
        )
        if not is_listed or self._hidden[memory.FAST_REGION].get(last):
            return {}  # it carries bytes to the next inference that the file does not list
        whole = [indices(graph.inputs)[number] for number in sorted(self.whole_inputs)]
        holders = [graph.operators[site.operator] for site in self.holders]
        held = {tensor for each in holders for tensor in indices(each.inputs) + indices(each.outputs)}
        fixed = range(len(plan)) if self.has_fixed_plan else held
        return steps_around(self.model, plan, [site.operator for site in self.sites.values()], whole, fixed)

    @cached_property
    def whole_inputs(self) -> set[int]:
        starts, inputs = {start for start, _ in self._whole_input_spans}, indices(self.model.subgraphs[0].inputs)
        return {number for number, tensor in enumerate(inputs) if self.arena_plan[0][tensor] in starts}

    def _unlisted_spans(self, site: Site) -> Spans:
        base = self._arena_start(site)
        inputs = [(max(start - base, 0), end - base) for start, end in self._whole_input_spans if end > base]
        return inputs + self._hidden_spans(site, memory.ARENA_REGION)

    @cached_property
    def _whole_input_spans(self) -> Spans:
        """The model's inputs that nothing overwrites, from the start of the arena."""
        inputs, *steps = (step for number in range(len(self.model.subgraphs)) for step in self._steps(number, 0))
        assert isinstance(inputs, list)
        written = [span for step in steps if isinstance(step, list) for span in step]
        for call, site in self.sites.items():
            base = max(self._arena_start(site), 0)
            written += [(base + start, base + end) for start, end in self._uses[memory.ARENA_REGION].written_by(call)]
        return [span for span in inputs if not overlaps([span], written)]

    def unlisted_after(self, call: NpuCall, region: int) -> Spans:
        """Returns the bytes of a region that a later call of the same subgraph reads from what this one leaves."""
        return self._hidden[region].get(call, [])

    def _hidden_spans(self, site: Site, region: int) -> Spans:
        """Finds the unlisted bytes that must survive a call, also in subgraphs that may be waiting for this one."""
        return [
            span
            for call, other in self.sites.items()
            if other == site or other.subgraph != site.subgraph
            for span in self._hidden[region].get(call, ())
        ]

    def rewritten(self, contents: Mapping[NpuCall, CallContent]) -> bytes:
        """Also makes all subgraphs share one pool of constants, where Vela gives each its own."""
        vectors: dict[Vector, bytes] = {}
        patches: dict[int, bytes] = {}
        home = next(iter(index for index, pool in self._pools.items() if pool.size_bytes), None)
        home = None if self.has_fixed_plan else home

        root = self._flatbuffer.root

        def resize(subgraph: int, tensor: int, size: int) -> None:
            table = root["subgraphs"][subgraph]["tensors"][tensor]
            for shape in (table["shape"], table["shape_signature"]):
                if shape and shape.length:
                    patches[shape.start] = np.array([1] * (shape.length - 1) + [size], "<i4").tobytes()

        def store(subgraph: int, tensor: int, content: bytes, index: int | None) -> None:
            old_index = self.model.subgraphs[subgraph].tensors[tensor].buffer
            index = old_index if index is None else index
            buffers = root["buffers"]
            if buffers[old_index]["data"] is None:
                raise InputError("its NPU data lies outside the flatbuffer, as in a model of over 2 GiB", "split it")
            if index != old_index:
                vectors[buffers[old_index]["data"]] = b""
                table = root["subgraphs"][subgraph]["tensors"][tensor]
                patches[table.positions[TENSOR_BUFFER_SLOT]] = struct.pack("<I", index)
            vectors[buffers[index]["data"]] = content
            resize(subgraph, tensor, len(content))

        growth = self.sram_growth(contents)
        for call, site in self.sites.items():
            commands, constants, arena, fast = self._own_tensors(site)
            store(site.subgraph, commands, call.payload.with_commands(contents[call].commands, growth), None)
            if call.constants.size_bytes:
                # TFLite Micro would take a tensor that lost all its data for one that it has to allocate.
                store(site.subgraph, constants, contents[call].constants or bytes(memory.ALIGNMENT), home)
            # Without a dedicated SRAM the two tensors are one memory, and have one size.
            fast_region = memory.FAST_REGION if self.has_dedicated_sram else memory.ARENA_REGION
            for tensor, region in ((arena, memory.ARENA_REGION), (fast, fast_region)):
                if (size := self._new_scratch_bytes(site.subgraph, region, contents)) is not None:
                    resize(site.subgraph, tensor, size)
            for tensor, offset in contents[call].tensor_offsets.items():
                if offset != self.arena_plan[0][tensor]:
                    plan = root["buffers"][self._plan_buffers[0]]["data"]
                    patches[plan.start + 4 * (_PLAN_HEADER_WORDS + tensor)] = struct.pack("<i", offset)
        return self._flatbuffer.edited(vectors, patches, memory.ALIGNMENT)

    def _new_scratch_bytes(self, subgraph: int, region: int, contents: Mapping[NpuCall, CallContent]) -> int | None:
        """Each subgraph has a scratch tensor of its own. Returns None if that keeps its size."""
        calls = [call for call, site in self.sites.items() if site.subgraph == subgraph and region in call.regions]
        old = max((call.regions[region].size_bytes for call in calls), default=0)
        new = max((contents[call].region_bytes.get(region, old) for call in calls), default=0)
        is_resized = new != old and not self.has_fixed_plan if region == self.sram_region else new > old
        return new if is_resized else None

    def can_hold(self, region: int, size_bytes: int) -> bool:
        return (region == memory.ARENA_REGION and not self.has_fixed_plan) or super().can_hold(region, size_bytes)

    def room_for(self, region: int, sram_bytes: int) -> int:
        if self.has_fixed_plan:
            return 0
        starts = map(self._arena_start, self.sites.values())
        return sram_bytes - (max(0, *starts) if region == memory.ARENA_REGION else 0)

    def named_spans(self, call: NpuCall) -> list[tuple[str, int, int]]:
        site = self.sites[call]
        graph = self.model.subgraphs[site.subgraph]
        operator = graph.operators[site.operator]
        present = self._lifetimes.needed_later(site) - set(indices(operator.outputs)) | set(
            indices(operator.inputs)[OWN_INPUTS:]
        )
        return [
            (text(graph.tensors[tensor].name), *span)
            for tensor in sorted(present)
            for span in self._lifetimes.spans(site.subgraph, {tensor}, self._arena_start(site)) or ()
        ]

    def surroundings(self) -> object:
        model = schema.ModelT.InitFromPackedBuf(self.data, 0)
        contents = [self.buffer_content(index) for index in range(len(model.buffers))]
        own = {(site.subgraph, tensor) for site in self.sites.values() for tensor in self._own_tensors(site)[:2]}
        tensors = {
            (g, t): tensor for g, graph in enumerate(model.subgraphs) for t, tensor in enumerate(graph.tensors or ())
        }
        others = {tensor.buffer for key, tensor in tensors.items() if key not in own}
        others |= {entry.buffer for entry in model.metadata or ()}
        if (
            self.is_straight_line and not self.has_fixed_plan
        ):  # the proof follows each tensor to its place, which must keep its alignment
            plan = np.frombuffer(contents[self._plan_buffers[0]], np.uint8).copy()
            offsets = plan[4 * _PLAN_HEADER_WORDS :][: 4 * len(self.arena_plan[0])].view("<i4")
            offsets[(offsets >= 0) & [not each.isVariable for each in model.subgraphs[0].tensors]] %= memory.ALIGNMENT
            contents[self._plan_buffers[0]] = plan.tobytes()
        for site in self.sites.values():
            for scratch in self._own_tensors(site)[2:]:  # the caller checks their sizes against its budget
                tensors[site.subgraph, scratch].shape = tensors[site.subgraph, scratch].shapeSignature = None
        for tensor in (tensors[key] for key in own):
            size = len(self.buffer_content(tensor.buffer))
            tensor.shape, tensor.shapeSignature = size == 0 or tensor_bytes(tensor) == size, None
            if tensor.buffer not in others:
                contents[tensor.buffer] = b""
            tensor.buffer = None
        vectors = [buffer["data"] for buffer in self._flatbuffer.root["buffers"]]
        model.buffers = [
            (content, vector and vector.start % memory.ALIGNMENT)
            for content, vector in zip(contents, vectors, strict=True)
        ]
        return comparable(model)
