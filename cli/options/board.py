"""The options and the progress display that the board commands share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Annotated

from typer import Option
lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

from ..console import print_status
lazy from ...boards.board import Board, load_board, resolve_board
lazy from ...boards.emulators.description import describe_emulation

DEFAULT_BOARD = "microbit"
# Timeout for sending rows that the user did not name explicitly. --all disables it.
VERIFICATION_TIMEOUT = 10

BoardName = Annotated[
    str,
    Option("--board", metavar="B", help="A name from `kilofit boards`, an FQBN or a board file."),
]
Port = Annotated[
    str | None,
    Option("--port", metavar="P", help="A physical board's serial port, such as COM3, or its URL."),
]
Baud = Annotated[
    int | None, Option("--baud", metavar="N", min=1, help="The baud rate. Default: the board's.")
]
Drive = Annotated[
    Path | None,
    Option("--drive", metavar="DIR", help="The board's USB drive, if any. Default: detected."),
]
AllRows = Annotated[
    bool, Option("--all", help=f"Send every row, even if that takes over {VERIFICATION_TIMEOUT} s.")
]


def choose_board(name: str, baud: int | None = None) -> Board:
    """Load the board that --board names, and apply --baud."""

    board = load_board(name)
    board.baud = baud or board.baud
    return board


def print_emulator_notice(board: Board, port: str | None) -> None:
    """Print what runs instead of a physical board, if `port` is None."""
    if port is None:
        note = " The firmware is kilofit's own, without the Arduino core." if board.fqbn else ""
        print_status(describe_emulation(resolve_board(board, None)) + note)


def print_flash_notice(board: Board, port: str) -> None:
    fqbn = f" ({board.fqbn})" if board.fqbn not in ("", board.title) else ""
    print_status(f"Flashing the {board.title}{fqbn} on {port}")


@contextmanager
def open_progress_display() -> Iterator[Callable[[str, int, int], None]]:
    """Yield a callback (step, completed, total) that reports progress on stderr.

    It draws a progress bar on a terminal, and otherwise prints a line every 3 seconds.
    """

    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        interval = 0.1 if console.is_terminal else 3
        next_update = monotonic() + interval

        def report_progress(step: str, completed: int, total: int) -> None:
            nonlocal next_update
            if monotonic() < next_update:
                return
            next_update = monotonic() + interval
            bar.update(task, description=step, completed=completed, total=total)
            if not console.is_terminal:
                print_status(f"{step}: {completed:,} of {total:,}")

        yield report_progress
