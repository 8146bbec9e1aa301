"""The host side of the serial protocol, with retries for corruption, timeouts and resets."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from serial import SerialBase

from ..trainer.common.errors import KilofitError, require
from ..trainer.common.formatting import escape_unprintable
from . import protocol
from .protocol import Reply

# Timeouts, in seconds.
HANDSHAKE_TIMEOUT = 5
ROW_TIMEOUT = 20
# Longer than the time for which a USB serial bridge buffers bytes.
IDLE_TIMEOUT = 0.02
# Retry budget per row. A reply that acknowledges no new values costs 1.
MAX_RETRY_COST = 50
RESET_COST = 10
# Firmware without @s rejects it as it does a corrupted frame, so only repetition tells them apart.
MAX_PROBE_ATTEMPTS = 20
# The class index of a sample that completes no window.
PENDING = -1
# The most values that a device buffers for one @b request.
MAX_BATCH_VALUES = 48
_ROW_REPLIES, _BATCH_REPLIES = "SVMPR", "BR"


class Hello(NamedTuple):
    """What the device reports in the handshake."""

    fingerprint: int
    feature_count: int
    ticks_per_second: int


class DeviceResult(NamedTuple):
    # The class index from `predict`.
    predicted: int
    # The result of `classify`.
    label: int
    confidence: int
    score: int
    # The CRC-32 of the bytes from `predict_scores`. For PENDING it is 0, the CRC of no bytes.
    scores_crc: int
    # The duration of `predict`, or None if the call was not timed.
    seconds: float | None


class DeviceValue(NamedTuple):
    """A regression model's result."""

    # From `push` or `finish`: 0, or 1 if the novelty detector rejects the window. Otherwise 0.
    predicted: int
    # The float32 from `predict`, and the result of `predict_fixed`.
    value_bits: int
    fixed: int
    seconds: float | None


class DeviceBatch(NamedTuple):
    """The outcome of consecutive pushes. Only the last one can have completed a window."""

    predicted: int
    sample_count: int
    # The sum and the maximum of the pushes' durations, or None if they were not timed.
    seconds: float | None
    max_seconds: float | None


