"""The user's own files around a model, which can be written again around another."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple


class Refilled(NamedTuple):
    content: bytes  # of the file that the user named
    companions: Mapping[str, bytes] = {}  # files that belong beside it, by name
    notices: tuple[str, ...] = ()


class Envelope(NamedTuple):
    model: bytes
    refill: Callable[[bytes], Refilled]
    companions: tuple[Path, ...] = ()  # the other files that were read
    is_text: bool = True
