"""Reads files with plain errors, and writes them whole or not at all, and never over an input."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from npu_encode import limits
from npu_encode.errors import InputError, located

FilePath = str | os.PathLike[str]

_MOST_LINKS = 40
_protected: ContextVar[tuple[FilePath, ...]] = ContextVar("protected", default=())


@contextmanager
def protecting(paths: Iterable[FilePath]) -> Iterator[None]:
    """Makes every write to one of these files an error for the time being, under whatever name it is tried."""
    token = _protected.set((*_protected.get(), *filter(os.path.isfile, paths)))
    try:
        yield
    finally:
        _protected.reset(token)


def require_unprotected(paths: Iterable[FilePath]) -> None:
    for path in paths:
        for source in _protected.get():
            with suppress(OSError):  # a file that does not exist yet is no input
                if os.path.samefile(os.path.realpath(path), source):
                    raise InputError(
                        f"writing {path} would destroy the input {source}", "choose an output in another folder"
                    )


def is_stream(path: FilePath) -> bool:
    """Tells whether a path names a pipe, a device or an open descriptor, which is written to and never replaced."""
    is_special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return is_special or _descriptor(Path(path)) is not None


def _descriptor(path: Path) -> int | None:
    """Finds the number behind a name like `/dev/stdout`. Opening it anew would lose `>>`, and fail for a socket."""
    for _ in range(_MOST_LINKS):
        if os.path.realpath(path.parent) == os.path.realpath("/dev/fd") and os.path.exists(path):
            return int(path.name) if path.name.isdecimal() else None
        if not os.path.islink(path):
            break
        path = path.parent / path.readlink()
    return None


def read_file(path: FilePath) -> bytes:
    try:
        with located(os.fspath(path)), open(path, "rb") as file:
            limits.FILE_BYTES.check(os.fstat(file.fileno()).st_size)
            data = file.read() if file.seekable() and Path(path).is_file() else file.read(limits.FILE_BYTES.most + 1)
            limits.FILE_BYTES.check(len(data))
    except OSError as error:
        raise InputError(f"cannot read {os.fspath(path)}: {error.strerror}", "check the path") from None
    return data


def write_file(path: FilePath, data: bytes) -> None:
    write_files({Path(path): data})


def write_files(files: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are safely on the disk."""
    require_unprotected(files)
    partials: dict[Path, Path] = {}
    try:
        # Streams come last, since what they were sent cannot be taken back.
        for path, data in sorted(files.items(), key=lambda item: is_stream(item[0])):
            target, number = Path(os.path.realpath(path)), _descriptor(path)
            if is_stream(path) or target.is_dir():  # a folder is refused here, before anything is replaced
                with open(path, "wb") if number is None else open(number, "wb", closefd=False) as stream:
                    stream.write(data)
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
        raise InputError(f"cannot write {path}: {error.strerror}", "choose another path or make room") from None
    finally:
        for partial in partials.values():
            with suppress(OSError):
                partial.unlink()
