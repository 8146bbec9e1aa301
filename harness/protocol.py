"""Encoding and parsing the frames that docs/protocol.md defines."""

import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

VERSION = 1
# A windowed model's reply to a typed row that completes no window.
TYPED_PENDING = "..."
# The typed line that finishes a whole recording.
TYPED_END = "end"
# Maximum frame lengths in bytes, with the newline. A short frame fits an Arduino's receive buffer.
LONG_FRAME_LENGTH = 240
SHORT_FRAME_LENGTH = 63

_REPLY_PATTERN = re.compile(rb"@(([HASVBMPRLG])((?: [0-9a-f]{1,8})+))\*([0-9a-f]{8})\s*$")
_FRAME_OVERHEAD = len("@s ff fff *ffffffff\n")


class Reply(NamedTuple):
    kind: str
    sequence: int
    fields: list[int]


def encode_frame(body: str) -> bytes:
    """Return `body` with its start marker, CRC-32 and newline."""
    encoded = body.encode("ascii")
    return b"@%b*%08x\n" % (encoded, zlib.crc32(encoded))


def encode_request(kind: str, sequence: int, fields: Sequence[int] = ()) -> bytes:
    """Return a request whose fields are all integers."""
    return encode_frame(kind + "".join(f" {number:x}" for number in (sequence, *fields)))


def encode_hello(sequence: int) -> bytes:
    """Return the handshake request."""
    return encode_request("h", sequence)


def encode_values(sequence: int, first_index: int, words: list[str], max_length: int) -> bytes:
    """Return an @s request with as many of `words[first_index:]` as fit in `max_length` bytes."""
    payload = " ".join(words[first_index : first_index + max_length // 2])
    max_payload_length = max_length - _FRAME_OVERHEAD
    if len(payload) > max_payload_length:
        payload = payload[: payload.rindex(" ", 0, max_payload_length + 1)]
    return encode_frame(f"s {sequence:x} {first_index:x} {payload}")


def encode_samples(sequence: int, samples: list[str], max_length: int) -> bytes:
    """Return an @b request with as many of `samples` as fit in `max_length` bytes."""
    body = f"b {sequence:x}"
    for sample in samples:
        if len(body) + 1 + len(sample) > max_length - len("@*ffffffff\n"):
            break
        body += f" {sample}"
    return encode_frame(body)


def encode_words(bit_patterns: list[int]) -> list[str]:
    """Return each float32 bit pattern in hexadecimal, without trailing zeros."""
    return [f"{bits:08x}".rstrip("0") or "0" for bits in bit_patterns]


def to_int32(field: int) -> int:
    """Return a reply's two's complement field as a signed integer."""
    return field - (field >> 31 << 32)


def parse_reply(line: bytes) -> Reply | None:
    """Return the valid frame that ends `line`, or None. Boot messages may precede the frame."""
    match = _REPLY_PATTERN.search(line)
    if not match or zlib.crc32(match[1]) != int(match[4], 16):
        return None
    sequence, *fields = (int(number, 16) for number in match[3].split())
    return Reply(match[2].decode(), sequence, fields)
