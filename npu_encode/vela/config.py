"""Vela's `.ini` files: system configurations and memory modes."""

import configparser
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path

from npu_encode.errors import InputError
from npu_encode.text import decode_text
from npu_encode.vela.sizes import parse_size

_DEFAULT = "Arm/vela.ini"
_MOST_BYTES = 1 << 20


def _bundled(name: str) -> Path:
    package = importlib.util.find_spec("ethosu")
    assert package and package.submodule_search_locations
    return Path(next(iter(package.submodule_search_locations)), "config_files", name)


def config_text(name: str) -> str:
    """The file in the plainest form. As in Vela, a name like `Arm/vela.ini` means one of Vela's own files."""
    is_bundled = len(Path(name).parts) == 2 and not name.startswith((".", "/", "~")) and _bundled(name).is_file()
    try:
        with (_bundled(name) if is_bundled else Path(name).expanduser()).open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"cannot read --config {name}: {error.strerror}; give a path, or {_DEFAULT} for Vela's own"
        ) from None
    if len(data) > _MOST_BYTES:
        raise InputError(f"--config {name} has over {_MOST_BYTES:,} bytes; give a Vela .ini file")
    return "".join(_plain_line(line) + "\n" for line in decode_text(data).split("\n"))


def _plain_line(line: str) -> str:
    """Both of Vela's own parsers want a line without indentation, comments, quotes or units."""
    line = re.split(r"(?:^|\s)[;#]", line, maxsplit=1)[0].strip()
    key, *value = (part.strip().strip("\"'") for part in re.split(r"[=:]", line, maxsplit=1))
    if line.startswith("[") or not value:
        return line
    return f"{key}={parse_size(value[0], key) if key.lower() == 'arena_cache_size' else value[0]}"


class VelaConfig:
    def __init__(self, names: Sequence[str]) -> None:
        self._parser = configparser.ConfigParser(interpolation=None)
        for name in names or [_DEFAULT]:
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
                    f"the configuration has no [{title}]; pass its file with --config, or choose from: {known}"
                )
            seen.add(title)
            values = {**self._parser[title], **values}
            title = self._parser[title].get("inherit", "")
        if title:
            raise InputError(f"[{title}] inherits from itself; break the circle in the configuration")
        return values

    def has_dedicated_sram(self, memory_mode: str) -> bool:
        mode = self.section("Memory_Mode", memory_mode)
        return mode.get("arena_mem_area", "Axi0") != mode.get("cache_mem_area", "Axi0")
