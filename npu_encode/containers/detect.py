"""Tells the kind of a model by its content."""

from collections.abc import Callable
from pathlib import Path

from npu_encode import limits
from npu_encode.containers import npz, tosa
from npu_encode.containers.container import Container
from npu_encode.containers.envelope import Envelope
from npu_encode.containers.pte import bundle, external
from npu_encode.containers.pte import schema as pte_schema
from npu_encode.containers.pte.blocks import ExternalDataError
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.source import eon, ruhmi
from npu_encode.containers.source.arrays import c_arrays
from npu_encode.containers.source.text import SourceText
from npu_encode.containers.source.whole import whole_model
from npu_encode.containers.tflite import schema as tflite_schema
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError, located

_BY_IDENTIFIER: dict[bytes, Callable[[bytes], Container]] = {
    tflite_schema.IDENTIFIER: TfliteModel,
    pte_schema.IDENTIFIER: PteModel,
    bundle.IDENTIFIER: bundle.BundledModel,
    tosa.IDENTIFIER: tosa.TosaModel,
}


def _kind(data: bytes) -> Callable[[bytes], Container] | None:
    return npz.NpzModel if data.startswith(npz.SIGNATURE) else _BY_IDENTIFIER.get(data[4:8])


def open_model(data: bytes, path: Path | None = None) -> Container:
    """With its `path`, a model's other files are looked for beside it."""
    limits.FILE_BYTES.check(len(data))
    if not data:
        raise InputError("the file is empty", "export or download the model again")
    if data[4:8] == external.IDENTIFIER:
        raise InputError("this .ptd holds only data", "pass the .pte that uses it, and keep both in one folder")
    envelope = None if _kind(data) else _from_source(SourceText(data), path)
    try:
        container = _opened(envelope.model if envelope else data)
    except ExternalDataError:
        if envelope or not path or _kind(data) is not PteModel:
            raise
        envelope = external.with_external_data(data, path)
        container = _opened(envelope.model)
    container.envelope = envelope
    return container


def _opened(data: bytes) -> Container:
    kind = _kind(data)
    assert kind
    with located("", "export or download the model again"):
        container = kind(data)
        container.check_limits()
    return container


def _from_source(source: SourceText, path: Path | None) -> Envelope:
    if source.text.startswith("version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not a model", "fetch the model with `git lfs pull`")
    arrays = list(c_arrays(source))
    if models := [array for array in arrays if _kind(array.data)]:
        return whole_model(source, models, arrays, path)
    if eon.is_eon(source):
        return eon.eon_model(source, arrays)
    if prefix := ruhmi.prefix_of(source):
        return ruhmi.ruhmi_model(source, prefix, path)
    raise InputError(
        "this is no model", "pass a .tflite, .onnx, .tosa, .pte or .bpte, a raw .npz from Vela, or C that holds one"
    )
