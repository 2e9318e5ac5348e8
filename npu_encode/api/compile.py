"""`compile`: turns a source or compiled model into a smaller one that computes the same."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from npu_encode.api.builds import Outcome, builds_to_compile, for_each_build, gathered
from npu_encode.api.data import calibration_for
from npu_encode.api.inputs import ModelSource, content_of, label_of, opened_builds, protects_inputs
from npu_encode.api.memories import ConfigFiles, clock_of, with_board
from npu_encode.api.outputs import chosen_format, refuse_overwriting
from npu_encode.api.reporting import front_of, report_of
from npu_encode.api.request import Request, budgets_of, vela_options, with_asked_ports
from npu_encode.arguments import checked
from npu_encode.compiler.cpu_advice import port_notices
from npu_encode.compiler.flow import choose, dump_files
from npu_encode.compiler.provenance import debug_database
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.evaluation.datasets import DataSource
from npu_encode.evaluation.screening import Split
from npu_encode.files import FilePath, read_file, write_files
from npu_encode.fitting.calibrating import calibrated
from npu_encode.report.describing import describe
from npu_encode.report.results import Compilation
from npu_encode.vela.boards import PRESETS
from npu_encode.vela.config import config_path


@checked
@protects_inputs
def compile(  # noqa: A001
    model: ModelSource,
    output: FilePath | None = None,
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
    format: str | None = None,  # noqa: A002
    module_name: str = "default",
    report: FilePath | None = None,
    dump_tir: FilePath | None = None,
    calibration: DataSource | None = None,
    trust_calibration: bool = False,
    save_changed: FilePath | None = None,
) -> Compilation:
    """Compiles a model, given as a path or as bytes, and writes it to `output` if that is given.

    `board` is a preset's name or a file, and stands for those of the next four keywords that are not given.
    The keywords up to `arena_cache_size` are Vela's flags, and `vela_args` holds any others.
    `sram_budget` may be "min", and `cycle_budget` "vela". With `resident`, constants stay in the room of that budget.
    `require_npu` lowers every operator that can be, and fails if one is left. `integer_ports` drops the conversions of
    float inputs and outputs.
    Without `placement`, Vela's schedule is kept, and only constants and commands shrink.
    With `check`, a source model and the result are both run, and must give the same outputs.
    If nothing lossless fits `flash_budget`, and only then, real inputs in `calibration` let weights change. The source
    model with the weights that were compiled is written to `save_changed`. Inputs that look like noise, or are all
    alike, are refused without `trust_calibration`.
    Raises `InputError` for what cannot be used and `CheckError` if a budget, that check or the proof fails.
    Nothing is written then.
    """
    flags = with_board(board, accelerator_config, config, system_config, memory_mode)
    options = vela_options(flags, optimise, arena_cache_size, vela_args)
    budgets = budgets_of(sram_budget, flash_budget, cycle_budget, resident)

    def compiled(given: Container, data: Split | None) -> Outcome:
        container = with_asked_ports(given, integer_ports)
        request = Request(
            options, budgets, encoder, placement, check, timing_adapter, require_npu, kind in ("c", "mlf")
        )
        first, settings = request.begin(container)
        system = settings.system
        source, loss = container, None
        if data and isinstance(container, TfliteModel):
            choice, source, loss = calibrated(container, first, settings, data, draws_curve=report is not None)
        else:
            choice = choose(container, first, settings)
        winner, modules, result, rival, gains, notices, cpu_operators, trades, enough_sram_bytes = choice
        baseline, before, after = winner.baseline, describe(first.plain, system), describe(result, system)
        if baseline.is_lowered and (calls := [each for each in after.resolver if each not in before.resolver]):
            notices.append(f"the resolver needs {' and '.join(calls)}, which Vela's build did not")
        if budgets.sram_bytes is not None and system.has_fast_constants(result.sram_region):
            notices.append(
                f"--sram-budget counts the arena; this memory mode also wants the file's {after.file_bytes:,} bytes "
                "in a memory as fast"
            )
        compilation = Compilation(
            result.data,
            first.from_source,
            before,
            after,
            cpu_operators,
            (*notices, *port_notices(result, after, integer_ports, container is not given), *after.notices),
            baseline.vela_log,
            (),
            gains,
            before if rival is first else describe(rival.plain, system),
            partial(debug_database, baseline, result, winner.origins),
            loss,
            source.data if loss else None,
            condition=container.condition,
            enough_sram_bytes=enough_sram_bytes,
            assumes_memories=settings.assumes_memories,
            _rival_data=rival.container.data,
            _trades=trades,
            is_proved=not baseline.is_edited and not container.is_from_onnx,
            tested_against=("ONNX Runtime" if container.is_from_onnx else "the source") if first.check else None,
        )
        files = [] if save_changed is None else [(Path(save_changed), source.data)]
        files += [] if dump_tir is None else dump_files(modules, dump_tir).items()
        if report is None:
            return Outcome(compilation, result, files)
        hertz = clock_of(
            (first.plain if first.plain.calls else result).accelerator, None, flags.config, flags.system_config
        )
        front = None if loss else front_of(source, first, settings)
        draw = partial(report_of, Path(label_of(model)).name, source, choice, front, system, hertz)
        return Outcome(compilation, result, files, (Path(report), draw))

    content = content_of(model)
    configs = [
        name for name in options.config if config_path(name).is_file() and config_path(name) not in PRESETS.values()
    ]
    inputs = {label_of(model): content} | {name: read_file(config_path(name)) for name in configs}
    with opened_builds(model, content, check=check) as found:
        kind = chosen_format(found[0], format, output)
        builds = builds_to_compile(found, kind, output, flags.accelerator_config, calibration)
        if kind == "raw" and not builds[0].calls:
            options = replace(options, extra=[*options.extra, "--output-format=raw"])
        with calibration_for(builds[0], calibration, flash_budget, save_changed, trust_calibration) as data:
            refuse_overwriting([Path(path) for path in (output, report, save_changed) if path is not None])
            outcomes = for_each_build(builds, partial(compiled, data=data))
        compilation, files = gathered(builds, outcomes, kind, output, module_name, inputs)
    write_files(files)
    return compilation
