"""The `kilofit` command. Commands import heavy modules lazily, so that start-up is fast."""

import atexit
import gc
import os
import sys
from typing import Annotated
lazy from importlib.metadata import version

import typer

from ..trainer.common.errors import KilofitError
from .commands.boards import boards
from .commands.build import build
from .commands.emit import emit
from .commands.evaluate import evaluate
from .commands.explain import explain
from .commands.flash import flash
from .commands.import_model import import_model
from .commands.monitor import monitor
from .commands.predict import predict
from .commands.record import record
from .commands.run import run
from .commands.teach import teach
from .commands.train import train
from .commands.tune import tune
from .commands.verify import verify
from .console import print_status

# Imports and large models allocate many long-lived objects, which each collection would traverse.
_GC_THRESHOLD = 20_000

app = typer.Typer(
    help="Fit a model into kilobytes, and prove that the device gives the host's results.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

COMMANDS = [
    run,
    train,
    import_model,
    predict,
    evaluate,
    explain,
    emit,
    build,
    flash,
    verify,
    monitor,
    teach,
    record,
    tune,
    boards,
]
for command in COMMANDS:
    # Without short_help, the list of commands truncates the docstring's first line.
    name = "import" if command is import_model else None
    app.command(name, short_help=str(command.__doc__).partition("\n")[0])(command)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"kilofit {version('kilofit')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    show_version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    pass


def _run_app() -> None:
    try:
        app()
    except SystemExit as system_exit:
        # typer converts a broken pipe to exit status 1, which is reserved for mismatches.
        if isinstance(system_exit.__context__, BrokenPipeError):
            raise system_exit.__context__ from None
        sys.stdout.flush()
        raise


def main() -> None:
    """Exit with 0 on success, 1 if the device and the host mismatch, and 2 on any other error."""
    gc.set_threshold(_GC_THRESHOLD)
    # Exclude the objects of every imported library from the interpreter's final collections.
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        # The platform's default encoding may be unable to encode a label.
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[attr-defined]
    try:
        _run_app()
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. Redirect, so that the flush at exit succeeds.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(2)
    except (KilofitError, OSError) as error:
        print_status(f"Error: {error}")
        sys.exit(2)
    except MemoryError:
        print_status("Error: the host ran out of memory. Use fewer rows or a smaller model.")
        sys.exit(2)
    except Exception:
        # An uncaught exception would exit with status 1, which is reserved for mismatches.
        sys.excepthook(*sys.exc_info())  # type: ignore[arg-type]
        sys.exit(2)