class Link:
    """A protocol session with the firmware on an open port. The constructor does the handshake."""

    def __init__(self, port: SerialBase, handshake_timeout: float = HANDSHAKE_TIMEOUT) -> None:
        self.name = port.name
        self.resend_count = 0
        self.reset_count = 0
        # Called by `restart_session`, after the handshake.
        self.on_restart: Callable[[], None] | None = None
        self._port = port
        self._handshake_timeout = handshake_timeout
        self._sequence = 0
        self._max_frame_length = protocol.LONG_FRAME_LENGTH
        # Seconds before a frame is resent. It adapts to the device's response time.
        self._reply_timeout = 0.25
        self._receive_buffer = bytearray()
        # For the error message if the handshake fails.
        self._recent_bytes = b""
        self._supports_scores = False
        # The most samples per @b request. With 1, they are sent as rows instead.
        self._max_batch_size = MAX_BATCH_VALUES
        port.timeout = IDLE_TIMEOUT
        self.hello = self._perform_handshake()
        # Resends while the device boots are not faults.
        self.resend_count = 0

    def classify(self, row: np.ndarray) -> DeviceResult | DeviceValue:
        """Run the model on the device. `row` is float32, of shape (feature_count,)."""
        words = protocol.encode_words(row.view(np.uint32).tolist())
        acknowledged_count, retry_cost = 0, 0
        while retry_cost < MAX_RETRY_COST:
            reply = self._call_model(
                lambda first_index=acknowledged_count: protocol.encode_values(
                    self._sequence, first_index, words, self._max_frame_length
                ),
                _ROW_REPLIES,
            )
            if result := self._parse_result(reply):
                return result
            match reply:
                case Reply("M", _, [value_count]) if value_count < len(words):
                    if value_count <= acknowledged_count:
                        retry_cost += 1
                    acknowledged_count = value_count
                case _:
                    retry_cost += RESET_COST
                    acknowledged_count = 0
                    self._recover_from_reset()
        raise KilofitError(
            f"{self.name} keeps resetting or losing the row's values. Check its power supply and "
            "its cable."
        )

    def push_samples(self, samples: np.ndarray) -> DeviceBatch | None:
        """Push at least one of `samples`, and as many as fit in a frame and the device's buffer.

        `samples` is float32, of shape (sample_count, feature_count). The device stops after a push
        that completes a window. Returns None if a reset has discarded the device's earlier samples.
        """
        samples = samples[: min(self._max_batch_size, MAX_BATCH_VALUES // samples.shape[1]) or 1]
        if len(samples) > 1:
            texts = [" ".join(protocol.encode_words(x)) for x in samples.view(np.uint32).tolist()]
            frames: list[bytes] = []

            def encode_batch() -> bytes:
                frames.append(
                    protocol.encode_samples(self._sequence, texts, self._max_frame_length)
                )
                return frames[-1]

            reply = self._call_model(encode_batch, _BATCH_REPLIES)
            match reply:
                case Reply("B", _, [0, _, _, _]):
                    # Not even one sample fits in a frame, so each must be split.
                    self._max_batch_size = 1
                case Reply("B", _, [count, predicted, *ticks]) if count <= len(samples):
                    predicted = protocol.to_int32(predicted)
                    sent_count = (frames[-1].count(b" ") - 1) // samples.shape[1]
                    if predicted == PENDING and count < sent_count:
                        # The device's buffer is full.
                        self._max_batch_size = count
                    return DeviceBatch(predicted, count, *map(self.convert_ticks, ticks))
                case _:
                    return self._recover_from_reset()
        reset_count, result = self.reset_count, self.classify(samples[0])
        if self.reset_count > reset_count:
            return None
        return DeviceBatch(result.predicted, 1, result.seconds, result.seconds)

    def finish_recording(self) -> DeviceResult | DeviceValue | None:
        """Return a whole recording's result, or None if a reset has discarded its samples."""
        reply = self._call_model(lambda: protocol.encode_request("f", self._sequence), "SVPR")
        return self._parse_result(reply) or self._recover_from_reset()

    def exchange_frame(
        self, kind: str, fields: Sequence[int], reply_kind: str, reply_field_count: int
    ) -> list[int] | None:
        """Return the fields of the reply to a request, which the device may receive repeatedly.

        If the device was reset, repeat the handshake without `on_restart`, and return None.
        """
        reply = self._call_model(
            lambda: protocol.encode_request(kind, self._sequence, fields), reply_kind + "R"
        )
        if reply.kind == reply_kind and len(reply.fields) == reply_field_count:
            return reply.fields
        self.reset_count += 1
        return self._repeat_handshake()

    def restart_session(self) -> None:
        """Repeat the handshake, which clears the device's partial row and its window."""
        self._repeat_handshake()
        if self.on_restart:
            self.on_restart()

    def send_typed_row(self, text: str) -> str:
        """Send `text` as a typed row, which has no checksum, and return the reply line."""
        self._write_bytes(text.encode(errors="replace") + b"\n")
        deadline = time.monotonic() + ROW_TIMEOUT
        while (line := self._read_line(deadline)) is not None:
            if not protocol.parse_reply(line):
                return escape_unprintable(line.decode(errors="replace"))
        raise KilofitError(
            f"{self.name} has stopped responding: no reply in {ROW_TIMEOUT} s. Reset the board."
        )

    def _call_model(self, encode_request: Callable[[], bytes], reply_kinds: str) -> Reply:
        """Return the reply to a request that runs the model. Raises KilofitError on a timeout."""
        if not self._supports_scores:
            self._check_scores_support()
        reply = self._send_request(encode_request, reply_kinds, ROW_TIMEOUT)
        if reply is None:
            raise KilofitError(
                f"{self.name} has stopped responding: no valid reply in {ROW_TIMEOUT} s. "
                "Reset the board, and try another cable."
            )
        return reply

    def _parse_result(self, reply: Reply) -> DeviceResult | DeviceValue | None:
        """Return the model's result in `reply`, or None if it has none."""
        match reply:
            case Reply("S", _, [predicted, label, confidence, score, ticks, scores_crc]):
                score, seconds = protocol.to_int32(score), self.convert_ticks(ticks)
                return DeviceResult(predicted, label, confidence, score, scores_crc, seconds)
            case Reply("V", _, [predicted, value_bits, fixed, ticks]):
                fixed, seconds = protocol.to_int32(fixed), self.convert_ticks(ticks)
                return DeviceValue(predicted, value_bits, fixed, seconds)
            case Reply("P", _, [ticks]):
                return DeviceResult(PENDING, PENDING, 0, 0, 0, self.convert_ticks(ticks))
        return None

    def _repeat_handshake(self) -> None:
        hello = self._perform_handshake()
        require(
            hello == self.hello,
            f"{self.name} restarted with other firmware: its fingerprint is "
            f"{hello.fingerprint:08x}; expected {self.hello.fingerprint:08x}. Flash it again.",
        )

    def _recover_from_reset(self) -> None:
        self.reset_count += 1
        self.restart_session()

    def convert_ticks(self, ticks: int) -> float | None:
        """Return `ticks` in seconds, or None for 0, which marks a call that was not timed."""
        return ticks / self.hello.ticks_per_second if ticks else None

    def _send_hello(self) -> Reply | None:
        # The newline terminates any partial line that the device has received.
        self._write_bytes(b"\n")
        return self._send_request(
            lambda: protocol.encode_hello(self._sequence), "H", self._handshake_timeout
        )

    def _perform_handshake(self) -> Hello:
        reply = self._send_hello()
        if reply is None:
            raise KilofitError(self._describe_handshake_failure())
        require(
            len(reply.fields) == 4 and reply.fields[0] == protocol.VERSION and reply.fields[3],
            f"{self.name} uses another version of the protocol: its hello reply has the fields "
            f"{reply.fields}; expected version {protocol.VERSION}, a fingerprint, a feature count "
            "and a timer frequency. Run `kilofit flash` again.",
        )
        return Hello(*reply.fields[1:])

    def _check_scores_support(self) -> None:
        """Raise KilofitError if the firmware has no @s request. The hello does not show this."""
        # Without values, the request runs nothing.
        if not self._send_request(
            lambda: protocol.encode_request("s", self._sequence, [0]),
            "MR",
            HANDSHAKE_TIMEOUT,
            MAX_PROBE_ATTEMPTS,
        ):
            # A failed link also fails the hello.
            require(
                self._send_hello(),
                f"{self.name} has stopped responding after the handshake. Reset the board, and "
                "try another cable.",
            )
            raise KilofitError(
                f"{self.name} has firmware from an older kilofit, which cannot report per-class "
                "scores. Run `kilofit flash`, or emit and upload the Arduino sketch again."
            )
        self._supports_scores = True

    def _send_request(
        self,
        encode_request: Callable[[], bytes],
        reply_kinds: str,
        timeout: float,
        max_attempts: float = math.inf,
    ) -> Reply | None:
        """Send a frame with the next sequence number until a reply in `reply_kinds` arrives.

        Returns None after `timeout` seconds or `max_attempts` attempts. `encode_request` is called
        for each attempt, because the maximum frame length can change between attempts.
        """
        self._sequence = (self._sequence + 1) % 256
        deadline = time.monotonic() + timeout
        failure_count = 0
        while (send_time := time.monotonic()) < deadline and failure_count < max_attempts:
            self._write_bytes(encode_request())
            reply_deadline = send_time + self._reply_timeout
            if reply := self._wait_for_reply(reply_kinds, reply_deadline, stop_on_error=True):
                elapsed = time.monotonic() - send_time
                self._reply_timeout = max(0.05 + 4 * elapsed, 0.8 * self._reply_timeout)
                return reply
            # Back off in case the model is slow, with a cap so that a booting device is polled.
            if time.monotonic() >= reply_deadline:
                self._reply_timeout = min(2 * self._reply_timeout, timeout / 10)
            # A device that polls its UART cannot receive while it sends an error, so wait for it.
            self._write_bytes(b"\n")
            idle_deadline = time.monotonic() + IDLE_TIMEOUT
            if reply := self._wait_for_reply(reply_kinds, idle_deadline, stop_on_error=False):
                return reply
            self.resend_count += 1
            failure_count += 1
            # A frame of values may be overflowing the device's receive buffer.
            if failure_count == 3 and reply_kinds in (_ROW_REPLIES, _BATCH_REPLIES):
                self._max_frame_length = protocol.SHORT_FRAME_LENGTH
        return None

    def _wait_for_reply(
        self, reply_kinds: str, deadline: float, stop_on_error: bool
    ) -> Reply | None:
        """Return the reply to the current request, or None at `deadline`.

        With `stop_on_error`, also return None at the first line that is not a valid frame.
        """
        while (line := self._read_line(deadline)) is not None:
            reply = protocol.parse_reply(line)
            if reply and reply.sequence == self._sequence and reply.kind in reply_kinds:
                return reply
            if not reply and stop_on_error:
                break
        return None

    def _read_line(self, deadline: float) -> bytes | None:
        """Return the next non-empty line without its line ending, or None at `deadline`."""
        while True:
            while b"\n" in self._receive_buffer:
                line, _, self._receive_buffer = self._receive_buffer.partition(b"\n")
                if line := line.strip(b"\r"):
                    return bytes(line)
            expired = time.monotonic() >= deadline
            try:
                available = self._port.in_waiting  # type: ignore[attr-defined]
                # If this process was descheduled, a reply may have arrived before the deadline.
                data = self._port.read(available or 1) if available or not expired else b""
            except OSError as error:
                raise self._make_disconnect_error(error) from error
            self._receive_buffer += data
            self._recent_bytes = (self._recent_bytes + data)[-200:]
            if expired and (b"\n" not in data or time.monotonic() > deadline + IDLE_TIMEOUT * 10):
                return None

    def _write_bytes(self, data: bytes) -> None:
        try:
            self._port.write(data)
        except OSError as error:
            raise self._make_disconnect_error(error) from error

    def _make_disconnect_error(self, error: OSError) -> KilofitError:
        return KilofitError(
            f"Lost the connection to {self.name}: {error}. If it was unplugged, plug it in again."
        )

    def _describe_handshake_failure(self) -> str:
        hint = "Load kilofit's firmware with `kilofit flash`."
        text = self._recent_bytes.decode(errors="replace")
        if not text:
            return (
                f"{self.name} sent nothing in {self._handshake_timeout} s. Check the port and "
                f"the board's baud rate. {hint}"
            )
        printable_count = sum(c.isascii() and (c.isprintable() or c.isspace()) for c in text)
        if printable_count < 0.8 * len(text):
            return (
                f"{self.name} sends only noise at {self._port.baudrate} baud, so its firmware "
                f"uses another baud rate. Pass that rate with --baud. Or: {hint}"
            )
        excerpt = escape_unprintable(text.strip()[-80:])
        return f"{self.name} does not respond to kilofit's handshake. It sent: {excerpt}\n{hint}"
