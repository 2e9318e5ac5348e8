"""`explore`: what a model can be had for, at each size of SRAM."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from npu_encode.api.builds import builds_to_compile
from npu_encode.api.inputs import ModelSource, label_of, opened_builds, protects_inputs
from npu_encode.api.memories import ConfigFiles, with_board
from npu_encode.api.outputs import refuse_overwriting
from npu_encode.api.request import Request, budgets_of, vela_options, with_asked_ports
from npu_encode.arguments import checked
from npu_encode.compiler.exploring import exploration_of
from npu_encode.files import FilePath, write_files
from npu_encode.report.fronts import Exploration, front_page


@checked
@protects_inputs
def explore(
    model: ModelSource,
    *,
    board: FilePath | None = None,
    accelerator_config: str | None = None,
    config: ConfigFiles = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    optimise: str | None = None,
    arena_cache_size: int | str | None = None,
    vela_args: Sequence[str] = (),
    encoder: str = "vela",
    placement: bool = True,
    check: bool = True,
    sram_budget: int | str | None = None,
    flash_budget: int | str | None = None,
    cycle_budget: int | str | None = None,
    resident: bool = False,
    require_npu: bool = False,
    integer_ports: bool = False,
    timing_adapter: Mapping[str, int] | None = None,
    report: FilePath | None = None,
) -> Exploration:
    """Lists the files that `compile` makes with these keywords for each `sram_budget`, beside Vela's.

    A budget leaves out the points that break it. `report` is a page with a plot. No model is written.
    """
    flags = with_board(board, accelerator_config, config, system_config, memory_mode)
    options = vela_options(flags, optimise, arena_cache_size, vela_args)
    budgets = budgets_of(sram_budget, flash_budget, cycle_budget, resident)
    request = Request(options, budgets.of_every_size(), encoder, placement, check, timing_adapter, require_npu)
    with opened_builds(model, check=check) as found:
        [container] = builds_to_compile(found, "tflite", "", flags.accelerator_config, None)
        refuse_overwriting([] if report is None else [Path(report)])
        container = with_asked_ports(container, integer_ports)
        result = exploration_of(container, *request.begin(container))
    if report is not None:
        write_files({Path(report): front_page(result, Path(label_of(model)).name).encode()})
    return result
