"""Which files a compile writes, and in which format."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from npu_encode.api.exporting import HEADER_SUFFIXES, SOURCE_SUFFIXES, export_files
from npu_encode.api.inputs import opened_builds
from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_builds
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.tflite.micro_arena import micro_arena
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import CheckError, InputError
from npu_encode.files import FilePath, is_stream, require_unprotected, write_files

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
    with opened_builds(model, check=False) as (container, *_):
        if (name := chosen_format(container, asked, None)) == "same":
            return folder / Path(model).name
        stem = Path(model).stem.removesuffix(SUFFIXES.get(container.format, ""))  # as in model.tflite.cc
        return folder / (stem + SUFFIXES[name])


def output_files(
    builds: Sequence[Container], results: Sequence[Container], name: str, output: FilePath, module_name: str
) -> tuple[dict[Path, bytes], list[str]]:
    """Returns the files to write, and notes about them. Only the format "same" takes several builds."""
    if name != "same":
        [result] = results
        if name in _GENERATED:
            return export_files(result, name, output, module_name), []
        return {Path(output): result.file.data if name == "pte" and isinstance(result, PteModel) else result.data}, []
    envelope = builds[0].envelope
    assert envelope
    new = {build.condition: result for build, result in zip(builds, results, strict=True)}
    models = [new[each.condition].data if each.condition in new else each.model for each in envelope.builds]
    content, companions, notices = envelope.refill(*models)
    notices += tuple(
        f"the build under `{each.condition}` is for no NPU, and stays as it is"
        for each in envelope.builds
        if each.condition not in new
    )
    main = Path(Path(output).name)
    if main in companions or (companions and is_stream(output)):
        raise InputError(f"{' and '.join(map(str, companions))} must be written beside it", "give -o a folder")
    files = {main: content, **companions}
    _require_read_back(files, main, new)
    for given, result in zip(builds, results, strict=True):
        if given.calls and result.arena_bytes > given.arena_bytes:
            needed = arena.size_bytes if (arena := micro_arena(result)) else result.arena_bytes
            notices += (f"the arena that your firmware declares must now hold {needed:,} bytes",)
    return {Path(output).parent / path: data for path, data in files.items()}, list(notices)


def _require_read_back(files: dict[Path, bytes], main: Path, results: Mapping[str, Container]) -> None:
    """The proof was about the models' bytes, so the user's files must be shown to hold those."""
    with tempfile.TemporaryDirectory(prefix="npu-encode-") as folder:
        write_files({folder / path: data for path, data in files.items()})
        found = {each.condition: each for each in open_builds(files[main], folder / main)}
    if not all(condition in found and _holds(found[condition], result) for condition, result in results.items()):
        raise CheckError("the rewritten file does not read back as the result", "please report this with the file")


def _holds(again: Container, result: Container) -> bool:
    held, meant = ([(call.payload, call.constants.content) for call in each.calls] for each in (again, result))
    is_rebuilt = not again.data.startswith(result.data)  # from tables, or from a .ptd
    return held == meant and (not is_rebuilt or again.sram_bytes == result.sram_bytes)


def refuse_overwriting(paths: list[Path]) -> None:
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise InputError("two of the files to write are the same file", "give them different names")
    require_unprotected(paths)
