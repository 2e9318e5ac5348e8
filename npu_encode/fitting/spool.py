"""Keeps batches of tensors in a temporary folder, so that memory does not grow with the number of inputs."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from npu_encode.errors import InputError
from npu_encode.fitting.float_copy import Batch


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._types: dict[int, dict[int, np.dtype]] = {}  # by batch and tensor

    def __len__(self) -> int:
        return len(self._types)

    def _path(self, number: int, tensor: int) -> Path:
        return self._folder / f"{number}_{tensor}.npy"

    def save(self, number: int, batch: Batch, are_small: Iterable[int] = ()) -> None:
        """Tensors that `are_small` hold whole numbers of 16 bits at most, and take half the room."""
        for tensor, values in batch.items():
            self._types.setdefault(number, {})[tensor] = values.dtype
            np.save(self._path(number, tensor), values.astype(np.int16) if tensor in are_small else values)

    def load(self, number: int, tensors: Iterable[int] | None = None) -> Batch:
        """Returns those of the tensors that it has, or all."""
        types = self._types[number]
        chosen = types if tensors is None else [tensor for tensor in tensors if tensor in types]
        return {tensor: np.load(self._path(number, tensor)).astype(types[tensor], copy=False) for tensor in chosen}

    def drop(self, tensor: int) -> None:
        for number, types in self._types.items():
            if types.pop(tensor, None) is not None:
                self._path(number, tensor).unlink()


@contextmanager
def spooled(batches: Iterable[Batch]) -> Iterator[Spool]:
    try:
        with tempfile.TemporaryDirectory(prefix="npu-encode-") as folder:
            spool = Spool(Path(folder))
            for number, batch in enumerate(batches):
                spool.save(number, batch)
            yield spool
    except OSError as error:
        cause = f"cannot keep tensors in {tempfile.gettempdir()} ({error.strerror or error})"
        raise InputError(cause, "make room there, or set TMPDIR") from None
