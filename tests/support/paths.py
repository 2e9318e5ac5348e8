"""Where the example models and the shared reference material are."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "models"
SHARED = Path(os.environ.get("NPU_ENCODE_SHARED", ROOT.parent / "shared"))


def require(available, reason):
    """Skips where something from outside is absent. CI has everything, so there it fails instead."""
    if not available:
        (pytest.fail if os.environ.get("NPU_ENCODE_REQUIRE_ALL") else pytest.skip)(reason)


def shared(relative):
    require((SHARED / relative).exists(), f"the reference material is absent: no {relative} in ../shared")
    return SHARED / relative


def shared_files(pattern):
    """For `parametrize`: paths within the shared folder, or one that makes the test skip."""
    return [str(path.relative_to(SHARED)) for path in sorted(SHARED.glob(pattern))] or [pattern]
