"""Text files as editors save them."""

from typing import Any


def _best_match(data: bytes) -> Any:
    from charset_normalizer import from_bytes  # few commands read text

    encodings = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
    return from_bytes(data, threshold=100, cp_isolation=encodings, preemptive_behaviour=False).best()


def decode_text(data: bytes) -> str:
    return str(_best_match(data))


def encoding_of(data: bytes) -> str:
    return str(_best_match(data).encoding)
