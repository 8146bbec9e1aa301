"""Flashing a board by copying the image to its USB drive."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ...trainer.common.errors import KilofitError, require
from ..image import Image
from ..schema import Board

# The time allowed for a board to program its flash and remount its drive.
REMOUNT_TIMEOUT_SECONDS = 20


def find_missing_dependency() -> None:
    """Copying a file needs no external tool."""


def flash_image(image: Image, port: str, drive: Path | None) -> None:
    board = image.board
    drive = drive or find_drive(board)
    require(
        is_board_drive(board, drive),
        f"{drive} is not the drive of the {board.title}: it has no {board.drive_file} that matches "
        f"{board.drive_pattern!r}. Check --drive and --board.",
    )
    destination = drive / board.drive_image
    try:
        # No temporary file: the board treats the first file written as the image.
        with destination.open("wb") as file:
            file.write(image.files[board.drive_image])
            file.flush()
            # The board may unmount its drive as soon as it receives the last byte.
            with suppress(OSError):
                os.fsync(file.fileno())
    except OSError as error:
        raise KilofitError(
            f"Cannot write {destination}: {error.strerror}. Reconnect the board."
        ) from error

    # After programming, the board remounts its drive without the image file. If the OS does not
    # remount it, the caller's fingerprint check still detects a failed transfer.
    deadline = time.monotonic() + REMOUNT_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        # Test in this order, or a drive that was just unmounted would appear to be remounted.
        if not os.access(destination, os.F_OK) and is_board_drive(board, drive):
            reason = " ".join(_read_optional_text(drive / "FAIL.TXT").split())
            require(not reason, f"The board rejected the image ({reason}). Reconnect it.")
            return
        time.sleep(0.1)


def find_drive(board: Board) -> Path:
    # Recent macOS mounts FAT drives from "msdos://disk4/NAME", which psutil omits by default.
    fat_partitions = [
        p for p in psutil.disk_partitions(all=True) if p.device.startswith("msdos://")
    ]
    mounts = {
        Path(partition.mountpoint) for partition in [*psutil.disk_partitions(), *fat_partitions]
    }
    drives = [mount for mount in sorted(mounts) if is_board_drive(board, mount)]
    require(drives, f"No USB drive of the {board.title} is mounted. Mount it, or give --drive.")
    require(
        len(drives) == 1,
        f"Several boards have a drive: {', '.join(map(str, drives))}. Choose one with --drive.",
    )
    return drives[0]


def is_board_drive(board: Board, drive: Path) -> bool:
    text = _read_optional_text(drive / board.drive_file)
    return bool(text and re.search(board.drive_pattern, text))


def _read_optional_text(path: Path) -> str:
    """Return the file's text, or "" if it is unreadable: the drive may be unmounted at any time."""
    try:
        return path.read_text(encoding="ascii", errors="replace")
    except OSError:
        return ""
