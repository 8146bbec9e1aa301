"""The text that says what ran in place of a physical board, and how its times were obtained."""

from pathlib import Path

from ...trainer.common.errors import require
from ..analysis.cycles import get_cpu
from ..schema import Board

# The port in firmware/ports whose UART and timer exist only in unicorn.
VIRTUAL_PORT = "virtual"


def is_cpu_target(board: Board) -> bool:
    """Return whether `board` is a CPU without any physical board's peripherals."""
    return Path(board.port).stem == VIRTUAL_PORT


def require_physical_board(board: Board) -> None:
    """Raise KilofitError if `board` is a CPU target, which has no flasher and no serial port."""
    require(
        not is_cpu_target(board),
        f"{board.name} is a CPU target: its firmware runs only in the emulator, so `kilofit flash` "
        "and --port do not apply. For a physical board, pass its name or FQBN as --board, or add "
        "the output of `kilofit emit` to your own firmware.",
    )


def describe_device(board: Board) -> str:
    """Return a noun phrase for what runs the firmware of `board` when there is no port."""
    board = board.cpu_target or board
    if board.emulator == "micropython":
        return f"this computer's MicroPython, in place of the {board.name} board"
    if is_cpu_target(board) and (cpu_name := get_cpu(board.cpu).name) != board.name:
        return f"the emulated {cpu_name}, in place of the {board.name} board"
    if board.emulator == "simavr" and not board.flasher:
        return f"the emulated {board.cpu}, in place of the {board.name} board"
    return f"the emulated {board.name}"


def describe_timing(board: Board) -> str:
    """Return a sentence that says how the emulator of `board` obtains its times."""
    board = board.cpu_target or board
    if board.emulator == "micropython":
        return "Times are this computer's, not the board's."
    clock = f"{board.clock / 1e6:g} MHz"
    if board.emulator == "simavr":
        return f"Cycles are exact, at {clock}."
    return f"Cycles are {get_cpu(board.cpu).timing_source}, at {clock} with no wait states."


def describe_emulation(board: Board) -> str:
    """Return the notice for a command that runs `board` without a port."""
    emulator = "" if board.emulator == "micropython" else f", in {board.emulator}"
    return f"No --port, so this is {describe_device(board)}{emulator}. {describe_timing(board)}"
