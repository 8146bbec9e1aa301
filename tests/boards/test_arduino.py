"""The Arduino library, compiled with the Arduino core and run in simavr."""

import pytest
import serial
from intelhex import IntelHex

from kilofit.boards.emulators import simavr
from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.harness.devices import connect_device, detect_emit_options
from kilofit.harness.verify import compare_row, make_comparator
from kilofit.trainer.common.errors import KilofitError
from support.arduino import compile_sketch
from support.devices import require_board, train_penguin_model
from support.gestures import load_gesture_samples, train_gesture_model
from support.random_models import generate_random_rows, make_random_model


def start_sketch_on_uno(model, options, sketch, directory):
    library = directory / "libraries" / options.name
    for _ in range(2):  # The second pass overwrites the files of the first.
        write_sources(emit_sources(model, options), library)
    build = compile_sketch(library / "examples" / sketch, library.parent)
    return simavr.start_device(
        require_board("uno"), IntelHex(str(build / f"{sketch}.ino.hex")).tobinstr()
    )


def test_classify_sketch_prints_label_and_confidence(tmp_path):
    model = train_penguin_model("knn")[0]
    label, confidence, _ = (part[0] for part in model.classify([[0] * 7]))
    options = EmitOptions("arduino", "penguin")
    with (
        start_sketch_on_uno(model, options, "Classify", tmp_path) as port,
        serial.Serial(port, timeout=60) as terminal,
    ):
        # Opening the port may have truncated the first line.
        line = [terminal.readline() for _ in range(2)][1]
    assert line.decode() == f"{model.labels[label]} {confidence / 255:.0%}\r\n"


def test_windowed_model_sketches_match_host(tmp_path):
    model, options = train_gesture_model("linear", 8, 4), EmitOptions("arduino", "gestures")
    with (
        start_sketch_on_uno(model, options, "Classify", tmp_path / "a") as port,
        serial.Serial(port, timeout=60) as terminal,
    ):
        line = [terminal.readline() for _ in range(2)][1]
    assert line.decode().split()[0] == model.predict([[0, 0, 0]] * 8)[0]
    with (
        start_sketch_on_uno(model, options, "SerialClassifier", tmp_path / "b") as port,
        connect_device(port, 115200) as link,
    ):
        assert all(
            c.matches for c in map(make_comparator(link, model), load_gesture_samples().x[:40])
        )


@pytest.mark.parametrize("input", ["float", "int16"])
def test_serial_sketch_matches_host(input, tmp_path):
    model = (
        train_penguin_model("forest")[0] if input == "float" else make_random_model(2, small=True)
    )
    options = EmitOptions("arduino", "mine", input=input)
    with (
        start_sketch_on_uno(model, options, "SerialClassifier", tmp_path) as port,
        connect_device(port, 115200) as link,
    ):
        assert detect_emit_options(link, model).input == input
        for row in generate_random_rows(model, 0, 60, input):
            assert compare_row(link, model, row).matches


@pytest.mark.parametrize("name", ["Arduino", "serial_loop", "signal", "time", "stream"])
def test_emit_rejects_name_reserved_by_sketches(name):
    with pytest.raises(KilofitError, match=name):
        emit_sources(train_penguin_model()[0], EmitOptions("arduino", name))
