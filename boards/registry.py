"""The backends that a board file can name: toolchains, flashers and emulators.

Each backend is a module that implements one of the protocols below.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, runtime_checkable

lazy from serial import SerialBase

from ..trainer.common.errors import KilofitError, require
from . import arduino_cli
from .emulators.call_trace import CallTrace
from .fqbns import describe_missing_core, format_core_install_command, get_core_name
from .image import Image
from .schema import Board
lazy from .emulators import cortex_m_rv32, simavr, unix_port
lazy from .flashers import arduino_upload, avrdude, drive, mpremote
lazy from .toolchains import arduino_compile, arm_gcc, avr_gcc, mpy_cross, zig


class Backend(Protocol):
    def find_missing_dependency(self) -> str | None:
        """Return a message that names a missing dependency and its install command, or None."""


class Toolchain(Backend, Protocol):
    # The source language, as `kilofit emit --lang` names it.
    LANGUAGE: str

    def build_image(self, board: Board, sources: dict[str, str]) -> Image:
        """Build an image from `sources`, which maps file names to source text."""
        ...


class Flasher(Backend, Protocol):
    def flash_image(self, image: Image, port: str, drive: Path | None) -> None:
        """Write `image` to the board whose serial port is `port`."""


class Emulator(Backend, Protocol):
    def emulate_image(self, image: Image) -> AbstractContextManager[SerialBase]:
        """Boot `image`, and provide the open serial port of the emulated device."""
        ...


@runtime_checkable
class Tracer(Protocol):
    """An emulator that can count cycles."""

    def trace_calls(
        self, image: Image, function_address: int, buffer_address: int, rows: list[bytes]
    ) -> list[CallTrace]:
        """Measure one call per row. `image` calls the function on the buffer in an endless loop."""
        ...


# The lambdas defer each lazy import until its backend is used.
TOOLCHAINS: dict[str, Callable[[], Toolchain]] = {
    "arduino-cli": lambda: arduino_compile,
    "arm-gcc": lambda: arm_gcc,
    "avr-gcc": lambda: avr_gcc,
    "mpy-cross": lambda: mpy_cross,
    "zig": lambda: zig,
}
FLASHERS: dict[str, Callable[[], Flasher]] = {
    "arduino-cli": lambda: arduino_upload,
    "avrdude": lambda: avrdude,
    "drive": lambda: drive,
    "mpremote": lambda: mpremote,
}
EMULATORS: dict[str, Callable[[], Emulator]] = {
    "micropython": lambda: unix_port,
    "simavr": lambda: simavr,
    "unicorn": lambda: cortex_m_rv32,
}


def check_dependencies(
    board: Board, installed_cores: set[str] | None = None
) -> dict[str, str | None]:
    """Map each operation that `board` supports to its missing dependency's message, or None.

    `installed_cores` saves a query of arduino-cli.
    """
    build_message = _find_missing_build_dependency(board, installed_cores)
    messages = {"build": build_message}
    if board.flasher:
        messages["flash"] = FLASHERS[board.flasher]().find_missing_dependency() or build_message
    if board.cpu_target:
        messages["emulate"] = check_dependencies(board.cpu_target)["emulate"]
    elif board.emulator:
        messages["emulate"] = EMULATORS[board.emulator]().find_missing_dependency() or build_message
    return messages


def _find_missing_build_dependency(board: Board, installed_cores: set[str] | None) -> str | None:
    message = TOOLCHAINS[board.toolchain]().find_missing_dependency()
    if not board.fqbn:
        return message
    if message:
        return f"{message}\nThen install the core: {format_core_install_command(board.fqbn)}"
    if installed_cores is None:
        installed_cores = arduino_cli.list_installed_cores()
    is_installed = get_core_name(board.fqbn) in installed_cores
    return None if is_installed else describe_missing_core(board.fqbn)


def load_toolchain(board: Board) -> Toolchain:
    if message := _find_missing_build_dependency(board, None):
        raise KilofitError(message)
    return TOOLCHAINS[board.toolchain]()


def load_flasher(board: Board) -> Flasher:
    require(
        board.flasher,
        f"The {board.name} board has no flasher. Write the image from `kilofit build -o DIR` "
        "with another tool.",
    )
    return _load_backend(FLASHERS[board.flasher])


def get_emulated_board(board: Board) -> Board:
    """Return the CPU target of a board that has an FQBN, or else `board`."""
    require(
        board.cpu_target or not board.fqbn,
        f"kilofit has no emulator for the CPU of {board.fqbn}, or cannot identify that CPU without "
        "its core. Give the board's --port, or emulate another CPU with --board cortex-m0plus, "
        "cortex-m4, cortex-m33 or rv32imc.",
    )
    return board.cpu_target or board


def load_emulator(board: Board) -> Emulator:
    board = get_emulated_board(board)
    require(board.emulator, f"The {board.name} board has no emulator. Give its --port.")
    return _load_backend(EMULATORS[board.emulator])


def get_start_hook(board: Board) -> Callable[[SerialBase], None] | None:
    """Return the function that starts the firmware over an open port, if the flasher has one.

    A board needs one if it may be running another program after a reset.
    """
    return getattr(FLASHERS[board.flasher](), "start_firmware", None) if board.flasher else None


def get_time_source(board: Board) -> str:
    """Return a phrase that says how the board's emulator obtains its timings."""
    return getattr(load_emulator(board), "TIME_SOURCE", "modelled by the emulator")


def _load_backend[T: Backend](import_backend: Callable[[], T]) -> T:
    backend = import_backend()
    if message := backend.find_missing_dependency():
        raise KilofitError(message)
    return backend
