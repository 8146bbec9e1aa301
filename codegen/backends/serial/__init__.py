"""The generated files that connect a model to the serial loop and to the profiling program."""

import zlib

from ....trainer.common.formatting import escape_unprintable
from ....trainer.model.model import Model
from ...options import EmitOptions
from ...render import render


def emit_serial_glue(model: Model, options: EmitOptions) -> dict[str, str]:
    """Return the files that connect the model to serial_loop.c, by file name."""
    is_learnable, is_arduino = model.learning is not None, options.lang == "arduino"
    text = render(
        "serial/serial_glue.h.j2",
        name=options.name,
        int16=options.input == "int16",
        window=model.window,
        is_regression=model.target is not None,
        is_anomaly=model.task == "anomaly",
        is_learnable=is_learnable,
        is_arduino=is_arduino,
        model_labels=model.labels,
        features=model.io_schema.features,
        compute_category_crc=compute_category_crc,
        labels=[escape_unprintable(label) for label in model.labels],
    )
    files = {"serial_glue.h": text}
    if is_learnable and is_arduino:
        files["serial_storage.cpp"] = render("serial/serial_storage.cpp.j2", name=options.name)
    return files


def emit_probe_glue(model: Model, name: str, compares_value: bool) -> dict[str, str]:
    """Return the source that wraps the model called `name` in a `model_predict` to profile.

    With `compares_value`, it returns PROBE_MISMATCH if a regression value is not the expected one.
    Without it, a learnable model predicts with a learning state, which PROBE_LEARN fills.
    """
    text = render(
        "serial/probe_glue.c.j2",
        name=name,
        window=model.window,
        is_regression=model.target is not None,
        compares_value=compares_value,
        learns=model.learning is not None and not compares_value,
    )
    return {"probe_glue.c": text}


def compute_category_crc(name: str) -> int:
    """Return the CRC-32 of the normalized `name`. The firmware stores this instead of the text."""
    return zlib.crc32(b" ".join(name.encode().lower().split()))
