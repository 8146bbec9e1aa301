"""The Arduino sketches of a learnable model, with the real EEPROM library in simavr."""

import pytest
import serial
from intelhex import IntelHex

from kilofit.boards.emulators import simavr
from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.harness.device_state import read_stored_state
from kilofit.harness.devices import connect_device
from kilofit.harness.teach import teach_model
from kilofit.trainer.model.learning.state import LearningState
from support.arduino import compile_sketch
from support.devices import require_board
from support.teaching import compute_expected_state, generate_examples, train_learnable_model

# Holds the button down for 200 ms after a byte arrives, but never during setup().
SERIAL_BUTTON = """
int readSerialButton(int pin) {
  static unsigned long releaseMilliseconds;
  static bool isReady;
  if (!isReady && millis() > 500) isReady = Serial.println("ready");
  if (isReady && Serial.read() >= 0) releaseMilliseconds = millis() + 200;
  return pin == 2 && millis() < releaseMilliseconds ? LOW : HIGH;
}
#define digitalRead readSerialButton
"""


def build_sketch(model, sketch, directory, prefix=""):
    """Return a function that starts the sketch on an Uno, and the path of its EEPROM."""
    board, library = require_board("uno"), directory / "libraries" / "mine"
    sources = emit_sources(model, EmitOptions("arduino", "mine"))
    name = f"examples/{sketch}/{sketch}.ino"
    sources[name] = sources[name].replace("\nconst int TEACH_PIN", f"{prefix}\nconst int TEACH_PIN")
    write_sources(sources, library)
    build = compile_sketch(library / "examples" / sketch, library.parent)
    flash, path = IntelHex(str(build / f"{sketch}.ino.hex")).tobinstr(), directory / "eeprom.bin"
    return lambda: simavr.start_device(board, flash, eeprom=simavr.Eeprom(path)), path


@pytest.mark.parametrize("kind", ["knn", "sliding", "whole"])
def test_button_teaches_and_saves(kind, tmp_path):
    model, counts = train_learnable_model(kind), [0]
    start_device, eeprom_path = build_sketch(model, "Teach", tmp_path, SERIAL_BUTTON)
    for _ in range(2):
        with start_device() as port, serial.Serial(port, timeout=60) as terminal:
            # The UART discards bytes until the sketch has enabled it.
            assert terminal.read_until(b"ready\r\n").endswith(b"ready\r\n")
            terminal.write(b"p")
            assert terminal.read_until(b"saved\r\n").endswith(b"\nsaved\r\n")
        state = read_stored_state(model, eeprom_path.read_bytes())
        assert state.example_count > counts[-1]
        counts.append(state.example_count)
    expected = LearningState(model)
    if kind == "knn":
        expected.learn_examples([[0, 0]] * 2, [expected.add_class("new")] * 2)
        assert state.to_bytes() == expected.to_bytes()
    assert state.labels[-1] == "new"


def test_serial_sketch_saves_through_the_eeprom_library(tmp_path):
    model, examples = train_learnable_model(), generate_examples("knn", 6)
    start_device, eeprom_path = build_sketch(model, "SerialClassifier", tmp_path)
    with start_device() as port, connect_device(port, 115200) as link:
        assert teach_model(link, model, *examples).mismatch_count == 0
    expected = compute_expected_state(model, examples)
    assert read_stored_state(model, eeprom_path.read_bytes()).to_bytes() == expected.to_bytes()
