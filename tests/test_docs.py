"""The code and the commands in the manual run as they stand."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from npu_encode import npu_vela
from npu_encode.cli import main as npu_encode_cli
from npu_encode.cli import tvmc
from npu_encode.vela.options import PASSED_ON
from tests.support.paths import MODELS, ROOT, require

COMMANDS = {"npu-encode": npu_encode_cli.main, "npu-vela": npu_vela.main, "tvmc": tvmc.main}
PATHS = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = {path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8") for path in PATHS}
FOR_USERS = [page for page in PAGES if "internals/" not in page and page != "CHANGELOG.md"]


def examples(page, language):
    """Returns each block of code, with the text that follows it at once as its output, or else ''."""
    pattern = rf"^```{language}\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return re.findall(pattern, PAGES[page], re.DOTALL | re.MULTILINE)


def shows(shown, printed):
    """A line of dots stands for any lines, and dots in a line for any text."""
    lines = [r"(?:.*\n)*?" if line.strip() == "..." else f"{re.escape(line)}\n" for line in shown.splitlines()]
    return re.fullmatch("".join(lines).replace(re.escape("..."), ".*"), printed)


def _is_here(words):
    return not any(word == "fvp" or word.startswith(("vendor/", "exported/", "yours/")) for word in words)


def commands(script):
    """Ours, on the example models. Those for the FVP or for the reader's own files cannot run here."""
    lines = script.replace("\\\n", " ").splitlines()
    found = [shlex.split(part, comments=True) for line in lines for part in line.split("&&")]
    return [words for words in found if words and Path(words[0]).name in COMMANDS and _is_here(words)]


def exit_code(words):
    try:
        return COMMANDS[Path(words[0]).name](words[1:])
    except SystemExit as stop:  # after --help
        return stop.code


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(MODELS, tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def needs_of(text):
    if "emulator" in text:
        require(shutil.which("arm-none-eabi-gcc"), "arm-none-eabi-gcc is not installed")


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")])
def test_python(page, checkout):
    code, shown = map("".join, zip(*examples(page, "python"), strict=True))
    needs_of(code)
    (checkout / "example.py").write_text(code, encoding="utf-8")
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    result = subprocess.run(
        [sys.executable, "example.py"], env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert shows(shown, result.stdout), result.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(code) for code, _ in examples(page, "sh"))])
def test_commands(page, checkout, capsys):
    for script, shown in examples(page, "sh"):
        needs_of(script)
        exit_codes = set(map(exit_code, commands(script)))
        printed = capsys.readouterr()
        assert exit_codes <= {int(": error: " in shown)}, printed.err
        assert not (exit_codes and shown) or shows(shown, printed.err + printed.out), printed


@pytest.mark.parametrize("page", [page for page in FOR_USERS if page != "docs/figures.md"])
def test_a_users_page_opens_with_a_command_and_its_output(page):
    assert re.findall(r"^```(\w+)", PAGES[page], re.MULTILINE)[:2] in (["sh", "text"], ["python", "text"])


@pytest.mark.parametrize(
    ("shown", "is_right"), [("a 1\n...\n", True), ("...\nb ...\n", True), ("a 2\n...\n", False), ("a 1\n", False)]
)
def test_an_outdated_output_is_noticed(shown, is_right):
    assert bool(shows(shown, "a 1\nb 2\n")) is is_right


@pytest.mark.parametrize("page", PAGES)
def test_links(page):
    folder = (ROOT / page).parent
    prose = re.sub(r"^```.*?^```", "", PAGES[page], flags=re.DOTALL | re.MULTILINE)
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        assert (folder / file).exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", (folder / file).read_text() if file else PAGES[page], re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z]", text))


def test_help_has_the_flags_and_the_groups_of_the_manual(capsys):
    documented = {
        title.lower(): flags_in(" ".join(row.split("|")[1] for row in rows.splitlines()))
        for title, rows in re.findall(r"^\| (To [^|]*?) \|.*\n((?:\|.*\n)+)", PAGES["docs/cli.md"], re.MULTILINE)
    }
    shown = defaultdict(set)
    for command in ("compile", "explore", "inspect", "run", "verify", "kit write", "kit read"):
        assert exit_code(["npu-encode", *command.split(), "--help"]) == 0
        for title, lines in re.findall(r"^(\w.*):\n((?:  .*\n)+)", capsys.readouterr().out, re.MULTILINE):
            shown[title.lower()] |= flags_in(" ".join(re.findall(r"^  (-\S.*?)(?:  |$)", lines, re.MULTILINE)))
    assert {title: flags for title, flags in shown.items() if flags - {"--help"}} == documented


@pytest.mark.parametrize("page", [page for page in FOR_USERS if page != "docs/migrating.md"])
def test_a_users_page_names_only_flags_that_users_have(page):
    assert flags_in(PAGES[page]) <= flags_in(PAGES["docs/cli.md"]) | {"--output-dir", *PASSED_ON}
