"""The driver's wrapping of a command stream: COP1 and COP2."""

import struct
from dataclasses import dataclass

from npu_encode import limits
from npu_encode.errors import InputError
from npu_encode.npu.accelerators import Accelerator, accelerator_of_config

_CONFIG, _STREAM, _PADDING = 1, 2, 5  # COP1 actions
_COP2_HEADER = struct.Struct("<4sIQIII4sIIIIIQ")
_COP2_STAGING_AT = _COP2_HEADER.size - 8  # the size of the fast memory
_LOCAL_ADDRESSING = 2  # COP2: inputs and outputs have regions of their own


@dataclass(frozen=True)
class Payload:
    header: bytes
    commands: bytes
    accelerator: Accelerator
    separate_io: bool = False

    @property
    def format(self) -> str:
        return self.header[:4].decode()

    @property
    def architecture(self) -> str:
        """The version that the driver compares with the NPU's. It follows the configuration word."""
        at = self.header.index(struct.pack("<I", self.accelerator.config_word)) + 4
        word = int.from_bytes(self.header[at : at + 4], "little")
        return f"{word >> 28}.{word >> 20 & 0xFF}.{word >> 16 & 0xF} ({word:#010x})"

    def header_change(self, other: "Payload", staging_growth: int) -> str | None:
        """Names the first word in which `other` differs by more than its lengths and its fast memory's growth."""
        expected = self.with_commands(other.commands, staging_growth)[: len(self.header)]
        if len(expected) != len(other.header):
            return "the payload's header changed its length"
        changed = [at // 4 for at, pair in enumerate(zip(expected, other.header, strict=True)) if pair[0] != pair[1]]
        return f"word {changed[0]} of the payload's header changed" if changed else None

    def with_commands(self, commands: bytes, staging_growth: int = 0) -> bytes:
        limits.STREAM_BYTES.check(len(commands))
        header = bytearray(self.header)
        if self.format == "COP1":
            words = len(commands) // 4
            struct.pack_into("<BH", header, len(header) - 3, words >> 16, words & 0xFFFF)
        else:
            total = len(header) + len(commands)
            struct.pack_into("<Q", header, 8, total - 16)
            struct.pack_into("<I", header, 20, total - 24)
            (staging_bytes,) = struct.unpack_from("<Q", header, _COP2_STAGING_AT)
            struct.pack_into("<Q", header, _COP2_STAGING_AT, (staging_bytes + staging_growth) % 2**64)
        return bytes(header) + commands


def read_payload(data: bytes) -> Payload:
    try:
        if data[:4] == b"COP1":
            return _read_cop1(data)
        if data[:4] == b"COP2":
            return _read_cop2(data)
    except struct.error:
        raise InputError("the NPU's payload is cut short") from None
    raise InputError(f"the NPU's payload starts with {data[:4]!r}, not with COP1 or COP2")


def _commands(data: bytes, start: int, length: int) -> bytes:
    if start + length != len(data):
        raise InputError(f"the NPU's payload announces {length} bytes of commands, but holds {len(data) - start}")
    return data[start:]


def _read_cop1(data: bytes) -> Payload:
    position, accelerator = 4, None
    while True:
        action, high, low = struct.unpack_from("<BBH", data, position)
        position += 4
        if action == _CONFIG:
            accelerator = accelerator_of_config(struct.unpack_from("<I", data, position)[0])
            position += 8
        elif action == _STREAM and accelerator:
            return Payload(data[:position], _commands(data, position, 4 * (high << 16 | low)), accelerator)
        elif action != _PADDING:
            raise InputError(f"unexpected driver action {action} at byte {position - 4} of the NPU's payload")


def _read_cop2(data: bytes) -> Payload:
    _, version, total, entry, length, metadata, tag, _, _, config, _, features, _ = _COP2_HEADER.unpack_from(data)
    if (version, entry, tag, total) != (1, 1, b"VEUM", length + 8):
        raise InputError("the COP2 payload is not of version 1 with a single command stream")
    accelerator, start = accelerator_of_config(config), 28 + metadata
    if start < _COP2_HEADER.size:
        raise InputError("the COP2 payload's commands start inside its header")
    return Payload(
        data[:start], _commands(data, start, length + 24 - start), accelerator, features == _LOCAL_ADDRESSING
    )
