"""Generate an Arduino library with example sketches."""

import math
from pathlib import Path

from ....trainer.model.model import Model
from ....trainer.model.window import ActivityTrigger
from ...identifiers import Identifiers
from ...options import EmitOptions
from ...render import render
from ...reserved_names import ARDUINO_HEADERS, check_name_available
from ..c import emit_c
from ..serial import emit_serial_glue
from .sketches import add_checksum

FIRMWARE_DIRECTORY = Path(__file__).parents[3] / "firmware"
SERIAL_SKETCH_FILE = "examples/SerialClassifier/SerialClassifier.ino"


def emit_arduino_library(model: Model, options: EmitOptions, fingerprint: int) -> dict[str, str]:
    firmware_paths = sorted(FIRMWARE_DIRECTORY.glob("serial_*.[ch]"))
    firmware_paths.append(FIRMWARE_DIRECTORY / "float_bits.h")
    reserved = [*ARDUINO_HEADERS.split(), *(path.stem for path in firmware_paths)]
    check_name_available(options.name, reserved, "an Arduino sketch")
    values = {
        "model": model,
        "name": options.name,
        "NAME": options.name.upper(),
        "identifiers": Identifiers.from_schema(model.io_schema),
        "floats": options.input == "float",
        "baseline_length": ActivityTrigger.BASELINE_LENGTH,
        "decimal_count": _count_decimals(model.target.exponent) if model.target else 0,
    }
    # The manifests of the Arduino tools and of PlatformIO.
    files = {
        name: render(f"arduino/{name}.j2", **values)
        for name in ("library.properties", "library.json")
    }
    files |= {f"src/{name}": text for name, text in emit_c(model, options, fingerprint).items()}
    example = "Classify"
    if model.window:
        example = "ClassifyRecording" if model.window.whole else "ClassifyStream"
    sketches = {"Classify": example, "SerialClassifier": "SerialClassifier"}
    for sketch, template in (sketches | ({"Teach": "Teach"} if model.learning else {})).items():
        text = render(f"arduino/{template}.ino.j2", **values)
        files[f"examples/{sketch}/{sketch}.ino"] = add_checksum(text)
    # The serial loop goes beside its sketch, not in src, so that other sketches do not compile it.
    firmware = {
        path.name: render("arduino/firmware_copy.j2", text=path.read_text(encoding="utf-8"))
        for path in firmware_paths
    }
    for name, text in (firmware | emit_serial_glue(model, options)).items():
        files[f"examples/SerialClassifier/{name}"] = text
    return files


def _count_decimals(exponent: int) -> int:
    """Return the decimal places, at most 6, that show a step of 2^exponent."""
    return min(max(math.ceil(-exponent * math.log10(2)), 0), 6)
