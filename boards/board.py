"""Loading and validation of board files and FQBNs."""

import re
from difflib import get_close_matches
from pathlib import Path

import msgspec

from ..trainer.common.errors import KilofitError, require
from .fqbns import (
    FQBN_PATTERN,
    add_default_option,
    describe_fqbn,
    get_reserved_memory,
    load_catalog,
)
from .paths import DEFINITIONS_DIRECTORY, FIRMWARE_DIRECTORY
from .registry import EMULATORS, FLASHERS, TOOLCHAINS, get_emulated_board
from .schema import Board
lazy from .ports import find_usb_device

__all__ = ["Board", "list_board_names", "load_board", "resolve_board"]

# The baud rate of the sketch that arduino-cli builds.
SKETCH_BAUD = 115200


def list_board_names() -> list[str]:
    return sorted(path.stem for path in DEFINITIONS_DIRECTORY.glob("*.toml"))


def load_board(name: str | Path) -> Board:
    """Return the board that `name` identifies: a built-in name, an FQBN or a TOML file's path."""
    if FQBN_PATTERN.fullmatch(fqbn := str(name)):
        return _apply_fqbn(
            Board(name=fqbn, toolchain="arduino-cli", flasher="arduino-cli", fqbn=fqbn)
        )
    is_builtin = str(name).lower() in list_board_names()
    path = DEFINITIONS_DIRECTORY / f"{str(name).lower()}.toml" if is_builtin else Path(name)
    if not path.is_file():
        raise KilofitError(_describe_unknown_board(str(name)))
    try:
        board = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"), type=Board)
        _validate_board(board)
        if board.port:
            board.port = str(_resolve_port_source(board.port, path.parent))
    except (ValueError, msgspec.DecodeError) as error:
        raise KilofitError(
            f"{path} is not a board file: {error}. "
            f"Start from a copy of one in {DEFINITIONS_DIRECTORY}."
        ) from error
    board.name = path.stem
    return _apply_fqbn(board) if board.fqbn else board


def resolve_board(board: Board, port: str | None) -> Board:
    """Return the board to build for, to run on `port` or, if that is None, in an emulator."""
    if port is None:
        return get_emulated_board(board)
    for usb_prefix, fqbn in board.fqbn_by_usb.items():
        if (device := find_usb_device(port)) and device.matches_prefix(usb_prefix):
            return msgspec.structs.replace(board, fqbn=fqbn)
    return board


def _describe_unknown_board(name: str) -> str:
    if ":" in name and not re.search(r"[/\\]", name):
        return (
            f"{name!r} is not a valid FQBN; expected vendor:architecture:board, optionally "
            "followed by :option=value,option=value, such as arduino:avr:nano:cpu=atmega328old. "
            "`arduino-cli board listall` lists the FQBNs of the installed cores."
        )
    names = list_board_names()
    suggestions = get_close_matches(name.lower(), names, n=1, cutoff=0.75)
    hint = "".join(f" Did you mean {suggestion}?" for suggestion in suggestions)
    return (
        f"There is no board {name!r}.{hint} Choose from {', '.join(names)}, "
        "or give an FQBN, such as arduino:avr:leonardo, or the path of a board file."
    )


def _apply_fqbn(board: Board) -> Board:
    """Fill the unset fields of `board` from its FQBN, and derive its CPU target."""
    spec = describe_fqbn(board.fqbn)
    for field in ("title", "clock", "flash", "ram", "usb"):
        setattr(board, field, getattr(board, field) or getattr(spec, field))
    board.fqbn_by_usb = board.fqbn_by_usb or {
        usb_prefix: add_default_option(board.fqbn, option)
        for usb_prefix, option in spec.option_by_usb.items()
    }
    if target_name := load_catalog().cpu_targets.get(spec.chip):
        board.cpu_target = _make_cpu_target(board, load_board(target_name))
    return board


def _make_cpu_target(board: Board, template: Board) -> Board:
    """Return `template` with the clock of `board`, and the memory that its core leaves free."""
    flash, ram = (
        # A reserve that is estimated for larger chips takes at most half of the memory.
        min(size - min(reserved, size // 2), limit) if size else limit
        for size, reserved, limit in zip(
            (board.flash, board.ram),
            get_reserved_memory(board.fqbn),
            (template.flash, template.ram),
            strict=True,
        )
    )
    # A template with a flasher is a whole board, of which only the CPU is used.
    cpu_name = template.cpu if template.flasher else template.name
    return msgspec.structs.replace(
        template,
        name=board.name,
        title=f"{cpu_name} CPU, in place of the {board.title}",
        flasher="",
        clock=board.clock or template.clock,
        flash=flash,
        ram=ram,
    )


def _validate_board(board: Board) -> None:
    for key, value, backends, is_optional in (
        ("toolchain", board.toolchain, TOOLCHAINS, False),
        ("flasher", board.flasher, FLASHERS, True),
        ("emulator", board.emulator, EMULATORS, True),
    ):
        require(
            value in backends or (is_optional and not value),
            f"{key} is {value!r}; expected one of {', '.join(backends)}",
        )
    require(board.title or board.fqbn, "title is missing")
    require(not board.cpu_target, "cpu_target is not a key of a board file")
    require(
        bool(board.fqbn) == (board.toolchain == "arduino-cli")
        and (board.fqbn or board.flasher != "arduino-cli"),
        f"fqbn is {board.fqbn!r} and toolchain is {board.toolchain!r}; expected an fqbn if and "
        "only if arduino-cli builds and flashes the board",
    )
    for fqbn in filter(None, [board.fqbn, *board.fqbn_by_usb.values()]):
        require(
            FQBN_PATTERN.fullmatch(fqbn), f"fqbn is {fqbn!r}; expected vendor:architecture:board"
        )
        require(board.baud == SKETCH_BAUD, f"baud is {board.baud}; expected {SKETCH_BAUD}")
    try:
        re.compile(board.drive_pattern)
    except re.PatternError as error:
        raise KilofitError(
            f"drive_pattern is {board.drive_pattern!r}; expected a regular expression ({error})"
        ) from error


def _resolve_port_source(port: str, board_directory: Path) -> Path:
    is_custom = port.endswith(".c")
    path = board_directory / port if is_custom else FIRMWARE_DIRECTORY / "ports" / f"{port}.c"
    require(path.is_file(), f"port is {port!r}, but the file {path} does not exist")
    return path.resolve()
