"""What Vela's raw output describes: command streams whose inputs and outputs lie at offsets in their regions."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from npu_encode import limits
from npu_encode.containers.container import Container, NpuCall, caller_region
from npu_encode.containers.hidden_tensors import LazySpans, RegionUse
from npu_encode.containers.payload import Payload
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError
from npu_encode.npu.addressing import accesses
from npu_encode.npu.liveness import Spans
from npu_encode.npu.memory import ARENA_REGION, CONSTANT_REGION, REGION_NAMES, encoded_constant
from npu_encode.npu.operations import HostStep, HostTensor, Kernel, Role
from npu_encode.npu.program import input_maps


class Port(NamedTuple):
    shape: tuple[int, ...]
    element_bytes: int
    offset: int
    region: int

    @property
    def end(self) -> int:
        return self.offset + TensorInfo("", self.shape, np.dtype("u1")).size_bytes * self.element_bytes


class Ports(NamedTuple):
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    variables: Sequence[Port] = ()
    initial_state: Mapping[int, bytes] = {}  # by region
    inputs_may_be_state: bool = False  # Vela's old core lists an LSTM's state as inputs, which the stream updates

    def moved(self, offsets: Mapping[int, int]) -> "Ports":
        """The `offsets` are by number, which counts the inputs and then the outputs."""
        ports = [p._replace(offset=offsets.get(n, p.offset)) for n, p in enumerate((*self.inputs, *self.outputs))]
        return self._replace(inputs=ports[: len(self.inputs)], outputs=ports[len(self.inputs) :])

    @property
    def without_arena_offsets(self) -> list[Sequence[Port]]:
        return [[p._replace(offset=0) if p.region == ARENA_REGION else p for p in side] for side in self[:2]]


def raw_call(name: str, payload: Payload, constants: bytes, sizes: Mapping[int, int], ports: Ports) -> NpuCall:
    """Describes one command stream and its memory. A region that is not in `sizes` is as large as its ports."""
    all_sizes = dict(sizes)
    for port in (*ports.inputs, *ports.outputs, *ports.variables):
        is_valid = port.element_bytes in (1, 2, 4, 8) and min(*port.shape, port.offset, 0) == 0 and len(port.shape) <= 8
        if not is_valid or not 0 < port.region < len(REGION_NAMES) or port.end > sizes.get(port.region, port.end):
            raise InputError("it is damaged: an input, output or variable has no valid place")
        all_sizes[port.region] = max(all_sizes.get(port.region, 0), port.end)

    def outliving(region: int) -> Spans:
        inputs, outputs, variables = ([(p.offset, p.end) for p in side if p.region == region] for side in ports[:3])
        use = RegionUse([call], region)
        kept_inputs = inputs if ports.inputs_may_be_state else use.left_whole(inputs)
        return outputs + variables + kept_inputs + use.read_later([inputs, call])[call]

    regions = {CONSTANT_REGION: encoded_constant("constants", constants, CONSTANT_REGION)}
    for region, size in sorted(all_sizes.items()):
        regions[region] = caller_region(region, size, LazySpans(partial(outliving, region)))
    call = NpuCall(name, payload, regions)
    return call


def _steps_around(call: NpuCall, ports: Ports) -> tuple[tuple[HostStep, ...], tuple[HostStep, ...]] | None:
    """The runtime finds each port by its offset in the file, so ports can move unless the arena holds state."""
    listed = [*ports.inputs, *ports.outputs]
    if ports.inputs_may_be_state or ports.variables or not all(map(_takes_arena, listed)):
        return None
    spans = [(port.offset, port.end) for port in ports.inputs]
    uses = {region: RegionUse([call], region) for region in call.regions if region != CONSTANT_REGION}
    if any(use.read_later([spans if region == ARENA_REGION else [], call])[call] for region, use in uses.items()):
        return None
    tensors = [HostTensor(number, port.offset, port.end - port.offset) for number, port in enumerate(listed)]
    inputs, outputs = tuple(tensors[: len(spans)]), tuple(tensors[len(spans) :])
    whole = uses[ARENA_REGION].left_whole(spans)
    kept = tuple(each._replace(role=Role.KEPT) for each, span in zip(inputs, spans, strict=True) if span in whole)
    return (HostStep(writes=inputs), HostStep(reads=inputs)), (HostStep(reads=outputs + kept),)


def _takes_arena(port: Port) -> bool:
    return port.region == ARENA_REGION and port.end > port.offset


def port_info(call: NpuCall, port: Port, name: str, is_output: bool = False, any_size: bool = False) -> TensorInfo:
    """Works out a port's type and zero point from a kernel that uses it, since the file gives only its size."""
    limits.TENSOR_BYTES.check(port.end)
    shape = port.shape
    while len(shape) > 4 and shape[0] == 1:
        shape = shape[1:]
    for kernel in call.stream.unrolled.steps[:: -1 if is_output else 1]:
        for fm in () if not isinstance(kernel, Kernel) else [kernel.ofm] if is_output else input_maps(kernel).values():
            tile = fm.tiles[0]
            is_inside = tile and tile.buffer.region == port.region and port.offset <= tile.offset < port.end
            if is_inside and (any_size or fm.element_bytes == port.element_bytes):
                return TensorInfo(name, shape, np.dtype(fm.dtype), 0.0, fm.zero_point)
    return TensorInfo(name, shape, np.dtype(f"i{port.element_bytes}"))


