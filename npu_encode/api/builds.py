"""Compiles each build that a file holds, and gathers the results into one. Most files hold one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from npu_encode.api.inputs import builds_for
from npu_encode.api.outputs import output_files, refuse_overwriting
from npu_encode.containers.container import Container
from npu_encode.containers.detect import only_build
from npu_encode.errors import CheckError, DataError, InputError, located
from npu_encode.files import FilePath, is_stream
from npu_encode.report.records import provenance_of
from npu_encode.report.results import Compilation


class Outcome(NamedTuple):
    compilation: Compilation
    result: Container
    extras: list[tuple[Path, bytes]]  # the files besides the model's own, such as its TIR
    report: tuple[Path, Callable[[Compilation], bytes]] | None = None  # it is drawn once the files are known


def builds_to_compile(
    builds: list[Container], kind: str, output: FilePath | None, accelerator_config: str | None, calibration: object
) -> list[Container]:
    """Only their own source has room for several. For another format, the NPU must single one out."""
    if len(builds) == 1:
        return builds
    if kind != "same" and output is not None:
        try:
            candidates = builds_for(builds, accelerator_config if any(each.calls for each in builds) else None)
        except CheckError as error:
            raise InputError(error.cause, error.remedy) from None
        return [only_build(candidates, "write it with --format same, or choose one with --accelerator-config")]
    if calibration is not None:
        raise DataError("--calibration is for one model, and this source has several", "give the source .tflite")
    return builds_for(builds, None)


def for_each_build(builds: Sequence[Container], compile_build: Callable[[Container], Outcome]) -> list[Outcome]:
    outcomes = []
    for build in builds:
        with located(f"the build under `{build.condition}`" if build.condition else ""):
            outcomes.append(compile_build(build))
    return outcomes


def gathered(
    builds: Sequence[Container],
    outcomes: Sequence[Outcome],
    kind: str,
    output: FilePath | None,
    module_name: str,
    inputs: Mapping[str, bytes],
) -> tuple[Compilation, dict[Path, bytes]]:
    """Returns the result, and all files to write. Of several builds, each one's extra files end in its number."""
    results = [each.result for each in outcomes]
    files, remarks = ({}, []) if output is None else output_files(builds, results, kind, output, module_name)
    provenance = provenance_of(inputs, files)
    own = [replace(each.compilation, files=tuple(files), provenance=provenance) for each in outcomes]
    own[0] = replace(own[0], notices=(*own[0].notices, *remarks))
    extras = [
        (_numbered(path, number) if len(outcomes) > 1 else path, data)
        for number, outcome in enumerate(outcomes)
        for path, data in [*outcome.extras, *_drawn(outcome, own[number])]
    ]
    refuse_overwriting([*files, *(path for path, _ in extras)])
    return replace(own[0], builds=tuple(own) if len(own) > 1 else ()), files | dict(extras)


def _drawn(outcome: Outcome, compilation: Compilation) -> list[tuple[Path, bytes]]:
    return [(outcome.report[0], outcome.report[1](compilation))] if outcome.report else []


def _numbered(path: Path, number: int) -> Path:
    if is_stream(path):
        raise InputError(f"{path} cannot take a file for each build", "give a file name")
    return path.with_name(f"{path.stem}_{number}{path.suffix}")
