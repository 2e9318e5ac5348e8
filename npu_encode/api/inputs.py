"""Opens the models that users pass, and puts their names into errors."""

import importlib.util
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.errors import InputError, located
from npu_encode.files import FilePath, protecting, read_file
from npu_encode.vela.config import config_path

ModelSource = FilePath | bytes
# ONNX has no magic number. Its files start with the field of their small version, and then another field's tag.
_ONNX_START = re.compile(rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a\x42]")
Command = TypeVar("Command", bound=Callable[..., Any])


def protects_inputs(command: Command) -> Command:
    """While the command runs, nothing may be written over the files that it was given to read."""
    signature = inspect.signature(command)

    @wraps(command)
    def protected(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        paths = _paths_in([given.get(name) for name in ("model", "inputs", "data", "calibration", "fvp")])
        with protecting([*paths, *map(config_path, _paths_in(given.get("config")))]):
            return command(*args, **kwargs)

    return cast(Command, protected)


def _paths_in(argument: object) -> list[str]:
    if isinstance(argument, Mapping):
        argument = list(argument.values())
    if isinstance(argument, list | tuple):
        return [path for each in argument for path in _paths_in(each)]
    return [os.fspath(argument)] if isinstance(argument, str | os.PathLike) else []


def label_of(model: ModelSource) -> str:
    return "the model" if isinstance(model, bytes | bytearray | memoryview) else os.fspath(model)


def naming(model: ModelSource) -> AbstractContextManager[None]:
    return located(label_of(model))


def content_of(model: ModelSource) -> bytes:
    return bytes(model) if isinstance(model, bytes | bytearray | memoryview) else read_file(model)


@contextmanager
def opened(
    model: ModelSource, data: bytes | None = None, shapes: Mapping[str, Sequence[int]] | None = None
) -> Iterator[Container]:
    """`data` is its content, if that has been read already. An ONNX model becomes a TFLite one, with these `shapes`."""
    data, path = (
        content_of(model) if data is None else data,
        Path(model) if isinstance(model, str | os.PathLike) else None,
    )
    with naming(model):
        if _ONNX_START.match(data):
            if not importlib.util.find_spec("onnx"):
                raise InputError("ONNX models need one more package", "pip install 'npu-encode[onnx]'")
            from npu_encode.frontend.onnx_model import as_tflite

            data = as_tflite(data, path, shapes or {})
        yield open_model(data, path)


def require_compiled(container: Container) -> None:
    if not container.calls:
        raise InputError("it has no ethos-u operator", "compile it first with `npu-encode compile`")
