"""Selecting, parsing and formatting the input vectors that are sent to a device."""

import csv
import io

import numpy as np

from ..trainer.common.errors import KilofitError
from ..trainer.common.formatting import escape_unprintable
from ..trainer.common.names import normalize_name
from ..trainer.model.model import Model
from ..trainer.model.schema import Schema
from ..trainer.model.test_streams import generate_test_recording_ids
from ..trainer.model.thresholds import to_category_indices
from ..trainer.model.window import find_runs
lazy from ..trainer.reading import parse_row
lazy from ..trainer.reading.dialect import split_line

# Whole recordings of these lengths end before, at and after the boundaries of frames and counters.
_LONG_RECORDING_LENGTHS = [2**power + offset for power in range(7, 11) for offset in (-1, 0, 1)]
# A sampled stream has at most this many samples after its first window, or else one hop.
_MAX_STREAM_LENGTH = 8192


def find_representable_rows(
    schema: Schema, rows: np.ndarray, input: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return `rows` as float32, and a mask of the rows that the `input` type can represent.

    `rows` has shape (row_count, feature_count). For int16, a missing category becomes -1.
    """
    rows = np.ascontiguousarray(rows, np.float32)
    if input == "float":
        return rows, np.ones(len(rows), bool)
    categorical = np.array([bool(feature.categories) for feature in schema.features])
    with np.errstate(invalid="ignore"):
        rows = np.where(np.isnan(rows) & categorical, np.float32(-1), rows)
        return rows, ((rows == np.rint(rows)) & (rows >= -32768) & (rows <= 32767)).all(axis=1)


def generate_test_vectors(model: Model, input: str) -> np.ndarray:
    """Return the model's boundary test vectors for the `input` type."""
    return model.generate_test_vectors("int16" if input == "int16" else "float")


def generate_test_recordings(model: Model, input: str) -> list[np.ndarray]:
    """Return the boundary test vectors, as several recordings if the model takes whole ones."""
    rows = generate_test_vectors(model, input)
    if not model.window or not model.window.whole:
        return [rows]
    recordings = split_rows(rows, generate_test_recording_ids(model.window, len(rows)))
    long_rows = np.resize(rows, (sum(_LONG_RECORDING_LENGTHS), rows.shape[1]))
    return recordings + np.split(long_rows, np.cumsum(_LONG_RECORDING_LENGTHS)[:-1])


def split_rows(rows: np.ndarray, recording_ids: np.ndarray) -> list[np.ndarray]:
    """Return each run of `rows` with one value of `recording_ids`."""
    starts, lengths = find_runs(recording_ids)
    return [rows[start : start + length] for start, length in zip(starts, lengths, strict=True)]


def select_representable_recordings(
    schema: Schema, rows: np.ndarray, recording_ids: np.ndarray | None, input: str
) -> list[np.ndarray]:
    """Return the recordings of `rows`, split at each row that `input` cannot represent."""
    rows, representable = find_representable_rows(schema, rows, input)
    segment_ids = np.cumsum(~representable)
    if recording_ids is not None:
        segment_ids += np.cumsum(np.diff(recording_ids, prepend=recording_ids[:1]) != 0)
    return split_rows(rows[representable], segment_ids[representable])


def sample_rows(model: Model, rows: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` of `rows`, chosen with a fixed seed.

    For a windowed model, return window-sized segments of `rows`, concatenated into a stream that
    completes up to `count // 4` windows, and at least 2.
    """
    rng = np.random.default_rng(0)
    if not model.window:
        return rows[rng.permutation(len(rows))[:count]]
    size, hop = model.window.size, model.window.hop
    stream_length = size + max(min(count // 4 - 1, _MAX_STREAM_LENGTH // hop), 1) * hop
    starts = rng.integers(0, max(len(rows) - size, 1), stream_length // size + 1)
    segments = rows.take(starts[:, None] + np.arange(size), axis=0, mode="wrap")
    return segments.reshape(-1, rows.shape[1])[:stream_length]


def format_row(schema: Schema, row: np.ndarray) -> str:
    """Return `name=value` for each feature of a float32 row. A NaN also shows its bits."""
    items = []
    for feature, value, bits in zip(schema.features, row, row.view(np.uint32), strict=True):
        categories = feature.categories
        index = int(to_category_indices(value, len(categories)))
        text = categories[index] if index < len(categories) else str(value)
        items.append(f"{feature.name}={text}" + (f"({bits:#010x})" if text == "nan" else ""))
    return escape_unprintable(", ".join(items))


def split_typed_cells(text: str) -> list[str]:
    """Return the values of the line `text`, which may have a trailing separator."""
    cells = split_line(text, "," if "," in text else "\t")
    return cells[:-1] if cells[-1:] == [""] else cells


def split_typed_label(text: str, value_count: int) -> tuple[str, str | None]:
    """Return the line `text` without the label that follows `value_count` values, and the label.

    If there is no such label, return `text` and None.
    """
    cells = split_typed_cells(text)
    if len(cells) != value_count + 1 or not cells[-1]:
        return text, None
    csv.writer(line := io.StringIO(), lineterminator="").writerow(cells[:-1])
    return line.getvalue(), cells[-1]


def parse_typed_row(model: Model, text: str, input: str) -> np.ndarray | None:
    """Return the input vector of the line `text`, or None if it is a header of feature names."""
    schema = model.io_schema
    try:
        row = parse_row(schema, text, model.layout)
    except KilofitError:
        header = [normalize_name(feature.name) for feature in schema.features]
        if [normalize_name(cell) for cell in text.split(",")] == header:
            return None
        raise
    rows, representable = find_representable_rows(schema, row[None], input)
    if not representable[0]:
        raise KilofitError(
            "With --input int16, each number must be an integer from -32768 to 32767; got "
            f"{format_row(schema, row)}."
        )
    return rows[0]
