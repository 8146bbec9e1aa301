"""The host's copy of a device's learning state, kept equal to it across link faults and resets."""

import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ..codegen.storage import encode_storage_tag, find_newest_slot
from ..trainer.common.errors import KilofitError, require
from ..trainer.model.learning.state import LearningState
from ..trainer.model.model import Model
from .link import Link

# Attempts per operation. A reset, or an input that the device has lost, uses one.
MAX_ATTEMPTS = 50
# The bytes of the state in one @G reply, and in one @w request.
READ_SIZE, WRITE_SIZE = 32, 16


class Persistence(IntEnum):
    SAVED = 0
    # The device has no storage, or too little for two slots.
    RAM_ONLY = 1
    WRITE_FAILED = 2


class LearningStatus(NamedTuple):
    """The fields of an @L reply."""

    example_count: int
    state_crc: int
    persistence: int
    # In bytes.
    storage_size: int
    # The duration of `learn`, or 0 if the request did not call it.
    ticks: int

    def describes_state(self, data: bytes) -> bool:
        return self.state_crc == zlib.crc32(data)


class StateMismatchError(KilofitError):
    """The device's learning state is not the one that the host computed."""


class DeviceState:
    """Changes the learning state on the device and on the host together.

    `state` is the host's copy, and `model` the ordinary model with the device's results.
    """

    def __init__(self, link: Link, model: Model, reset: bool = False) -> None:
        """Fetch the device's state or, with `reset`, discard it without parsing it."""
        self._link = link
        self._set_state(LearningState(model))
        self._empty_bytes = self.state.to_bytes()
        self.status = self._query_status()
        if reset:
            self._write_state(self._empty_bytes)
        elif not self.status.describes_state(self._empty_bytes):
            data = self._read_state()
            require(
                self.status.describes_state(data),
                f"{link.name} was reset while it sent its learning state, and has lost what was "
                "in RAM only. Check its power supply and its cable.",
            )
            try:
                self._set_state(LearningState(model, data))
            except KilofitError as error:
                hint = "`kilofit teach --reset` discards it."
                raise KilofitError(f"{link.name}: {error} {hint}") from error

    def copy_state(self) -> LearningState:
        return LearningState(self.state.model, self.state.to_bytes())

    def replace_state(self, state: LearningState) -> None:
        """Overwrite the device's state, such as after `add_class` or `forget_class` on a copy."""
        self._write_state(state.to_bytes())
        self._set_state(state)

    def learn_example(
        self, features: np.ndarray, class_index: int, repeat_input: Callable[[], None]
    ) -> None:
        """Make the device learn its last input exactly once. `features` are that input's.

        `repeat_input` sends the input again, for a device that has lost it.
        """
        expected, old_count = self.copy_state(), self.state.example_count
        expected.learn_example(features, class_index)
        for _ in range(MAX_ATTEMPTS):
            # The device ignores the request unless its example count is still old_count.
            status = self._request_status("l", old_count, class_index) or self._query_status()
            if status.example_count == expected.example_count:
                self.status = status
                self._set_state(expected)
                if not status.describes_state(expected.to_bytes()):
                    raise self._make_mismatch_error(self._read_state(), "after learning an example")
                return
            self.restore_state()
            repeat_input()
        raise self._make_reset_error("learned an example")

    def restore_state(self) -> None:
        """After a reset, check that a saved state was loaded, or write back an unsaved one."""
        status, data = self._query_status(), self.state.to_bytes()
        if status.describes_state(data):
            return
        if self.status.persistence == Persistence.SAVED:
            raise self._make_mismatch_error(self._read_state(), "although it reported it saved")
        self._write_state(data)

    def verify_state(self) -> None:
        """Raise StateMismatchError unless every byte of the device's state equals the host's."""
        for _ in range(MAX_ATTEMPTS):
            reset_count, data = self._link.reset_count, self._read_state()
            if data == self.state.to_bytes():
                return
            if self._link.reset_count == reset_count:
                raise self._make_mismatch_error(data, "when read back")
            self.restore_state()
        raise self._make_reset_error("sent its learning state")

    def _set_state(self, state: LearningState) -> None:
        self.state, self.model = state, state.to_model()

    def _request_status(self, kind: str, *fields: int) -> LearningStatus | None:
        """Return the @L reply to a request, or None if the device was reset and ignored it."""
        reply = self._link.exchange_frame(kind, fields, "L", len(LearningStatus._fields))
        return LearningStatus(*reply) if reply else None

    def _query_status(self) -> LearningStatus:
        for _ in range(MAX_ATTEMPTS):
            if status := self._request_status("q"):
                return status
        raise self._make_reset_error("reported its learning state")

    def _read_state(self) -> bytes:
        """Return the device's state, checked against its CRC."""
        size, data = len(self._empty_bytes), b""
        for _ in range(MAX_ATTEMPTS):
            # After a reset, a saved state is the same, so the read continues.
            while len(data) < size:
                if not (words := self._link.exchange_frame("g", [len(data)], "G", READ_SIZE // 4)):
                    break
                data += struct.pack(f">{len(words)}I", *words)
            else:
                if self._query_status().describes_state(data[:size]):
                    return data[:size]
                data = b""
        raise self._make_reset_error("sent its learning state")

    def _write_state(self, data: bytes) -> None:
        """Send the parts of `data` that the device may lack. It saves once it has them all."""
        padded, crc = data + bytes(WRITE_SIZE), zlib.crc32(data)
        status = self._query_status()
        for _ in range(MAX_ATTEMPTS):
            if status.describes_state(data):
                self.status = status
                return
            candidates = self.state.to_bytes(), self._empty_bytes
            current = next(filter(status.describes_state, candidates), None)
            offset, reply = 0, status
            while reply and offset < len(data):
                if current and current[offset] == data[offset]:
                    offset += 1
                    continue
                words = struct.unpack_from(f">{WRITE_SIZE // 4}I", padded, offset)
                reply = self._request_status("w", crc, offset, *words)
                offset += WRITE_SIZE
            status = self._query_status()
        raise self._make_reset_error("received its learning state")

    def _make_mismatch_error(self, actual: bytes, occasion: str) -> StateMismatchError:
        expected = self.state.to_bytes()
        offsets = [
            i for i, pair in enumerate(zip(actual, expected, strict=True)) if len({*pair}) > 1
        ]
        details = "".join(
            f": {len(offsets):,} of {len(actual):,} bytes, first at offset {offset} "
            f"({actual[offset]:#04x}; expected {expected[offset]:#04x})"
            for offset in offsets[:1]
        )
        return StateMismatchError(
            f"The learning state of {self._link.name} differs from the host's {occasion}{details}."
        )

    def _make_reset_error(self, action: str) -> KilofitError:
        return KilofitError(
            f"{self._link.name} keeps resetting before it has {action}. Check its power supply "
            "and its cable."
        )


@contextmanager
def open_device_state(link: Link, model: Model, reset: bool = False) -> Iterator[DeviceState]:
    """Yield the state of a device that runs `model`, and restore it after each handshake."""
    device = DeviceState(link, model, reset)
    link.on_restart = device.restore_state
    try:
        yield device
    finally:
        link.on_restart = None


def read_stored_state(model: Model, image: bytes) -> LearningState:
    """Return the state that a device would load from `image`: an EEPROM dump or a state file."""
    state_size = LearningState(model).store.state_size
    slot = find_newest_slot(image, encode_storage_tag(model), state_size)
    require(slot, f"The {len(image):,} bytes of storage hold no learning state of this model.")
    return LearningState(model, slot and slot.state)
