# Installed by kilofit, which replaces this file at each flash.
"""kilofit's serial protocol for MicroPython: frames from the host, and rows typed in a terminal."""

import sys
import time
from array import array

import micropython
from kilofit_typed import FLOAT_NAN, TypedRowParser

# MicroPython has no typing module and no lazy imports.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PROTOCOL_VERSION = 1
TICKS_PER_SECOND = 1000000
MAX_FRAME_LENGTH = 256
CTRL_C = 3
# In a frame, the result of a push that completes no window.
PENDING = 0xFFFFFFFF
FRAME_ERROR = "error: damaged frame"


def compute_crc32(data: bytes) -> int:
    """Return zlib's CRC-32, computed in 16-bit halves so that the loop uses small integers."""
    high = low = 0xFFFF
    for byte in data:
        low ^= byte
        for _ in range(8):
            carry = low & 1
            low = (low >> 1 | (high & 1) << 15) ^ 0x8320 * carry
            high = high >> 1 ^ 0xEDB8 * carry
    return (high ^ 0xFFFF) << 16 | low ^ 0xFFFF


try:
    from binascii import crc32
except ImportError:  # Small ports are built without it.
    crc32 = compute_crc32


def is_hex(word: bytes) -> bool:
    return 0 < len(word) <= 8 and not word.strip(b"0123456789abcdef")


def parse_word(word: bytes) -> int:
    """Return the float32 bits of a frame's value, which omits trailing zeros."""
    return int(word, 16) << 4 * (8 - len(word))


def count_ticks(start: "Any", end: "Any") -> int:
    return max(time.ticks_diff(end, start), 1)


