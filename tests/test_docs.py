"""The code and the commands in the manual run as they stand."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from npu_encode import npu_vela
from npu_encode.cli import main as npu_encode_cli
from tests.support.paths import MODELS, ROOT, require

COMMANDS = {"npu-encode": npu_encode_cli.main, "npu-vela": npu_vela.main}
PAGES = {
    path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def _is_here(words):
    return not any(word == "fvp" or word.startswith(("vendor/", "exported/", "yours/")) for word in words)


def commands(page):
    """Ours, on the example models. Those for the FVP or for the reader's own files cannot run here."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    found = [shlex.split(part, comments=True) for line in lines for part in line.split("&&")]
    return [words for words in found if words and Path(words[0]).name in COMMANDS and _is_here(words)]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(MODELS, tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def needs_of(text):
    if "emulator" in text:
        require(shutil.which("arm-none-eabi-gcc"), "arm-none-eabi-gcc is not installed")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python(page, checkout):
    code = "\n".join(blocks(page, "python"))
    needs_of(code)
    (checkout / "example.py").write_text(code, encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(
        [sys.executable, "example.py"], env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_commands(page, checkout):
    for words in commands(page):
        needs_of(words)
        assert COMMANDS[Path(words[0]).name](words[1:]) == 0, words


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    prose = re.sub(r"^```.*?^```", "", PAGES[page], flags=re.DOTALL | re.MULTILINE)
    assert [target for target in re.findall(r"\]\((?!http)([^)#]+)", prose) if not (folder / target).exists()] == []


def test_the_readme_shows_what_its_command_prints(checkout, capsys):
    assert npu_encode_cli.main(commands("README.md")[0][1:]) == 0
    assert capsys.readouterr().out == blocks("README.md", "text")[0]
