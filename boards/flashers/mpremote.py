"""Installing on a MicroPython board, and starting the firmware, through its REPL."""

import errno
import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib.util import find_spec
from logging import getLogger
from pathlib import Path

from serial import SerialBase
lazy from mpremote.transport import TransportError
lazy from mpremote.transport_serial import SerialTransport

from ...trainer.common.errors import KilofitError, require
from ...trainer.common.formatting import escape_unprintable
from ..image import Image, MemoryLimitError
from ..ports import open_port
from ..toolchains import mpy_cross
from ..toolchains.mpy_cross import ENTRY_MODULE, FILE_MARKERS, MAIN_FILE, InterpreterCapabilities

# Opening its port may reset an ESP32, which then misses the first Ctrl-C.
MAX_REPL_ATTEMPTS, REPL_TIMEOUT_SECONDS = 3, 3
# The time allowed for a slow board to compile a large model from source.
IMPORT_TIMEOUT_SECONDS = 120
START_STATEMENT = f"import {ENTRY_MODULE}; {ENTRY_MODULE}.serve()"


def find_missing_dependency() -> str | None:
    return None if find_spec("mpremote") else "mpremote is missing: pip install mpremote"


def flash_image(image: Image, port: str, drive: Path | None) -> None:
    with open_port(port, image.board.baud) as serial_port, _open_raw_repl(serial_port) as repl:
        modules = mpy_cross.prepare_modules(
            image,
            InterpreterCapabilities.parse_output(repl.execfile(mpy_cross.CAPABILITIES_SCRIPT)),
        )
        # An existing .py or .mpy file could shadow the new module, so both are removed.
        names = [Path(name).stem + suffix for name in modules for suffix in (".py", ".mpy")]
        existing_names = [name for name in names if repl.fs_exists(name)]
        for name in existing_names:
            require(
                _is_kilofit_file(repl, name),
                f"The board has a {name} that kilofit did not install. Rename it, and flash again.",
            )
        for name in existing_names:
            repl.fs_rmfile(name)
        for name, content in modules.items():
            _write_file(repl, image, name, content)
        # A soft reset frees the heap, and unloads any module that boot.py imported.
        _enter_raw_repl(repl, port)
        if traceback := repl.exec_raw(f"import {ENTRY_MODULE}", timeout=IMPORT_TIMEOUT_SECONDS)[1]:
            raise mpy_cross.make_import_error(image.board, _decode_output(traceback))
        if not repl.fs_exists(MAIN_FILE):
            _write_file(repl, image, MAIN_FILE, image.files[MAIN_FILE])
        elif not _is_kilofit_file(repl, MAIN_FILE):
            getLogger(__name__).warning(
                f"The board keeps your {MAIN_FILE}. After a reset, verify and monitor with --board "
                f"start the firmware, and so does `{START_STATEMENT}`."
            )


def start_firmware(port: SerialBase) -> None:
    """Start the installed firmware, interrupting any other program. Do nothing if it is running."""
    port.timeout = 0.5
    with suppress(OSError):
        # Only the firmware replies to an invalid frame with this error.
        port.write(b"\r@\r")
        if b"damaged frame" in port.read_until(b"damaged frame\r\n", 4096):
            return
    with _open_raw_repl(port) as repl:
        is_installed = any(repl.fs_exists(ENTRY_MODULE + suffix) for suffix in (".mpy", ".py"))
        require(is_installed, f"{port.name} has MicroPython, but no model. Run `kilofit flash`.")
        # Import in the raw REPL, which reports when the import has finished.
        repl.exec_raw(f"import {ENTRY_MODULE}", timeout=IMPORT_TIMEOUT_SECONDS)
    # Start from the interactive REPL, so that Ctrl-C returns to it.
    port.write(f"{START_STATEMENT}\r".encode())
    port.read_until(b"serve()\r\n")


def _decode_output(output: bytes) -> str:
    return "\n".join(map(escape_unprintable, output.decode(errors="replace").splitlines()))


@contextmanager
def _open_raw_repl(port: SerialBase) -> Iterator[SerialTransport]:
    # SerialTransport accepts no open port, and the port that it opens has no read timeout.
    repl = SerialTransport("loop://")
    repl.serial, port.timeout = port, REPL_TIMEOUT_SECONDS
    try:
        _enter_raw_repl(repl, str(port.name))
        try:
            yield repl
        finally:
            repl.exit_raw_repl()
            port.read_until(b">>> ", 4096)
    except (TransportError, OSError, struct.error) as error:
        raise KilofitError(
            f"Lost the MicroPython REPL on {port.name}: {escape_unprintable(str(error)[-200:])}. "
            "Reset the board, and try again."
        ) from error


def _enter_raw_repl(repl: SerialTransport, port_name: str) -> None:
    """Interrupt any program, and soft-reset. In the raw REPL, a reset does not run main.py."""
    for _ in range(MAX_REPL_ATTEMPTS):
        # mpremote prints the received bytes on failure.
        with suppress(TransportError), redirect_stdout(io.StringIO()):
            repl.enter_raw_repl(soft_reset=True, timeout_overall=REPL_TIMEOUT_SECONDS)
            return
    raise KilofitError(
        f"No MicroPython REPL responds on {port_name}. Check the port, reset the board, and "
        "if it has no MicroPython, install that from micropython.org/download."
    )


def _is_kilofit_file(repl: SerialTransport, name: str) -> bool:
    if repl.fs_isdir(name):
        return False
    repl.exec(f"with open({name!r}, 'rb') as f: header = f.read(128)")
    header = repl.eval("header")
    # An interrupted flash can leave an empty file.
    return not header or any(marker in header for marker in FILE_MARKERS)


def _write_file(repl: SerialTransport, image: Image, name: str, content: bytes) -> None:
    try:
        repl.fs_writefile(name, content)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise MemoryLimitError(
                image.board, f"its file system has no space for {name} ({len(content):,} bytes)"
            ) from error
        raise
