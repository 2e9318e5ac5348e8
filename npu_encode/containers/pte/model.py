"""ExecuTorch `.pte` files. Each Ethos-U delegate is an NPU call."""

import struct
from collections.abc import Mapping

from npu_encode import limits
from npu_encode.containers.container import CallContent, CpuOperator, NpuCall
from npu_encode.containers.payload import read_payload
from npu_encode.containers.pte.blocks import UNUSED, Blocks
from npu_encode.containers.pte.program import ProgramFile
from npu_encode.containers.raw import Port, Ports, RawContainer, raw_call
from npu_encode.errors import InputError
from npu_encode.npu.addressing import accesses
from npu_encode.npu.memory import ARENA_REGION, FAST_REGION, STATE_REGION


class PteModel(RawContainer):
    format = "pte"

    def __init__(self, data: bytes) -> None:
        self.data, self.file = data, ProgramFile(data)
        if not self.file.delegates:
            raise InputError("this ExecuTorch program has no Ethos-U delegate", "export it with EthosUPartitioner")
        self.delegates, self.ports = {}, {}
        for number, each in enumerate(self.file.delegates):
            call, ports = _call(f"npu_{number}" if len(self.file.delegates) > 1 else "main", each.blocks)
            self.delegates[call], self.ports[call] = each, ports
        self.calls = list(self.delegates)

    @property
    def cpu_operators(self) -> list[CpuOperator]:
        names = [operator["first"] for plan in self.file.root["plans"] for operator in plan["operators"] or ()]
        return [CpuOperator(self.file.flatbuffer.content(name).decode(errors="replace"), ()) for name in names]

    def room_for(self, region: int, sram_bytes: int) -> int:
        """Only a scratch size that the delegate alone records can grow."""
        chains = [chain for plan in self.file.root["plans"] for chain in plan["chains"] or ()]
        is_planned = any(
            step["call"] and step["call"]["scratch"] for chain in chains for step in chain["instructions"] or ()
        )
        can_grow = region == ARENA_REGION and all("scratch_size" in each.blocks for each in self.delegates.values())
        return sram_bytes if can_grow and not is_planned else 0

    def rewritten(self, contents: Mapping[NpuCall, CallContent]) -> bytes:
        blobs = []
        for call, (blocks, _, _) in self.delegates.items():
            commands, constants, sizes, _ = contents[call]
            changed = {"cmd_data": call.payload.with_commands(commands), "weight_data": constants}
            is_resized = sizes.get(ARENA_REGION) not in (None, call.regions[ARENA_REGION].size_bytes)
            if is_resized and self.room_for(ARENA_REGION, 1):
                changed["scratch_size"] = struct.pack("<I", sizes[ARENA_REGION]) + blocks["scratch_size"][4:]
            blobs.append(blocks.replaced(changed))
        return self.file.with_blobs(blobs)

    def surroundings(self) -> object:
        return self.file.surroundings()


def _call(name: str, blocks: Blocks) -> tuple[NpuCall, Ports]:
    payload, constants = read_payload(blocks["cmd_data"]), blocks["weight_data"]
    sizes = {ARENA_REGION: blocks.number("scratch_size") if "scratch_size" in blocks else len(blocks["scratch_data"])}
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
    if any(
        key.endswith("_REGION") and value & 0x1FF == FAST_REGION
        for _, key, value in payload.accelerator.family.read_commands(payload.commands)
    ):
        # The application provides the dedicated SRAM, and the file does not say how much the stream uses.
        trial = raw_call(
            name, payload, constants, sizes | {FAST_REGION: limits.TENSOR_BYTES.most}, ports
        ).stream.program()
        used = [
            access.extent for op in trial.operations for access in accesses(op) if access.buffer.region == FAST_REGION
        ]
        sizes[FAST_REGION] = max((span.end for span in used), default=0)
    return raw_call(name, payload, constants, sizes, ports), ports
