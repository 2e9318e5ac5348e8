"""What one compile was asked for."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from npu_encode.constants.store import StreamStore
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.residents import residents_of
from npu_encode.cycles.cpu import cpu_cycles
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.report.describing import timing_of
from npu_encode.schedule.costs import Budgets, Cost


class Settings(NamedTuple):
    encoder: str
    placement: bool
    knows_memories: bool  # whether Vela's flags say which memory is fast
    budgets: Budgets
    system: MemorySystem
    given: Cost  # of the input, or of Vela's build with the user's own flags
    whole_inputs: set[int]  # the positions of the inputs that it leaves as they were
    store: StreamStore
    assumes_memories: bool = False  # whether it is a compiled file, and their speeds were not given
    requires_npu: bool = False
    has_cpu_kernels: bool = True  # whether a layer may move to the CPU, which generated C does not allow
    usual_sram: tuple[int, ...] = ()  # that Vela's other builds need
    # Where the memories are not known: the input's cycles with each that a board may have, which no result exceeds.
    cycles_elsewhere: Mapping[MemorySystem, int] = MappingProxyType({})


def cost_of_build(container: Container, system: MemorySystem) -> Cost:
    calls = container.calls[:-1] if residents_of(container) else container.calls
    cycles = sum(timing_of(call, system).counters.active_cycles for call in calls)
    return Cost(len(container.data), container.sram_bytes, cycles, cpu_cycles(container))
