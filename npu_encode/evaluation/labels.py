"""Reads the right class of each sample."""

import os
from collections.abc import Sequence

import numpy as np

from npu_encode.containers.npy import read_npy
from npu_encode.errors import InputError, located
from npu_encode.files import FilePath, read_file
from npu_encode.text import decode_text

LabelSource = np.ndarray | FilePath | Sequence[int]
_FORMS = "give a .npy of class numbers or of one-hot rows, or a text file with one class number on each line"


def read_labels(source: LabelSource, samples: int, classes: int) -> np.ndarray:
    with located(os.fspath(source) if isinstance(source, str | os.PathLike) else "the labels"):
        labels = _from_file(source) if isinstance(source, str | os.PathLike) else np.asarray(source)
        if labels.dtype.kind not in "biuf":
            raise InputError(f"they are of type {labels.dtype}", _FORMS)
        if labels.size == samples * classes and labels.shape[-1:] == (classes,) and labels.ndim > 1:
            labels = labels.argmax(-1)
        if labels.size != samples:
            raise InputError(f"they have the shape {list(labels.shape)}, but there are {samples:,} samples", _FORMS)
        if len(wrong := np.flatnonzero(~np.isin(labels, np.arange(classes)))):
            cause = f"label {wrong[0]} is {labels.flat[wrong[0]]:g}, but the model's classes are 0 to {classes - 1}"
            raise InputError(cause, "count classes from 0, in the order of the model's output")
        return labels.ravel().astype(np.int64)


def _from_file(path: FilePath) -> np.ndarray:
    if (data := read_file(path)).startswith(np.lib.format.MAGIC_PREFIX):
        return read_npy(data)
    words = decode_text(data).translate(str.maketrans(",;\"'\ufeff", "     ")).split()
    try:
        return np.array([float(word) for word in words])
    except ValueError as error:
        raise InputError(f"a label is no number ({str(error)[-60:].rpartition(': ')[2]})", _FORMS) from None
