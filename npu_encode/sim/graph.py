"""Runs a whole TFLite model: its CPU operators here, and its NPU operators on whichever device the caller has."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from npu_encode.containers.container import NpuCall
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import OWN_INPUTS, indices, operator_kind, tensor_bytes, tensor_info, text
from npu_encode.errors import InputError
from npu_encode.npu.memory import ARENA_REGION, CONSTANT_REGION, FAST_REGION, INPUT_REGION, OUTPUT_REGION
from npu_encode.sim.cpu import rescaling
from npu_encode.sim.cpu.fully_connected import FullyConnected
from npu_encode.sim.cpu.litert import LiteRtOperator
from npu_encode.sim.cpu.lstm import Lstm
from npu_encode.sim.cpu.squared_difference import SquaredDifference
from npu_encode.sim.cpu.svdf import Svdf
from npu_encode.sim.device import HazardError, Memory, Regions
from npu_encode.sim.tensor_store import TensorStore

# An inference yields each NPU call with its memory, and returns the outputs.
Inference = Generator[tuple[NpuCall, Regions], None, list[np.ndarray]]
Values = dict[int, np.ndarray]  # by tensor


class Host:
    """Does the CPU's part of an inference, as the model says. A check overrides it."""

    def results(self, site: Site, read: Callable[[int], Any], run_kernel: Callable[[], Values]) -> Values:
        """Runs an operator. `read` gives its operands."""
        return run_kernel()

    def holds(self, site: Site, condition: bool, iteration: int) -> bool:
        """Whether an IF takes its first branch, or a WHILE goes on."""
        return condition


_OWN_KERNELS: dict[str, Any] = {
    "FULLY_CONNECTED": FullyConnected,
    "SQUARED_DIFFERENCE": SquaredDifference,
    "SVDF": Svdf,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Lstm,
    **dict.fromkeys(rescaling.KINDS, rescaling.Rescaling),
}
_MAX_NESTING = 32
_MAX_ITERATIONS = 1_000_000
_CONTROL = ("IF", "WHILE", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


@contextmanager
def _requiring_fit(kind: str) -> Iterator[None]:
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"the operands of a {kind} do not fit ({cause})", "export the model again") from None


