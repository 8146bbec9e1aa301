"""Generate a C source file and its header."""

from collections.abc import Iterable

from ....trainer.model.model import Model
from ...c_namespace import prefix_private_names
from ...identifiers import Identifiers
from ...options import EmitOptions
from ...packing.pipeline import PackedPipeline
from ...packing.tables import MAX_ARRAY_BYTES, Table
from ...render import render
from ...reserved_names import C_HEADERS, check_name_available

# An AVR reads tables from its first 64 KB of flash, which also holds its interrupt vectors.
MAX_AVR_TABLE_BYTES = 65_000

# The helpers that each helper of templates/runtime/, or each postprocessor, uses in turn.
_DEPENDENCIES = {
    "normalize": {"compute_confidence"},
    "softmax": {"compute_confidence", "B16", "read_u16"},
    "B16": {"B8"},
    "B32": {"B16"},
    "read_u32": {"read_u16"},
    "LT": {"signed_less", "unsigned_less"},
    "GE": {"signed_less"},
    "LE": {"unsigned_less"},
    "GT": {"signed_less", "unsigned_less"},
    "signed_less": {"float_bits", "float_high16"},
    "unsigned_less": {"float_bits", "float_high16"},
}
_FLOAT_DEPENDENCIES = {
    "decode_category": {"float_high16", "float_low16"},
    "is_category": {"float_bits"},
}


def emit_c(model: Model, options: EmitOptions, fingerprint: int) -> dict[str, str]:
    check_name_available(options.name, C_HEADERS.split(), "the C library")
    pipeline = PackedPipeline(model, options)
    window, floats = pipeline.window, options.input == "float"
    all_tables = [*pipeline.c_tables, *pipeline.kernel.score_tables]
    helpers = pipeline.helpers | _select_table_helpers(all_tables)
    # Each label also has a terminator and a pointer.
    label_bytes = sum(len(label.encode()) + 3 for label in model.labels)
    values = {
        "model": model,
        "schema": model.io_schema,
        "options": options,
        "name": options.name,
        "NAME": options.name.upper(),
        "identifiers": Identifiers.from_schema(model.io_schema),
        "kernel_identifiers": Identifiers.from_schema(model.schema),
        "floats": floats,
        "fingerprint": fingerprint,
        "kernel": pipeline.kernel,
        "postprocessor": pipeline.postprocessor,
        "window": window,
        "novelty": pipeline.novelty,
        "helpers": _add_dependencies(helpers, floats),
        "flash_size": sum(table.size for table in pipeline.c_tables) + label_bytes,
        "fits_avr": _fits_avr(pipeline.c_tables, label_bytes),
        "scores_fit_avr": not pipeline.kernel.score_tables or _fits_avr(all_tables, label_bytes),
    }
    header, source = (render(f"c/model.{suffix}.j2", **values) for suffix in "hc")
    return {
        f"{options.name}.h": header,
        f"{options.name}.c": prefix_private_names(source, header, options.name),
    }


def _fits_avr(tables: list[Table], label_bytes: int) -> bool:
    sizes = [table.size for table in tables]
    return (
        sum(sizes) + label_bytes <= MAX_AVR_TABLE_BYTES and max(sizes, default=0) <= MAX_ARRAY_BYTES
    )


def _select_table_helpers(tables: Iterable[Table]) -> set[str]:
    """Return the helpers that initialize and read the fields of these tables."""
    helpers = set()
    for field in (field for table in tables for row in table.rows for field in row.fields):
        if field.size > 1:
            helpers |= {f"B{8 * field.size}", f"read_u{8 * field.size}"}
        elif min(field.values) < 0:
            helpers.add("B8")
    return helpers


def _add_dependencies(helpers: set[str], floats: bool) -> set[str]:
    """Return helpers and all that they use, directly or not."""
    dependencies = _DEPENDENCIES | (_FLOAT_DEPENDENCIES if floats else {})
    expanded = helpers.union(*(dependencies.get(helper, ()) for helper in helpers))
    return helpers if expanded == helpers else _add_dependencies(expanded, floats)
