"""Which files a compile writes, and in which format."""

import os
import tempfile
from pathlib import Path

from npu_encode.api.exporting import HEADER_SUFFIXES, SOURCE_SUFFIXES, export_files
from npu_encode.api.inputs import ModelSource, opened
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import CheckError, InputError
from npu_encode.files import FilePath, is_stream, protecting, require_unprotected, write_files

SUFFIXES = {"tflite": ".tflite", "raw": ".npz", "pte": ".pte", "bpte": ".bpte", "c": ".c", "mlf": ".tar"}
FORMAT_BY_SUFFIX = {suffix: name for name, suffix in SUFFIXES.items()} | dict.fromkeys(
    SOURCE_SUFFIXES + HEADER_SUFFIXES, "c"
)
_GENERATED = ("c", "mlf")


def chosen_format(container: Container, asked: str | None, output: FilePath | None) -> str:
    """Returns the format that was asked for, or else that of the output's suffix, or else the input's own."""
    own = "tflite" if container.format == "tosa" else container.format
    name = asked or FORMAT_BY_SUFFIX.get(Path(output or "").suffix.lower(), own)
    if name not in (*SUFFIXES, "same"):
        raise InputError(f"unknown format {name!r}", f"choose one of {', '.join(SUFFIXES)}, same")
    # Data that lay in a .ptd goes back there.
    if name == "same" or (name == "pte" and container.envelope and not container.envelope.is_text):
        return "same" if container.envelope else own
    if (
        isinstance(container, TfliteModel)
        and container.has_fixed_plan
        and container.cpu_operators
        and output is not None
    ):
        raise InputError("the settings of its CPU operators exist only as source code", "write it with --format same")
    if name not in (own, *_GENERATED) and (container.calls or name != "raw") and (own, name) != ("bpte", "pte"):
        remedy = "export it with ExecuTorch first" if name.endswith("pte") else "compile the source model"
        raise InputError(f"a {container.format} model cannot become {name}", f"keep its format, or {remedy}")
    return name


def path_in_folder(model: FilePath, folder: Path, asked: str | None) -> Path:
    """Names the output after the model, with the suffix of the format that it will have."""
    with opened(model) as container:
        if (name := chosen_format(container, asked, None)) == "same":
            return folder / Path(model).name
        stem = Path(model).stem.removesuffix(SUFFIXES.get(container.format, ""))  # as in model.tflite.cc
        return folder / (stem + SUFFIXES[name])


def output_files(
    given: Container, result: Container, name: str, output: FilePath, module_name: str
) -> tuple[dict[Path, bytes], list[str]]:
    """Returns the files to write, and notes about them."""
    if name in _GENERATED:
        return export_files(result, name, output, module_name), []
    if name != "same":
        return {Path(output): result.file.data if name == "pte" and isinstance(result, PteModel) else result.data}, []
    assert given.envelope
    content, companions, notices = given.envelope.refill(result.data)
    files = {Path(output): content} | {Path(output).with_name(each): data for each, data in companions.items()}
    if len(files) <= len(companions) or (companions and is_stream(output)):
        raise InputError(f"{' and '.join(companions)} must be written beside it", "give -o a folder")
    _require_read_back(files, Path(output), result)
    with protecting(given.envelope.companions):
        require_unprotected(files)
    if given.calls and result.arena_bytes > given.arena_bytes:
        notices += (f"the arena that the source declares must now hold {result.arena_bytes:,} bytes",)
    return files, list(notices)


def _require_read_back(files: dict[Path, bytes], main: Path, result: Container) -> None:
    """The proof was about the model's bytes, so the user's files must be shown to hold those."""
    with tempfile.TemporaryDirectory(prefix="npu-encode-") as folder:
        write_files({Path(folder, path.name): data for path, data in files.items()})
        again = open_model(files[main], Path(folder, main.name))
    held, meant = ([(call.payload, call.constants.content) for call in each.calls] for each in (again, result))
    is_rebuilt = not again.data.startswith(result.data)  # from tables, or from a .ptd
    if held != meant or (is_rebuilt and again.sram_bytes != result.sram_bytes):
        raise CheckError("the rewritten file does not read back as the result", "please report this with the file")


def refuse_overwriting(model: ModelSource, paths: list[Path]) -> None:
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise InputError("two of the files to write are the same file", "give them different names")
    with protecting([model] if isinstance(model, str | os.PathLike) else []):
        require_unprotected(paths)
