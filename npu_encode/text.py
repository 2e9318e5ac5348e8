"""Text files as editors save them."""

import codecs


def decode_text(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark, or else a Windows code page. Line ends become `\\n`."""
    head = data[:4096]
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    elif 4 * head.count(0) > len(head):
        text = data.decode("utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be", "replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
