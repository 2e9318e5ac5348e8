"""Ethos-U85 runs weights faster if two of every four input channels are 0. The channels that pad a layer count too."""

from dataclasses import replace

import numpy as np

from npu_encode.npu.operations import Kernel, WeightedKernel, WeightFormat

_GROUP, _MOST_IN_A_GROUP = 4, 2


def is_sparse(kernel: Kernel) -> bool:
    return bool(kernel.engine and kernel.engine.weight_format & WeightFormat.SPARSE)


def is_pruned(kernel: Kernel) -> bool:
    """Whether it is sparse by the order of its input channels, and not only because it has so few."""
    return is_sparse(kernel) and kernel.ifm.depth > _MOST_IN_A_GROUP


def suited_to(kernel: WeightedKernel, weights: np.ndarray) -> WeightedKernel:
    """Returns a kernel that can take these weights, in OHWI. It stays sparse only if they are."""
    if not kernel.engine or not is_sparse(kernel):
        return kernel
    group_starts = np.arange(0, weights.shape[-1], _GROUP)
    if np.add.reduceat(weights != 0, group_starts, axis=-1, dtype=np.int8).max() <= _MOST_IN_A_GROUP:
        return kernel
    dense_format = WeightFormat(kernel.engine.weight_format & ~WeightFormat.SPARSE)
    return replace(kernel, engine=kernel.engine._replace(weight_format=dense_format))
