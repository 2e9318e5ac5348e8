"""Refuses to change an array of which the source holds a checksum. One is known by its value, or by its name."""

import base64
import binascii
import hashlib
import re
import zlib
from collections.abc import Iterator

import numpy as np

from npu_encode.containers.source.arrays import CArray, arrays_of
from npu_encode.containers.source.expressions import NAME, NUMBER, TEXT
from npu_encode.containers.source.naming import DISTINCTIVE, Naming, says_length, words_of
from npu_encode.containers.source.statements import Statements
from npu_encode.containers.source.text import SourceText
from npu_encode.errors import InputError

_DIGESTS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512", "sha3_256", "blake2s", "blake2b")
_SAYS_CHECKSUM = re.compile(
    r"\b(?:\w*crc\w*|\w*(?:check|chk|ck|c|byte|sha|)sum|md 5|sha|\w*hash|digest|adler|fletcher|fnv|xxh|murmur|blake|xor"
    r"|parity|[hc]mac|signature|sig|fingerprint)\b"
)
_ONLY_COMPUTES = set(
    "poly polynomial table tab lut init initial seed mask xorout prime basis offset addr address base reg type algo "
    "algorithm enable enabled use has git commit error err key def name".split()
)
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_WORD_MASK = 0xFFFF_FFFF


def require_no_checksum(statements: Statements, naming: Naming, home: SourceText, array: CArray) -> None:
    for place, what in _checksums(statements, naming, home, array):
        raise InputError(
            f"{place}: {what} a checksum of {array.name}, which would be false for the new array",
            "take it out, and compute it again from the result",
        )


def _checksums(statements: Statements, naming: Naming, home: SourceText, array: CArray) -> Iterator[tuple[str, str]]:
    numbers, digests = _numbers(array.data), _digests(array.data)
    spellings = [f"{number:08x}" for number in numbers if number > 0xFFFF]
    spellings += [each.hex()[:8] for each in digests] + [
        base64.b64encode(each)[:8].decode().lower() for each in digests
    ]
    for mention in statements.mentions:
        is_near = mention.source in naming.near and not any(map(naming.is_foreign, mention.names))
        for part in mention.expression.walk():
            value = statements.value(part) if part.kind == NUMBER else None
            is_number = value is not None and value in numbers and (is_near or value > 0xFFFF)
            if is_number or (part.kind == TEXT and any(each in part.text.lower() for each in spellings)):
                yield mention.place, f"{part.text[:20]} is"
    starts = {each[:4] for each in digests} | {n.to_bytes(4, order) for n in numbers for order in ("big", "little")}
    for source in statements.sources:
        for other in arrays_of(source):
            if other.data[:4] in starts and len(other.data) <= 64 and other.data[:4].count(0) < 2:
                yield source.place(other.body[0]), f"{other.name} is"
    yield from _named(statements, naming, len(array.data))
    if _ends_in_checksum(array.data):
        yield home.place(array.body[1]), "the last bytes are"


def _named(statements: Statements, naming: Naming, length: int) -> Iterator[tuple[str, str]]:
    """Finds constants that are called checksums, since there are too many kinds to compute them all."""
    for mention in statements.mentions:
        names = [name for name in mention.names if _says_checksum(name) and not naming.is_foreign(name)]
        if not names or mention.is_dimension or mention.expression.kind == NAME:
            continue
        is_related = any(map(naming.is_related, (*names, *mention.neighbours)))
        value = statements.value(mention.expression)
        if mention.expression.kind == TEXT:
            is_sum = bool(re.search(r"[\da-fA-F]{8}|[\w+/]{20}|\\x", mention.expression.text))
        else:
            # Firmware that computes the sum itself has a value to start from, the length, and variables.
            used = [each for part in mention.expression.walk() for each in statements.by_name.get(part.text, ())]
            is_computed = value in (0, 1, 0xFFFF, _WORD_MASK, -1, length) or any(each.is_local for each in used)
            is_sum = value is not None and not is_computed and (is_related or mention.is_listed or value >= DISTINCTIVE)
        if is_sum and (is_related or (mention.source in naming.near and not mention.is_local)):
            yield mention.place, f"{names[-1]} seems to be"


def _says_checksum(name: str) -> bool:
    words = words_of(name)
    return bool(_SAYS_CHECKSUM.search(" ".join(words))) and not says_length(name) and _ONLY_COMPUTES.isdisjoint(words)


def _digests(data: bytes) -> list[bytes]:
    return [hashlib.new(name, data, usedforsecurity=False).digest() for name in _DIGESTS]


def _numbers(data: bytes) -> set[int]:
    """Returns the usual CRCs and sums, and the start of each digest."""
    words = np.frombuffer(data + bytes(-len(data) % 4), "<u4")
    forward_crc = int(f"{zlib.crc32(data.translate(_MIRRORED)):032b}"[::-1], 2)
    sums = [int(words.view(kind).sum(dtype=np.int64)) for kind in ("u1", "i1", "<u2", "<u4")]
    wide = [zlib.crc32(data), forward_crc, zlib.adler32(data), int(np.bitwise_xor.reduce(words)), *sums]
    found = {value & _WORD_MASK for each in wide for value in (each, ~each, -each)}
    found |= {binascii.crc_hqx(data, 0), binascii.crc_hqx(data, 0xFFFF), sums[0] & 0xFFFF}
    found |= {int.from_bytes(each[:4], "big") for each in _digests(data)}
    return {value for value in found if DISTINCTIVE <= value <= _WORD_MASK - DISTINCTIVE}


def _ends_in_checksum(data: bytes) -> bool:
    crc = zlib.crc32(data[:-4])
    if len(data) > 4 and data[-4:] in (crc.to_bytes(4, "little"), crc.to_bytes(4, "big")):
        return True
    hashes = (hashlib.new(name, usedforsecurity=False) for name in _DIGESTS)
    return any(
        data.endswith(hashlib.new(each.name, data[: -each.digest_size], usedforsecurity=False).digest())
        for each in hashes
    )
