"""What a compiled model keeps from one inference to the next, and what firmware must do about it."""

from typing import NamedTuple

from npu_encode.containers.container import Container
from npu_encode.containers.hidden_tensors import merged
from npu_encode.containers.pte.method import Method, methods_of
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.raw import RawContainer
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.residents import residents_of
from npu_encode.containers.tflite.schema import operator_kind, tensor_bytes, text
from npu_encode.containers.tflite.state import exposed_state, state_spans
from npu_encode.npu.memory import ARENA_REGION

NOT_TO_BE_SHARED = "do not share it with another model, or use it for anything else"
_SPANS_SHOWN = 6


class State(NamedTuple):
    arena_spans: tuple[tuple[int, int], ...] = ()  # each from its first byte to the one after its last
    unplanned_bytes: int = 0  # of variables that TFLite Micro puts at the arena's far end
    resource_variables: int = 0  # how many the interpreter's `MicroResourceVariables` must hold
    is_exposed: bool = False  # whether TFLite Micro may give some of `arena_spans` to a kernel or a tensor
    is_held: bool = False  # whether the graph ends in a RESHAPE that prevents that
    resident_bytes: int = 0  # of the state, that are constants
    methods: tuple[Method, ...] = ()  # those of an ExecuTorch program that have mutable buffers

    @property
    def notices(self) -> list[str]:
        """The sentences for users."""
        places, found = [], []
        if self.arena_spans:
            shown = [f"{start:,} to {end - 1:,}" for start, end in self.arena_spans[:_SPANS_SHOWN]]
            if rest := self.arena_spans[_SPANS_SHOWN:]:
                shown.append(f"{len(rest)} more ranges up to {rest[-1][1] - 1:,}")
            places.append(f"in bytes {', '.join(shown)}")
        if self.unplanned_bytes:
            places.append(f"in {self.unplanned_bytes:,} bytes that TFLite Micro adds at its end")
        if places:
            found.append(f"the arena holds state between inferences, {' and '.join(places)}; {NOT_TO_BE_SHARED}")
        if self.resident_bytes:
            found.append(
                f"{self.resident_bytes:,} of those bytes are constants, which the first inference after "
                "AllocateTensors() copies there; the resolver needs AddCallOnce()"
            )
        if self.is_exposed:
            found.append(
                "TFLite Micro may give the state's bytes to a later operator, and every inference but the first is "
                "then wrong; `npu-encode compile` protects them"
            )
        if self.is_held:
            found.append("a last RESHAPE keeps TFLite Micro from reusing the state, so the resolver needs AddReshape()")
        if self.resource_variables:
            found.append(f"the interpreter needs a MicroResourceVariables with room for {self.resource_variables}")
        for method in self.methods:
            found.append(
                f"the method {method.name!r} keeps {method.state_bytes:,} bytes of state in its planned memory, "
                "so load it only once"
            )
        if any(method.unset_state for method in self.methods):
            found.append(
                "the file gives its state no first values, so clear that memory before loading, "
                "or export it with InitializedMutableBufferPass"
            )
        return found


def state_of(container: Container) -> State:
    if isinstance(container, RawContainer):
        ports = [port for each in container.ports.values() for port in each.variables if port.region == ARENA_REGION]
        methods = methods_of(container) if isinstance(container, PteModel) else []
        spans = merged([(port.offset, port.end) for port in ports])
        return State(tuple(spans), methods=tuple(each for each in methods if each.state))
    if not isinstance(container, TfliteModel):
        return State()
    unplanned_bytes = sum(
        tensor_bytes(tensor)
        for graph, plan in zip(container.model.subgraphs, container.arena_plan, strict=True)
        for tensor, offset in zip(graph.tensors or (), plan, strict=True)
        if tensor.isVariable and offset < 0
    )
    handles = [
        operator.builtinOptions
        for _, _, operator in container.operators()
        if operator_kind(container.model, operator) == "VAR_HANDLE"
    ]
    names = {(text(getattr(each, "container", "")), text(getattr(each, "sharedName", ""))) for each in handles}
    residents = residents_of(container)
    return State(
        tuple(state_spans(container)),
        unplanned_bytes,
        len(names),
        bool(exposed_state(container)),
        bool(container.holders),
        residents.copy.length if residents else 0,
    )
