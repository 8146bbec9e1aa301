"""MicroPython images, and their compilation for a specific interpreter.

An image holds source code, because only the board can report which .mpy format it loads.
"""

import subprocess
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from logging import getLogger
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ...trainer.common.errors import KilofitError, require
from ...trainer.common.files import GENERATED_MARKER
from ..image import Image, MemoryLimitError
from ..paths import FIRMWARE_DIRECTORY
from ..schema import Board
lazy from .native_mpy import replace_last_function

LANGUAGE: str = "micropython"
MODEL_MODULE = "kilofit_model"
# Accompanies a viper model, as the fallback for interpreters without viper.
PORTABLE_MODEL_FILE = "kilofit_model_portable.py"
# Starts the names of the sources of a native module, which replaces the model on an ARM board.
NATIVE_PREFIX = "native/"
MAIN_FILE = "main.py"
ENTRY_MODULE = "kilofit_main"
INSTALLED_MARKER = b"Installed by kilofit"
# Every file that kilofit writes to a board has one of these near its start.
FILE_MARKERS = GENERATED_MARKER, INSTALLED_MARKER
# Indexed by the architecture number in an .mpy header.
ARCHITECTURES = (
    *("", "x86", "x64", "armv6", "armv6m", "armv7m", "armv7em", "armv7emsp", "armv7emdp"),
    *("xtensa", "xtensawin", "rv32imc", "rv64imc"),
)
# The .mpy version of MicroPython 1.19 and later, and the latest revision of its native code.
MPY_VERSION, MPY_REVISION = 6, 3
# The architectures that load a native module.
THUMB_ARCHITECTURES = "armv6m", "armv7m", "armv7em", "armv7emsp", "armv7emdp"
# For a board whose file does not give its RAM.
SMALL_HEAP_BYTES = 90_000
CAPABILITIES_SCRIPT = FIRMWARE_DIRECTORY / "capabilities.py"


@dataclass(frozen=True)
class MicroPythonImage(Image):
    # Compiled only for a board that can load the result.
    native_sources: dict[str, str] = field(default_factory=dict)


class InterpreterCapabilities(NamedTuple):
    """The output of firmware/capabilities.py."""

    # Bits 0-7 are the .mpy version, 8-9 its revision, and 10-13 the architecture. 0 if unsupported.
    mpy_format: int
    has_viper: int

    @staticmethod
    def parse_output(output: bytes) -> InterpreterCapabilities:
        return InterpreterCapabilities(*map(int, output.split()[-2:]))

    @property
    def version(self) -> int:
        return self.mpy_format & 255

    @property
    def revision(self) -> int:
        return self.mpy_format >> 8 & 3

    @property
    def architecture(self) -> str:
        index = self.mpy_format >> 10 & 15
        return ARCHITECTURES[index] if index < len(ARCHITECTURES) else ""

    @property
    def loads_native_module(self) -> bool:
        is_current = (self.version, self.revision) == (MPY_VERSION, MPY_REVISION)
        return is_current and self.architecture in THUMB_ARCHITECTURES


def find_missing_dependency() -> str | None:
    return None if find_spec("mpy_cross") else "mpy-cross is missing: pip install mpy-cross"


def build_image(board: Board, sources: dict[str, str]) -> Image:
    files, native_sources = {}, {}
    for name, text in sources.items():
        if name.startswith(NATIVE_PREFIX):
            native_sources[name.removeprefix(NATIVE_PREFIX)] = text
        else:
            files[name] = text.encode()
    # An import loads the whole compiled module into the heap.
    size = sum(
        len(precompile_sources(name, source, board.cpu or "armv7m"))
        for name, source in files.items()
        if name != PORTABLE_MODEL_FILE
    )
    return MicroPythonImage(
        board, files, flash=size, static_ram=size, native_sources=native_sources
    )


