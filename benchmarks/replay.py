"""Compiles models at two commits, and names each output that differs. Run it after each step of a refactoring.

    python -m benchmarks.replay OLD NEW FOLDER_OR_MODEL... [--keep FOLDER] [--build NAME]... [flags for npu-encode]

OLD and NEW are commits, or `.` for the working tree. Source models are compiled under the three builds, and
compiled ones as they are. With `--keep`, a commit's outputs stay in that folder, and are not made again.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measure import BUILDS, flags_of, is_compiled, models_in, print_header, print_row

ROOT = Path(__file__).resolve().parents[1]
Outcome = tuple[bytes, dict[str, Any]]  # the file, and the summary


def checkout(commit: str, folder: Path) -> Path:
    """Returns a folder that holds the package as it was at the commit."""
    if commit == ".":
        return ROOT
    tree = folder / subprocess.check_output(["git", "rev-parse", commit], cwd=ROOT, text=True).strip()
    if not tree.exists():
        tree.mkdir(parents=True)
        archive = subprocess.check_output(["git", "archive", commit, "npu_encode"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=tree, check=True)
    return tree


def compiled(tree: Path, outputs: Path, models: list[Path], flags: list[str]) -> dict[Path, Outcome]:
    """One process compiles all the models that `outputs` lacks."""
    outputs.mkdir(parents=True, exist_ok=True)
    record = outputs / "summaries.json"
    summaries = json.loads(record.read_text()) if record.exists() else {}
    if missing := [str(model) for model in models if str(model) not in summaries]:
        command = [
            sys.executable,
            "-m",
            "npu_encode",
            "compile",
            *missing,
            "-o",
            f"{outputs}{os.sep}",
            "--json",
            *flags,
        ]
        answer = subprocess.run(command, cwd=tree, capture_output=True, text=True, check=False)
        summaries |= {each["model"]: each for each in json.loads(answer.stdout)["models"]}
        record.write_text(json.dumps(summaries))
    found = {model: summaries[str(model)] for model in models}
    return {model: (Path(it["outputs"][0]).read_bytes() if "outputs" in it else b"", it) for model, it in found.items()}


def figures(summary: dict[str, Any], side: str) -> str:
    if "error" in summary:
        return summary["error"]
    return " / ".join(f"{summary[side][name]:,}" for name in ("file_bytes", "sram_bytes", "cycles"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commits", nargs=2)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--build", action="append", choices=BUILDS)
    arguments, own_flags = parser.parse_known_args()
    models = [model.resolve() for model in models_in(arguments.models)]
    jobs = {name: [model for model in models if not is_compiled(model)] for name in arguments.build or BUILDS}
    jobs["compiled"] = [model for model in models if is_compiled(model)]
    print_header("model", "build", "input: bytes / SRAM / cycles", *arguments.commits)
    differing = 0
    with tempfile.TemporaryDirectory() as scratch:
        trees = [checkout(commit, (arguments.keep or Path(scratch)).resolve()) for commit in arguments.commits]
        for name, own in jobs.items():
            flags, label = [*flags_of(BUILDS.get(name, {})), *own_flags], "".join([name, *own_flags])
            old, new = (compiled(tree, Path(scratch if tree == ROOT else tree, label), own, flags) for tree in trees)
            for model in (each for each in own if old[each][0] != new[each][0]):
                after = (figures(side[model][1], "after") for side in (old, new))
                print_row(model.name, name, figures(new[model][1], "before"), *after)
                differing += 1
    print(f"\n{differing} of {sum(map(len, jobs.values()))} outputs differ")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
