"""Compilation of a sketch with arduino-cli and the user's installed core."""

import io
import re
import shutil
from logging import getLogger
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from msgspec.structs import replace

from ...trainer.common.errors import KilofitError
from .. import arduino_cli
from ..arduino_cli import find_missing_dependency
from ..image import Image, MemoryLimitError
from ..schema import Board
from ..subprocesses import ToolError
from .avr_gcc import check_table_end

__all__ = ["LANGUAGE", "LIBRARY_DIRECTORY", "SKETCH_FILE", "build_image", "find_missing_dependency"]

LANGUAGE: str = "arduino"
# The paths in the sources.
SKETCH_FILE, LIBRARY_DIRECTORY = "firmware/firmware.ino", "library"
# With less free RAM than this, the stack may overwrite static data.
MIN_STACK_BYTES = 256
# The linker's diagnostics for a full memory, and the generated code's for an AVR's table limits.
_OVERFLOW_DIAGNOSTIC = re.compile(
    r"region .\w+. overflowed.*|section .[\w.]+. (will not fit in|is not within) region .*"
    r"|(?<=#error \")The model's tables \(.*?(?=\. )"
)
# arduino-cli's own files in the build directory.
_CACHE_FILE_PATTERN = re.compile(r"\..*|.*\.cache|build\.options\.json|compile_commands\.json")


def build_image(board: Board, sources: dict[str, str]) -> Image:
    with TemporaryDirectory() as directory:
        for name, text in sources.items():
            path = Path(directory, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        # --build-path would disable the cache of compiled cores.
        output = arduino_cli.run_command(
            *("compile", "--fqbn", board.fqbn),
            *("--library", Path(directory, LIBRARY_DIRECTORY)),
            Path(directory, SKETCH_FILE).parent,
        )
    result = output.get("builder_result") or {}
    files = _collect_files(Path(result["build_path"])) if result.get("build_path") else {}
    if output.get("error"):
        raise _make_build_error(board, output)
    image = _make_image(board, files, result.get("executable_sections_size") or [])
    _check_avr_tables(image)
    if image.board.ram and (free_bytes := image.board.ram - image.ram) < MIN_STACK_BYTES:
        getLogger(__name__).warning(
            f"The sketch leaves {free_bytes} bytes of RAM for its stack, which may overflow."
        )
    return image


def _make_build_error(board: Board, output: dict[str, Any]) -> KilofitError:
    diagnostics = output.get("compiler_err", "")
    if overflow := _OVERFLOW_DIAGNOSTIC.search(diagnostics):
        return MemoryLimitError(board, f"the compiler reports: {overflow[0]}")
    if "exceeds available space" in output["error"]:
        # The result has no sizes in this case, but the text for the user does.
        sizes = " ".join(output.get("compiler_out", "").split()).removesuffix(".")
        return MemoryLimitError(board, f"the compiler reports: {sizes}")
    return ToolError("arduino-cli compile", f"{output['error']}\n{diagnostics}")


def _collect_files(build_directory: Path) -> dict[str, bytes]:
    """Return the files that an uploader may read, and delete `build_directory`.

    Its name is a hash of the sketch's temporary path, so no later build could reuse it.
    """
    files = {
        path.name: path.read_bytes()
        for path in sorted(build_directory.glob("*"))
        if path.is_file() and not _CACHE_FILE_PATTERN.fullmatch(path.name)
    }
    shutil.rmtree(build_directory, ignore_errors=True)
    return files


def _make_image(board: Board, files: dict[str, bytes], sections: list[dict[str, Any]]) -> Image:
    """Return the image, whose board has the memory limits that the core reports."""
    by_name = {section["name"]: section for section in sections}
    flash, ram = by_name.get("text", {}), by_name.get("data", {})
    board = replace(
        board,
        flash=max(flash.get("max_size", 0), 0) or board.flash,
        ram=max(ram.get("max_size", 0), 0) or board.ram,
    )
    # A size of -1 is unknown.
    return Image(board, files, max(flash.get("size", 0), 0), max(ram.get("size", 0), 0))


def _check_avr_tables(image: Image) -> None:
    if content := image.files.get(f"{Path(SKETCH_FILE).name}.elf"):
        elf = ELFFile(io.BytesIO(content))
        symbols = elf.get_section_by_name(".symtab")
        if elf["e_machine"] == "EM_AVR" and isinstance(symbols, SymbolTableSection):
            for symbol in symbols.get_symbol_by_name("__ctors_start") or []:
                check_table_end(image.board, symbol["st_value"])
