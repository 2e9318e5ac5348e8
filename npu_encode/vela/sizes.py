"""Sizes and frequencies as people type them."""

import re
from decimal import Decimal

from npu_encode.errors import InputError

_SIZE = re.compile(r"(?:(0x[0-9a-f_]+)|(\d{1,3}(?:,\d{3})+|\d[\d_]*(?:\.\d+)?))\s*(?:([kmg])i?b?|b|bytes?)?", re.ASCII)
_UNITS = {None: 1, "k": 2**10, "m": 2**20, "g": 2**30}
_LARGEST = 2**40
LEAST = -1  # as a budget for SRAM
VELAS = -1  # as a budget for cycles


def parse_size(size: float | str, what: str) -> int:
    """`262144`, `256K`, `256 KiB`, `0.25MB` and `0x40000` are the same: in firmware a kilobyte is 1,024 bytes."""
    text = str(size).removesuffix(".0") if isinstance(size, float) else str(size)
    match = _SIZE.fullmatch(" ".join(text.lower().split())[:64])
    if match:
        hexadecimal, decimal, unit = match.groups()
        number = (
            int(hexadecimal.replace("_", "")[2:] or "0", 16) if hexadecimal else Decimal(re.sub("[,_]", "", decimal))
        )
        # `1,500K` and `1.500` each mean two things, depending on where one lives.
        is_ambiguous = decimal and (("," in decimal and unit) or ("." in decimal and not unit))
        if not is_ambiguous and number * _UNITS[unit] <= _LARGEST:
            return int(number * _UNITS[unit])
    raise InputError(f"{what} is {size!r}, which is no size", "write it like 262144, 256K, 1.5MiB or 0x40000")


def parse_budget(size: float | str, what: str) -> int:
    """Also takes `min`, the least SRAM that can be reached, and returns `LEAST` for it."""
    return LEAST if str(size).strip().lower() == "min" else parse_size(size, what)


def parse_cycles(cycles: float | str) -> int:
    """`1500000`, `1,500,000`, `1.5e6` and `1.5M` are the same. For `vela` it returns `VELAS`."""
    text = "".join(str(cycles).lower().split())[:64]
    match = re.fullmatch(r"(\d{1,3}(?:,\d{3})+|\d[\d_]*(?:\.\d+)?(?:e\+?\d{1,2})?)([kmg]?)(?:cycles)?", text, re.ASCII)
    if text == "vela":
        return VELAS
    # `1,500k` and `1.500` each mean two things, depending on where one lives.
    if match and not re.fullmatch(r"\d+,\d{3}[kmg].*|\d+\.\d{3}(cycles)?", text):
        number = Decimal(re.sub("[,_]", "", match[1])) * {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}[match[2]]
        if 1 <= number <= _LARGEST and number == int(number):
            return int(number)
    raise InputError(
        f"--cycle-budget is {cycles!r}, which is no number of cycles", "write it like 350000, 1.5M or vela"
    )


def parse_clock(clock: float | str) -> float:
    """`400MHz`, `0.4 GHz`, `400e6` and `400` are the same: no NPU runs at so few hertz."""
    match = re.fullmatch(
        r"(\d+(?:\.\d+)?(?:e\+?\d{1,2})?) ?([kmg]?)(hz)?", " ".join(str(clock).lower().split()), re.ASCII
    )
    if match:
        number, unit = float(match[1]), match[2] or ("" if match[3] or float(match[1]) >= 1e5 else "m")
        if 1e3 <= (hertz := number * {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}[unit]) <= 1e11:
            return hertz
    raise InputError(f"--clock is {clock!r}, which is no frequency of an NPU", "write it like 400MHz or 1GHz")
