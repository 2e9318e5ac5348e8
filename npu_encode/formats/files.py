"""Reads files with plain errors, and writes them whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from npu_encode import limits
from npu_encode.errors import InputError

FilePath = str | os.PathLike[str]


def read_file(path: FilePath) -> bytes:
    try:
        with open(path, "rb") as file:
            limits.FILE_BYTES.check(os.fstat(file.fileno()).st_size)
            data = file.read() if file.seekable() and Path(path).is_file() else file.read(limits.FILE_BYTES.most + 1)
        limits.FILE_BYTES.check(len(data))
    except OSError as error:
        raise InputError(f"cannot read {os.fspath(path)}: {error.strerror}; check the path") from None
    except InputError as error:
        raise InputError(f"{os.fspath(path)}: {error}") from None
    return data


def write_file(path: FilePath, data: bytes) -> None:
    write_files({Path(path): data})


def write_files(files: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are safely on the disk."""
    partials: dict[Path, Path] = {}
    try:
        for path, data in files.items():
            target = Path(os.path.realpath(path))
            if target.exists() and not target.is_file():
                target.write_bytes(data)  # a device or a pipe must not be replaced, and a folder cannot be
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            partials[target] = target.with_name(f".npu-encode-{secrets.token_hex(8)}.tmp")
            with partials[target].open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, partials[target])
        for path, partial in partials.items():
            partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another path or make room") from None
    finally:
        for partial in partials.values():
            with suppress(OSError):
                partial.unlink()
