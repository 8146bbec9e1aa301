"""Cycle-accurate AVR emulation with libsimavr, in a subprocess."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import serial

from ...trainer.common.errors import KilofitError, require
from ..image import Image
from ..paths import get_cache_directory
from ..schema import Board
from ..subprocesses import run_tool
from .call_trace import CallTrace
from .pseudo_terminal import run_on_pseudo_terminal

RUNNER_SOURCE = Path(__file__).with_name("simavr_runner.c")
INSTALL_COMMAND = "sudo apt install gcc libsimavr-dev libelf-dev (Debian, Ubuntu)"


class PowerCut(NamedTuple):
    """A reset that directly follows an EEPROM write."""

    # The number of EEPROM writes since the emulator started, including this one.
    write_count: int
    # The bits of the written byte that end up inverted. Any but 0 makes it a torn write.
    torn_mask: int = 0


class Eeprom(NamedTuple):
    # The file that holds the contents. The emulator creates or extends it with erased bytes.
    path: Path
    power_cuts: Sequence[PowerCut] = ()


def find_missing_dependency() -> str | None:
    if os.name != "posix":
        return "simavr runs only on Linux and macOS. Give a physical board's --port."
    try:
        require(shutil.which("cc"), "there is no C compiler")
        _build_runner()
    except KilofitError:
        return f"simavr or a C compiler is missing. Install them: {INSTALL_COMMAND}."
    return None


@contextmanager
def emulate_image(image: Image) -> Iterator[serial.Serial]:
    board, flash = image.board, image.files["firmware.bin"]
    with (
        start_device(board, flash, ignore_baud_rate=True) as device,
        serial.Serial(device, board.baud) as port,
    ):
        port.name = f"the emulated {board.name}"
        yield port


@contextmanager
def start_device(
    board: Board,
    flash: bytes,
    bootloader_address: int = 0,
    ignore_baud_rate: bool = False,
    eeprom: Eeprom | None = None,
) -> Iterator[str]:
    """Boot `flash` at `bootloader_address`, and yield the path of the device's pseudo-terminal.

    `ignore_baud_rate` is safe only for firmware that polls its UART. Without `eeprom`, the EEPROM
    starts erased.
    """
    arguments: list[object] = ["serial", bootloader_address, int(ignore_baud_rate)]
    if eeprom:
        arguments += [eeprom.path, *(number for cut in sorted(eeprom.power_cuts) for number in cut)]
    with (
        _prepare_command(board, flash, *arguments) as command,
        run_on_pseudo_terminal(command) as device,
    ):
        yield device


def trace_calls(
    image: Image, function_address: int, buffer_address: int, rows: list[bytes]
) -> list[CallTrace]:
    # The linker maps RAM at an offset of 0x800000.
    arguments = "trace", function_address, buffer_address & 0xFFFF, len(rows[0])
    with _prepare_command(image.board, image.files["firmware.bin"], *arguments) as command:
        result = subprocess.run(command, input=b"".join(rows), capture_output=True)
    require(result.returncode == 0, f"simavr stopped: {result.stderr.decode(errors='replace')}")
    return [CallTrace(*map(int, line.split())) for line in result.stdout.splitlines()]


@contextmanager
def _prepare_command(board: Board, flash: bytes, *arguments: object) -> Iterator[list[str]]:
    with TemporaryDirectory() as directory:
        path = Path(directory, "flash.bin")
        path.write_bytes(flash)
        yield [str(part) for part in (_build_runner(), board.cpu, board.clock, path, *arguments)]


def _build_runner() -> Path:
    """Return the path of the compiled runner, which is cached by the hash of its source."""
    source_hash = hashlib.sha256(RUNNER_SOURCE.read_bytes()).hexdigest()[:16]
    cache = get_cache_directory()
    runner = cache / f"simavr-{source_hash}"
    if not runner.exists():
        with TemporaryDirectory(dir=cache) as directory:
            command = ["cc", "-O2", str(RUNNER_SOURCE), "-lsimavr", "-o", "runner"]
            run_tool(command, "The compiler", Path(directory))
            Path(directory, "runner").replace(runner)
    return runner
