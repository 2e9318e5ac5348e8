"""`kit write` and `kit read`: a test of models on the user's own board."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from npu_encode.api.compile import compile as compile_model
from npu_encode.api.memories import clock_of, memory_system_for, with_board
from npu_encode.board.cases import Build, Case, Purpose, case_of
from npu_encode.board.fitting import Fit, fit_memories
from npu_encode.board.log import Log, Status, Target, read_log, shortened
from npu_encode.board.probes import memory_probes, probe_flags, search_probes, transposing_source
from npu_encode.board.verdicts import BoardReport, report_of
from npu_encode.board.writing import arena_bytes, bare_plan, kit_files
from npu_encode.codegen.c_names import distinct
from npu_encode.compiler.settings import cost_of_build
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.errors import CheckError, InputError, located
from npu_encode.files import FilePath, one_command, read_file, write_file, write_files
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.progress import track
from npu_encode.report.results import Compilation
from npu_encode.vela.boards import BoardFlags
from npu_encode.vela.config import VelaConfig
from npu_encode.vela.sizes import parse_size

_USUAL_CACHE_BYTES = 384 << 10


class Kit(NamedTuple):
    target: Target
    cases: list[Case]
    arena_bytes: int
    files: list[Path]
    notices: list[str]


@one_command()
def write_kit(models: Sequence[str], folder: FilePath, options: Mapping[str, Any]) -> Kit:
    """`options` are keywords of `compile`."""
    results = {model: _compiled(model, options) for model in dict.fromkeys(models)}
    first, *others = (TfliteModel(each.data) for each in results.values())
    if any(
        (each.accelerator, each.has_dedicated_sram) != (first.accelerator, first.has_dedicated_sram) for each in others
    ):
        raise CheckError("the models are not all for one NPU and one memory mode", "write a kit for each")
    flags = with_board(*(options[name] for name in ("board", *BoardFlags._fields)))
    system = memory_system_for(first, *flags[1:], options["timing_adapter"])
    target = _target(first, system, flags, options["arena_cache_size"])
    cases: list[Case] = []
    names = distinct([shortened(Path(model).stem) for model in results])
    for name, (model, result) in zip(names, results.items(), strict=True):
        with located(model):
            cases += _both_builds(name, Purpose.MODEL, result, system)
    cases += _probes(target, system)
    files = {Path(folder, name): data for name, data in kit_files(cases, target).items()}
    write_files(files)
    notices = [f"{model}: {each}" for model, result in results.items() for each in result.notices]
    return Kit(target, cases, arena_bytes(cases), list(files), [*notices, *_notices(cases)])


def _compiled(model: str, options: Mapping[str, Any]) -> Compilation:
    result = compile_model(model, **options)
    found = open_model(result.data)
    if result.builds or not isinstance(found, TfliteModel) or found.has_fixed_plan:
        raise InputError(f"{model}: the kit holds .tflite models", "give one, or a source model")
    return result


def _target(model: TfliteModel, system: MemorySystem, flags: BoardFlags, cache_size: int | str | None) -> Target:
    hertz = round(clock_of(model.accelerator, None, flags.config, flags.system_config))
    if not model.has_dedicated_sram:
        mode = "Sram_Only" if system.has_fast_constants(model.sram_region) else "Shared_Sram"
        return Target(model.accelerator.name, mode, hertz, 0)
    section = VelaConfig(flags.config).section("Memory_Mode", flags.memory_mode) if flags.memory_mode else {}
    cache_bytes = parse_size(cache_size or section.get("arena_cache_size", _USUAL_CACHE_BYTES), "--arena-cache-size")
    return Target(model.accelerator.name, "Dedicated_Sram", hertz, cache_bytes)


def _case(name: str, purpose: Purpose, build: Build, model: TfliteModel, system: MemorySystem) -> Case:
    return case_of(name, purpose, build, model, cost_of_build(model, system).cycles)


def _both_builds(name: str, purpose: Purpose, result: Compilation, system: MemorySystem) -> list[Case]:
    builds = {Build.VELA if result.from_source else Build.INPUT: result._rival_data, Build.OURS: result.data}
    return [_case(name, purpose, build, TfliteModel(data), system) for build, data in builds.items()]


def _probes(target: Target, system: MemorySystem) -> Iterator[Case]:
    """Those that no NPU has run come last, so that a hang costs no other result."""
    accelerator = accelerator_named(target.accelerator)
    transposing = compile_model(transposing_source(), **probe_flags(accelerator, target.memory_mode))
    yield from _both_builds("a transpose", Purpose.SPEED, transposing, system)
    for name, model in memory_probes(accelerator, target.memory_mode).items():
        yield _case(name, Purpose.MEMORY, Build.VELA, model, system)
    for name, model in track(list(search_probes(accelerator, target.memory_mode)), "making probes"):
        yield _case(name, Purpose.SEARCH, Build.OURS, model, system)


def _notices(cases: Sequence[Case]) -> Iterator[str]:
    for case in cases:
        if case.purpose is Purpose.MODEL and not bare_plan(case):
            yield f"{case.name} ({case.build.value}) needs the adapter for TFLite Micro"
        if case.purpose is Purpose.MODEL and case.build is Build.OURS and len(set(case.checksums)) == 1:
            yield f"{case.name} gives the same outputs for all of the kit's inputs, so its PASS says less"


@one_command()
def read_kit_log(path: FilePath, board_file: FilePath | None = None) -> BoardReport:
    """With `board_file`, it also fits the memories, and writes them there for `--board`."""
    content = read_file(path)
    with located(str(path)):
        log = read_log(content.replace(b"\0", b"").decode("ascii", "ignore"))  # UTF-16 is then ASCII too
        report = report_of(log)
        if board_file is None:
            return report
        fit = _fitted(log)
    write_file(board_file, fit.text.encode())
    return replace(report, fit_error=fit.largest_error)


def _fitted(log: Log) -> Fit:
    results = {each.label.name: each for each in log.results if each.label.purpose is Purpose.MEMORY}
    probes = []
    for name, model in memory_probes(accelerator_named(log.target.accelerator), log.target.memory_mode).items():
        if name not in results or results[name].status is not Status.OK or not results[name].cycles:
            raise InputError(f"the memories cannot be fitted without the cycles of the probe {name!r}", "leave -o out")
        if results[name].label.model_checksum != zlib.crc32(model.data):
            raise InputError(
                "its probes are from another release of npu-encode or Vela", "read it where it was written"
            )
        probes.append((model, results[name].cycles))
    return fit_memories(log.target, probes)
