"""Opening a link to an emulated or physical device, and flashing it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from typing import get_args

from ..boards import ports
from ..boards.board import Board, resolve_board
from ..boards.emulators.description import describe_device, require_physical_board
from ..boards.registry import get_start_hook, load_emulator, load_flasher, load_toolchain
from ..codegen.emit import compute_fingerprint
from ..codegen.options import EmitOptions
from ..trainer.common.errors import KilofitError, require
from ..trainer.model.model import InputType, Model, Optimize
from .firmware import Firmware, build_firmware
from .link import HANDSHAKE_TIMEOUT, Link

# Opening the port resets an Arduino. A byte received in the next second keeps a Mega in its
# bootloader for as long as more bytes follow.
BOOT_SECONDS = 1.5
# The time allowed for a board with native USB to reconnect after an upload.
RECONNECT_TIMEOUT_SECONDS = 20


def check_tools(board: Board, port: str | None) -> None:
    """Raise KilofitError if the toolchain, or the emulator or flasher that `port` implies, is
    missing. Called before training, so that the error comes early."""
    if port is None:
        load_toolchain(resolve_board(board, None))
        load_emulator(board)
    else:
        check_flash_tools(board)


def check_flash_tools(board: Board) -> None:
    require_physical_board(board)
    load_toolchain(board)
    load_flasher(board)


@contextmanager
def emulated(firmware: Firmware) -> Iterator[Link]:
    """Run `firmware` in its board's emulator, and yield a link to it.

    A sketch that arduino-cli built cannot be emulated, so it is rebuilt for the board's CPU target.
    """
    if firmware.image.board.fqbn:
        board, options = resolve_board(firmware.image.board, None), firmware.options
        firmware = build_firmware(firmware.model, board, options.optimize, options.input)
    image = firmware.image
    with load_emulator(image.board).emulate_image(image) as serial_port:
        serial_port.name = describe_device(image.board)
        yield Link(serial_port)


@contextmanager
def connect_device(
    port: str, baud: int, board: Board | None = None, handshake_timeout: float = HANDSHAKE_TIMEOUT
) -> Iterator[Link]:
    """Yield a link to the firmware on `port`, after running the start hook of `board`, if any."""
    if board:
        require_physical_board(board)
    with ports.open_port(port, baud) as serial_port:
        if ports.find_usb_device(port):
            time.sleep(BOOT_SECONDS)
        if board and (start_hook := get_start_hook(board)):
            start_hook(serial_port)
        yield Link(serial_port, handshake_timeout)


@contextmanager
def flash_device(firmware: Firmware, port: str, drive: Path | None = None) -> Iterator[Link]:
    """Flash `firmware`, check the fingerprint that the device then reports, and yield a link.

    The link's name is the device's port, which an upload over native USB can change.
    """
    board = firmware.image.board
    flasher = load_flasher(board)
    is_serial = not board.fqbn or ports.is_serial_port(port)
    if is_serial:
        # open_port explains a busy port or a permission error better than the flasher does.
        with ports.open_port(port, board.baud):
            pass
    device = ports.find_usb_device(port)
    other_devices = [other for other in ports.list_usb_devices() if other != device]
    flasher.flash_image(firmware.image, port, drive)
    with ExitStack() as stack:
        if board.fqbn and (device or not is_serial):
            link = _reconnect_device(board, device, other_devices, stack)
        else:
            # An old bootloader stays active for as long as it receives hellos in quick succession.
            timeout = RECONNECT_TIMEOUT_SECONDS
            link = stack.enter_context(connect_device(port, board.baud, board, timeout))
        require(
            link.hello.fingerprint == firmware.fingerprint,
            f"{link.name} still runs its earlier firmware: its fingerprint is "
            f"{link.hello.fingerprint:08x}; expected {firmware.fingerprint:08x}. Check that it is "
            "the port of the board that was flashed, reset the board, and flash it again.",
        )
        yield link


def _reconnect_device(
    board: Board,
    device: ports.UsbSerialDevice | None,
    other_devices: list[ports.UsbSerialDevice],
    stack: ExitStack,
) -> Link:
    """Wait for a flashed board's port, whatever its new name, and return a link that `stack` owns.

    The arguments are as for `find_reconnected_port`.
    """
    deadline = time.monotonic() + RECONNECT_TIMEOUT_SECONDS
    while True:
        try:
            port = ports.find_reconnected_port(device, other_devices)
            require(port, "no serial port can be identified as its own.")
            return stack.enter_context(connect_device(str(port), board.baud, board))
        except KilofitError as error:
            # The port may still be the bootloader's, or the OS may not have set its permissions.
            if time.monotonic() >= deadline:
                is_espressif = device and device.matches_prefix("303a:")
                hint = (
                    "On an ESP32's own USB port, the FQBN may need the option CDCOnBoot=cdc. "
                    if is_espressif and "CDCOnBoot" not in board.fqbn
                    else ""
                )
                raise KilofitError(
                    f"The {board.title} was flashed, but did not reconnect in "
                    f"{RECONNECT_TIMEOUT_SECONDS} s: {error}\n{hint}Reset the board, find its "
                    "port with `kilofit boards`, and run `kilofit verify` with that --port."
                ) from error
        time.sleep(0.1)


@contextmanager
def open_device(
    model: Model, board: Board, port: str | None, optimize: str | None, input: str | None
) -> Iterator[tuple[Link, Firmware | None]]:
    """Yield a link to the firmware already on `port`, and None.

    If `port` is None, build the firmware, and yield a link to the emulator and the firmware.
    """
    if port is not None:
        with connect_device(port, board.baud, board) as link:
            yield link, None
    else:
        firmware = build_firmware(model, resolve_board(board, None), optimize, input)
        with emulated(firmware) as link:
            yield link, firmware


def detect_emit_options(
    link: Link, model: Model, optimize: str | None = None, input: str | None = None
) -> EmitOptions:
    """Return the options for which `model` has the fingerprint that the device reports.

    Raises KilofitError if there are none, or if they contradict `optimize` or `input`, for which
    None accepts any value.
    """
    expected_fingerprint = compute_fingerprint(
        model, EmitOptions.for_model(model, optimize=optimize, input=input)
    )
    for device_optimize, device_input in product(get_args(Optimize), get_args(InputType)):
        try:
            options = EmitOptions.for_model(model, optimize=device_optimize, input=device_input)
        except KilofitError:
            continue
        if compute_fingerprint(model, options) == link.hello.fingerprint:
            require(
                optimize in (None, device_optimize) and input in (None, device_input),
                f"{link.name} has this model with --optimize {device_optimize} --input "
                f"{device_input}. Pass those options, or run `kilofit flash` with yours.",
            )
            return options
    raise KilofitError(
        f"{link.name} has stale firmware, or another model's: its fingerprint is "
        f"{link.hello.fingerprint:08x}; expected {expected_fingerprint:08x}. Run `kilofit flash`."
    )
