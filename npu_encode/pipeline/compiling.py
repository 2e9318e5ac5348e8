"""From a source or compiled model to a smaller one that is proved to compute the same."""

import importlib
from collections.abc import Mapping, Sequence

from npu_encode.constants.weights import Encoder
from npu_encode.formats.files import FilePath, write_file
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.pipeline.budgets import Budgets
from npu_encode.pipeline.choosing import choose
from npu_encode.pipeline.inputs import ModelSource, opened
from npu_encode.pipeline.inspecting import describe
from npu_encode.pipeline.optimising import Settings
from npu_encode.pipeline.sources import baseline_of
from npu_encode.pipeline.timing import ConfigFiles, config_names, memory_system_for
from npu_encode.report.results import Compilation
from npu_encode.vela.options import VelaOptions
from npu_encode.vela.sizes import parse_size


def compile(  # noqa: A001
    model: ModelSource,
    output: FilePath | None = None,
    *,
    accelerator_config: str | None = None,
    config: ConfigFiles = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    optimise: str | None = None,
    arena_cache_size: int | str | None = None,
    vela_args: Sequence[str] = (),
    encoder: str = "vela",
    placement: bool = True,
    sram_budget: int | str | None = None,
    flash_budget: int | str | None = None,
    timing_adapter: Mapping[str, int] | None = None,
    dump_tir: FilePath | None = None,
) -> Compilation:
    """Compiles a model, given as a path or as bytes, and writes it to `output` if that is given.

    The keywords up to `arena_cache_size` are Vela's flags, and `vela_args` holds any others.
    Raises `InputError` for what cannot be used and `CheckError` if a budget or the proof fails.
    Nothing is written then.
    """
    options = VelaOptions(
        None if accelerator_config is None else accelerator_named(accelerator_config).name,
        config_names(config),
        system_config,
        memory_mode,
        optimise,
        _size(arena_cache_size, "--arena-cache-size"),
        list(vela_args),
    )
    budgets = Budgets(_size(sram_budget, "--sram-budget"), _size(flash_budget, "--flash-budget"))
    Encoder.named(encoder)
    with opened(model) as container:
        # TVM takes seconds to import: bad input is refused first, and Vela works meanwhile.
        first = baseline_of(container, options, meanwhile=lambda: importlib.import_module("tvm"))
        system = memory_system_for(first.container, config, system_config, memory_mode, timing_adapter)
        before = describe(first.container, system)
        settings = Settings(encoder, placement, first.from_source or memory_mode is not None, budgets, dump_tir)
        baseline, (result, after) = choose(container, first, before, system, settings)
    notices = list(first.notices)
    if baseline is not first:
        cache = (
            ""
            if baseline.options.arena_cache_size is None
            else f" --arena-cache-size {baseline.options.arena_cache_size}"
        )
        notices.append(f"for the budget, Vela's schedule is that of --optimise {baseline.options.optimise}{cache}")
    if output is not None:
        write_file(output, result.data)
    return Compilation(
        result.data, first.from_source, before, after, baseline.cpu_operators, tuple(notices), baseline.vela_log
    )


def _size(size: int | str | None, flag: str) -> int | None:
    return None if size is None else parse_size(size, flag)
