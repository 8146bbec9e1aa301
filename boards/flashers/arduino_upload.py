"""Flashing with arduino-cli, which runs the uploader of the board's core."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from ...trainer.common.errors import KilofitError
from .. import arduino_cli
from ..arduino_cli import find_missing_dependency
from ..image import Image
from ..subprocesses import ToolError

__all__ = ["find_missing_dependency", "flash_image"]

# At 115200 baud, an ESP32's whole program partition takes about 120 s.
TIMEOUT_SECONDS = 300


def flash_image(image: Image, port: str, drive: Path | None) -> None:
    board = image.board
    # arduino-cli identifies a port by its device name, and not by a symlink to it.
    address = os.path.realpath(port) if Path(port).is_symlink() else port
    with TemporaryDirectory() as directory:
        for name, content in image.files.items():
            Path(directory, name).write_bytes(content)
        output = arduino_cli.run_command(
            *("upload", "--fqbn", board.fqbn, f"--port={address}", "--input-dir", directory),
            # The sketch argument. Its default, the working directory, may have a sketch.yaml.
            directory,
            timeout_seconds=TIMEOUT_SECONDS,
        )
    if output.get("error"):
        streams = output.get("output", {})
        text = "\n".join([output["error"], streams.get("stderr", ""), streams.get("stdout", "")])
        raise KilofitError(
            f"{ToolError('arduino-cli upload', text)}\nCheck that the board on {port} is the "
            f"{board.title} ({board.fqbn}). If it has native USB, start its bootloader with its "
            "buttons, and try again."
        )
