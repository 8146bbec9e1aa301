"""The schema of a board's TOML file."""

from typing import Annotated

from msgspec import Meta, Struct

UInt32 = Annotated[int, Meta(ge=0, lt=1 << 32)]
Identifier = Annotated[str, Meta(pattern=r"^[\w+-]*$")]


class Board(Struct, kw_only=True, forbid_unknown_fields=True):
    # The file name without its suffix.
    name: str = ""
    # Required, unless `fqbn` supplies it.
    title: str = ""
    # Keys of the tables in registry.py. The flasher and the emulator are optional.
    toolchain: str
    flasher: str = ""
    emulator: str = ""
    # The target triple and the CPU name, in the toolchain's spelling.
    target: Identifier = ""
    cpu: Identifier = ""
    # The stem of a file in firmware/ports, or the path of a C file relative to the board file.
    port: str = ""
    # Preprocessor macros for the port, such as pin numbers.
    defines: dict[Identifier, int] = {}
    # Additional compiler options.
    flags: list[str] = []
    # In Hz.
    clock: UInt32 = 0
    baud: Annotated[int, Meta(gt=0)] = 115200
    # The size in bytes and the start address of each memory region available to a program.
    flash: UInt32 = 0
    flash_start: UInt32 = 0
    ram: UInt32 = 0
    ram_start: UInt32 = 0
    # Prefixes of "vendor:product:serial number" that identify the board, not only its USB bridge.
    usb: list[str] = []
    # One list of avrdude options per possible bootloader, tried in order.
    avrdude: list[list[str]] = []
    # The board's USB drive contains `drive_file`, whose text matches `drive_pattern`.
    # `drive_image` is the image file that is copied to the drive.
    drive_file: str = ""
    drive_pattern: str = ""
    drive_image: str = "firmware.hex"
    # The board's name for arduino-cli. It supplies title, clock, flash, ram and usb, if unset.
    fqbn: str = ""
    # The FQBN to use instead if the port's USB ID has the key as a prefix.
    fqbn_by_usb: dict[str, str] = {}
    # The board that is built and emulated instead of this one when there is no port. It is derived
    # from `fqbn`, and is not a key of a board file.
    cpu_target: Board | None = None
