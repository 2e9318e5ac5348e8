"""The flags of `tvmc compile` in TVM 0.18: those that are honoured, those that mean nothing here, and the rest."""

import argparse
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from npu_encode.errors import InputError
from npu_encode.npu.accelerators import OLD_DEFAULT_ACCELERATOR

_TRUE, _FALSE = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
_TARGETS = ("ethos-u", "cmsis-nn", "c")
_NO_LIMIT = "-1"
_ALIGNMENTS = ("1", "2", "4", "8", "16")

# What is generated. Any other value asks for something else.
_FIXED = {
    "--runtime": ("crt",),
    "--executor": ("aot",),
    "--executor-aot-interface-api": ("c",),
    "--executor-aot-unpacked-api": _TRUE,
    "--executor-aot-workspace-byte-alignment": _ALIGNMENTS,
    "--executor-aot-constant-byte-alignment": _ALIGNMENTS,
    "--output-format": ("mlf",),
    "--model-format": ("tflite", "onnx"),
}
# These steered TVM's own passes, its CPU code or its dumps.
_WITHOUT_MEANING = """--opt-level --disabled-pass --tuning-records --cross-compiler --cross-compiler-options
    --desired-layout --dump-code --dump-offloads --print-ir-before --print-ir-after --executor-aot-link-params
    --runtime-crt-system-lib""".split()
_FAMILIES_WITHOUT_MEANING = re.compile(
    r"--(target-(c-|cmsis-nn-|ethos-u-dev_)|workspace-pools-(clock|read|write|target-burst))[\w-]*"
)
_SWITCHES_WITHOUT_MEANING = ("--verbose", "--print-pass-times")
_SHORT = {"--output-format": "-f", "--opt-level": "-O", "--verbose": "-v"}
_NPU_OPTIONS = ("accelerator_config", "enable_cascader", "enable_striping", "disable_copying_constants")
_POOL_FLAGS = ("--workspace-pools", "--workspace-pools-targets", "--workspace-pools-size-hint-bytes")


@dataclass
class Request:
    accelerator: str | None = None
    minimise_sram: bool = False
    copy_constants: bool = True
    pools: list[str] = field(default_factory=list)
    arena_pool: str | None = None
    arena_limit_bytes: int | None = None
    input_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)


def add_flags(parser: argparse.ArgumentParser, words: Sequence[str]) -> None:
    """Some families of flags are too large to list, so those among `words` are added as they are found."""
    parser.add_argument("model", metavar="FILE", help="a quantised .tflite or .onnx file, or one that Vela compiled")
    parser.add_argument("--config", metavar="FILE.json", help="defaults for the other flags")
    parser.add_argument("--target", required=True, help="ethos-u,cmsis-nn,c")
    parser.add_argument("-o", "--output", default="module.tar", help="the archive to write (default: module.tar)")
    parser.add_argument("--module-name", default="default", help="the NAME in tvmgen_NAME_run")
    names = (word.partition("=")[0] for word in words)
    found = [name for name in names if _FAMILIES_WITHOUT_MEANING.fullmatch(name)]
    shown = {
        "--target-ethos-u-accelerator_config": f"default: {OLD_DEFAULT_ACCELERATOR}",
        "--workspace-pools": "memories that the application provides",
    }
    npu = [f"--target-ethos-u-{option}" for option in _NPU_OPTIONS]
    for flag in dict.fromkeys(
        [*_FIXED, *_WITHOUT_MEANING, *npu, *_POOL_FLAGS, "--pass-config", "--input-shapes", *found]
    ):
        spellings = [flag, _SHORT[flag]] if flag in _SHORT else [flag]
        parser.add_argument(
            *spellings, dest=flag, action="append", metavar="VALUE", help=shown.get(flag, argparse.SUPPRESS)
        )
    parser.add_argument("--desired-layout-ops", dest="--desired-layout-ops", nargs="+", help=argparse.SUPPRESS)
    for flag in _SWITCHES_WITHOUT_MEANING:
        spellings = [flag, _SHORT[flag]] if flag in _SHORT else [flag]
        parser.add_argument(*spellings, dest=flag, action="append_const", const="", help=argparse.SUPPRESS)


