"""Flashing an AVR through its bootloader."""

import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from ...trainer.common.errors import KilofitError
from ..image import Image
from ..subprocesses import run_tool

# At 115200 baud, writing and verifying a Mega's whole flash takes at least 44 s.
TIMEOUT_SECONDS = 120


def find_missing_dependency() -> str | None:
    if shutil.which("avrdude"):
        return None
    return (
        "avrdude is missing. Install it: sudo apt install avrdude (Debian, Ubuntu), "
        "brew install avrdude (macOS), or winget install avrdude (Windows)."
    )


def flash_image(image: Image, port: str, drive: Path | None) -> None:
    board = image.board
    error_message = f"The {board.name} board's file has no `avrdude` key."
    # avrdude takes a network port as net:HOST:PORT, and runs in another working directory.
    port = port.replace("socket://", "net:")
    port = str(Path(port).absolute()) if os.name == "posix" and Path(port).exists() else port
    with TemporaryDirectory() as directory:
        # Use a relative path, because avrdude would split a Windows path at its colon.
        Path(directory, "firmware.hex").write_bytes(image.files["firmware.hex"])
        for options in board.avrdude:
            # -D: a bootloader erases page by page, and cannot erase the chip.
            command = ["avrdude", "-q", "-q", "-p", board.cpu, "-P", port, *options, "-D"]
            try:
                command += ["-U", "flash:w:firmware.hex:i"]
                return run_tool(
                    command, "avrdude", Path(directory), timeout_seconds=TIMEOUT_SECONDS
                )
            except KilofitError as error:
                error_message = (
                    f"{error}\nCheck that the board on {port} is the {board.title}, and that "
                    "nothing is wired to its pins 0 and 1."
                )
    raise KilofitError(error_message)
