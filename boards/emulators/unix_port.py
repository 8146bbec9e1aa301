"""Emulation of a MicroPython board with the unix port, the `micropython` on PATH."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import serial

from ..image import Image
from ..toolchains import mpy_cross
from ..toolchains.mpy_cross import ENTRY_MODULE, MAIN_FILE, InterpreterCapabilities
from .description import describe_device
from .pseudo_terminal import run_on_pseudo_terminal

TIME_SOURCE = "measured on this computer"
# For a board whose file does not give its RAM.
DEFAULT_HEAP_BYTES = 64 << 20


def find_missing_dependency() -> str | None:
    if os.name != "posix":
        return "MicroPython is emulated only on Linux and macOS. Give a physical board's --port."
    if shutil.which("micropython"):
        return None
    return (
        "micropython is missing. Install it: conda install -c conda-forge micropython, "
        "sudo apt install micropython (Ubuntu), or brew install micropython (macOS)."
    )


@contextmanager
def emulate_image(image: Image) -> Iterator[serial.Serial]:
    board = image.board
    # board.ram is a 32-bit heap. On a 64-bit host, pointers and most objects are twice as large.
    command = ["micropython", "-X", f"heapsize={2 * board.ram or DEFAULT_HEAP_BYTES}"]
    with TemporaryDirectory() as directory:

        def run_interpreter(*arguments: str) -> bytes:
            result = subprocess.run([*command, *arguments], cwd=directory, capture_output=True)
            if result.returncode:
                output = (result.stdout + result.stderr).decode(errors="replace")
                raise mpy_cross.make_import_error(board, output)
            return result.stdout

        modules = mpy_cross.prepare_modules(
            image,
            InterpreterCapabilities.parse_output(
                run_interpreter(str(mpy_cross.CAPABILITIES_SCRIPT))
            ),
        )
        for name, content in (modules | {MAIN_FILE: image.files[MAIN_FILE]}).items():
            Path(directory, name).write_bytes(content)
        run_interpreter("-c", f"import {ENTRY_MODULE}")
        with (
            run_on_pseudo_terminal([*command, MAIN_FILE], directory) as device,
            serial.Serial(device) as port,
        ):
            port.name = describe_device(board)
            yield port