class ProtocolHandler:
    """The protocol state. It returns the reply to each complete line."""

    def __init__(self, model: "Any", labels: "tuple[str, ...]") -> None:
        self.model = model
        self.labels = labels
        self.is_anomaly_detector = False
        # The row as float32 bits, and the number of leading values that arrived in valid frames.
        self.row = array("I", bytes(4 * model.N_FEATURES))
        self.received_count = 0
        self.handshake_done = False
        # If the last valid frame completed a row, its sequence number and its reply, so that a
        # resent frame does not run the model again.
        self.cached_reply = None
        # For a windowed model, each row is the next sample of a stream. A handshake restarts it.
        self.stream = model.init() if hasattr(model, "push") else None
        self.is_whole = hasattr(model, "finish")
        self.is_regression = hasattr(model, "predict_fixed")

    def convert_inputs(self, bits: "array[int]") -> "Any":
        """Return float32 `bits` as an array of the model's input type.

        Raises ValueError with the 1-based position of a value that the type cannot represent.
        """
        x = array("f", bytes(bits))
        if self.model.TYPECODE != "h":
            return x
        for i, value in enumerate(x):
            if not -32768 <= value <= 32767 or value % 1:
                raise ValueError(i + 1)
        return array("h", [int(value) for value in x])

    def run_model(self, x: "Any", with_scores: bool) -> "tuple[str, tuple[int, ...]]":
        """Run the model on `x`, or finish the recording if `x` is None. Returns the reply."""
        model, stream = self.model, self.stream
        read_result = model.predict_fixed if self.is_regression else model.classify
        value = 0.0
        if stream:
            function = model.finish if x is None else model.push
            start = time.ticks_us()
            predicted = function(stream) if x is None else function(stream, x)
            if self.is_regression and predicted is not None:
                value = model.predict(stream)
            ticks = count_ticks(start, time.ticks_us())
            if predicted is None:
                return "P", (ticks,)
            result = read_result(stream)
        else:
            # This runs first, so that predict is timed on an array that the model has already
            # validated, as in a loop that refills one array.
            result = read_result(x)
            predict = model.predict
            start = time.ticks_us()
            output = predict(x)
            ticks = count_ticks(start, time.ticks_us())
            predicted, value = (0, output) if self.is_regression else (output, 0.0)
        if self.is_regression:
            # A port's NaN may have either sign.
            bits = array("I", bytes(array("f", [value])))[0] if value == value else FLOAT_NAN
            return "V", (predicted, bits, result & 0xFFFFFFFF, ticks)
        label, confidence, score = result
        fields = predicted, label, confidence, score & 0xFFFFFFFF, ticks
        if with_scores:
            return "S", fields + (crc32(model.predict_scores(stream or x)),)
        return "A", fields

    def push_batch(self, words: "list[bytes]") -> "tuple[str, tuple[int, ...]]":
        """Push the complete samples in `words`, up to the first that completes a window."""
        values = self.convert_inputs(array("I", [parse_word(word) for word in words]))
        # One array is refilled, which is the fastest way to call the model.
        x, channel_count = values[: len(self.row)], len(self.row)
        sample_count = total_ticks = max_ticks = 0
        predicted = PENDING
        while predicted == PENDING and sample_count < len(values) // channel_count:
            # As a slice, since a signalling NaN that passed through a float would become quiet.
            x[:] = values[sample_count * channel_count : (sample_count + 1) * channel_count]
            kind, fields = self.run_model(x, with_scores=False)
            ticks, predicted = fields[-1], PENDING if kind == "P" else fields[0]
            sample_count += 1
            total_ticks += ticks
            max_ticks = max(max_ticks, ticks)
        return "B", (sample_count, predicted, total_ticks, max_ticks)

    def start_typed_row(self) -> TypedRowParser:
        self.received_count = 0
        return TypedRowParser(self.row, self.model.CATEGORIES)

    def handle_typed_row(self, parser: TypedRowParser) -> str:
        """Return the reply to the line that `parser` has received."""
        is_end = self.is_whole and parser.is_end_marker()
        message = "" if is_end else parser.end_row()
        return "error: " + message if message else self.run_typed_line(is_end)

    def run_typed_line(self, is_end: bool) -> str:
        """Run the model on the row, or finish the recording. Returns the reply."""
        self.cached_reply = None
        try:
            x = None if is_end else self.convert_inputs(self.row)
        except ValueError as error:
            return "error: value %d is not an integer from -32768 to 32767" % error.args[0]
        reply_kind, fields = self.run_model(x, with_scores=False)
        if self.stream:
            # Require a new handshake: the host did not count this line, which may be a fragment
            # of a corrupted frame.
            self.handshake_done = False
        if reply_kind == "P":
            return "..."
        if reply_kind == "V":
            return "%.7g (%d us)" % (array("f", bytes(array("I", fields[1:2])))[0], fields[3])
        _, label, confidence, score, ticks = fields
        if self.is_anomaly_detector:
            return "%s (score %d, %d us)" % (self.get_label(label), score, ticks)
        units, hundredths = divmod((confidence * 100 + 127) // 255, 100)
        return "%s (confidence %d.%02d, %d us)" % (self.get_label(label), units, hundredths, ticks)

    def get_label(self, class_index: int) -> str:
        return self.labels[class_index]

    def handle_frame(self, frame: bytes) -> str:
        """Return the reply to `frame`, which excludes the @ and the line ending."""
        body, checksum = frame[:-9], frame[-8:]
        if frame[-9:-8] != b"*" or not is_hex(checksum) or int(checksum, 16) != crc32(body):
            return FRAME_ERROR
        kind, *words = body.split(b" ")
        if not words or not all(is_hex(word) for word in words):
            return FRAME_ERROR
        sequence = int(words.pop(0), 16) & 0xFF
        try:
            reply_kind, fields = self.handle_request(kind, sequence, words)
        except ValueError:
            return FRAME_ERROR
        reply = "%s %x%s" % (reply_kind, sequence, "".join(" %x" % field for field in fields))
        return "@%s*%08x" % (reply, crc32(reply.encode()))

    def handle_request(
        self, kind: bytes, sequence: int, words: "list[bytes]"
    ) -> "tuple[str, tuple[int, ...]]":
        """Return the reply's kind and fields. `words` are the request's fields after `sequence`.

        Raises ValueError for an unknown request, a row with too many values, or a value that the
        input type cannot represent.
        """
        if kind == b"h" and not words:
            self.handshake_done, self.cached_reply, self.received_count = True, None, 0
            if self.stream:
                self.model.init(self.stream)
            return "H", (PROTOCOL_VERSION, self.model.FINGERPRINT, len(self.row), TICKS_PER_SECOND)
        if not (
            (kind in (b"x", b"s") and words)
            or (kind == b"b" and self.stream)
            or (kind == b"f" and self.is_whole and not words)
        ):
            raise ValueError
        if not self.handshake_done:
            return "R", ()
        if not self.cached_reply or self.cached_reply[0] != sequence:
            self.cached_reply = None
            has_row = kind in (b"x", b"s")
            if has_row:
                self.store_values(int(words[0], 16), words[1:])
                if self.received_count < len(self.row):
                    return "M", (self.received_count,)
            self.received_count = 0
            if kind == b"b":
                reply = self.push_batch(words)
            else:
                x = self.convert_inputs(self.row) if has_row else None
                reply = self.run_model(x, with_scores=kind != b"x")
            self.cached_reply = sequence, reply
        return self.cached_reply[1]

    def store_values(self, first_index: int, words: "list[bytes]") -> None:
        """Store `words` in the row from `first_index`, unless that would leave a gap."""
        if first_index <= self.received_count:
            if first_index + len(words) > len(self.row):
                raise ValueError
            for i, word in enumerate(words):
                self.row[first_index + i] = parse_word(word)
            self.received_count = first_index + len(words)


def serve_lines(handler: ProtocolHandler, source: "Any", sink: "Any") -> None:
    """Write a reply to `sink` for each line of `source`, until its end or a Ctrl-C."""
    read_buffer = bytearray(1)
    frame = bytearray(MAX_FRAME_LENGTH)
    # The number of bytes received in the current frame, or -1 outside a frame.
    frame_length = -1
    parser = None
    byte = 0
    while source.readinto(read_buffer):
        previous_byte, byte = byte, read_buffer[0]
        # Within a frame, a single Ctrl-C is treated as corruption.
        if byte == CTRL_C and (frame_length < 0 or previous_byte == CTRL_C):
            raise KeyboardInterrupt
        if byte == 10 or byte == 13:
            if parser:
                reply = handler.handle_typed_row(parser)
            elif frame_length > MAX_FRAME_LENGTH:
                reply = FRAME_ERROR
            elif frame_length >= 0:
                reply = handler.handle_frame(bytes(frame[:frame_length]))
            else:
                continue
            parser, frame_length = None, -1
            sink.write(reply.encode() + b"\r\n")
        elif frame_length >= 0:
            if frame_length < MAX_FRAME_LENGTH:
                frame[frame_length] = byte
            frame_length += 1
        elif parser:
            parser.receive_byte(byte)
        elif byte == 64:  # @
            frame_length = 0
        elif byte != 32:
            parser = handler.start_typed_row()
            parser.receive_byte(byte)


def serve(handler: ProtocolHandler) -> None:
    """Run the serial protocol on stdin and stdout until Ctrl-C."""
    # A board's driver raises KeyboardInterrupt on any byte 3. On a computer, Ctrl-C is a signal.
    on_board = sys.platform not in ("linux", "darwin", "win32")
    if on_board:
        micropython.kbd_intr(-1)
    try:
        source, sink = (getattr(stream, "buffer", stream) for stream in (sys.stdin, sys.stdout))
        serve_lines(handler, source, sink)
    finally:
        if on_board:
            micropython.kbd_intr(CTRL_C)
