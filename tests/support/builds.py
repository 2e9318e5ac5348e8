"""The three builds under which the shared source models are checked, and which of them CI has time for."""

import pytest

from benchmarks.measure import BUILDS
from tests.support.paths import shared_files

__all__ = ["BUILDS", "cases", "in_ci_if"]

# Enough to reach each kind of operator, file and build within CI's time. `pytest -m exhaustive` runs the rest.
QUICK = {
    "kws_int8": "u65",
    "kws_ds_cnn_s_int16": "size",
    "rnnoise.": "size",
    "streaming_wakeword": "standard",
    "kws_micronet_m_u65": None,
}


def in_ci_if(is_quick, *values):
    return pytest.param(*values, marks=[] if is_quick else [pytest.mark.exhaustive])


def cases(pattern, *builds):
    return [
        in_ci_if(any(part in name and own == build for part, own in QUICK.items()), name, build)
        for name in shared_files(pattern)
        for build in builds
    ]
