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
def opened(model: ModelSource) -> Iterator[Container]:
    data = bytes(model) if isinstance(model, bytes | bytearray | memoryview) else read_file(model)
    try:
        yield open_model(data)
    except NpuEncodeError as error:
        kind = InputError if isinstance(error, InputError) else type(error)
        raise kind(f"{label_of(model)}: {error}") from None


def require_compiled(container: Container) -> None:
    if not container.calls:
        raise InputError("it has no ethos-u operator; compile it first with `npu-encode compile`")
