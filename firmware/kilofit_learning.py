# Installed by kilofit, which replaces this file at each flash.
"""The serial protocol of a learnable model: its frames, typed labels, and the state's file."""

import struct
import time

from kilofit_serial import ProtocolHandler, count_ticks, crc32
from kilofit_typed import MISSING_TOKENS, TypedRowParser, normalize_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from array import array
    from typing import Any

STATE_FILE = "kilofit_learned.bin"
STATE_SAVED, STATE_IN_RAM_ONLY, STATE_SAVE_FAILED = range(3)
READ_SIZE = 32
# The number of fields after SEQ, by the kind of frame.
ARGUMENT_COUNTS = {b"q": 0, b"g": 1, b"l": 2, b"w": 6}
NEW_CLASS = -1


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeError:
        return False
    return True


class LearnedModel:
    """A model's module, whose predictions include the learning state `learned`."""

    def __init__(self, module: "Any", learned: bytearray) -> None:
        for name in ("N_FEATURES", "TYPECODE", "FINGERPRINT", "CATEGORIES", "init"):
            if hasattr(module, name):
                setattr(self, name, getattr(module, name))
        predict = module.predict_learned
        self.predict = lambda x: predict(learned, x)
        self.classify = lambda x: module.classify_learned(learned, x)
        self.predict_scores = lambda x: module.predict_scores_learned(learned, x)[
            : module.get_class_count(learned)
        ]
        # The result of push or finish is that of the trained tables alone.
        if hasattr(module, "push"):
            push = module.push
            self.push = lambda state, x: None if push(state, x) is None else predict(learned, state)
        if hasattr(module, "finish"):
            finish = module.finish
            self.finish = lambda state: None if finish(state) is None else predict(learned, state)


class LabelledRowParser(TypedRowParser):
    """Also keeps the value that follows the row or, with `is_whole`, the word "end"."""

    def __init__(self, row: "array[int]", module: "Any", is_whole: bool) -> None:
        self.is_whole = is_whole
        self.follows_end = False
        self.label_index = len(row)
        self.label = b""
        super().__init__(row, module.CATEGORIES)

    def end_value(self) -> None:
        if self.is_whole and self.is_end_marker():
            self.follows_end, self.label_index = True, 1
        elif self.value_count == self.label_index:
            self.label = bytes(self.text)
        super().end_value()

    def extract_label(self) -> bytes:
        """Return the label that ends the line, and leave the row alone. Otherwise return b""."""
        if self.value_count == self.label_index and self.text:
            self.end_value()
        if self.value_count != self.label_index + 1 or self.text or not self.label:
            return b""
        self.value_count = len(self.row)
        return self.label


