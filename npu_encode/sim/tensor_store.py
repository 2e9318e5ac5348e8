"""Where a running TFLite model keeps its tensors: in one arena, at the offsets of the file's own plan."""

from collections import defaultdict
from typing import Any

import numpy as np

from npu_encode.containers.hidden_tensors import merged, overlaps
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.micro_planner import loans, places_for
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import indices, operator_kind, tensor_bytes, tensor_dtype, tensor_info, text
from npu_encode.containers.tflite.state import state_spans
from npu_encode.errors import InputError
from npu_encode.npu.liveness import Spans
from npu_encode.npu.memory import ARENA_REGION, FAST_REGION, Span
from npu_encode.npu.spare_lanes import spare_lanes
from npu_encode.sim.device import HazardError, Memory


class TensorStore:
    """Tensors that the plan leaves out, as all of a source model's are, are kept apart."""

    def __init__(self, model: TfliteModel, seed: int) -> None:
        self._model, self._seed = model, seed
        self._tensors = [subgraph.tensors or [] for subgraph in model.model.subgraphs]
        self._offsets = {(g, t): at for g, plan in enumerate(model.arena_plan) for t, at in enumerate(plan) if at >= 0}
        self._variables = [
            (g, t) for g, tensors in enumerate(self._tensors) for t, it in enumerate(tensors) if it.isVariable
        ]
        if any(call.payload.separate_io for call in model.calls):
            # The plan's other offsets count from the start of the input and output regions.
            self._offsets = {key: at for key, at in self._offsets.items() if key in self._variables}
        self._state = state_spans(model)
        self._lent: dict[Site, Spans] = defaultdict(list)
        for loan in loans(model):
            self._lent[loan.site] = merged(self._lent[loan.site] + places_for(loan, model))
        self._state_lost_at: Site | None = None
        self._apart: dict[tuple[int, int], Any] = {}
        self.arena, self.fast = Memory.undefined(model.arena_bytes), Memory.undefined(0)
        for subgraph, tensor in self._variables:
            self.set(subgraph, tensor, self.initial(subgraph, tensor))

    def initial(self, subgraph: int, tensor: int) -> np.ndarray:
        """What TFLite Micro gives a variable that nothing has assigned."""
        info = tensor_info(self._tensors[subgraph][tensor])
        return np.full(info.shape, info.zero_point if info.dtype == np.int8 else 0, info.dtype)

    def scribble(self, site: Site) -> None:
        """Spoils every byte that TFLite Micro's planner may give to the operator, as scratch or for a tensor."""
        for start, end in self._lent[site]:
            content, written = self.arena.part(start, end - start)
            content[:], written[:] = ~content, False
        if self._state_lost_at is None and overlaps(self._lent[site], self._state):
            self._state_lost_at = site

    def forget_all_but_variables(self) -> None:
        if site := self._state_lost_at:
            operator = self._model.model.subgraphs[site.subgraph].operators[site.operator]
            raise HazardError(
                "hazard: the state of the inference before is lost, since TFLite Micro may give its bytes to "
                f"operator {site.operator} ({operator_kind(self._model.model, operator)})",
                remedy="protect it with `npu-encode compile`",
            )
        state, old_arena = {key: self.get(*key) for key in self._variables}, self.arena
        self._seed += 1
        self.arena, self._apart = Memory.undefined(len(self.arena.content), self._seed), {}
        self.fast = Memory.undefined(self._model.region_bytes(FAST_REGION), self._seed)
        for start, end in self._state:
            new, old = self.arena.part(start, end - start), old_arena.part(start, end - start)
            new.content[:], new.written[:] = old
        for key, value in state.items():
            self.set(*key, value)

    def set(self, subgraph: int, tensor: int, value: Any) -> None:
        offset = self._offsets.get((subgraph, tensor))
        if (
            offset is None
            or not isinstance(value, np.ndarray)
            or value.nbytes != tensor_bytes(self._tensors[subgraph][tensor])
        ):
            self._apart[subgraph, tensor] = value
        else:
            self._apart.pop((subgraph, tensor), None)
            self.arena.store(offset, value.tobytes())

    def get(self, subgraph: int, tensor: int) -> Any:
        if (subgraph, tensor) in self._apart:
            return self._apart[subgraph, tensor]
        details = self._tensors[subgraph][tensor]
        size, data = tensor_bytes(details), self._model.buffer_content(details.buffer)
        if not data and (subgraph, tensor) in self._offsets:
            content, written = self.arena.part(self._offsets[subgraph, tensor], size)
            if not written.all():
                self._clear_spare_lanes(self._offsets[subgraph, tensor], size)
            if not written.all():
                raise HazardError(f"hazard: tensor {text(details.name)!r} is read, but nothing wrote all of it")
            data = content.tobytes()
        if len(data) < size:
            raise InputError(f"tensor {text(details.name)!r} is read before it has a value", "export the model again")
        return np.frombuffer(data[:size], tensor_dtype(details)).reshape(indices(details.shape))

    def _clear_spare_lanes(self, offset: int, size: int) -> None:
        content, written = self.arena.part(offset, size)
        for call in self._model.calls:
            spare = spare_lanes(call.stream.operations, Span(call.regions[ARENA_REGION], offset, size)) & ~written
            content[spare], written[spare] = 0, True