def precompile_sources(
    name: str, source: bytes, architecture: str, revision: int = MPY_REVISION
) -> bytes:
    """Return `source` compiled to .mpy. An empty `architecture` allows bytecode only."""
    # The marker goes in the source name: the first string in an .mpy file, and always present.
    command = [sys.executable, "-m", "mpy_cross", "-s", f"{name} ({INSTALLED_MARKER.decode()})"]
    if revision < MPY_REVISION:
        # The mpy-cross package also contains the compilers of earlier revisions.
        command += ["-b", f"{MPY_VERSION}.{revision}".removesuffix(".0")]
    if architecture:
        command += [f"-march={architecture}"]
    command += ["-X", f"heapsize={(4 << 20) + 8 * len(source)}", "-o", "out.mpy", "in.py"]
    with TemporaryDirectory() as directory:
        Path(directory, "in.py").write_bytes(source)
        result = subprocess.run(command, cwd=directory, capture_output=True)
        if result.returncode:
            diagnostics = result.stderr.decode(errors="replace").strip()[-300:]
            raise KilofitError(f"mpy-cross failed on {name}: {diagnostics}")
        return Path(directory, "out.mpy").read_bytes()


def compile_native_module(sources: dict[str, str]) -> bytes:
    """Return an .mpy file for any ARM board, from C files and one Python file."""
    c_sources = dict(sources)
    (name,) = (name for name in sources if name.endswith(".py"))
    module = precompile_sources(name, c_sources.pop(name).encode(), THUMB_ARCHITECTURES[0])
    version = module[1], module[2] & 3
    require(
        version == (MPY_VERSION, MPY_REVISION),
        f"mpy-cross writes .mpy version {version[0]}.{version[1]}; a native module needs "
        f"{MPY_VERSION}.{MPY_REVISION}.",
    )
    return replace_last_function(module, c_sources)


def prepare_modules(image: Image, capabilities: InterpreterCapabilities) -> dict[str, bytes]:
    """Return the importable files by name: .mpy if the interpreter loads it, otherwise source."""
    model_file = f"{MODEL_MODULE}.py"
    sources = {name: source for name, source in image.files.items() if name != MAIN_FILE}
    portable_source = sources.pop(PORTABLE_MODEL_FILE, None)
    if portable_source and not capabilities.has_viper:
        getLogger(__name__).warning("This MicroPython has no viper, so the portable model is used.")
        sources[model_file] = portable_source
    uses_viper = bool(portable_source and capabilities.has_viper)
    modules = {}
    for name, source in sources.items():
        compiled = _compile_module(name, source, capabilities, uses_viper and name == model_file)
        modules |= {name.replace(".py", ".mpy"): compiled} if compiled else {name: source}
    if isinstance(image, MicroPythonImage) and capabilities.loads_native_module:
        _substitute_native_module(image, modules)
    return modules


def make_import_error(board: Board, traceback: str) -> KilofitError:
    """Return the error for a `traceback` that importing the firmware produced on `board`."""
    last_line = traceback.strip().rpartition("\n")[2]
    if "MemoryError" in last_line:
        return MemoryLimitError(board, f"importing it raised {last_line}")
    return KilofitError(
        f"MicroPython cannot run the firmware: {last_line}. It needs version 1.19 or later, with "
        "floats and long integers."
    )


def _substitute_native_module(image: MicroPythonImage, modules: dict[str, bytes]) -> None:
    """Replace the model in `modules`, unless its native module would take too much memory."""
    name = f"{MODEL_MODULE}.mpy"
    if not image.native_sources or name not in modules:
        return
    # Unrolled C can be several times as large as the tables that the other forms read.
    max_size = max(len(modules[name]), (image.board.ram or SMALL_HEAP_BYTES) // 3)
    try:
        module = compile_native_module(image.native_sources)
        require(
            len(module) <= max_size,
            f"The native module has {len(module):,} bytes; expected at most {max_size:,}.",
        )
    except KilofitError as error:
        getLogger(__name__).warning(f"{error} The model runs as MicroPython code, which is slower.")
    else:
        modules[name] = module


def _compile_module(
    name: str, source: bytes, capabilities: InterpreterCapabilities, is_native: bool
) -> bytes | None:
    """Return an .mpy file that the interpreter can load, or None if none can be produced."""
    if capabilities.version != MPY_VERSION or (is_native and not capabilities.architecture):
        return None
    target = (capabilities.architecture, capabilities.revision) if is_native else ("", MPY_REVISION)
    try:
        compiled = precompile_sources(name, source, *target)
    except KilofitError:  # On some hosts, the package has no compiler for that revision.
        return None
    # A later mpy-cross may write a later version.
    return compiled if compiled[1] == MPY_VERSION else None
