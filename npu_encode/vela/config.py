"""Vela's `.ini` files: system configurations and memory modes."""

import configparser
import difflib
import importlib.util
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from npu_encode.errors import InputError, located
from npu_encode.files import admit
from npu_encode.text import decode_text
from npu_encode.vela.options import VelaOptions
from npu_encode.vela.sizes import parse_size

DEFAULT_CONFIG = "Arm/vela.ini"
_MOST_BYTES = 1 << 20

_MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
_PORTS = ("axi0_port", "axi1_port")
_AREAS = ("const_mem_area", "arena_mem_area", "cache_mem_area")
_TRAITS = ("clock_scale", "ports_used", "burst_length", "read_latency", "write_latency", "max_reads", "max_writes")
_OWN_TRAITS = ("pulse_on", "pulse_off")  # of a timing adapter, which Vela ignores
_CHOICES = dict.fromkeys(_PORTS, _MEMORIES) | dict.fromkeys(_AREAS, ("Axi0", "Axi1"))
_NUMBERS = ("core_clock", *(f"{memory}_{trait}" for memory in _MEMORIES for trait in _TRAITS + _OWN_TRAITS))
_SPELLINGS = {key.lower(): key for key in (*_CHOICES, *_NUMBERS, "arena_cache_size", "inherit")}
_TYPO_LIKENESS = 0.85


def _bundled(name: str) -> Path:
    package = importlib.util.find_spec("ethosu")
    assert package and package.submodule_search_locations
    return Path(next(iter(package.submodule_search_locations)), "config_files", name)


def config_path(name: str) -> Path:
    """Finds the file. As in Vela, a name like `Arm/vela.ini` means one of Vela's own."""
    is_bundled = len(Path(name).parts) == 2 and not name.startswith((".", "/", "~")) and os.path.isfile(_bundled(name))
    return _bundled(name) if is_bundled else Path(os.path.expanduser(name))


def config_text(name: str) -> str:
    """The file in the plainest form."""
    with located(f"--config {name}"):
        admit(config_path(name))
    try:
        with config_path(name).open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"cannot read --config {name}: {error.strerror}", f"give a path, or {DEFAULT_CONFIG} for Vela's own"
        ) from None
    if len(data) > _MOST_BYTES:
        raise InputError(f"--config {name} has over {_MOST_BYTES:,} bytes", "give a Vela .ini file")
    return "".join(_plain_line(line) + "\n" for line in re.split("\r\n?|\n", decode_text(data)))


def _plain_line(line: str) -> str:
    """Both of Vela's own parsers want a line without indentation, comments, quotes or units, in Vela's case."""
    line = re.split(r"(?:^|\s)[;#]", line, maxsplit=1)[0].strip()
    key, *value = (part.strip().strip("\"'") for part in re.split(r"[=:]", line, maxsplit=1))
    if line.startswith("[") or not value:
        return line
    key = _SPELLINGS.get(key.lower(), key)
    if key == "arena_cache_size":
        return f"{key}={parse_size(value[0], key)}"
    return f"{key}={next((each for each in _CHOICES.get(key, ()) if each.lower() == value[0].lower()), value[0])}"


def _check_section(title: str, values: Mapping[str, str]) -> None:
    """Refuses what is mistyped, since a default would silently take its place. Other keys are ignored, as in Vela."""
    unused = tuple(f"{memory.lower()}_" for memory in _MEMORIES if memory not in map(values.get, _PORTS))
    for key, value in values.items():
        known = _SPELLINGS.get(key)
        if known in _CHOICES and value not in _CHOICES[known]:
            raise InputError(f"{known} is {value!r} in [{title}]", f"choose one of {', '.join(_CHOICES[known])}")
        if known in _NUMBERS and not _is_amount(value):
            raise InputError(f"{known} is {value!r} in [{title}]", "give a plain number that is not negative")
        for meant in [] if known else difflib.get_close_matches(key, _SPELLINGS, 1, _TYPO_LIKENESS):
            if meant not in values and not meant.startswith(unused):
                raise InputError(f"[{title}] has the unknown key {key!r}", f"write {_SPELLINGS[meant]}, or remove it")


def _is_amount(text: str) -> bool:
    try:
        return 0 <= float(text) < math.inf
    except ValueError:
        return False


class VelaConfig:
    def __init__(self, names: Sequence[str]) -> None:
        self._parser = configparser.ConfigParser(interpolation=None)
        for name in names or [DEFAULT_CONFIG]:
            try:
                self._parser.read_string(config_text(name), name)
            except configparser.Error as error:
                raise InputError(f"--config {name} is no valid .ini file: {' '.join(str(error).split())}") from None

    def section(self, kind: str, name: str) -> dict[str, str]:
        """A `System_Config` or a `Memory_Mode`, with what it inherits."""
        values: dict[str, str] = {}
        seen, title = set(), f"{kind}.{name}"
        while title and title not in seen:
            if title not in self._parser:
                known = ", ".join(s.split(".", 1)[1] for s in self._parser.sections() if s.startswith(kind + "."))
                raise InputError(
                    f"the configuration has no [{title}]", f"pass its file with --config, or choose from: {known}"
                )
            seen.add(title)
            values = {**self._parser[title], **values}
            title = self._parser[title].get("inherit", "")
        if title:
            raise InputError(f"[{title}] inherits from itself", "break the circle in the configuration")
        _check_section(f"{kind}.{name}", values)
        return values

    def has(self, kind: str, name: str) -> bool:
        return f"{kind}.{name}" in self._parser

    def board(self) -> dict[str, str]:
        return dict(self._parser["Board"]) if "Board" in self._parser else {}

    def has_dedicated_sram(self, memory_mode: str) -> bool:
        mode = self.section("Memory_Mode", memory_mode)
        return mode.get("arena_mem_area", "Axi0") != mode.get("cache_mem_area", "Axi0")


def check_sections(options: VelaOptions) -> None:
    """Refuses a system configuration or a memory mode that is missing or mistyped. Our message lists the choices."""
    config = VelaConfig(options.config)
    for kind, name in (("System_Config", options.system_config), ("Memory_Mode", options.memory_mode)):
        if name not in (None, "internal-default"):
            config.section(kind, str(name))
