"""Runs a model that is only command streams, with their inputs and outputs at fixed offsets."""

from collections.abc import Sequence

import numpy as np

from npu_encode.containers.container import NpuCall
from npu_encode.containers.raw import Port, RawContainer, port_info
from npu_encode.npu.memory import CONSTANT_REGION
from npu_encode.sim.device import HazardError, Memory
from npu_encode.sim.graph import Inference


class RawRunner:
    def __init__(
        self, model: RawContainer, seed: int = 0, calls: Sequence[NpuCall] | None = None, notices: tuple[str, ...] = ()
    ) -> None:
        """Runs all calls side by side, or only those that are given."""
        self._model, self._seed, self.notices = model, seed, notices
        self._calls = model.calls if calls is None else calls
        self.left_in_inputs: list[bytes] = []  # by the latest inference
        self._state = {
            (call, port): self._initial(call, port) for call in self._calls for port in model.ports[call].variables
        }
        self.inputs, self.outputs = model.infos_of(self._calls)

    def _initial(self, call: NpuCall, port: Port) -> bytes:
        """As TFLite Micro does it, unless the file brings an image."""
        size, images = port.end - port.offset, self._model.ports[call].initial_state
        if port.region in images:
            return images[port.region].ljust(size, b"\0")
        info = port_info(call, port, "")
        return bytes([info.zero_point & 0xFF if info.dtype == np.int8 else 0]) * size

    def infer(self, inputs: Sequence[np.ndarray]) -> Inference:
        given, infos, outputs = iter(inputs), iter(self.outputs), []
        self.left_in_inputs = []
        for call in self._calls:
            self._seed += 1
            ports = self._model.ports[call]
            regions = {
                n: Memory.undefined(each.size_bytes, self._seed)
                for n, each in call.regions.items()
                if n != CONSTANT_REGION
            }
            for port in ports.variables:
                regions[port.region].store(port.offset, self._state[call, port])
            for port in ports.inputs:
                regions[port.region].store(port.offset, next(given).tobytes())
            yield call, regions
            for port in ports.variables:
                self._state[call, port] = regions[port.region].content[port.offset : port.end].tobytes()
            self.left_in_inputs += [regions[p.region].content[p.offset : p.end].tobytes() for p in ports.inputs]
            for port, info in zip(ports.outputs, infos, strict=False):
                content, written = regions[port.region].part(port.offset, info.size_bytes)
                if not written.all():
                    raise HazardError(f"hazard: {info.name} is read, but nothing wrote all of it")
                outputs.append(content.copy().view(info.dtype).reshape(info.shape))
        return outputs
