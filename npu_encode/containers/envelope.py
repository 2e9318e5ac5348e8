"""The user's own files around a model, which can be written again around another."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple


class Build(NamedTuple):
    model: bytes
    condition: str = ""  # under which the preprocessor takes it, if there are several


class Refilled(NamedTuple):
    content: bytes  # of the file that the user named
    companions: Mapping[Path, bytes] = {}  # files that belong with it, by their paths from its folder
    notices: tuple[str, ...] = ()


class Envelope(NamedTuple):
    builds: tuple[Build, ...]
    refill: Callable[..., Refilled]  # takes a new model for each build
    is_text: bool = True
