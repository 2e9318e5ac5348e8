"""Reads files with plain errors, and writes them whole or not at all."""

import os
import secrets
import shutil
from pathlib import Path

from npu_encode.errors import InputError

FilePath = str | os.PathLike[str]


def read_file(path: FilePath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {os.fspath(path)}: {error.strerror}; check the path") from None


def write_file(path: FilePath, data: bytes) -> None:
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".npu-encode-{secrets.token_hex(8)}.tmp")
    try:
        if target.exists() and not target.is_file() and not target.is_dir():
            target.write_bytes(data)  # a device or a pipe must not be replaced
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write {os.fspath(path)}: {error.strerror}; choose another path or make room"
        ) from None
