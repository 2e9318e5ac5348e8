"""Text files as editors save them."""


def decode_text(data: bytes) -> str:
    from charset_normalizer import from_bytes  # few commands read text

    encodings = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
    return str(from_bytes(data, threshold=100, cp_isolation=encodings, preemptive_behaviour=False).best())
