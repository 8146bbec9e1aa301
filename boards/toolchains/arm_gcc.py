"""Compilation for Cortex-M with GCC, which provides a C library, unlike zig."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from ..analysis.elf import read_elf
from ..image import Image
from ..schema import Board
from .compiler import compile_sources, read_gcc_frame_sizes, read_startup_files

LANGUAGE: str = "c"


def find_missing_dependency() -> str | None:
    if shutil.which("arm-none-eabi-gcc"):
        return None
    return (
        "arm-none-eabi-gcc is missing. Install it: sudo apt install gcc-arm-none-eabi "
        "libnewlib-arm-none-eabi (Debian, Ubuntu), or brew install gcc-arm-embedded (macOS)."
    )


def build_image(board: Board, sources: dict[str, str]) -> Image:
    command = ["arm-none-eabi-gcc", "-mthumb", f"-mcpu={board.cpu.replace('_', '-')}"]
    # link.ld selects object files by name, and without -save-temps their names are random.
    command += ["-save-temps", "-fstack-usage", "-Tlink.ld", "-nostartfiles"]
    command += ["--specs=nano.specs", "--specs=nosys.specs"]
    sources = read_startup_files(board) | sources
    with TemporaryDirectory() as directory:
        elf = compile_sources(Path(directory), command, board, sources, libraries=["-lm"])
        return read_elf(board, elf, read_gcc_frame_sizes(Path(directory)))
