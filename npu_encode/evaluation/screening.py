"""Checks that calibration inputs can tell how a model is used, and sets some aside."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError
from npu_encode.evaluation.datasets import DataSet

FEWEST, ADVISED = 16, 100
_MOST, _HELD_OUT_EVERY, _LOOKED_AT = 800, 5, 48
_MOST_ELEMENTS = 1 << 16  # of one input, for its statistics
_LEAST_VARIETY, _LEAST_CORRELATION, _MOST_SATURATED = 0.01, 0.03, 0.5


class Split(NamedTuple):
    fitting: DataSet
    held_out: DataSet
    warnings: list[str]


def split(data: DataSet, infos: Sequence[TensorInfo], is_stream: bool, is_trusted: bool = False) -> Split:
    """A stream, for a model with state, keeps its order. Otherwise repeats go: they flatter the estimate."""
    data = data[:_MOST] if is_stream else data[:: -(-len(data) // (4 * _MOST))]
    firsts: dict[bytes, int] = {}
    for number, sample in enumerate(data):
        firsts.setdefault(hashlib.sha256(b"".join(each.tobytes() for each in sample)).digest(), number)
    distinct = list(firsts.values())
    count = f"{len(distinct)} different input(s)" + f" among {len(data):,}" * (len(distinct) < len(data))
    if len(distinct) < FEWEST:
        cause = f"--calibration has only {count}, which is too few to choose weights by and to judge them on"
        raise InputError(cause, f"give at least {FEWEST} real inputs, and better {2 * ADVISED}")
    samples = list(data.taking(distinct[:: -(-len(distinct) // _LOOKED_AT)]))
    columns = [np.stack([_corner(sample[n]) for sample in samples]).astype(np.float64) for n in range(len(infos))]
    if not is_trusted and (flaw := _flaw(columns, infos)):
        raise InputError(
            f"{flaw}, so the estimate of the loss would be false",
            "give real recordings of many kinds, or add --trust-calibration if those do look so",
        )
    warnings = list(_saturated(columns, infos))
    if len(distinct) < ADVISED:
        warnings.append(f"only {count} calibrate, so the loss is larger and its estimate rough; give {2 * ADVISED}")
    if is_stream:
        end = len(data) - len(data) // _HELD_OUT_EVERY
        return Split(data[:end], data[end:], warnings)
    # Drawn by lot, since a data set may be ordered by class, or take its classes in turn.
    drawn = np.random.default_rng(0).permutation(distinct)[:_MOST].tolist()
    held = len(drawn) // _HELD_OUT_EVERY
    return Split(data.taking(sorted(drawn[held:])), data.taking(sorted(drawn[:held])), warnings)


def _flaw(columns: Sequence[np.ndarray], infos: Sequence[TensorInfo]) -> str | None:
    if all(column.var(0).mean() <= _LEAST_VARIETY * column.var() for column in columns):
        return "the calibration inputs are nearly all alike"
    for info, column in zip(infos, columns, strict=True):
        if _is_noise(column):
            return f"the calibration data for {info.name!r} looks like noise, with unrelated neighbours"
    return None


def _saturated(columns: Sequence[np.ndarray], infos: Sequence[TensorInfo]) -> Iterator[str]:
    for info, column in zip(infos, columns, strict=True):
        if info.scale and info.dtype.kind in "iu":
            limits = np.iinfo(info.dtype)
            share = np.isin(column, [each for each in (limits.min, limits.max) if each != info.zero_point]).mean()
            if share > _MOST_SATURATED:
                low, high = ((each - info.zero_point) * info.scale for each in (limits.min, limits.max))
                yield (
                    f"{share:.0%} of the calibration data for {info.name!r} lies at the ends of its range, "
                    f"{low:.4g} to {high:.4g}; check how it was scaled"
                )


def _corner(value: np.ndarray) -> np.ndarray:
    while value.size > _MOST_ELEMENTS:
        value = np.array_split(value, 2, int(np.argmax(value.shape)))[0]
    return value


def _is_noise(samples: np.ndarray) -> bool:
    """Recordings and pictures are alike from one element to the next, along some axis.

    What all samples share is left out, since noise on one picture, or around each channel's mean, is still noise.
    """
    centred, axes = samples - samples.mean(0), [n for n, size in enumerate(samples.shape) if n and size > 1]
    if samples[0].size < FEWEST or not (variance := centred.var()):
        return False
    pairs = (np.moveaxis(centred, axis, 0) for axis in axes)
    chance = 4 / np.sqrt(samples.size / 2)
    return all(abs((each[1:] * each[:-1]).mean()) < (_LEAST_CORRELATION + chance) * variance for each in pairs)
