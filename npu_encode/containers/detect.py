"""Tells the kind of a model by its content."""

from collections.abc import Callable
from pathlib import Path

from npu_encode import limits
from npu_encode.containers import npz, tosa
from npu_encode.containers.container import Container
from npu_encode.containers.pte import bundle, external
from npu_encode.containers.pte import schema as pte_schema
from npu_encode.containers.pte.blocks import ExternalDataError
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.source.builds import source_envelope
from npu_encode.containers.tflite import schema as tflite_schema
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError, located
from npu_encode.files import refuse_lfs_pointer

_BY_IDENTIFIER: dict[bytes, Callable[[bytes], Container]] = {
    tflite_schema.IDENTIFIER: TfliteModel,
    pte_schema.IDENTIFIER: PteModel,
    bundle.IDENTIFIER: bundle.BundledModel,
    tosa.IDENTIFIER: tosa.TosaModel,
}


def _kind(data: bytes) -> Callable[[bytes], Container] | None:
    return npz.NpzModel if data.startswith(npz.SIGNATURE) else _BY_IDENTIFIER.get(data[4:8])


def open_model(data: bytes, path: Path | None = None) -> Container:
    return only_build(open_builds(data, path))


def only_build(builds: list[Container], remedy: str = "put the one that you mean in a file of its own") -> Container:
    if len({each.data for each in builds}) > 1:
        conditions = " and ".join(f"`{each.condition}`" for each in builds)
        raise InputError(f"it holds {len(builds)} different builds, under {conditions}", remedy)
    return builds[0]


def open_builds(data: bytes, path: Path | None = None) -> list[Container]:
    """Only C source can hold more than one. With its `path`, a model's other files are looked for beside it."""
    refuse_lfs_pointer(data)
    limits.FILE_BYTES.check(len(data))
    if not data:
        raise InputError("the file is empty", "export or download the model again")
    if data[4:8] == external.IDENTIFIER:
        raise InputError("this .ptd holds only data", "pass the .pte that uses it, and keep both in one folder")
    if not _kind(data):
        envelope = source_envelope(data, path, lambda content: bool(_kind(content)))
    else:
        try:
            return [_opened(data, path)]
        except ExternalDataError:
            if not path or _kind(data) is not PteModel:
                raise
            envelope = external.with_external_data(data, path)
    containers = [_opened(build.model, path) for build in envelope.builds]
    for container, build in zip(containers, envelope.builds, strict=True):
        container.envelope, container.condition = envelope, build.condition
    return containers


def _opened(data: bytes, path: Path | None) -> Container:
    kind = _kind(data)
    assert kind
    with located("", "export or download the model again"):
        container = kind(data)
        container.check_limits()
    if isinstance(container, PteModel):
        container.path = path
    return container
