"""Generate a MicroPython module: viper code, portable bytecode, or bindings to the model's C."""

import keyword
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ....trainer.common.formatting import escape_unprintable
from ....trainer.model.model import Model
from ...options import EmitOptions
from ...packing.pipeline import PackedPipeline
from ...packing.tables import LengthPrefixedTable
from ...render import ENVIRONMENT, render
from ...reserved_names import MICROPYTHON_MODULES, check_name_available
from ..c import emit_c
from .c_api import Function, parse_functions
from .portable_tree import MAX_INDENT_DEPTH, MAX_PORTABLE_CONDITIONS, bracket_threshold
from .viper_workarounds import protect_index_registers


def emit_micropython(model: Model, options: EmitOptions, fingerprint: int) -> dict[str, str]:
    return {f"{options.name}.py": _render_module(model, options, fingerprint)}


def emit_native_sources(model: Model, options: EmitOptions, fingerprint: int) -> dict[str, str]:
    """Return the sources of a native module: the model's C, its bindings, and one Python file.

    Raises UnsupportedTypeError if a function of the C API has a type that has no binding.
    """
    # C's names are private to the module, so any valid module name is allowed.
    sources = emit_c(model, replace(options, name="model"), fingerprint)
    functions = parse_functions(sources["model.h"])
    bindings = render("micropython/native/bindings.c.j2", functions=functions, options=options)
    module = _render_module(model, options, fingerprint, functions)
    return sources | {"bindings.c": bindings, f"{options.name}.py": module}


def _render_module(
    model: Model, options: EmitOptions, fingerprint: int, native_functions: Sequence[Function] = ()
) -> str:
    viper = options.optimize == "speed" and not native_functions
    name, schema = options.name, model.io_schema
    keywords = map(str.lower, keyword.kwlist)
    check_name_available(name, [*MICROPYTHON_MODULES.split(), *keywords], "MicroPython")
    pipeline = PackedPipeline(model, options)
    text = render(
        "micropython/model.py.j2",
        model=model,
        schema=schema,
        options=options,
        name=name,
        viper=viper,
        native_functions=native_functions,
        floats=options.input == "float",
        typecode="f" if options.input == "float" else "h",
        feature_count=len(schema.features),
        has_categorical=any(feature.categories for feature in schema.features),
        fingerprint=fingerprint,
        kernel=pipeline.kernel,
        postprocessor=pipeline.postprocessor,
        window=pipeline.window,
        novelty=pipeline.novelty,
        helpers=pipeline.helpers,
    )
    return protect_index_registers(text) if viper else text


def emit_micropython_glue(model: Model, options: EmitOptions) -> dict[str, str]:
    """Return the modules that connect a model to the serial loop."""
    labels = [escape_unprintable(label) for label in model.labels]
    return {
        file: render(f"serial/{file}.j2", name=options.name, labels=labels, model=model)
        for file in ("kilofit_main.py", "main.py")
    }


def format_python_string(text: str) -> str:
    return '"' + escape_unprintable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def format_python_bytes(data: Iterable[int]) -> str:
    return 'b"' + "".join(f"\\x{byte:02x}" for byte in data) + '"'


ENVIRONMENT.filters.update(
    py_string=format_python_string,
    py_bytes=format_python_bytes,
    length_prefixed=LengthPrefixedTable,
    bracket_threshold=bracket_threshold,
)
ENVIRONMENT.globals.update(
    MAX_INDENT_DEPTH=MAX_INDENT_DEPTH, MAX_PORTABLE_CONDITIONS=MAX_PORTABLE_CONDITIONS
)
