"""The arguments that `compile` and `explore` share, checked, and the work that both begin with."""

import importlib
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npu_encode.api.memories import memories_of_flags, memory_system_for
from npu_encode.compiler.baselines import Baseline, baseline_of
from npu_encode.compiler.settings import Settings, cost_of_build
from npu_encode.compiler.warming import cycle_model_compiled_meanwhile
from npu_encode.constants.store import StreamStore
from npu_encode.constants.weights import Encoder
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.ports import with_integer_ports
from npu_encode.containers.tflite.residents import obstacle_to_residents, residents_of
from npu_encode.cycles.presets import possible_systems
from npu_encode.errors import InputError
from npu_encode.npu.accelerators import OLD_DEFAULT_ACCELERATOR, accelerator_named
from npu_encode.schedule.costs import Budgets
from npu_encode.vela.boards import BoardFlags
from npu_encode.vela.config import VelaConfig, check_sections
from npu_encode.vela.options import STRATEGIES, VelaOptions
from npu_encode.vela.sizes import LEAST, VELAS, parse_budget, parse_cycles, parse_size

Size = int | str | None


class Request(NamedTuple):
    options: VelaOptions
    budgets: Budgets
    encoder: str
    placement: bool
    check: bool
    timing_adapter: Mapping[str, int] | None
    requires_npu: bool
    writes_c: bool = False

    def begin(self, container: Container) -> tuple[Baseline, Settings]:
        """Gets Vela's build with the user's own flags, and what its plans are judged by."""
        options, budgets = self.options, self.budgets
        Encoder.named(self.encoder)
        if budgets.keeps_constants and (budgets.sram_bytes in (None, LEAST) or not self.placement):
            raise InputError(
                "--resident spends the room in an SRAM budget", "give --sram-budget a size, and allow placement"
            )
        # TVM takes seconds to import: bad input is refused first, and Vela works meanwhile.
        with cycle_model_compiled_meanwhile():
            first = baseline_of(container, options, meanwhile=lambda: importlib.import_module("tvm"), check=self.check)
        if budgets.keeps_constants and not residents_of(container) and (why := obstacle_to_residents(first.container)):
            raise InputError(f"it cannot keep constants between inferences: {why}", "leave --resident out")
        memories = options.config, options.system_config, options.memory_mode, self.timing_adapter
        if first.plain.calls:
            system = memory_system_for(first.plain, *memories)
        else:  # only a lowering can still put some of it on the NPU
            system = memories_of_flags(options.accelerator_config or OLD_DEFAULT_ACCELERATOR, *memories)
        given, whole = cost_of_build(first.container, system), first.container.whole_inputs
        if budgets.cycles == VELAS:
            budgets = budgets._replace(cycles=given.cycles, cpu_cycles=given.cpu_cycles)
        knows_memories = first.from_source or options.memory_mode is not None or budgets.keeps_constants
        settings = Settings(self.encoder, self.placement, knows_memories, budgets, system, given, whole, StreamStore())
        if not first.from_source and options.system_config is None and not self.timing_adapter:
            name = options.memory_mode
            mode = (
                VelaConfig(options.config).section("Memory_Mode", name) if name and name != "internal-default" else None
            )
            others = possible_systems(first.plain.accelerator, mode)
            cycles = {each: cost_of_build(first.container, each).cycles for each in others}
            settings = settings._replace(assumes_memories=True, cycles_elsewhere=cycles)
        has_cpu_kernels = not (self.requires_npu or self.writes_c)
        return first, settings._replace(requires_npu=self.requires_npu, has_cpu_kernels=has_cpu_kernels)


def with_asked_ports(container: Container, integer_ports: bool) -> Container:
    if not integer_ports:
        return container
    if not isinstance(container, TfliteModel):
        raise InputError(f"--integer-ports cannot change a {container.format} file", "export it with integer ports")
    return with_integer_ports(container)


def vela_options(
    flags: BoardFlags, optimise: str | None, arena_cache_size: Size, vela_args: Sequence[str]
) -> VelaOptions:
    options = VelaOptions(
        None if flags.accelerator_config is None else accelerator_named(flags.accelerator_config).name,
        *flags[1:],
        optimise,
        None if arena_cache_size is None else parse_size(arena_cache_size, "--arena-cache-size"),
        shlex.split(vela_args) if isinstance(vela_args, str) else list(vela_args),
    )
    check_sections(options)
    if optimise not in (None, *STRATEGIES):
        raise InputError(f"--optimise is {optimise!r}", f"choose {' or '.join(STRATEGIES)}")
    return options


def budgets_of(sram_budget: Size, flash_budget: Size, cycle_budget: Size, resident: bool) -> Budgets:
    return Budgets(
        None if sram_budget is None else parse_budget(sram_budget, "--sram-budget"),
        None if flash_budget is None else parse_size(flash_budget, "--flash-budget"),
        None if cycle_budget is None else parse_cycles(cycle_budget),
        keeps_constants=resident,
    )
