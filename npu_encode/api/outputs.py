"""Which files a compile writes, and in which format."""

import os
from pathlib import Path

from npu_encode.api.exporting import HEADER_SUFFIXES, SOURCE_SUFFIXES, export_files
from npu_encode.api.inputs import ModelSource, opened
from npu_encode.containers.container import Container
from npu_encode.errors import InputError
from npu_encode.files import FilePath, protecting, require_unprotected

SUFFIXES = {"tflite": ".tflite", "raw": ".npz", "pte": ".pte", "c": ".c", "mlf": ".tar"}
FORMAT_BY_SUFFIX = {suffix: name for name, suffix in SUFFIXES.items()} | dict.fromkeys(
    SOURCE_SUFFIXES + HEADER_SUFFIXES, "c"
)
_GENERATED = ("c", "mlf")


def chosen_format(container: Container, asked: str | None, output: FilePath | None) -> str:
    """Returns the format that was asked for, or else that of the output's suffix, or else the input's own."""
    name = asked or FORMAT_BY_SUFFIX.get(Path(output or "").suffix.lower(), container.format)
    if name not in SUFFIXES:
        raise InputError(f"unknown format {name!r}", f"choose one of {', '.join(SUFFIXES)}")
    if name not in (container.format, *_GENERATED) and (container.calls or name != "raw"):
        remedy = "export it with ExecuTorch first" if name == "pte" else "compile the source model"
        raise InputError(f"a {container.format} model cannot become {name}", f"keep its format, or {remedy}")
    return name


def path_in_folder(model: FilePath, folder: Path, asked: str | None) -> Path:
    """Names the output after the model, with the suffix of the format that it will have."""
    with opened(model) as container:
        stem = Path(model).stem.removesuffix(SUFFIXES[container.format])  # as in model.tflite.cc
        return folder / (stem + SUFFIXES[chosen_format(container, asked, None)])


def output_files(container: Container, name: str, output: FilePath, module_name: str) -> dict[Path, bytes]:
    return export_files(container, name, output, module_name) if name in _GENERATED else {Path(output): container.data}


def refuse_overwriting(model: ModelSource, paths: list[Path]) -> None:
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise InputError("the output and the report are the same file", "give them different names")
    with protecting([model] if isinstance(model, str | os.PathLike) else []):
        require_unprotected(paths)
