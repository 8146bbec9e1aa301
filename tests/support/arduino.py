"""An offline installation of arduino-cli, with Debian's AVR core and a mock core."""

import atexit
import os
import shutil
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

from support.devices import ARDUINO
from support.native import run_command
from support.tools import ROOT, require_program, skip_missing_tool


@cache
def get_arduino_environment():
    """Return the variables that configure arduino-cli. Its build cache lasts for the process."""
    require_program("arduino-cli")
    if not ARDUINO.is_dir():
        skip_missing_tool("arduino-core-avr")
    settings = f"tools.ctags.cmd.path={require_program('arduino-ctags')}\n"
    root = Path(mkdtemp())
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    # With empty indexes, arduino-cli has no index, tool or discovery program to download.
    (root / "package_index.json").write_text('{"packages": []}')
    (root / "library_index.json").write_text('{"libraries": []}')
    avr_core, mock_core = root / "user/hardware/arduino/avr", root / "user/hardware/mock/native"
    avr_core.mkdir(parents=True)
    for path in ARDUINO.iterdir():
        (avr_core / path.name).symlink_to(path)
    # Debian's core needs this macro, and the prefix of the system's avrdude.
    avr_settings = "compiler.cpp.extra_flags=-DDECIMAL_DIG=__DECIMAL_DIG__\n"
    avr_settings += "runtime.tools.avrdude.path=/usr\n"
    (avr_core / "platform.local.txt").write_text(settings + avr_settings)
    shutil.copytree(ROOT / "tests/boards/mock_core", mock_core)
    (mock_core / "platform.local.txt").write_text(settings)
    return {
        "ARDUINO_CONFIG_FILE": str(root / "arduino-cli.yaml"),
        "ARDUINO_DIRECTORIES_DATA": str(root),
        "ARDUINO_DIRECTORIES_DOWNLOADS": str(root / "downloads"),
        "ARDUINO_DIRECTORIES_USER": str(root / "user"),
        "ARDUINO_BUILD_CACHE_PATH": str(root / "cache"),
        "ARDUINO_NETWORK_CLOUD_API_SKIP_BOARD_DETECTION_CALLS": "true",
        "ARDUINO_UPDATER_ENABLE_NOTIFICATION": "false",
    }


def compile_sketch(sketch_directory, libraries_directory, fqbn="arduino:avr:uno"):
    """Compile the sketch, and return the directory of the built files."""
    output_directory = sketch_directory.with_name(f"{sketch_directory.name}-output")
    run_command(
        *("arduino-cli", "compile", "--fqbn", fqbn, "--libraries", libraries_directory),
        *("--output-dir", output_directory, sketch_directory),
        env=os.environ | get_arduino_environment(),
    )
    return output_directory
