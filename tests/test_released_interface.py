"""Everything that the first release offered is still there. `released_interface.txt` lists it."""

from tests.support.interface import interface
from tests.support.paths import ROOT


def test_every_released_name_signature_flag_and_json_key_remains(monkeypatch):
    monkeypatch.chdir(ROOT)
    released, present = (ROOT / "tests/released_interface.txt").read_text().splitlines(), set(interface())
    assert [fact for fact in released if fact not in present] == []
