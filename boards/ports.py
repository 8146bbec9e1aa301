"""Discovery and opening of physical serial ports."""

import errno
import os
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import serial
from serial.tools import list_ports

from ..trainer.common.errors import KilofitError, require
from .schema import Board

WRITE_TIMEOUT_SECONDS = 5
SILICON_LABS_VENDOR = "10c4:"
# The USB IDs of serial bridges, which do not identify the board behind them.
BRIDGE_NAMES = {
    "0403:6001": "FT232R",
    "10c4:ea60": "CP210x",
    "1a86:55d3": "CH343",
    "1a86:55d4": "CH9102",
    "1a86:7523": "CH340",
}


class UsbSerialDevice(NamedTuple):
    port: str
    # "vendor:product:serial number"
    usb: str
    description: str

    @property
    def serial_number(self) -> str:
        return self.usb[10:]

    def matches_prefix(self, *prefixes: str) -> bool:
        return self.usb.lower().startswith(tuple(prefix.lower() for prefix in prefixes))

    def matches_board(self, board: Board) -> bool:
        return self.matches_prefix(*board.usb)

    def __str__(self) -> str:
        return f"{self.port}  {self.usb[:9]}  {self.description}"


def list_usb_devices() -> list[UsbSerialDevice]:
    return [
        UsbSerialDevice(
            port.device,
            f"{port.vid:04x}:{port.pid:04x}:{port.serial_number or ''}",
            port.description,
        )
        for port in sorted(list_ports.comports())
        if port.vid is not None
    ]


def find_port(board: Board, devices: list[UsbSerialDevice]) -> str:
    """Return the port of the only device in `devices` whose USB ID matches `board`."""
    matches = [device for device in devices if device.matches_board(board)]
    if len(matches) == 1:
        return matches[0].port
    if not devices:
        hint = (
            " If its bootloader has no serial port, give --port the address that "
            "`arduino-cli board list` shows."
        )
        raise KilofitError(
            "No board is plugged in. Check that the USB cable carries data."
            + (hint if board.fqbn else "")
        )
    subject = "Several USB devices match" if matches else "No USB device matches"
    listing = "".join(f"\n  {device}" for device in devices)
    raise KilofitError(f"{subject} the {board.title}. Choose one with --port:{listing}")


def find_usb_device(port: str) -> UsbSerialDevice | None:
    # pyserial lists one name per port. It omits symlinks in /dev/serial/by-id, the \\.\ prefix on
    # Windows, and the /dev/tty.* alias of /dev/cu.* on macOS.
    aliases = os.path.realpath(port), port.removeprefix("\\\\.\\").replace("/dev/tty.", "/dev/cu.")
    names = {alias.lower() for alias in aliases}
    return next((device for device in list_usb_devices() if device.port.lower() in names), None)


def is_serial_port(port: str) -> bool:
    """Return False for another kind of upload address, such as arduino-cli's "UF2_Board"."""
    return bool(re.match(r"(?i)[/\\]|COM\d|\w+://", port)) or Path(port).exists()


def find_reconnected_port(
    original: UsbSerialDevice | None, other_devices: list[UsbSerialDevice]
) -> str | None:
    """Return the current port of the device that was `original` before an upload, or None.

    `original` is None if it had no serial port. `other_devices` were connected at the same time.
    """
    candidates = [device for device in list_usb_devices() if device not in other_devices]
    if original:
        # A new program can change the product ID, the serial number and the port's name.
        for matches in (
            [device for device in candidates if device == original],
            [d for d in candidates if d.serial_number == original.serial_number != ""],
            [device for device in candidates if device.port == original.port],
        ):
            if matches:
                return matches[0].port
    return candidates[0].port if len(candidates) == 1 else None


def open_port(name: str, baud: int) -> AbstractContextManager[serial.SerialBase]:
    """Open a device path or a pyserial URL exclusively. This asserts DTR, which resets an Uno.

    An ESP32 resets while RTS is asserted without DTR, so the lines never pass through that state.
    """
    require(name, "--port is empty; expected a serial port's name. `kilofit boards` lists them.")
    try:
        port = serial.serial_for_url(
            name, baud, exclusive=True, write_timeout=WRITE_TIMEOUT_SECONDS, do_not_open=True
        )
        if _asserts_rts_first(name):
            port.dtr = port.rts = False
            port.open()
            port.dtr = True
            port.rts = True
        else:
            port.open()
    except (OSError, ValueError) as error:
        code = getattr(error, "errno", None)
        # On Windows, pyserial sets no errno, and a busy port raises PermissionError.
        if code in (errno.EBUSY, errno.EAGAIN) or "PermissionError" in str(error):
            cause = "another program has it open. Close the serial monitor or the IDE."
        elif code == errno.EACCES:
            cause = "permission denied. Run `sudo usermod -aG dialout $USER`, and log in again."
        elif code == errno.ENOENT or "FileNotFoundError" in str(error):
            cause = "there is no such port. `kilofit boards` lists the connected devices."
        else:
            cause = f"{error}. `kilofit boards` lists the connected devices."
        raise KilofitError(f"Cannot open {name}: {cause}") from error
    return _close_on_exit(port)


def _asserts_rts_first(name: str) -> bool:
    """Return whether the driver may assert RTS before DTR, as Windows' CP210x driver does."""
    device = find_usb_device(name) if platform.system() == "Windows" else None
    return bool(device and device.matches_prefix(SILICON_LABS_VENDOR))


@contextmanager
def _close_on_exit(port: serial.SerialBase) -> Iterator[serial.SerialBase]:
    try:
        yield port
    finally:
        # Windows would clear DTR first. A pseudo-terminal or a disconnected port has neither line.
        with suppress(OSError):
            port.rts = False
            port.dtr = False
        port.close()