class GraphRunner:
    """One instance of a model, with its own state."""

    notices: tuple[str, ...] = ()
    observer: Callable[[int, np.ndarray], None] | None = None  # it is shown each result of the main subgraph

    def __init__(self, model: TfliteModel, seed: int = 0, host: Host | None = None) -> None:
        self._host = host or Host()
        self._model, self._store = model, TensorStore(model, seed)
        self._calls = {site: call for call, site in model.sites.items()}
        self._kernels: dict[Site, Any] = {}
        self._resources: dict[tuple[str, str], np.ndarray] = {}
        self._initialised: set[int] = set()

    @property
    def inputs(self) -> list[TensorInfo]:
        return self._model.inputs

    @property
    def outputs(self) -> list[TensorInfo]:
        return self._model.outputs

    def infer(self, inputs: Sequence[np.ndarray], subgraph: int = 0) -> Inference:
        self._store.forget_all_but_variables()
        return (yield from self._subgraph(subgraph, inputs, 0))

    def _subgraph(self, number: int, inputs: Sequence[Any], depth: int) -> Inference:
        subgraphs, store = self._model.model.subgraphs, self._store
        if (
            not 0 <= number < len(subgraphs)
            or depth > _MAX_NESTING
            or len(inputs) != len(indices(subgraphs[number].inputs))
        ):
            raise InputError("its subgraphs call each other in a way that cannot run", "export the model again")
        for tensor, value in zip(indices(subgraphs[number].inputs), inputs, strict=True):
            store.set(number, tensor, value)
        for position, operator in enumerate(subgraphs[number].operators or ()):
            site, kind = Site(number, position), operator_kind(self._model.model, operator)
            if site in self._calls:
                yield from self._npu_operator(site, operator)
            else:
                yield from self._host_operator(site, kind, operator, depth)
            store.scribble(site)
            for tensor in indices(operator.outputs) if self.observer and depth == 0 else ():
                with suppress(HazardError, InputError):  # a later operator may write the rest of it
                    if isinstance(value := store.get(number, tensor), np.ndarray) and self.observer:
                        self.observer(tensor, value)
        return [store.get(number, tensor) for tensor in indices(subgraphs[number].outputs)]

    def _host_operator(self, site: Site, kind: str, operator: Any, depth: int) -> Generator[Any, None, None]:
        store, number = self._store, site.subgraph
        with _requiring_fit(kind):
            if kind in _CONTROL:
                operands = [store.get(number, tensor) for tensor in indices(operator.inputs)]
                results = yield from self._control(site, kind, operator.builtinOptions, operands, depth + 1)
                for tensor, value in zip(indices(operator.outputs), results, strict=False):
                    store.set(number, tensor, store.initial(number, tensor) if value is None else value)
            else:
                self._cpu_operator(site, kind, operator)

    def _cpu_operator(self, site: Site, kind: str, operator: Any) -> None:
        read = partial(self._store.get, site.subgraph)

        def run_kernel() -> Values:
            with _requiring_fit(kind):
                kernel = self._cpu_kernel(site, kind, operator)
                return kernel({tensor: read(tensor) for tensor in kernel.inputs})

        for tensor, value in self._host.results(site, read, run_kernel).items():
            self._store.set(site.subgraph, tensor, value)

    def _cpu_kernel(self, site: Site, kind: str, operator: Any) -> Any:
        if site not in self._kernels:
            tensors, own = self._model.model.subgraphs[site.subgraph].tensors, _OWN_KERNELS.get(kind)
            if own and own.accepts(tensors, operator):
                self._kernels[site] = own(kind, tensors, operator)
            else:
                self._kernels[site] = LiteRtOperator(self._model, site.subgraph, operator)
        return self._kernels[site]

    def _control(
        self, site: Site, kind: str, options: Any, operands: list[Any], depth: int
    ) -> Generator[Any, None, list[Any]]:
        """Subgraphs may hold NPU operators, and resources outlive an operator, so LiteRT cannot run these."""
        if kind == "VAR_HANDLE":
            return [(text(options.container), text(options.sharedName))]
        if kind == "ASSIGN_VARIABLE":
            self._resources[operands[0]] = operands[1]
        elif kind == "READ_VARIABLE":
            return [self._resources.get(operands[0])]
        elif kind == "IF":
            branch = (
                options.thenSubgraphIndex if self._host.holds(site, operands[0].all(), 0) else options.elseSubgraphIndex
            )
            return (yield from self._subgraph(branch, operands[1:], depth))
        elif kind == "WHILE":
            for iteration in range(_MAX_ITERATIONS):
                condition = (yield from self._subgraph(options.condSubgraphIndex, operands, depth))[0].all()
                if not self._host.holds(site, bool(condition), iteration):
                    return operands
                operands = yield from self._subgraph(options.bodySubgraphIndex, operands, depth)
            raise InputError(f"a WHILE loop did not end within {_MAX_ITERATIONS:,} iterations", "check the input")
        elif options.initSubgraphIndex not in self._initialised:
            self._initialised.add(options.initSubgraphIndex)
            yield from self._subgraph(options.initSubgraphIndex, [], depth)
        return []

    def _npu_operator(self, site: Site, operator: Any) -> Generator[tuple[NpuCall, Regions], None, None]:
        call, plan = self._calls[site], self._model.arena_plan[site.subgraph]
        tensors = self._model.model.subgraphs[site.subgraph].tensors
        inputs, outputs = indices(operator.inputs)[OWN_INPUTS:], indices(operator.outputs)
        arena_offset = plan[operator.inputs[2]]
        if arena_offset < 0 or any(plan[tensor] < 0 for tensor in outputs):
            raise InputError(
                "its arena plan does not say where the NPU's tensors are", "compile it again from its source"
            )
        apart = call.regions.keys() - {CONSTANT_REGION, ARENA_REGION}
        regions = {region: Memory.undefined(call.regions[region].size_bytes) for region in apart}
        if FAST_REGION in regions:
            regions[FAST_REGION] = self._store.fast.part(0, call.regions[FAST_REGION].size_bytes)
        regions[ARENA_REGION] = self._store.arena.part(arena_offset, call.regions[ARENA_REGION].size_bytes)
        if call.payload.separate_io:
            for tensor in inputs:
                if not tensors[tensor].isVariable and plan[tensor] >= 0:
                    regions[INPUT_REGION].store(plan[tensor], self._store.get(site.subgraph, tensor).tobytes())
        yield call, regions
        if call.payload.separate_io:
            for tensor in outputs:
                if not tensors[tensor].isVariable:
                    info, memory = (
                        tensor_info(tensors[tensor]),
                        regions[OUTPUT_REGION].part(plan[tensor], tensor_bytes(tensors[tensor])),
                    )
                    self._store.set(site.subgraph, tensor, memory.content.view(info.dtype).reshape(info.shape))
