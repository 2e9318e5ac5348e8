"""The independent audit from the shared material, run as a program."""

import json
import subprocess
import sys

from tests.support.paths import shared


def _run(*arguments):
    command = [sys.executable, "-B", shared("tools/audit.py"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def verdict(before, after):
    result = _run("same", before, after)
    return (result.stdout + result.stderr).strip()


def cost(model):
    return json.loads(_run("cost", model).stdout.removeprefix(str(model)))
