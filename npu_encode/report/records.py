"""Records how a result was made: the command, the versions and the files' hashes."""

import hashlib
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import metadata
from pathlib import Path

from npu_encode import __version__
from npu_encode.report.results import Provenance

_PACKAGES = ("ethos-u-vela", "apache-tvm", "ai-edge-litert")
_command: ContextVar[str | None] = ContextVar("command", default=None)


@contextmanager
def invoked_as(program: str, arguments: Sequence[str]) -> Iterator[None]:
    token = _command.set(shlex.join([program, *map(os.fspath, arguments)]))
    try:
        yield
    finally:
        _command.reset(token)


def provenance_of(inputs: Mapping[str, bytes], outputs: Mapping[Path, bytes]) -> Provenance:
    versions = {"npu-encode": __version__} | {name: metadata.version(name) for name in _PACKAGES}
    read, written = (
        {str(name): hashlib.sha256(data).hexdigest() for name, data in files.items()} for files in (inputs, outputs)
    )
    return Provenance(_command.get(), versions, read, written)
