"""Reads files with plain errors, and writes them whole or not at all, and never over an input."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from npu_encode import limits
from npu_encode.errors import InputError, located

FilePath = str | os.PathLike[str]

_MOST_LINKS = 40
_LFS_POINTER = b"version https://git-lfs"


@dataclass
class _Ledger:
    """The files of one command."""

    inputs: dict[str, None] = field(default_factory=dict)  # an ordered set
    outputs: dict[str, bytes] = field(default_factory=dict)  # a digest of each, by its real path


_ledger: ContextVar[_Ledger | None] = ContextVar("ledger", default=None)
_held: ContextVar[dict[Path, bytes] | None] = ContextVar("held", default=None)


@contextmanager
def one_command() -> Iterator[None]:
    """Until it ends, no write may replace a file that was read, or one that was written with other content."""
    token = _ledger.set(_ledger.get() or _Ledger())
    try:
        yield
    finally:
        _ledger.reset(token)


@contextmanager
def held_back() -> Iterator[dict[Path, bytes]]:
    """Until it ends, files are collected instead of written."""
    token = _held.set(files := dict[Path, bytes]())
    try:
        yield files
    finally:
        _held.reset(token)


def protect(paths: Iterable[FilePath]) -> None:
    """Counts files as read, for those that are read later, in part or by another program."""
    if ledger := _ledger.get():
        ledger.inputs |= dict.fromkeys(os.fspath(path) for path in paths if os.path.isfile(path))


def require_unprotected(paths: Iterable[FilePath]) -> None:
    """Refuses paths that lead to an input of the command, under whatever name."""
    sources = (_ledger.get() or _Ledger()).inputs
    for path in paths:
        real = os.path.realpath(path)
        for source in sources:
            with suppress(OSError):  # a file that does not exist yet is no input
                if os.path.samefile(real, source):
                    raise InputError(
                        f"writing {path} would destroy the input {source}", "choose an output in another folder"
                    )


def refuse_lfs_pointer(data: bytes) -> None:
    if data.startswith(_LFS_POINTER):
        raise InputError("this is a Git LFS pointer, not the file itself", "fetch it with `git lfs pull`")


def admit(path: FilePath) -> None:
    """Does for a file that a library is about to read what `read_file` does for ours."""
    protect([path])
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:  # the library reports what cannot be read
            refuse_lfs_pointer(file.read(len(_LFS_POINTER)))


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
    protect([path])
    try:
        with located(os.fspath(path)), open(path, "rb") as file:
            limits.FILE_BYTES.check(os.fstat(file.fileno()).st_size)
            data = file.read() if file.seekable() and Path(path).is_file() else file.read(limits.FILE_BYTES.most + 1)
            limits.FILE_BYTES.check(len(data))
            refuse_lfs_pointer(data)
    except OSError as error:
        raise InputError(f"cannot read {os.fspath(path)}: {error.strerror}", "check the path") from None
    return data


def write_file(path: FilePath, data: bytes) -> None:
    write_files({Path(path): data})


def write_files(files: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are safely on the disk."""
    require_unprotected(files)
    if (held := _held.get()) is not None:
        held.update(files)
        return
    written = (_ledger.get() or _Ledger()).outputs
    digests = {os.path.realpath(path): hashlib.sha256(files[path]).digest() for path in files if not is_stream(path)}
    for real, digest in digests.items():
        if written.get(real, digest) != digest:
            raise InputError(f"this command has written {real} already, with other content", "keep the outputs apart")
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
        written |= digests
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}", "choose another path or make room") from None
    finally:
        for partial in partials.values():
            with suppress(OSError):
                partial.unlink()
