"""Cross-compilation for 32-bit CPUs with the clang in the ziglang package."""

import io
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from elftools.elf.elffile import ELFFile

from ..analysis.elf import read_elf
from ..image import Image
from ..paths import get_cache_directory
from ..schema import Board
from ..subprocesses import run_tool
from .compiler import compile_sources, read_startup_files

LANGUAGE: str = "c"
_COMPILER = [sys.executable, "-m", "ziglang", "cc"]


def find_missing_dependency() -> str | None:
    return None if find_spec("ziglang") else "zig is missing. Install it: pip install ziglang"


def build_image(board: Board, sources: dict[str, str]) -> Image:
    command = [*_COMPILER, "-target", board.target, f"-mcpu={board.cpu}"]
    # Without -g, zig strips the symbols.
    command += ["-g", "-ffreestanding", "-fomit-frame-pointer", "-fstack-size-section"]
    command += ["-Wl,-T,link.ld", "-Wl,-e,reset"]
    sources = read_startup_files(board) | sources
    with TemporaryDirectory() as directory:
        environment = _make_environment(Path(directory))
        elf = compile_sources(Path(directory), command, board, sources, environment)
    return read_elf(board, elf, _read_frame_sizes(elf))


def measure_data_size(source: Path) -> int:
    """Return the bytes of constant data in the C file `source`, compiled for a 32-bit CPU."""
    with TemporaryDirectory() as directory:
        command = [*_COMPILER, "-target", "thumb-freestanding-eabi", "-ffreestanding", "-Os"]
        command += ["-c", str(source), "-o", "data.o"]
        run_tool(command, "The compiler", Path(directory), _make_environment(Path(directory)))
        sections = ELFFile(io.BytesIO(Path(directory, "data.o").read_bytes())).iter_sections()
    return sum(section["sh_size"] for section in sections if section.name.startswith(".rodata"))


def _make_environment(build_directory: Path) -> dict[str, str]:
    # zig takes seconds to build its runtime library for a CPU, so that cache is persistent.
    # The cache of compiled models is temporary.
    return os.environ | {
        "ZIG_GLOBAL_CACHE_DIR": str(get_cache_directory() / "zig"),
        "ZIG_LOCAL_CACHE_DIR": str(build_directory / "cache"),
    }


def _read_frame_sizes(elf: bytes) -> dict[int, int]:
    """Return stack frame bytes by function address, from the (uint32, ULEB128) .stack_sizes."""
    section = ELFFile(io.BytesIO(elf)).get_section_by_name(".stack_sizes")
    stream = io.BytesIO(section.data() if section else b"")
    frame_sizes = {}
    while address := stream.read(4):
        frame_sizes[int.from_bytes(address, "little") & ~1] = _read_uleb128(stream)
    return frame_sizes


def _read_uleb128(stream: io.BytesIO) -> int:
    """Read 7 bits per byte, least significant first. Bit 7 is set in all bytes but the last."""
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else byte & 0x7F | _read_uleb128(stream) << 7
