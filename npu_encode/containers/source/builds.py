"""Finds the builds in a C or C++ source, and writes new ones into their places."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

from npu_encode.containers.envelope import Build, Envelope, Refilled
from npu_encode.containers.source import eon, ruhmi
from npu_encode.containers.source.arrays import CArray, arrays_of
from npu_encode.containers.source.conditions import settings_of
from npu_encode.containers.source.includes import SourceFiles, plain_path
from npu_encode.containers.source.replacing import Held
from npu_encode.containers.source.text import FileEdits, SourceText, Stretch
from npu_encode.containers.source.whole import whole_model
from npu_encode.errors import InputError, located


def source_envelope(data: bytes, path: Path | None, is_model: Callable[[bytes], bool]) -> Envelope:
    main = SourceText(data, plain_path(path)) if path else SourceText(data)
    is_whole = any(is_model(array.data) for array in arrays_of(main))
    prefix = None if is_whole or eon.is_eon(main) else ruhmi.prefix_of(main)
    if not (is_whole or prefix or eon.is_eon(main)):
        raise InputError(
            "this is no model", "pass a .tflite, .onnx, .tosa, .pte or .bpte, a raw .npz from Vela, or C that holds one"
        )
    files = SourceFiles(main, has_path=bool(path))
    for each in ruhmi.files_beside(prefix, path) if prefix else ():
        files.add(each)

    def defines_build(array: CArray) -> bool:
        if is_whole:
            return is_model(array.data)
        return ruhmi.is_part(prefix, array) if prefix else eon.is_part(array)

    def held_in(sources: list[SourceText]) -> Held:
        if not is_whole:
            return ruhmi.ruhmi_model(sources, prefix) if prefix else eon.eon_model(sources)
        if not (models := list(filter(defines_build, arrays_of(sources[0])))):
            raise InputError("its model stands under a condition that never holds", "take the #if 0 away")
        return whole_model(sources[0], models)

    homes = list(files.texts.values()) if prefix else [main]
    settings = settings_of((each, [a.body for a in arrays_of(each) if defines_build(a)]) for each in homes)
    views = [cache(setting.view) for setting in settings]
    places = [partial(_within, setting.title) for setting in settings]
    builds = []
    for view, place in zip(views, places, strict=True):
        with place():
            builds.append(held_in([view(each) for each in files.texts.values()]))

    def refill(*models: bytes) -> Refilled:
        files.add_own_header()
        edits: list[FileEdits] = []
        for build, model, view, place in zip(builds, models, views, places, strict=True):
            with place():
                edits += build.edits_for(model, [view(each) for each in files.texts.values()])
        return files.rewritten(_merged(edits, files))

    return Envelope(tuple(Build(b.model, s.title) for b, s in zip(builds, settings, strict=True)), refill)


@contextmanager
def _within(condition: str) -> Iterator[None]:
    with located(f"the build under `{condition}`" if condition else ""):
        try:
            yield
        except RecursionError:
            raise InputError("an expression in it is nested too deeply", "simplify it") from None


def _merged(all_edits: Iterable[FileEdits], files: SourceFiles) -> FileEdits:
    """Keeps the files that change or that hold an array. Refuses a place for which two builds need different text."""
    by_file: dict[Path, set[tuple[Stretch, str]]] = {}
    for edits in all_edits:
        for path, own in edits.items():
            by_file.setdefault(path, set()).update(own.items())
    merged = {}
    for path, wishes in by_file.items():
        source = files.texts[path]
        for ((_, end), _), ((start, _), _) in pairwise(sorted(wishes)):
            if start < end:
                cause = f"{source.place(start)}: several builds or arrays share this, and now need different values"
                raise InputError(cause, "give each its own")
        if any(new != source.text[start:end] for (start, end), new in wishes) or not wishes or arrays_of(source):
            merged[path] = dict(wishes)
    return merged
