"""Files and typed rows, as input vectors for an existing model."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec import structs

from ..common.errors import KilofitError, require
from ..common.formatting import format_list
from ..data.cells import (
    MISSING_TOKENS,
    encode_categories,
    factorize_column,
    lookup_indices,
    normalize_label,
)
from ..data.dataset import Dataset
from ..data.frames import encode_inputs, normalize_column_name
from ..model.kernels.anomaly import ANOMALY_CLASSES
from ..model.layout import TableLayout
from ..model.schema import Schema
from .anomaly_labels import find_anomalies, has_normal_label
from .columns import Role, classify_text_column
from .dialect import SEPARATORS, split_line
from .labels import extract_file_labels, extract_labels, extract_targets
from .lines import clean_serial_text, parse_named_values, unwrap_line
from .loader import ReadResult, get_declared_rate, load_tables
from .matching import GROUP_KEY, LABEL_KEY, match_features
from .numbers import normalize_missing_codes, parse_numeric_column, parse_time_column
from .options import DEFAULT_OPTIONS, ReadOptions
from .rows import Rows, concatenate_tables

_UNIT_IN_NAME = re.compile(r"[\W_]([kmc]?m|[km]?g|m?v|ma|ms|[hk]?pa|k?hz)\W?$", re.I)


@dataclass(frozen=True)
class Inputs:
    # An input vector for each row of the files, in the order given.
    x: np.ndarray
    # Each row's run of consecutive samples, from 0.
    segment_ids: np.ndarray
    notes: list[str]


def read_inputs(
    paths: Sequence[Path],
    schema: Schema,
    options: ReadOptions = DEFAULT_OPTIONS,
    layout: TableLayout | None = None,
) -> Inputs:
    """Return a vector for every row. `layout` is the model's: its columns, units and codes."""
    rows = _load_rows(paths, schema, options, layout, "prediction")
    return Inputs(_encode_rows(rows, schema, layout), rows.segment_ids, rows.format_notes())


def read_labelled(
    paths: Sequence[Path],
    schema: Schema,
    options: ReadOptions = DEFAULT_OPTIONS,
    layout: TableLayout | None = None,
    adds_classes: bool = False,
) -> ReadResult:
    """Return labelled vectors. Classes that the model lacks are appended to the data's classes.

    With `adds_classes` the caller expects such classes, so they cause no note and no error.
    """
    if options.task == "anomaly":
        schema = structs.replace(schema, classes=list(ANOMALY_CLASSES))
    rows = _load_rows(paths, schema, options, layout, "evaluation")
    has_column, targets, classes = LABEL_KEY in rows.cells, None, schema.classes[:1]
    absent = f"{rows.paths[0]} has no column {schema.label!r}"
    if options.task == "regression":
        require(has_column, f"{absent}. Name the target with --label.")
        unit = next((c.unit for c in layout.columns if c.role == "label"), "") if layout else ""
        _check_units(schema.label, unit, rows.parse_numbers(LABEL_KEY).all_units if unit else ())
        targets = extract_targets(rows, LABEL_KEY).to_numpy()
        y = np.zeros(len(targets), np.intp)
    elif options.task == "anomaly":
        y, classes = _read_anomaly_labels(rows), schema.classes
    else:
        labels = (
            extract_labels(rows, LABEL_KEY, schema.classes)
            if has_column
            else extract_file_labels(rows, schema.classes)
        )
        is_new = lookup_indices(labels, schema.classes) < 0
        new_classes = encode_categories(labels[is_new], frozenset()).names
        require(
            adds_classes or has_column or options.labels_from_paths or not is_new.all(),
            f"{absent}, and its name is no class of the model. Name the column of classes with "
            "--label, or give --label-from-name.",
        )
        require(
            adds_classes or not is_new.all(),
            f"No label is a class of the model. The labels: {format_list(new_classes, 6)}. "
            f"The classes: {format_list(schema.classes, 6)}. Name the right column with --label.",
        )
        note = f"The model has no class {format_list(new_classes)}: those rows count as wrong."
        rows.notes += [note] if new_classes and not adds_classes else []
        y = lookup_indices(labels, classes := schema.classes + new_classes)
    x, recording_ids = _encode_rows(rows, schema, layout), None if has_column else rows.segment_ids
    data = Dataset(structs.replace(schema, classes=classes), x, y, recording_ids, targets=targets)
    return ReadResult(data, rows.format_notes(), rows.segment_ids, list(dict.fromkeys(rows.paths)))


def _read_anomaly_labels(rows: Rows) -> np.ndarray:
    """Return 1 for anomalous rows, by the label column or else by the paths. Default: all 0."""
    options, labels = rows.options, None
    if LABEL_KEY in rows.cells:
        name = rows.tables[0].label_column or "the label column"
        labels = extract_labels(rows, LABEL_KEY).rename(name)
    elif options.labels_from_paths or options.normal:
        labels = extract_file_labels(rows).rename("the paths")
    else:
        with suppress(KilofitError):
            labels = extract_file_labels(rows).rename("the paths")
            labels = labels if has_normal_label(labels) else None
    if labels is not None:
        return find_anomalies(labels, options.normal, rows.notes)
    rows.notes.append("There are no labels, so all rows count as normal. Name any with --label.")
    return np.zeros(len(rows.cells), np.intp)


