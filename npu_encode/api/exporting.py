"""A compiled model as source code for firmware."""

import os
import re
from pathlib import Path

from npu_encode.api.inputs import require_compiled
from npu_encode.codegen.c_names import require_identifier
from npu_encode.codegen.c_pair import c_pair
from npu_encode.codegen.c_source import GENERATED_MARK
from npu_encode.codegen.mlf import model_library
from npu_encode.containers.container import Container
from npu_encode.errors import InputError
from npu_encode.files import FilePath, is_stream

SOURCE_SUFFIXES, HEADER_SUFFIXES = (".c", ".cc", ".cpp", ".cxx"), (".h", ".hh", ".hpp")


def export_files(
    container: Container,
    format: str,  # noqa: A002
    output: FilePath,
    module_name: str = "default",
) -> dict[Path, bytes]:
    """Generates the files of the format "mlf" or "c". For "c", `output` names the pair, with or without a suffix."""
    require_compiled(container)
    require_identifier(module_name, "module name")
    path = Path(output)
    if format == "mlf":
        return {path: model_library(container, module_name)}
    if format != "c":
        raise InputError(f"unknown format {format!r}: choose c or mlf")
    # C has no escapes in an #include, and reads some question marks as trigraphs.
    if not path.name or not path.name.isprintable() or re.search(r'["\\]|\?\?', path.name):
        raise InputError(f"C cannot include a header named after {os.fspath(output)!r}", "choose a plainer file name")
    suffix = path.suffix.lower()
    stem = path.stem if suffix in SOURCE_SUFFIXES + HEADER_SUFFIXES else path.name
    source = path if suffix in SOURCE_SUFFIXES else path.with_name(f"{stem}.c")
    header = path if suffix in HEADER_SUFFIXES else path.with_name(f"{stem}.h")
    if is_stream(path) and path not in (source, header):
        raise InputError(f"a C pair is two files, and {path} is a pipe or a device", "give -o a file name")
    for unnamed in (source, header):
        if unnamed != path and os.path.isfile(unnamed) and not _is_generated(unnamed):
            raise InputError(f"the C pair would replace {unnamed}, which we did not generate", "choose another name")
    source_text, header_text = c_pair(container, module_name, header.name)
    return {source: source_text.encode(), header: header_text.encode()}


def _is_generated(path: Path) -> bool:
    """This look does not make the file an input, which could not be replaced."""
    try:
        with path.open("rb") as file:
            return GENERATED_MARK.encode() in file.read(200)
    except OSError:
        return False
