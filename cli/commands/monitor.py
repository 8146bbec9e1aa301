"""kilofit monitor"""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from ...trainer.common.errors import require
from ..console import print_status
from ..learning_reports import build_state_report, format_learned_example
from ..options.board import (
    DEFAULT_BOARD,
    Baud,
    BoardName,
    Port,
    choose_board,
    print_emulator_notice,
)
from ..options.emit import Input, Optimize
from ..reports import format_duration, format_mismatch, format_prediction
lazy from ...boards.registry import get_time_source
lazy from ...harness.device_state import StateMismatchError, open_device_state
lazy from ...harness.devices import connect_device, detect_emit_options, open_device
lazy from ...harness.link import PENDING, Link
lazy from ...harness.protocol import TYPED_END, TYPED_PENDING
lazy from ...harness.typed_session import InvalidLineError, LearnedExample, TypedSession
lazy from ...harness.verify import Comparison
lazy from ...trainer.common.formatting import escape_unprintable
lazy from ...trainer.model.model import Model


def monitor(
    model_file: Annotated[
        Path | None,
        Argument(metavar="MODEL", help="The device's model, to compare with the host's results."),
    ] = None,
    board: BoardName = DEFAULT_BOARD,
    port: Port = None,
    baud: Baud = None,
    optimize: Optimize = None,
    input: Input = None,
) -> None:
    """Send typed or piped rows to a device, and print its predictions.

    Without --port, the device is the board's emulator. For a model of whole recordings, the line
    "end" finishes a recording. With MODEL, so do a blank line and the end of the input. A model
    that was trained with --learn learns each row that ends in a label.
    """
    target = choose_board(board, baud)
    if model_file is None:
        require(port, "Pass a MODEL to run in the emulator, or the --port of a flashed board.")
        with connect_device(str(port), target.baud, target) as link:
            exit_status = _relay_lines(link)
    else:
        model = Model.load(model_file)
        print_emulator_notice(target, port)
        with open_device(model, target, port, optimize, input) as (link, _):
            input_type = detect_emit_options(link, model, optimize, input).input
            time_source = (
                "measured" if port else get_time_source(target).removesuffix(" by the emulator")
            )
            exit_status = _compare_lines(link, model, input_type, time_source)
    raise Exit(exit_status)


def _relay_lines(link: Link) -> int:
    """Send each input line as a typed row and print the reply. Returns the exit status."""
    has_invalid_row = False
    for line in _read_input_lines(f"{link.hello.feature_count} values"):
        if not line.strip() or (reply := link.send_typed_row(line)) == TYPED_PENDING:
            continue
        # A label can start with "error:", but only a prediction ends with ")".
        if reply.endswith(")") or not reply.startswith("error:"):
            print(reply, flush=True)
        else:
            print_status(reply)
            has_invalid_row = True
    return _get_exit_status(has_mismatch=False, has_invalid_row=has_invalid_row)


def _compare_lines(link: Link, model: Model, input_type: str, time_source: str) -> int:
    """Print the device's and the host's results for each input line. Returns the exit status."""
    has_invalid_row = has_mismatch = False
    with open_device_state(link, model) if model.learning else nullcontext() as device:
        for line in build_state_report(device)[0]:
            print_status(line)
        session = TypedSession(link, model, input_type, device)
        for line in chain(_read_input_lines(_describe_rows(model)), [""]):
            try:
                for event in session.run_line(line):
                    if isinstance(event, LearnedExample):
                        print(format_learned_example(event), flush=True)
                    else:
                        _print_comparison(session.model, event, time_source)
                        has_mismatch |= not event.matches
            except InvalidLineError as error:
                print_status(f"error: {error}")
                has_invalid_row = True
            except StateMismatchError as error:
                print(error, flush=True)
                return _get_exit_status(has_mismatch=True, has_invalid_row=has_invalid_row)
    return _get_exit_status(has_mismatch, has_invalid_row)


def _print_comparison(model: Model, comparison: Comparison, time_source: str) -> None:
    device = comparison.device
    if comparison.matches and device.predicted == PENDING:
        return
    timing = f", {format_duration(device.seconds)} {time_source}" if device.seconds else ""
    print(
        f"device: {format_prediction(model, device)}{timing}   "
        f"host: {format_prediction(model, comparison.host)}",
        flush=True,
    )
    if not comparison.matches:
        print(*format_mismatch(model, comparison), sep="\n", flush=True)


def _describe_rows(model: Model) -> str:
    text = escape_unprintable(", ".join(feature.name for feature in model.io_schema.features))
    if model.window and model.window.whole:
        hint = f', and "{TYPED_END}, LABEL" also teaches it' if model.learning else ""
        return f"{text}. A blank line finishes a recording{hint}"
    return f"{text}. To teach a row, add its label" if model.learning else text


def _read_input_lines(row_description: str) -> Iterator[str]:
    """Yield the lines of stdin until its end or Ctrl-C, with a prompt on a terminal."""
    if sys.stdin.isatty():
        print_status(f"Type a comma-separated row: {row_description}. Press Ctrl-C to exit.")
    else:
        sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace", newline=None)  # type: ignore[attr-defined]
    try:
        yield from (line.rstrip("\n") for line in sys.stdin)
    except KeyboardInterrupt:
        return


def _get_exit_status(has_mismatch: bool, has_invalid_row: bool) -> int:
    """Return 1 for a mismatch, 2 for an invalid piped row, or 0. A typo on a terminal gives 0."""
    if has_mismatch:
        return 1
    return 2 if has_invalid_row and not sys.stdin.isatty() else 0
