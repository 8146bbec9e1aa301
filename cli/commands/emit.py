"""kilofit emit"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from ..console import print_status
from ..options.common import ModelFile
from ..options.emit import Input, Optimize
lazy from ...codegen.emit import emit_sources, write_sources
lazy from ...codegen.options import EmitOptions
lazy from ...harness.native_module import NATIVE_LANGUAGE, write_native_module
lazy from ...trainer.model.model import Model


def emit(
    model_file: ModelFile,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The output directory.")],
    lang: Annotated[
        Literal["c", "micropython", "mpy", "arduino", "cmake"], Option(help="The output format.")
    ] = "c",
    name: Annotated[
        str, Option(help="The base name of the files, and the prefix of their identifiers.")
    ] = "model",
    optimize: Optimize = None,
    input: Input = None,
) -> None:
    """Write a model as source code or, with --lang mpy, as a native MicroPython module for ARM."""
    model = Model.load(model_file)
    options = EmitOptions.for_model(model, lang, name, optimize, input)
    if options.lang == NATIVE_LANGUAGE:
        print(write_native_module(model, options, output))
        return
    sources = emit_sources(model, options)
    written = write_sources(sources, output)
    print(*written, sep="\n")
    for path in (output / name for name in sources):
        if path not in written:
            print_status(f"Kept {path}, which you edited. Delete it to get a new copy.")