class LearningHandler(ProtocolHandler):
    def __init__(self, module: "Any", labels: "tuple[str, ...]") -> None:
        self.module = module
        self.learned = module.reset_learned()
        super().__init__(LearnedModel(module, self.learned), labels)
        self.read_storage, self.write_storage = module.open_file_storage(STATE_FILE)
        self.persistence = STATE_SAVED
        # False at the start, and while @w frames have written only a part of the state.
        self.is_state_complete = False
        # What the model last ran on, if that gave a result: a row, or the stream.
        self.last_input = None

    def ensure_state_loaded(self) -> None:
        """Call this before any use of the state. It discards an incomplete one."""
        if not self.is_state_complete:
            try:
                self.module.load_learned(self.learned, self.read_storage)
                self.persistence = STATE_SAVED
            except OSError:
                self.module.reset_learned(self.learned)
                self.persistence = STATE_IN_RAM_ONLY
            self.is_state_complete = True

    def save_changes(self) -> None:
        if self.persistence != STATE_IN_RAM_ONLY:
            self.persistence = STATE_SAVE_FAILED
            try:
                if self.module.save_learned(self.learned, self.read_storage, self.write_storage):
                    self.persistence = STATE_SAVED
            except OSError:
                pass

    def learn_and_save(self, class_index: int) -> int:
        """Learn the last input and save. Returns the ticks of learning, or 0 if refused."""
        start = time.ticks_us()
        try:
            self.module.learn(self.learned, self.last_input, class_index)
        except ValueError:
            return 0
        ticks = count_ticks(start, time.ticks_us())
        self.last_input = None
        self.save_changes()
        return ticks

    def run_model(self, x: "Any", with_scores: bool) -> "tuple[str, tuple[int, ...]]":
        self.ensure_state_loaded()
        reply = super().run_model(x, with_scores)
        self.last_input = None if reply[0] == "P" else self.stream or x
        return reply

    def handle_request(
        self, kind: bytes, sequence: int, words: "list[bytes]"
    ) -> "tuple[str, tuple[int, ...]]":
        if kind not in ARGUMENT_COUNTS:
            if kind == b"h" and not words:
                self.last_input = None
                self.ensure_state_loaded()
            return super().handle_request(kind, sequence, words)
        arguments, learned = [int(word, 16) for word in words], self.learned
        if (
            len(arguments) != ARGUMENT_COUNTS[kind]
            or (kind in (b"g", b"w") and arguments[int(kind == b"w")] >= len(learned))
            or (kind == b"l" and arguments[1] >= self.module.MAX_CLASSES)
        ):
            raise ValueError
        if not self.handshake_done:
            return "R", ()
        self.cached_reply, ticks = None, 0
        if kind == b"w":
            self.patch_state_bytes(arguments[0], arguments[1], struct.pack(">4I", *arguments[2:]))
        else:
            self.ensure_state_loaded()
        if kind == b"g":
            data = learned[arguments[0] : arguments[0] + READ_SIZE] + bytes(READ_SIZE)
            return "G", struct.unpack_from(">8I", data)
        count_examples = self.module.get_example_count
        if kind == b"l" and self.last_input and arguments[0] == count_examples(learned):
            ticks = self.learn_and_save(arguments[1])
        storage_size = 0 if self.persistence == STATE_IN_RAM_ONLY else self.module.STORAGE_SIZE
        return "L", (count_examples(learned), crc32(learned), self.persistence, storage_size, ticks)

    def patch_state_bytes(self, expected_crc: int, offset: int, data: bytes) -> None:
        """Copy `data` into the state, and save it if its CRC is then `expected_crc`."""
        data = data[: len(self.learned) - offset]
        self.learned[offset : offset + len(data)] = data
        self.is_state_complete = crc32(self.learned) == expected_crc
        if self.is_state_complete:
            self.save_changes()

    def get_label(self, class_index: int) -> str:
        if class_index < len(self.labels):
            return self.labels[class_index]
        name = self.module.get_learned_label(self.learned, class_index)
        return "".join("?" if c < " " or c == "\x7f" else c for c in name)

    def start_typed_row(self) -> TypedRowParser:
        self.received_count, self.last_input = 0, None
        return LabelledRowParser(self.row, self.module, self.is_whole)

    def handle_typed_row(self, parser: "Any") -> str:
        reply = self.handle_labelled_line(parser) or super().handle_typed_row(parser)
        # A typed row may be a fragment of a corrupted frame, so no frame may learn it.
        self.last_input = None
        return reply

    def handle_labelled_line(self, parser: LabelledRowParser) -> str:
        """Return the reply to a line that ends in a label, or "" for any other line."""
        label = parser.extract_label()
        if not label:
            return ""
        if self.is_whole and not parser.follows_end:
            return "error: a sample takes no label; finish the recording with: end, LABEL"
        message = "" if self.is_whole else parser.end_row()
        if message:
            return "error: " + message
        try:
            class_index = self.find_label_class(label)
        except ValueError as error:
            return "error: " + error.args[0]
        reply = self.run_typed_line(self.is_whole)
        if not self.last_input:
            return "error: the recording has no samples" if self.is_whole else reply
        details = "new class, " if class_index == NEW_CLASS else ""
        if class_index == NEW_CLASS:
            class_index = self.module.add_class(self.learned, label.decode())
        self.learn_and_save(class_index)
        return "learned %s (%sexample %d, %s)" % (
            self.get_label(class_index),
            details,
            self.module.get_example_count(self.learned),
            ("saved", "in RAM only", "saving failed")[self.persistence],
        )

    def find_label_class(self, label: bytes) -> int:
        """Return the class index of `label`, or NEW_CLASS. Raises ValueError with a message."""
        self.ensure_state_loaded()
        module = self.module
        names = [module.get_learned_label(self.learned, i) for i in range(module.MAX_CLASSES)]
        names = [normalize_name(name.encode()) for name in names]
        indices = [index for index, name in enumerate(names) if name == label.lower()]
        if self.is_anomaly_detector and indices != [0]:
            raise ValueError("an anomaly detector learns only the label normal")
        if len(indices) > 1:
            raise ValueError("the label matches several classes")
        if indices:
            return indices[0]
        if b"" not in names:
            raise ValueError("the label is new, and no spare class is free")
        # Every frame contains a *, so a corrupted one never names a new class.
        if (
            len(label) > module.MAX_CLASS_NAME_LENGTH
            or not is_utf8(label)
            or label.lower() in MISSING_TOKENS
            or any(byte < 32 or byte in b"*\x7f" for byte in label)
        ):
            raise ValueError(
                "a new label needs at most %d bytes, without * or control characters, and is not "
                "? or NA" % module.MAX_CLASS_NAME_LENGTH
            )
        return NEW_CLASS
