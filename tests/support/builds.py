"""The three builds under which the shared source models are checked, and which of them CI has time for."""

import pytest

from benchmarks.measure import BUILDS
from tests.support.paths import shared_files

__all__ = ["BUILDS", "cases"]

# Enough to reach each kind of operator and file within CI's time. `pytest -m exhaustive` runs the rest.
QUICK = ("kws_int8", "kws_ds_cnn_s_int16", "rnnoise.", "dtln", "ssd_slim", "fdfm_0", "kws_micronet_m_u65")


def cases(pattern, *builds):
    return [
        pytest.param(name, build, marks=[] if any(part in name for part in QUICK) else [pytest.mark.exhaustive])
        for name in shared_files(pattern)
        for build in builds
    ]
