"""What the names in a source say about one of its arrays."""

import re
from collections.abc import Sequence

from npu_encode.containers.source.arrays import arrays_of
from npu_encode.containers.source.text import SourceText

DISTINCTIVE = 256  # a smaller number stands in any source by chance

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_EXTERN_ARRAY = re.compile(r"\bextern\b[^;{}()\[]{0,200}?(\w+)\s*\[")
_PREFIXES = {"g", "k", "s", "get"}
_LENGTH = set("len length lengths size sizes sz bytes nbytes count cnt".split())
_UNITS = set("words blocks rows lines pages chunks sectors bits kb kib last end padded aligned word block".split())
_ANY_MODEL = set("model nn net network tflite pte vela npu data array bin blob payload file flash firmware".split())
_FILLERS = _PREFIXES | set("n num of in total byte the base addr addrs".split())
_ELSEWHERE = set(
    "arena scratch input inputs output outputs heap stack pool frame sample samples window stride image label labels "
    "class classes rate width height align alignas alignment".split()
)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def says_length(name: str) -> bool:
    return any(word in _LENGTH or word.endswith(("len", "size")) for word in words_of(name))


class Naming:
    def __init__(self, array: str, sources: Sequence[SourceText]) -> None:
        """The first source holds the array."""
        self.array, self._own = array, _key(array)
        self._plain = self._own | _ANY_MODEL | _FILLERS | _LENGTH | _UNITS | set(words_of(sources[0].path.stem))
        # Other headers may be a whole SDK's, which has every number and every word somewhere.
        mark, stem = re.compile(rf"\b{re.escape(array)}(?![a-z])"), sources[0].path.stem
        self.near = [each for each in sources if each.path.stem == stem or mark.search(each.without_comments)]
        others = {each.name for source in self.near for each in arrays_of(source.whole) if not each.problem}
        others |= {name for source in self.near for name in _EXTERN_ARRAY.findall(source.whole.code)}
        self._others = {name: _key(name) for name in others if not says_length(name) and not _key(name) <= self._own}

    def is_related(self, name: str) -> bool:
        """Whether it is named after the array, or after the model."""
        words = set(words_of(name))
        is_run_together = name.lower() in (self.array.lower() + word for word in _LENGTH)
        return self._own <= words or "model" in words or is_run_together

    def is_foreign(self, name: str) -> bool:
        """Whether it is named after something else, such as the arena or another array."""
        words = words_of(name)
        for other, key in self._others.items():
            is_closer = not self._own <= set(words) or len(key) > len(self._own)
            if other != name and key <= set(words) and is_closer:
                return True
        # In `image_model_size`, only what follows the model says what is measured.
        last = max((at for at, word in enumerate(words) if word == "model"), default=0)
        measured = words[last:] if _LENGTH.intersection(words[last:]) else words
        return bool(_ELSEWHERE.intersection(measured) - self._own)

    def is_plain(self, name: str) -> bool:
        """Whether it has no word but those for a model and its extent, as in `GetModelLen` or `MODEL_WORDS`."""
        words = set(words_of(name))
        is_extent = bool(words & (_LENGTH | _UNITS | {"n"}))
        return is_extent and words <= self._plain and not self.is_foreign(name)

    def is_length(self, name: str) -> bool:
        return self.is_related(name) and not self.is_foreign(name) and (says_length(name) or self.is_plain(name))


def _key(array: str) -> set[str]:
    words = set(words_of(array))
    return words - _PREFIXES or words or {array}
