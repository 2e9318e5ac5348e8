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
from npu_encode.containers.detect import only_build, open_builds
from npu_encode.errors import CheckError, InputError, located
from npu_encode.files import FilePath, one_command, protect, read_file
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.vela.config import config_path

ModelSource = FilePath | bytes
# ONNX has no magic number. Its files start with the field of their small version, and then another field's tag.
_ONNX_START = re.compile(rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a\x42]")
Command = TypeVar("Command", bound=Callable[..., Any])


def protects_inputs(command: Command) -> Command:
    """While the command runs, nothing may be written over the files that it is given or that it reads."""
    signature = inspect.signature(command)

    @wraps(command)
    def protected(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        paths = _paths_in([given.get(name) for name in ("model", "inputs", "data", "calibration", "fvp", "board")])
        with one_command():
            protect([*paths, *map(config_path, _paths_in(given.get("config")))])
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
    model: ModelSource, shapes: Mapping[str, Sequence[int]] | None = None, check: bool = True
) -> Iterator[Container]:
    """Refuses a source with several different builds."""
    with opened_builds(model, shapes=shapes, check=check) as builds:
        yield only_build(builds)


@contextmanager
def opened_builds(
    model: ModelSource, data: bytes | None = None, shapes: Mapping[str, Sequence[int]] | None = None, check: bool = True
) -> Iterator[list[Container]]:
    """`data` is its content, if that has been read already.

    An ONNX model becomes a TFLite one, with these `shapes`. With `check`, that is compared with ONNX Runtime.
    """
    data, path = (
        content_of(model) if data is None else data,
        Path(model) if isinstance(model, str | os.PathLike) else None,
    )
    with naming(model):
        if _ONNX_START.match(data):
            if not importlib.util.find_spec("onnx"):
                raise InputError("ONNX models need one more package", "pip install 'npu-encode[onnx]'")
            from npu_encode.frontend.onnx.model import as_tflite

            [converted] = open_builds(as_tflite(data, path, shapes or {}, check), path)
            converted.is_from_onnx = True
            yield [converted]
        else:
            yield open_builds(data, path)


def require_compiled(container: Container) -> None:
    if not container.calls:
        raise InputError("it has no ethos-u operator", "compile it first with `npu-encode compile`")


def builds_for(builds: list[Container], accelerator_config: str | None) -> list[Container]:
    """Returns the builds for an NPU, or for any if none is named. Raises `CheckError` if there is none."""
    builds = [each for each in builds if each.calls] or builds  # beside those, one for the CPU is meant to stay so
    if accelerator_config is None:
        return builds
    require_compiled(builds[0])
    wanted = accelerator_named(accelerator_config).name
    if not (found := [each for each in builds if each.accelerator.name == wanted]):
        names = " and ".join(dict.fromkeys(each.accelerator.name for each in builds))
        raise CheckError(
            f"it was compiled for {names}, so the driver of an {wanted} will reject it",
            f"compile the source model with --accelerator-config {wanted}",
        )
    return found