class RawContainer(Container):
    """With several calls, the model's inputs and outputs are those of all of them."""

    ports: dict[NpuCall, Ports]

    @property
    def groups(self) -> list[list[NpuCall]]:
        return [[call] for call in self.calls]

    @cached_property
    def _infos(self) -> list[list[TensorInfo]]:
        return self.infos_of(self.calls)

    def infos_of(self, calls: Sequence[NpuCall]) -> list[list[TensorInfo]]:
        """Returns the inputs and the outputs of some calls."""
        inputs = [(call, port) for call in calls for port in self.ports[call].inputs]
        sides = inputs, [(call, port) for call in calls for port in self.ports[call].outputs]
        return [
            [
                port_info(call, port, f"{role}_{n}", role == "output")._replace(zero_point=0)
                for n, (call, port) in enumerate(side)
            ]
            for role, side in zip(("input", "output"), sides, strict=True)
        ]

    @property
    def inputs(self) -> list[TensorInfo]:
        return self._infos[0]

    @property
    def outputs(self) -> list[TensorInfo]:
        return self._infos[1]

    def host_steps(self, call: NpuCall) -> tuple[tuple[HostStep, ...], tuple[HostStep, ...]] | None:
        return self._host_steps[call]

    @cached_property
    def _host_steps(self) -> dict[NpuCall, tuple[tuple[HostStep, ...], tuple[HostStep, ...]] | None]:
        return {call: _steps_around(call, self.ports[call]) for call in self.calls}

    @property
    def whole_inputs(self) -> set[int]:
        ports = [(call, port) for call in self.calls for port in self.ports[call].inputs]
        return {n for n, (call, p) in enumerate(ports) if RegionUse([call], p.region).left_whole([(p.offset, p.end)])}

    @property
    def updated_inputs(self) -> set[int]:
        """The positions of the inputs that look like state, in a file that lists its state among its inputs."""
        ports = [(call, port) for call in self.calls for port in self.ports[call].inputs]
        return {number for number, (call, port) in enumerate(ports) if self._is_updated(call, port)}

    def _is_updated(self, call: NpuCall, port: Port) -> bool:
        """Whether kernels write the whole input anew in its own type, and none uses its bytes for a larger tensor."""
        if not self.ports[call].inputs_may_be_state or port in self.ports[call].outputs:
            return False
        info, written = port_info(call, port, ""), np.zeros(call.regions[port.region].size_bytes, bool)
        for kernel in (step for step in call.stream.steps if isinstance(step, Kernel)):
            for access in (each for each in accesses(kernel) if each.writes and each.buffer.region == port.region):
                is_inside = port.offset <= access.extent.offset and access.extent.end <= port.end
                is_alike = (kernel.ofm.dtype, kernel.ofm.zero_point) == (info.dtype.name, info.zero_point)
                access.view(written)[...] = is_inside and is_alike
        return bool(written[port.offset : port.end].all())

    def named_spans(self, call: NpuCall) -> list[tuple[str, int, int]]:
        ports = enumerate(self.ports[call].inputs)
        return [(f"input_{number}", port.offset, port.end) for number, port in ports if port.region == ARENA_REGION]
