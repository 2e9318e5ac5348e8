"""ExecuTorch `.pte` files. Each Ethos-U delegate is an NPU call."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from npu_encode import limits
from npu_encode.containers.container import CallContent, Container, CpuOperator, NpuCall, Pool
from npu_encode.containers.payload import read_payload
from npu_encode.containers.pte.blocks import UNUSED, Blocks
from npu_encode.containers.pte.external import data_beside
from npu_encode.containers.pte.program import ProgramFile
from npu_encode.containers.raw import Port, Ports, RawContainer, raw_call
from npu_encode.errors import InputError
from npu_encode.npu.addressing import accesses
from npu_encode.npu.memory import ALIGNMENT, ARENA_REGION, FAST_REGION, STATE_REGION, aligned

_WIDEST_BRICK_BYTES = 64  # the NPU may touch all of a feature map's last one


class PteModel(RawContainer):
    format = "pte"
    path: Path | None = None  # beside which its `.ptd` files lie

    def __init__(self, data: bytes) -> None:
        self.data, self.file = data, ProgramFile(data)
        if not self.file.delegates:
            raise self._nothing_delegated()
        self.delegates, self.ports = {}, {}
        for number, each in enumerate(self.file.delegates):
            call, ports = _call(f"npu_{number}" if len(self.file.delegates) > 1 else "main", each.blocks)
            self.delegates[call], self.ports[call] = each, ports
        self.calls = list(self.delegates)
        # A runner that loads every method needs the buffers of all.
        self._planned_bytes = sum(map(self.file.planned_bytes, self.file.root["plans"]))

    def _nothing_delegated(self) -> InputError:
        tables = (table for plan in self.file.root["plans"] or () for table in plan["delegates"] or ())
        backends = dict.fromkeys(self.file.flatbuffer.content(each["id"]).decode(errors="replace") for each in tables)
        kinds = dict.fromkeys(operator.kind for operator in self.cpu_operators)
        # Quantising and dequantising are around every operator that stays, and never the reason.
        operators = [kind for kind in kinds if "quantize_per_" not in kind] or list(kinds)
        cause = "this ExecuTorch program has no Ethos-U delegate"
        if backends:
            cause += f", only {', '.join(backends)}"
        if operators:
            cause += f": {', '.join(operators)} stayed on the CPU"
        if backends or not operators:
            return InputError(cause, "export it for your NPU with EthosUPartitioner")
        if not any("quantize_per_" in kind for kind in kinds):
            return InputError(cause, "quantise it with EthosUQuantizer, and export it with EthosUPartitioner")
        return InputError(cause, "change those so that EthosUPartitioner takes them; its log says why it did not")

    @cached_property
    def named_data(self) -> dict[bytes, bytes]:
        """All that the program and the `.ptd` files beside it store under a key."""
        file, entries = self.file.flatbuffer, self.file.root["named_data"] or ()
        own = {file.content(each["key"]): self.file.segment_content(file.field(each, 1, "I")) for each in entries}
        return (data_beside(self.path) if self.path else {}) | own

    @property
    def pools(self) -> list[Pool]:
        """They are named as in Arm's runner. Beside a dedicated SRAM, the first two lie in other memory."""
        is_sram = not self.has_dedicated_sram
        pools = [
            Pool("method_allocator_planned", self._planned_bytes, is_sram),
            Pool("temp_allocator", self.used_arena_bytes, is_sram),
        ]
        if self.has_dedicated_sram:
            pools.append(Pool("ethosu_fast_scratch", self.region_bytes(FAST_REGION), True))
        return pools

    @property
    def used_arena_bytes(self) -> int:
        return max(each.blocks.scratch_bytes for each in self.delegates.values())

    @property
    def reserved_sram_bytes(self) -> int:
        return 0 if self.has_dedicated_sram else self._planned_bytes

    @property
    def cpu_operators(self) -> list[CpuOperator]:
        names = [operator["first"] for plan in self.file.root["plans"] or () for operator in plan["operators"] or ()]
        return [CpuOperator(self.file.flatbuffer.content(name).decode(errors="replace"), ()) for name in names]

    def staging_growth(self, old: NpuCall, after: Container, new: NpuCall) -> int:
        """Each delegate has memory of its own. The file does not size the dedicated SRAM, so that figure stays."""
        return (
            0
            if self.has_dedicated_sram
            else new.regions[ARENA_REGION].size_bytes - old.regions[ARENA_REGION].size_bytes
        )

    def room_for(self, region: int, sram_bytes: int) -> int:
        """Only a scratch that the delegate alone records can change. One that it stores would cost flash to grow."""
        chains = [chain for plan in self.file.root["plans"] for chain in plan["chains"] or ()]
        is_planned = any(
            step["call"] and step["call"]["scratch"] for chain in chains for step in chain["instructions"] or ()
        )
        blocks = [each.blocks for each in self.delegates.values()]
        if region != ARENA_REGION or is_planned or not all("scratch_size" in e or e.stores_zeros for e in blocks):
            return 0
        room = max((sram_bytes - self.reserved_sram_bytes) // ALIGNMENT * ALIGNMENT, 1)  # 1 asks for the least
        return min(room, self.region_bytes(region)) if any(each.stores_zeros for each in blocks) else room

    def rewritten(self, contents: Mapping[NpuCall, CallContent]) -> bytes:
        blobs = []
        for call, (blocks, _, _) in self.delegates.items():
            commands, constants, sizes, offsets = contents[call]
            old = call.regions[ARENA_REGION].size_bytes
            new = self._scratch_bytes(old, sizes.get(ARENA_REGION, old))
            growth = 0 if self.has_dedicated_sram else new - old
            changed = {"cmd_data": call.payload.with_commands(commands, growth), "weight_data": constants}
            changed |= blocks.with_scratch(new)
            ports = self.ports[call].moved(offsets)
            changed |= {side: blocks.with_offsets(side, getattr(ports, side)) for side in ("inputs", "outputs")}
            blobs.append(blocks.replaced(changed))
        return self.file.with_blobs(blobs)

    def _scratch_bytes(self, old: int, needed: int) -> int:
        """Vela only ever asks the runtime for a multiple of 16."""
        if not self.room_for(ARENA_REGION, 1) or needed <= old <= aligned(needed):
            return old
        return aligned(needed)

    def surroundings(self) -> object:
        blobs = []
        for call, (blocks, _, _) in self.delegates.items():
            sides = zip(("inputs", "outputs"), self.ports[call].without_arena_offsets, strict=True)
            emptied = {side: blocks.with_offsets(side, ports) for side, ports in sides}
            emptied |= {"cmd_data": b"", "weight_data": b""}
            blobs.append(blocks.replaced(emptied | blocks.with_scratch(0)))
        return self.file.surroundings(), blobs


def _call(name: str, blocks: Blocks) -> tuple[NpuCall, Ports]:
    payload, constants = read_payload(blocks["cmd_data"]), blocks["weight_data"]
    sizes = {ARENA_REGION: blocks.scratch_bytes}
    inputs, outputs = ([port for port in blocks.ports(side) if port.offset != UNUSED] for side in ("inputs", "outputs"))
    ports = Ports(inputs, outputs)
    if "persistent_size" in blocks:
        images = [
            key.decode(errors="replace")
            for key in blocks.blocks
            if key.startswith(b"persistent_") and key != b"persistent_size"
        ]
        size = blocks.number("persistent_size")
        initial = {STATE_REGION: blocks[images[0]][:size] if images else b""}
        ports = ports._replace(variables=[Port((size,), 1, 0, STATE_REGION)], initial_state=initial)

    def reach(region: int) -> int:
        """Returns the end of all that the stream and the ports use in a region."""
        trial = raw_call(name, payload, constants, sizes | {region: limits.TENSOR_BYTES.most}, ports).stream.program()
        ends = [each.extent.end for op in trial.operations for each in accesses(op) if each.buffer.region == region]
        return max([0, *ends, *(port.end for port in (*inputs, *outputs) if port.region == region)])

    # The application provides the dedicated SRAM, and the file does not say how much the stream uses.
    commands = payload.accelerator.family.read_commands(payload.commands)
    names_it = any(key.endswith("_REGION") and value & 0x1FF == FAST_REGION for _, key, value in commands)
    if names_it and (fast_bytes := reach(FAST_REGION)):  # on Ethos-U85 the number may only name a link of a chain
        sizes[FAST_REGION] = fast_bytes
    if blocks.stores_zeros:
        sizes[ARENA_REGION] = min(aligned(reach(ARENA_REGION), _WIDEST_BRICK_BYTES), sizes[ARENA_REGION])
    return raw_call(name, payload, constants, sizes, ports), ports
