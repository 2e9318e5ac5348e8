"""Tells the kind of a model by its content."""

from collections.abc import Callable

from npu_encode import limits
from npu_encode.containers import npz
from npu_encode.containers.c_array import c_arrays
from npu_encode.containers.container import Container
from npu_encode.containers.pte import schema as pte_schema
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.tflite import schema as tflite_schema
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError, located
from npu_encode.text import decode_text


def _kind(data: bytes) -> Callable[[bytes], Container] | None:
    if data.startswith(npz.SIGNATURE):
        return npz.NpzModel
    return {tflite_schema.IDENTIFIER: TfliteModel, pte_schema.IDENTIFIER: PteModel}.get(data[4:8])


def open_model(data: bytes) -> Container:
    limits.FILE_BYTES.check(len(data))
    if not data:
        raise InputError("the file is empty", "export or download the model again")
    if not _kind(data):
        data = _embedded_model(decode_text(data))
    kind = _kind(data)
    assert kind
    with located("", "export or download the model again"):
        container = kind(data)
        container.check_limits()
    return container


def _embedded_model(source: str) -> bytes:
    if source.startswith("version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not a model", "fetch the model with `git lfs pull`")
    models = [array for array in c_arrays(source) if _kind(array.data)]
    if not models:
        raise InputError(
            "this is no model", "pass a .tflite, a .pte, a raw .npz from Vela, or a C array of one of those"
        )
    if len({model.data for model in models}) > 1:
        candidates = ", ".join(f"{model.name} ({len(model.data):,} bytes)" for model in models[:8])
        raise InputError(
            f"it holds {len(models)} models: {candidates}", "put the one that you mean in a file of its own"
        )
    if models[0].problem:
        raise InputError(
            f"the array {models[0].name} cannot be read: {models[0].problem}", "mend it, or generate it again"
        )
    return models[0].data
