"""Compilation for AVR microcontrollers."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ..analysis.elf import read_elf
from ..image import Image, MemoryLimitError
from ..schema import Board
from ..subprocesses import ToolError
from . import zig
from .compiler import compile_sources, read_gcc_frame_sizes

LANGUAGE: str = "c"
# LPM, the instruction that reads tables from flash, takes a 16-bit address.
LPM_ADDRESS_LIMIT = 65536
# avr-gcc's diagnostic for an array over PTRDIFF_MAX. Its wording depends on the version.
_ARRAY_SIZE_DIAGNOSTIC = re.compile(
    r"^(?P<file_name>[^\s:]+):.* error: size .*(is too large|exceeds maximum object size)", re.M
)


def find_missing_dependency() -> str | None:
    if shutil.which("avr-gcc"):
        return None
    return (
        "avr-gcc is missing. Install it: sudo apt install gcc-avr avr-libc (Debian, Ubuntu), "
        "brew install osx-cross/avr/avr-gcc (macOS), or put the Arduino IDE's on the PATH."
    )


def build_image(board: Board, sources: dict[str, str]) -> Image:
    command = ["avr-gcc", f"-mmcu={board.cpu}", "-std=gnu11", "-fstack-usage"]
    # Let an oversized model link, so that the error can report the excess from the ELF file.
    command += ["-DKILOFIT_SKIP_SIZE_CHECK"]
    command += ["-Wl,--defsym=__TEXT_REGION_LENGTH__=8M", "-Wl,--defsym=__DATA_REGION_LENGTH__=63K"]
    # The diagnostics that are matched below must not be translated.
    environment = os.environ | {"LC_ALL": "C"}
    with TemporaryDirectory() as directory:
        try:
            elf = compile_sources(Path(directory), command, board, sources, environment)
        except ToolError as error:
            if diagnostic := _ARRAY_SIZE_DIAGNOSTIC.search(error.output):
                raise _make_array_size_error(
                    board, Path(directory, diagnostic["file_name"])
                ) from error
            if "will not fit in region `text'" in error.output:
                reason = f"it needs over 8 MB of flash, and {board.flash:,} bytes are available"
                raise MemoryLimitError(board, reason) from error
            raise
        image = read_elf(board, elf, read_gcc_frame_sizes(Path(directory)))
    check_table_end(board, image.symbols["__ctors_start"])
    return image


def check_table_end(board: Board, constructor_list_address: int) -> None:
    """Raise MemoryLimitError if LPM cannot read all tables, which precede the constructor list."""
    if constructor_list_address > LPM_ADDRESS_LIMIT:
        raise _make_table_size_error(board, constructor_list_address)


def _get_table_limit(board: Board) -> int:
    return min(board.flash or LPM_ADDRESS_LIMIT, LPM_ADDRESS_LIMIT)


def _make_table_size_error(board: Board, size: int) -> MemoryLimitError:
    limit = _get_table_limit(board)
    return MemoryLimitError(
        board,
        f"its tables alone take {size:,} bytes, {size - limit:,} more than the {limit:,} of flash "
        "that can hold them",
    )


def _make_array_size_error(board: Board, source: Path) -> MemoryLimitError:
    """Return the error for a `source` file with an array that avr-gcc cannot compile."""
    # There is no AVR ELF file, so measure for a 32-bit CPU. That fails for AVR-specific source.
    with suppress(ToolError):
        if (size := zig.measure_data_size(source)) > _get_table_limit(board):
            return _make_table_size_error(board, size)
    return MemoryLimitError(
        board, "one of its tables exceeds 32,767 bytes, the maximum size of an array on an AVR"
    )
