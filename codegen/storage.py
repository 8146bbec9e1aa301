"""The format in which a device saves its learning state. docs/teaching.md specifies it."""

import struct
import zlib
from typing import NamedTuple

from ..trainer.model.model import Model
from .fingerprint import compute_storage_fingerprint

STORAGE_FORMAT = 1
SLOT_COUNT = 2
# A slot is the state, the format, the fingerprint, the CRC-32 and the sequence number.
_TRAILER = struct.Struct("<BIIB")
SLOT_OVERHEAD = _TRAILER.size


class Slot(NamedTuple):
    sequence: int
    state: bytes


def compute_storage_size(state_size: int) -> int:
    """Return the bytes of storage that a state of `state_size` bytes needs."""
    return SLOT_COUNT * (state_size + SLOT_OVERHEAD)


def compute_max_state_size(storage_size: int) -> int:
    """Return the size of the largest state that `storage_size` bytes of storage can hold."""
    return max(storage_size // SLOT_COUNT - SLOT_OVERHEAD, 0)


def encode_storage_tag(model: Model) -> bytes:
    """Return the format and the fingerprint, as they follow the state in a slot."""
    return struct.pack("<BI", STORAGE_FORMAT, compute_storage_fingerprint(model))


def find_newest_slot(image: bytes, tag: bytes, state_size: int) -> Slot | None:
    """Return the slot of `image` that a device would load, or None if neither is valid."""
    slot_size, slots = state_size + SLOT_OVERHEAD, []
    image = image.ljust(SLOT_COUNT * slot_size, b"\xff")
    for start in range(0, SLOT_COUNT * slot_size, slot_size):
        state = image[start : start + state_size]
        *_, crc, sequence = _TRAILER.unpack_from(image, start + state_size)
        has_tag = image.startswith(tag, start + state_size)
        if has_tag and crc == zlib.crc32(state + tag + bytes([sequence])):
            slots.append(Slot(sequence, state))
    if len(slots) == SLOT_COUNT and 0 < (slots[1].sequence - slots[0].sequence) % 256 < 128:
        return slots[1]
    return slots[0] if slots else None
