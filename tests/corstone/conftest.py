import importlib.util

import pytest

from tests.corstone.rig import require_compiler
from tests.support.paths import require


@pytest.fixture
def emulator_tools():
    require_compiler()
    require(importlib.util.find_spec("unicorn"), "Unicorn is not installed")
