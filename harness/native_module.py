"""A model as a native MicroPython module: its generated C, compiled for ARM boards."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..boards.toolchains.mpy_cross import INSTALLED_MARKER, NATIVE_PREFIX, compile_native_module
from ..codegen.backends.micropython import emit_native_sources
from ..codegen.backends.micropython.c_api import UnsupportedTypeError
from ..codegen.emit import count_table_bytes
from ..codegen.fingerprint import compute_fingerprint
from ..codegen.options import EmitOptions
from ..trainer.common.errors import KilofitError
from ..trainer.common.files import check_overwrite, write_files
from ..trainer.model.model import Model

# The value of --lang that selects a native module.
NATIVE_LANGUAGE = "mpy"
# Unrolled C takes about three times the memory of the tables, and a board holds it in its heap.
MAX_UNROLLED_TABLE_BYTES = 10_000


def write_native_module(model: Model, options: EmitOptions, output_directory: Path) -> Path:
    """Write NAME.mpy, and return its path."""
    model.validate()
    options.validate(model)
    path = output_directory / f"{options.name}.mpy"
    check_overwrite(path, INSTALLED_MARKER, "another directory or --name")
    sources = emit_native_sources(model, options, compute_fingerprint(model, options))
    try:
        module = compile_native_module(sources)
    except KilofitError as error:
        raise KilofitError(f"{error} Use --lang micropython instead.") from error
    write_files({path: module})
    return path


def emit_native_alternative(model: Model, options: EmitOptions) -> dict[str, str]:
    """Return the sources that an image compiles for an ARM board, or none if it has no bindings."""
    fingerprint = compute_fingerprint(model, options)
    if options.optimize == "speed" and count_table_bytes(model, options) > MAX_UNROLLED_TABLE_BYTES:
        options = replace(options, optimize="size")
    with suppress(UnsupportedTypeError):
        sources = emit_native_sources(model, options, fingerprint)
        return {NATIVE_PREFIX + name: text for name, text in sources.items()}
    return {}
