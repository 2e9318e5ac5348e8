"""Reads `.npy` data without pickles, and without trusting the size that it announces."""

import io
import math
import warnings

import numpy as np

from npu_encode.errors import InputError


def read_npy(data: bytes) -> np.ndarray:
    file = io.BytesIO(data)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about headers from Python 2
            if np.lib.format.read_magic(file) == (1, 0):
                shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
            else:
                shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(file)
        if dtype.kind not in "biufS" or min(shape, default=0) < 0:
            raise ValueError(f"it holds {dtype}")
        if not dtype.itemsize:
            return np.zeros(0, dtype)
        return np.frombuffer(data, dtype, math.prod(shape), file.tell()).reshape(
            shape, order="F" if is_fortran else "C"
        )
    except Exception as error:  # NumPy's header parser raises many kinds
        raise InputError(
            f"it is no plain .npy array ({' '.join(str(error).split())[:100]})", "save it with numpy.save"
        ) from None
