"""Tells the kind of a model by its content."""

from npu_encode.errors import InputError
from npu_encode.formats.container import Container
from npu_encode.formats.tflite import TfliteModel
from npu_encode.formats.tflite_schema import IDENTIFIER


def open_model(data: bytes) -> Container:
    if not data:
        raise InputError("the file is empty; export or download the model again")
    if data.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not a model; fetch the model with `git lfs pull`")
    if data[4:8] != IDENTIFIER:
        raise InputError("this is no TFLite model; pass a quantised .tflite file")
    try:
        return TfliteModel(data)
    except InputError as error:
        remedy = "" if ";" in str(error) or "Ethos-U" in str(error) else "; export or download the model again"
        raise InputError(f"{error}{remedy}") from None
