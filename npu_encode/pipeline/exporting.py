"""A compiled model as source code for firmware."""

import os
import re
from pathlib import Path

from npu_encode.errors import InputError
from npu_encode.formats.c_names import require_identifier
from npu_encode.formats.c_pair import c_pair
from npu_encode.formats.container import Container
from npu_encode.formats.files import FilePath
from npu_encode.formats.mlf import model_library
from npu_encode.pipeline.inputs import require_compiled


def export_files(
    container: Container,
    format: str,  # noqa: A002
    output: FilePath,
    module_name: str = "default",
) -> dict[Path, bytes]:
    """The files of the format "mlf" or "c", by path. For "c", `output` names the pair, with or without a suffix."""
    require_compiled(container)
    require_identifier(module_name, "module name")
    path = Path(output)
    if format == "mlf":
        return {path: model_library(container, module_name)}
    if format != "c":
        raise InputError(f"unknown format {format!r}: choose c or mlf")
    # C has no escapes in an #include, and reads some question marks as trigraphs.
    if not path.name or not path.name.isprintable() or re.search(r'["\\]|\?\?', path.name):
        raise InputError(f"C cannot include a header named after {os.fspath(output)!r}; choose a plainer file name")
    stem = path.stem if path.suffix in (".c", ".h") else path.name
    source, header = c_pair(container, module_name, f"{stem}.h")
    return {path.with_name(f"{stem}.c"): source.encode(), path.with_name(f"{stem}.h"): header.encode()}
