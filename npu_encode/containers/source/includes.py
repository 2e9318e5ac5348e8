"""A source and the headers that it includes: finds them, and lays the edited ones out in another folder."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from npu_encode.containers.envelope import Refilled
from npu_encode.containers.source.text import Edits, SourceText, Stretch
from npu_encode.errors import InputError
from npu_encode.files import read_file

_INCLUDE = re.compile(r'#[ \t]*include[ \t]*("[^"\r\n\0]+"|<[^>\r\n\0]+>)')
_USUAL_FOLDERS = (".", "inc", "include", "Inc", "Include")


class _Include(NamedTuple):
    owner: Path
    span: Stretch  # of the name, with its quotes
    target: Path


class SourceFiles:
    """The file that the user named, and those that belong with it. A source without a path stands alone."""

    def __init__(self, main: SourceText, has_path: bool) -> None:
        self.main, self._has_path = main, has_path
        self.texts = {main.path: main}
        self._includes: list[_Include] = []
        if has_path:
            self._follow(main)

    def add(self, path: Path) -> SourceText:
        """Reads a file, and all that it includes."""
        if (path := plain_path(path)) not in self.texts:
            self.texts[path] = SourceText(read_file(path), path)
            self._follow(self.texts[path])
        return self.texts[path]

    def add_own_header(self) -> None:
        """Firmware may include it even if the source does not."""
        for suffix in (".h", ".hh", ".hpp") if self._has_path else ():
            if os.path.isfile(path := self.main.path.with_suffix(suffix)):
                self.add(path)

    def _follow(self, source: SourceText) -> None:
        waiting = [source]
        for text in waiting:
            for match in _INCLUDE.finditer(text.without_comments):
                name = match[1][1:-1].encode("latin-1", "replace") if text.is_in_bytes else match[1][1:-1]
                places = self._places(os.fsdecode(name).replace("\\", "/"), text.path.parent)
                if found := next(filter(os.path.isfile, places), None):
                    self._includes.append(_Include(text.path, match.span(1), path := plain_path(found)))
                    if path not in self.texts:
                        self.texts[path] = SourceText(read_file(path), path)
                        waiting.append(self.texts[path])

    def _places(self, name: str, folder: Path) -> Iterator[Path]:
        """The build's search path is not known, so after the includer's own folder the usual ones are tried."""
        home = self.main.path.parent
        yield folder / name
        if "/" in name:  # it may start at the project's root
            yield from (root / name for root in home.resolve().parents)
        yield home / Path(name).name
        for root in (home, home / ".."):
            yield from (root / each / name for each in _USUAL_FOLDERS)

    def rewritten(self, edits: Mapping[Path, Edits]) -> Refilled:
        """Writes each file in `edits` at its place below the main one. One that lay elsewhere comes beside it."""
        written = self._with_their_includers({self.main.path, *edits})
        places = {path: Path(path.name) if self._lies_outside(path) else self._from_home(path) for path in written}
        if len(set(places.values())) < len(places):
            names = [str(path) for path in written if list(places.values()).count(places[path]) > 1]
            raise InputError(f"{' and '.join(names)} would be written under one name", "rename one of them")
        all_edits = {path: dict(edits.get(path, {})) for path in written}
        for owner, span, target in self._includes:
            if owner in written and target in written and (self._lies_outside(owner) or self._lies_outside(target)):
                all_edits[owner][span] = self.texts[owner].spelled(_quoted(places[target], places[owner].parent))
        files = {places[path]: self.texts[path].edited(all_edits[path]) for path in written}
        notices = tuple(
            f"{places[path]} is written beside the source, which now includes it there; it takes the place of {path}"
            for path in written
            if self._lies_outside(path)
        )
        return Refilled(files.pop(places[self.main.path]), files, notices)

    def _with_their_includers(self, paths: set[Path]) -> Sequence[Path]:
        """An old header would lead to the old copy of an edited one. A header that moves takes its own along."""
        count = 0
        while count != len(paths):
            count = len(paths)
            for owner, _, target in self._includes:
                if target in paths or (owner in paths and self._lies_outside(owner)):
                    paths |= {owner, target}
        return [path for path in self.texts if path in paths]

    def _from_home(self, path: Path) -> Path:
        return Path(os.path.relpath(path, self.main.path.parent))

    def _lies_outside(self, path: Path) -> bool:
        return self._from_home(path).parts[0] == os.pardir


def plain_path(path: Path) -> Path:
    """Gives one name to each file of a folder: from the working folder if it lies below that."""
    real, here = Path(os.path.realpath(path.parent), path.name), os.path.realpath(os.curdir)
    return real.relative_to(here) if real.is_relative_to(here) else real


def _quoted(header: Path, folder: Path) -> str:
    return f'"{Path(os.path.relpath(header, folder)).as_posix()}"'
