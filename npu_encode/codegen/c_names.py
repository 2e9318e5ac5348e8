"""Users' names as C identifiers and in C comments. Whatever they hold, they never become code."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from npu_encode.errors import InputError

# The keywords of C and C++, since the header serves both, and names that compilers or standard headers define.
_TAKEN = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype
    default delete do double dynamic_cast else enum errno explicit export extern false float for friend goto i386 if
    inline int linux long mutable namespace new noexcept noreturn not not_eq nullptr operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signed sizeof static static_assert
    static_cast stderr stdin stdout struct switch template this thread_local throw true try typedef typeid typename
    typeof typeof_unqual union unix unsigned using virtual void volatile wchar_t while xor xor_eq
    BUFSIZ EOF I INFINITY NAN NULL""".split()
)
_RESERVED = re.compile(r"\d|_[A-Z_]|_?$|(ETHOSU|NPU_ENCODE)_|[A-Z0-9_]+_(MIN|MAX|WIDTH)$")


def identifier(name: str) -> str:
    """Makes a C name as TVM 0.18 did: accents go, and any other character but a letter or a digit becomes `_`."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    word = re.sub(r"[^A-Za-z0-9]", "_", plain)
    return f"tensor_{word}" if word in _TAKEN or _RESERVED.match(word) else word


def distinct(words: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
    """Repeats get a number. The first of each word keeps it."""
    used, wanted, result = set(taken), set(words), []
    for word in words:
        choice, number = word, 1
        while choice in used or (choice != word and choice in wanted):
            choice, number = f"{word}_{number}", number + 1
        used.add(choice)
        result.append(choice)
    return result


def require_identifier(name: str, what: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"the {what} {name!r} becomes part of C names", "use a letter, then letters, digits and _")
    return name


def comment_text(text: str) -> str:
    """Returns ASCII without anything that could end a comment, start one, form a trigraph or join lines."""
    return re.sub(r"[^A-Za-z0-9 _.,:;/()\[\]'\"+=-]", lambda found: f"<U+{ord(found[0]):04X}>", text)
