"""Adds up how far the outputs of two models are apart, sample by sample."""

import numpy as np

from npu_encode.containers.tensors import TensorInfo
from npu_encode.report.results import OutputScore


def class_count(info: TensorInfo) -> int | None:
    """Returns how many classes a label for this output may name, if it gives one class for each sample."""
    size = int(np.prod(info.shape))
    if size == 1:
        return 1 << 16 if _holds_classes(info) else 2
    return size if size in info.shape and not _holds_classes(info) else None


def _holds_classes(info: TensorInfo) -> bool:
    return info.dtype.kind in "iub" and not info.scale and info.dtype.itemsize != 2 and info.dtype != np.int8


def top_classes(info: TensorInfo, values: np.ndarray) -> np.ndarray:
    """Returns the class of each row of scores. A lone score is a probability. Of equal scores the first wins."""
    if _holds_classes(info) and (info.dtype != np.uint8 or values.size == 1):
        return values.ravel()
    if values.size == 1:
        return np.asarray((values.ravel().astype(np.float64) - info.zero_point) * (info.scale or 1) > 0.5)
    return np.asarray(values.reshape(-1, next(size for size in info.shape[::-1] if size > 1)).argmax(1))


class Tally:
    """For one output."""

    def __init__(self, info: TensorInfo) -> None:
        self._info, self._samples, self._differing, self._largest = info, 0, 0, 0.0
        self._means = np.zeros(5)  # summed over the samples: agreement, error, its square, the value, its square

    def add(self, ours: np.ndarray, theirs: np.ndarray) -> None:
        a, b = (np.nan_to_num(each.ravel().astype(np.float64), posinf=1e38, neginf=-1e38) for each in (ours, theirs))
        self._samples += 1
        self._differing += not np.array_equal(a, b)
        if a.size == b.size == np.prod(self._info.shape) > 0:
            errors, agree = np.abs(a - b), top_classes(self._info, ours) == top_classes(self._info, theirs)
            self._largest = max(self._largest, float(errors.max()))
            self._means += [each.mean() for each in (agree, errors, errors**2, a, a**2)]

    def score(self, has_classes: bool = True) -> OutputScore:
        agreement, error, square, mean, power = (self._means / max(self._samples, 1)).tolist()
        variance = power - mean**2
        return OutputScore(
            self._info.name,
            self._differing,
            agreement if has_classes else None,
            self._largest,
            error,
            (square / variance) ** 0.5 if variance > 0 else None,
            self._info.scale,
        )
