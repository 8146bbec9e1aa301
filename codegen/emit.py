"""Generate a model's source files, and write them."""

from collections.abc import Callable, Mapping
from pathlib import Path

from ..trainer.common.errors import require
from ..trainer.common.files import check_overwrite, write_files
from ..trainer.model.model import Model
from .backends.arduino import emit_arduino_library
from .backends.arduino.sketches import is_edited_sketch
from .backends.c import emit_c
from .backends.cmake import emit_cmake_library
from .backends.micropython import emit_micropython
from .fingerprint import compute_fingerprint
from .options import EmitOptions
from .packing.pipeline import PackedPipeline

# Each backend takes the model, the options and the fingerprint.
BACKENDS: dict[str, Callable[[Model, EmitOptions, int], dict[str, str]]] = {
    "c": emit_c,
    "micropython": emit_micropython,
    "arduino": emit_arduino_library,
    "cmake": emit_cmake_library,
}


def emit_sources(model: Model, options: EmitOptions) -> dict[str, str]:
    """Return each file's text, by its path relative to the output directory."""
    require(
        options.lang in BACKENDS,
        f"--lang is {options.lang!r}; expected one of {', '.join(BACKENDS)}.",
    )
    model.validate()
    options.validate(model)
    return BACKENDS[options.lang](model, options, compute_fingerprint(model, options))


def count_table_bytes(model: Model, options: EmitOptions) -> int:
    """Return the size of the tables that `predict` needs, without the code that reads them."""
    return PackedPipeline(model, options).size


def write_sources(files: Mapping[str, str], output_directory: Path) -> list[Path]:
    """Write all the files or none, and return the paths written.

    A sketch that the user has edited is kept, and is absent from the result. Any other file that
    kilofit did not generate is an error.
    """
    contents = {
        output_directory / name: text.encode()
        for name, text in files.items()
        if not is_edited_sketch(output_directory / name)
    }
    for path in contents:
        check_overwrite(path, hint="another directory or --name")
    write_files(contents)
    return list(contents)
