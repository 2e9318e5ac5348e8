"""Opens the models that users pass, and puts their names into errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from npu_encode.errors import InputError, NpuEncodeError
from npu_encode.formats.container import Container
from npu_encode.formats.detect import open_model
from npu_encode.formats.files import FilePath, read_file

ModelSource = FilePath | bytes


def label_of(model: ModelSource) -> str:
    return "the model" if isinstance(model, bytes | bytearray | memoryview) else os.fspath(model)


@contextmanager
def naming(model: ModelSource) -> Iterator[None]:
    try:
        yield
    except NpuEncodeError as error:
        error.args = (f"{label_of(model)}: {error}",)
        raise


@contextmanager
def opened(model: ModelSource) -> Iterator[Container]:
    if not isinstance(model, str | os.PathLike | bytes | bytearray | memoryview):
        raise InputError(f"a model is one path or its bytes, such as a result's `data`, not {type(model).__name__}")
    data = bytes(model) if isinstance(model, bytes | bytearray | memoryview) else read_file(model)
    with naming(model):
        yield open_model(data)


def require_compiled(container: Container) -> None:
    if not container.calls:
        raise InputError("it has no ethos-u operator; compile it first with `npu-encode compile`")