def parse_row(schema: Schema, text: str, layout: TableLayout | None = None) -> np.ndarray:
    """Return one typed row as an input vector. Unlike in a file, an invalid cell raises."""
    features, text = schema.features, unwrap_line(clean_serial_text(text).strip())
    keys = [normalize_column_name(feature.name) for feature in features]
    named = {normalize_column_name(name): cell for name, cell in parse_named_values(text).items()}
    splits = [[named[key] for key in keys]] if named.keys() >= set(keys) else []
    splits += [split_line(text, s) for s in SEPARATORS if s in text] or [[text]]
    splits += [row[:-1] for row in splits if row[-1:] == [""]]
    splits += [[text]] if features[0].categories else []
    cells = next((row for row in splits if len(row) == len(features)), [])
    require(
        cells,
        f"The row has {len(splits[0])} values, but the model takes {len(features)}: "
        f"{format_list([feature.name for feature in features])}.",
    )
    missing_tokens = MISSING_TOKENS | normalize_missing_codes(layout.missing if layout else ())
    vector = np.full((1, len(features)), np.nan)
    for index, (feature, cell) in enumerate(zip(features, cells, strict=True)):
        column = pd.Series([cell], dtype=object, name=feature.name)
        if feature.categories and (code := lookup_indices(column, feature.categories)[0]) >= 0:
            vector[0, index] = code
        elif normalize_label(cell) not in missing_tokens:
            expected = "one of " + format_list(feature.categories)
            expected = expected if feature.categories else "a number"
            parsed = parse_numeric_column(column, None)
            is_valid = not (feature.categories or parsed.is_invalid[0] or parsed.unit)
            require(is_valid, f"{feature.name!r} is {expected}, not {cell!r}.")
            vector[0, index] = parsed.values[0]
    return encode_inputs(schema, vector)[0]


def _load_rows(
    paths: Sequence[Path],
    schema: Schema,
    options: ReadOptions,
    layout: TableLayout | None,
    purpose: str,
) -> Rows:
    """Return the features and, for the `purpose` "evaluation", any column `LABEL_KEY`."""
    options = replace(options, missing=[*options.missing, *(layout.missing if layout else ())])
    tables, notes = load_tables(paths, options, schema, purpose == "prediction")
    mappings = [match_features(table, schema, layout, options.label) for table in tables]
    keys = [key for key in mappings[0] if all(key in mapping for mapping in mappings)]
    unlabelled = [t.path for t, m in zip(tables, mappings, strict=True) if LABEL_KEY not in m]
    if purpose == "prediction" or options.labels_from_paths:
        keys = [key for key in keys if key != LABEL_KEY]
    elif 0 < len(unlabelled) < len(tables):
        raise KilofitError(f"{unlabelled[0]} has no column {schema.label!r}, unlike other files.")
    for table, mapping in zip(tables, mappings, strict=True):
        table.label_column = mapping.get(LABEL_KEY)
    rows = concatenate_tables(tables, [{k: m[k] for k in keys} for m in mappings], options, purpose)
    rows.notes += notes
    if GROUP_KEY in keys:
        rows.split_at_groups(GROUP_KEY)
    return rows


def _encode_rows(rows: Rows, schema: Schema, layout: TableLayout | None) -> np.ndarray:
    if layout and layout.sample_rate and (rate := get_declared_rate(rows.tables)):
        require(
            1 / 1.1 <= rate / layout.sample_rate <= 1.1,
            f"The sample rate is {rate:g} Hz, but the model was trained at "
            f"{layout.sample_rate:g} Hz. Resample the data.",
        )
    units = {column.name: column.unit for column in layout.columns} if layout else {}
    columns = {}
    for feature in schema.features:
        name, column = feature.name, rows.mask_missing(feature.name)
        if not feature.categories:
            is_date = column.dtype.kind == "O" and classify_text_column(column) is Role.TIMESTAMP
            parsed = parse_time_column(column) if is_date else rows.parse_numbers(name)
            unit = units.get(name, "")
            _check_units(name, unit, parsed.all_units if unit else [parsed.unit])
            rows.report_invalid_cells(name, parsed)
            columns[name] = parsed.values
            continue
        columns[name], values = column.astype("category"), factorize_column(column)[1]
        is_known = lookup_indices(values, feature.categories) >= 0
        if unknown := encode_categories(values[~is_known]).names:
            # No match in many rows means codes in place of names, or the like.
            require(
                len(column) < 20 or is_known.any(),
                f"Column {name!r} has {format_list(unknown, 6)}, but the model knows only "
                f"{format_list(feature.categories, 6)}. Spell them as the training data did.",
            )
            rows.notes.append(
                f"Column {name!r}: new to the model, so missing: {format_list(unknown)}."
            )
    return encode_inputs(schema, pd.DataFrame(columns, copy=False))


def _check_units(name: str, expected: str, units: Sequence[str]) -> None:
    """Raise unless `units` are the `expected` one, or else the one in a name like `range_cm`."""
    if not expected and (match := _UNIT_IN_NAME.search(name)):
        expected = next((unit for unit in units if unit.lower() == match[1].lower()), match[1])
    for unit in filter(None, units if expected else ()):
        require(
            unit == expected,
            f"Column {name!r} is in {unit!r}, but the model was trained on {expected!r}. "
            "Units are not converted: convert the column.",
        )
