"""`tvmc.load` and `tvmc.compile` as TVM 0.18 had them in Python. They spell out the command's flags."""

import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from npu_encode.api.inputs import opened
from npu_encode.arguments import checked
from npu_encode.cli.tvmc import parsed, write_archive
from npu_encode.cli.tvmc_config import setting_flags
from npu_encode.errors import InputError
from npu_encode.files import FilePath

_FLAGS = {"cross": "cross-compiler", "cross_options": "cross-compiler-options"}


class TVMCModel(NamedTuple):
    path: str
    model_format: str | None
    shapes: dict[str, list[int]]


class TVMCPackage(NamedTuple):
    package_path: str


class Runtime(NamedTuple):
    """Stands in for the class of this name in `tvm.relay.backend`, and for its `Executor`."""

    name: str
    options: Mapping[str, Any] | None = None


Executor = Runtime


@checked
def load(path: FilePath, model_format: str | None = None, shape_dict: Mapping[str, Any] | None = None) -> TVMCModel:
    """Checks that the file is a model, and returns what `compile` takes."""
    shapes = {name: list(map(int, shape)) for name, shape in (shape_dict or {}).items()}
    with opened(path, shapes=shapes, check=False):
        return TVMCModel(os.path.abspath(path), model_format, shapes)


@checked
def compile(  # noqa: A001
    tvmc_model: TVMCModel,
    target: str,
    opt_level: int | None = None,
    executor: Runtime | str = "aot",
    runtime: Runtime | str = "crt",
    *,
    package_path: FilePath | None = None,
    output_format: str = "mlf",
    pass_context_configs: Sequence[str] | None = None,
    additional_target_options: Mapping[str, Any] | None = None,
    mod_name: str = "default",
    workspace_pools: Mapping[str, int] | Sequence[str] | None = None,
    **others: Any,
) -> TVMCPackage:
    """Writes Model Library Format to `package_path`, or else into a new temporary folder.

    `workspace_pools` lists names, or maps them to sizes in bytes. Other keywords count as the flags of their names.
    """
    if not all(isinstance(options, Mapping) for options in (additional_target_options or {}).values()):
        raise InputError("additional_target_options has the wrong form", 'write it as {"c": {"mcpu": "cortex-m55"}}')
    output = os.fspath(package_path or os.path.join(tempfile.mkdtemp(prefix="tvmc-"), "module.tar"))
    sizes = workspace_pools.items() if isinstance(workspace_pools, Mapping) else ()
    settings = {
        "targets": [{"kind": kind, **options} for kind, options in (additional_target_options or {}).items()],
        "target": target,
        "executor": _with_kind(executor),
        "runtime": _with_kind(runtime),
        "opt-level": opt_level,
        "output": output,
        "output-format": output_format,
        "model-format": tvmc_model.model_format,
        "input-shapes": [f"{name}:{shape}" for name, shape in tvmc_model.shapes.items()],
        "pass-config": list(pass_context_configs or ()),
        "module-name": mod_name,
        "workspace-pools": [workspace_pools] if isinstance(workspace_pools, str) else list(workspace_pools or ()),
        "workspace-pools-size-hint-bytes": [f"{name}:{size}" for name, size in sizes],
        **{_FLAGS.get(name, name): value for name, value in others.items() if value},
    }
    words = [f"{flag}={value}" for flag, value in setting_flags(settings)]
    for notice in write_archive(parsed(["compile", *words, tvmc_model.path]))[1]:
        warnings.warn(notice, stacklevel=3)
    return TVMCPackage(output)


def _with_kind(choice: Runtime | str) -> Any:
    return choice if isinstance(choice, str) else {"kind": choice.name, **(choice.options or {})}
