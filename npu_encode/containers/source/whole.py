"""Source that holds a whole model in one array, as from `xxd -i` or the evaluation kit."""

import os
import re
from pathlib import Path

from npu_encode.containers.envelope import Envelope, Refilled
from npu_encode.containers.source.arrays import CArray
from npu_encode.containers.source.respelling import new_lengths, new_values
from npu_encode.containers.source.text import Edits, SourceText, Stretch
from npu_encode.errors import InputError
from npu_encode.files import read_file

_INCLUDE = re.compile(r'#\s*include\s*"([^"\r\n]+)"')


def whole_model(source: SourceText, models: list[CArray], arrays: list[CArray], path: Path | None) -> Envelope:
    if len({model.data for model in models}) > 1:
        candidates = ", ".join(f"{model.name} ({len(model.data):,} bytes)" for model in models[:8])
        raise InputError(
            f"it holds {len(models)} models: {candidates}", "put the one that you mean in a file of its own"
        )
    headers = _headers(source, path)

    def refill(data: bytes) -> Refilled:
        others = [array.name for array in arrays if array not in models]
        edits: dict[Stretch, str] = {}
        doubtful: list[str] = []

        def lengths(text: SourceText, bodies: list[Stretch]) -> Edits:
            found = [new_lengths(text, model, len(data), bodies, others) for model in models]
            doubtful.extend(statement for _, own in found for statement in own)
            return {place: new for own, _ in found for place, new in own.items()}

        for model in models:
            edits |= new_values(source, model, data)
        edits |= lengths(source, [array.body for array in arrays if array in models or not array.problem])
        texts = {header.name: SourceText(read_file(header)) for header in headers}
        companions = {name: text.edited(own) for name, text in texts.items() if (own := lengths(text, []))}
        notices = (f"the old length also stands after {each!r}, and was left there; check it" for each in doubtful)
        return Refilled(source.edited(edits), companions, tuple(dict.fromkeys(notices)))

    return Envelope(models[0].require_whole(), refill, tuple(headers))


def _headers(source: SourceText, path: Path | None) -> list[Path]:
    """Finds the headers beside a file that could state its array's length, as TFLite Micro's do."""
    if not path:
        return []
    names = [name.replace("\\", "/").rpartition("/")[2] for name in _INCLUDE.findall(source.without_comments)]
    names += [path.stem + suffix for suffix in (".h", ".hpp")]
    return [each for name in dict.fromkeys(names) if (each := path.parent / name) != path and os.path.isfile(each)]