def read_flags(arguments: argparse.Namespace) -> Request:
    given = target_flags(arguments.target)
    given |= {flag: values for flag, values in vars(arguments).items() if flag.startswith("--") and values}
    request = Request()
    for flag, accepted in _FIXED.items():
        if (value := given.pop(flag, accepted)[-1]).lower() not in accepted:
            choices = "1" if accepted is _TRUE else " or ".join(accepted)
            raise InputError(f"{flag}={value} cannot be honoured", f"use {choices}")
    accelerator, cascader, striping, uncopied = (given.pop(f"--target-ethos-u-{name}", None) for name in _NPU_OPTIONS)
    request.accelerator = accelerator[-1] if accelerator else None
    request.minimise_sram = _switch("enable_cascader", cascader) | _switch("enable_striping", striping)
    request.copy_constants = not _switch("disable_copying_constants", uncopied)
    request.input_shapes = _shapes(" ".join(given.pop("--input-shapes", [])))
    _read_pools(request, *(given.pop(flag, []) for flag in _POOL_FLAGS))
    for setting in given.pop("--pass-config", []):
        key, _, value = setting.partition("=")
        if key == "tir.usmp.use_workspace_io" and _switch(key, [value]):
            raise InputError(f"--pass-config {setting} cannot be honoured", "drop it, and pass inputs and outputs")
        request.ignored.append(f"--pass-config {key}")
    for flag in given:
        if flag.startswith("--target-ethos-u-") and not _FAMILIES_WITHOUT_MEANING.fullmatch(flag):
            raise InputError(f"{flag} is unknown", f"the target ethos-u has {', '.join(_NPU_OPTIONS)}")
    request.ignored += given
    return request


def target_flags(text: str) -> dict[str, list[str]]:
    """`c -mcpu=cortex-m55` within `--target` means `--target-c-mcpu=cortex-m55`."""
    flags, kinds = {}, []
    try:
        # A comma may also lie within an option's value, as in -keys=arm_cpu,cpu.
        parts = [shlex.split(part) for part in re.split(rf",(?=\s|(?:{'|'.join(_TARGETS)})\s*(?:\s-|,|$))", text)]
    except ValueError as error:
        raise InputError(f"--target cannot be read ({error})", "use --target=ethos-u,cmsis-nn,c") from None
    for kind, *options in (part or [""] for part in parts):
        if kind not in _TARGETS:
            other = next((each for each in kind.split(",") if each not in _TARGETS), kind)
            raise InputError(f"the target {other!r} cannot be honoured", "use --target=ethos-u,cmsis-nn,c")
        kinds.append(kind)
        for option in options:
            name, _, value = option.lstrip("-").partition("=")
            flags[f"--target-{kind}-{name}"] = [value or "1"]
    if "ethos-u" not in kinds:
        raise InputError("only code for the NPU is generated", "add ethos-u to --target")
    return flags


def _switch(name: str, values: list[str] | None) -> bool:
    if values and values[-1].lower() not in _TRUE + _FALSE:
        raise InputError(f"{name} is {values[-1]!r}", "give 0 or 1")
    return values is not None and values[-1].lower() in _TRUE


def _shapes(text: str) -> dict[str, tuple[int, ...]]:
    entry = re.compile(r"\s*(\S+?):\s*\[\s*(\d+(?:\s*,\s*\d+)*)\s*\][\s,]*")
    if entry.sub("", text):
        raise InputError(f"--input-shapes {text!r} cannot be read", 'write it as "name:[1,96,96,3]"')
    return {name: tuple(map(int, sizes.split(","))) for name, sizes in entry.findall(text)}


def _read_pools(request: Request, names: list[str], targets: list[str], sizes: list[str]) -> None:
    """The NPU's arena goes into the first pool that it may use."""
    request.pools = [name.strip() for listed in names for name in listed.split(",")]
    users, limits = (dict(entry.partition(":")[::2] for entry in each) for each in (targets, sizes))
    if unknown := [name for name in (*users, *limits) if name not in request.pools]:
        raise InputError(f"the pool {unknown[0]!r} is not declared", "add it to --workspace-pools")
    if len({name.upper() for name in request.pools}) < len(request.pools):
        raise InputError("--workspace-pools names a pool twice", "give each its own name")
    if request.pools:
        request.arena_pool = next((name for name in request.pools if "ethos-u" in users.get(name, "ethos-u")), None)
        if request.arena_pool is None:
            raise InputError("no workspace pool is open to the NPU", "add ethos-u to --workspace-pools-targets")
        if (limit := limits.get(request.arena_pool, _NO_LIMIT)) != _NO_LIMIT:
            if not limit.isdecimal():
                raise InputError(f"the size of the pool {request.arena_pool!r} is {limit!r}", "give a number of bytes")
            request.arena_limit_bytes = int(limit)
