"""What `--board` stands for. A board is one of Vela's `.ini` files with one more section, `[Board]`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from npu_encode.errors import InputError
from npu_encode.files import FilePath
from npu_encode.vela.config import DEFAULT_CONFIG, VelaConfig

PRESETS = {path.stem: path for path in sorted(Path(__file__).resolve().parent.glob("*.ini"))}
_KEYS = ("accelerator_config", "system_config", "memory_mode")


class BoardFlags(NamedTuple):
    accelerator_config: str | None = None
    config: Sequence[str] = ()
    system_config: str | None = None
    memory_mode: str | None = None


def flags_for(board: FilePath | None, given: BoardFlags) -> BoardFlags:
    """Fills in what the `given` flags leave open. `board` is the name of a preset, or a file."""
    if board is None:
        return given
    path = _path_of(os.fspath(board))
    own = VelaConfig([path])
    section = own.board()
    if missing := [key for key in _KEYS if key not in section]:
        raise InputError(
            f"--board {os.fspath(board)} has no {missing[0]} in a [Board] section",
            "give a file from `npu-encode kit read`, or use --config for one of Vela's",
        )
    accelerator, system, mode = (getattr(given, key) or section[key] for key in _KEYS)
    has_system = given.system_config is None and own.has("System_Config", system)
    has_mode = own.has("Memory_Mode", mode) and not (given.memory_mode and given.config)
    others = [] if has_system and has_mode else list(given.config) or [DEFAULT_CONFIG]
    # Of two sections with the same name, the later one counts.
    return BoardFlags(accelerator, [*others, path] if has_system else [path, *others], system, mode)


def _path_of(board: str) -> str:
    if preset := PRESETS.get(board.strip().lower().replace("_", "-")):
        return str(preset)
    if os.path.exists(path := os.path.expanduser(board)):
        return os.path.abspath(path)
    raise InputError(f"--board {board} is no known board and no file", f"choose one of {', '.join(PRESETS)}")
