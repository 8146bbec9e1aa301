"""Loading of data files, and their conversion to a training dataset."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from ..common.errors import KilofitError, require
from ..common.formatting import format_count, format_list
from ..common.limits import MAX_CLASSES
from ..data.cells import (
    MISSING_TOKENS,
    factorize_column,
    format_label,
    is_numeric_column,
    normalize_label,
)
from ..data.dataset import Dataset
from ..data.frames import to_dataset, to_normal_dataset, to_regression_dataset
from ..model.layout import ColumnLayout, TableLayout
from ..model.schema import Schema
from .anomaly_labels import is_anomaly_label_name
from .columns import (
    Role,
    classify_numeric_column,
    classify_text_column,
    compute_steps,
    estimate_sample_rate,
    is_increasing,
    is_increasing_column,
)
from .discovery import compute_sort_key, discover_sources, normalize_path
from .formats import detect_format
from .formats.base import Source
from .labels import (
    choose_label_column,
    extract_file_labels,
    extract_labels,
    extract_targets,
    reject_measurement_label,
)
from .numbers import NumericColumn, find_words, looks_numeric, parse_time_column
from .options import DEFAULT_OPTIONS, ReadOptions
from .rows import Rows, concatenate_tables, join_items
from .table import Table, parse_column_number

# The largest value that rounds to a finite float32.
_FLOAT32_MAX = float(np.finfo(np.float32).max) * (1 + 2**-25)
_MAX_DESCRIBED = 30


@dataclass(frozen=True)
class ReadResult:
    data: Dataset
    # Printable lines that say what was read and what was skipped.
    notes: list[str]
    # Each row's run of consecutive samples, from 0. No window may cross from one to the next.
    segment_ids: np.ndarray
    # The files that were read, with directories expanded.
    paths: list[Path]


def load_tables(
    paths: Sequence[Path],
    options: ReadOptions,
    schema: Schema | None = None,
    for_prediction: bool = False,
) -> tuple[list[Table], list[str]]:
    """Return the tables and notes. Tables are sorted by path, unless `for_prediction`."""
    require(
        not (options.label and options.labels_from_paths),
        "Give --label, or else --label-from-name or --label-from, but not both.",
    )
    require(
        not options.normal or options.task == "anomaly",
        f"--normal applies to anomaly detection, but the task is {options.task}.",
    )
    sources, skipped = discover_sources(paths)
    tables = []
    for path in sources if for_prediction else sorted(sources, key=compute_sort_key):
        source = Source(path, options, schema, for_prediction)
        try:
            found = file_format.read(source) if (file_format := detect_format(source)) else []
            require(found, "It has no recordings.")
        except OSError as error:
            raise KilofitError(f"{path} cannot be read: {error.strerror}.") from error
        except KilofitError as error:
            raise KilofitError(f"{path}: {error}") from error
        tables += found
    return tables, [f"Skipped {format_list(list(map(str, skipped)))}: no table."] if skipped else []


def read_training(paths: Sequence[Path], options: ReadOptions = DEFAULT_OPTIONS) -> ReadResult:
    """Return the labelled rows in `paths`, with the schema and layout inferred from them."""
    tables, notes = load_tables(paths, options)
    first = max(tables, key=lambda table: (len(table.cells) > 0, table.has_header))
    ignored, kept = first.find_columns(options.ignore), first.find_columns(options.keep)
    verbatim = {*first.find_columns(options.text), *first.categorical_columns}
    label = first.find_columns([options.label])[0] if options.label else None
    is_group_column = options.group not in (None, "file", "directory", "none")
    group = first.find_columns([str(options.group)])[0] if is_group_column else None
    require(label not in ignored, f"Column {label!r} is the label, so it cannot be ignored.")
    require(not group or group != label, f"Column {group!r} cannot be both --label and --group.")
    # A column with neither a name nor a value is the margin of a sheet.
    margins = [
        n for n in first.cells if parse_column_number(n) and not first.cells.loc[:, n].count()
    ]
    names = [name for name in first.cells.columns if name not in (*ignored, group, *margins)]
    require(names, "Every column is ignored. Leave at least one.")
    required = [*names, group] if group else names
    mappings = [_match_table(first, table, required, notes) for table in tables]
    rows = concatenate_tables(tables, mappings, options, "training")
    rows.notes += notes

    numeric = _parse_numeric_columns(rows, [name for name in names if name not in verbatim])
    row_count, is_regression = len(rows.cells), options.task == "regression"
    if options.task == "anomaly":
        rows.notes += _describe_unused_labels(rows, names, label)
        labels = pd.Series(np.zeros(row_count, np.int8))
    else:
        if not label and first.label_column in names and not options.labels_from_paths:
            label = first.label_column
        label, labels = _read_labels(rows, label, names, numeric, verbatim)
    if len(rows.cells) < row_count:
        numeric = {name: rows.parse_numbers(name) for name in numeric}
    group_ids = rows.split_at_groups(group) if group else None

    roles: dict[str, Role | None] = {name: None for name in names if name != label}
    class_codes = np.zeros(len(labels), int) if is_regression else factorize_column(labels)[0]
    for index, name in enumerate(names):
        if name in roles and name in numeric:
            values = numeric[name].values
            roles[name] = classify_numeric_column(name, index, values, rows.starts, class_codes)
        elif name in roles and name not in verbatim:
            roles[name] = classify_text_column(rows.get_column(name))
    time_ordered, sample_rate = _inspect_clocks(rows, roles, numeric)
    units = {name: column.unit for name, column in numeric.items()}
    features = _convert_features(rows, roles, numeric, kept)
    for name, column in (*features.items(), (label, labels)):
        if name and name not in verbatim and column.dtype.kind == "O":
            rows.notes += _describe_merged_spellings(name, column)

    layout_roles: dict = dict.fromkeys(features, "feature") | {label: "label", group: "group"}
    layout = TableLayout([], sorted(set(options.missing)), sample_rate)
    for name in first.cells.columns:
        role = layout_roles.get(name, "ignored")
        increasing = is_increasing_column(first.cells.loc[:, name])
        layout.columns.append(ColumnLayout(name, role, units.get(name, ""), increasing))
    table = pd.DataFrame(features, copy=False)
    if is_regression:
        data = to_regression_dataset(table, labels, verbatim)
    elif options.task == "anomaly":
        data = to_normal_dataset(table, verbatim, label or "label")
    else:
        data = to_dataset(table, labels, verbatim, label in verbatim)
    # A single table of normal rows may or may not be a recording.
    has_recordings = rows.segment_ids.any() if options.task == "anomaly" else not label
    data = replace(
        data,
        recording_ids=rows.segment_ids if has_recordings else None,
        time_ordered=time_ordered,
        file_ids=np.cumsum(np.diff(rows.table_ids, prepend=-1) > 0) - 1,
        directory_ids=_assign_directory_ids(rows, data),
        group_by=options.group,
        group_ids=group_ids,
        sample_rate=sample_rate,
        layout=layout,
    )
    notes = rows.format_notes(_describe_dataset(data, label))
    return ReadResult(data, notes, rows.segment_ids, list(dict.fromkeys(rows.paths)))


def _read_labels(
    rows: Rows,
    label: str | None,
    names: list[str],
    numeric: dict[str, NumericColumn],
    verbatim: set[str],
) -> tuple[str | None, pd.Series]:
    """Return the label column's name, or None for labels from paths, and the labels or targets."""
    is_regression = rows.options.task == "regression"
    require(
        not (is_regression and rows.options.labels_from_paths),
        "--task regression takes its target from a column: give --label.",
    )
    if not (label := label or choose_label_column(rows, names, numeric)):
        return None, extract_file_labels(rows)
    if is_regression:
        return label, extract_targets(rows, label)
    if label in numeric:
        reject_measurement_label(label, rows.parse_numbers(label, is_label=True).values)
    return label, extract_labels(rows, label, is_verbatim=label in verbatim)


def _describe_unused_labels(rows: Rows, names: list[str], label: str | None) -> list[str]:
    """Return notes on the labels that training an anomaly detector does not read."""
    if not label:
        return [
            f"Column {name!r} is a feature. If it is a label, leave it out with --label {name!r}."
            for name in filter(is_anomaly_label_name, names)
        ]
    values = [format_label(value) for value in factorize_column(rows.get_column(label))[1][:1000]]
    note = f"Column {label!r} has {format_list(values, 6)}, but all rows are trained on as normal."
    return [note] if len(values) > 1 else []


def _inspect_clocks(
    rows: Rows, roles: dict[str, Role | None], numeric: dict[str, NumericColumn]
) -> tuple[bool, float | None]:
    """Return whether the rows are in time order, and the sample rate in Hz if it is known."""
    rate = get_declared_rate(rows.tables)
    time_ordered = rate is not None or any(table.has_arrival_times for table in rows.tables)
    for name in (name for name, role in roles.items() if role is Role.TIMESTAMP):
        clock = numeric.get(name) or parse_time_column(rows.get_column(name).iloc[:1000], "mixed")
        if is_increasing(compute_steps(clock.values, rows.starts)):
            unit = f"{name} {clock.unit}" if name in numeric else "seconds"
            time_ordered, rate = True, rate or estimate_sample_rate(unit, clock.values, rows.starts)
    return time_ordered, rate


def _convert_features(
    rows: Rows, roles: dict[str, Role | None], numeric: dict[str, NumericColumn], kept: list[str]
) -> dict[str, np.ndarray | pd.Series]:
    """Return the columns that are features. Empties `numeric` on the way, to free its memory."""
    features = {}
    for name, role in roles.items():
        if role and name not in kept and len(roles) > 1:
            require(
                role is not Role.AMBIGUOUS,
                f"Column {name!r} advances like a counter or a clock, which would leak the label, "
                f"but it could be a swept input. Give --ignore {name!r} or --keep {name!r}, or "
                f"--group {name!r} if it numbers people or runs.",
            )
            rows.notes.append(
                f"Left out {name!r}: it looks like a {role.value}, which would leak the label. "
                f"To keep it: --keep {name!r}."
            )
        elif name in numeric or (role is Role.TIMESTAMP and name in kept):
            column = numeric.pop(name, None) or parse_time_column(rows.get_column(name))
            features[name] = _convert_to_float32(rows, name, column, name in kept)
        else:
            features[name] = rows.mask_missing(name).astype("category")
    require(features, "No column is left to learn from. Check --ignore, --keep and --separator.")
    return features


def get_declared_rate(tables: list[Table]) -> float | None:
    """Return the median of the sample rates that the files state. They must agree within 10%."""
    rated = sorted((table.sample_rate, table.path) for table in tables if table.sample_rate)
    if rated and rated[-1][0] > 1.1 * rated[0][0]:
        examples = " and ".join(f"{path} at {rate:g} Hz" for rate, path in (rated[0], rated[-1]))
        raise KilofitError(f"The sample rates differ: {examples}. Resample to one rate.")
    return float(rated[len(rated) // 2][0]) if rated else None


def _match_table(first: Table, table: Table, names: list[str], notes: list[str]) -> dict[str, str]:
    """Map `names` of the first table to columns of `table`: by name, or else by position."""
    expected, actual = list(first.cells.columns), list(table.cells.columns)
    if first.has_header and table.has_header:
        if len(actual) > len(expected):
            notes.append(f"{table.path}: left out the columns that {first.path} does not have.")
        return dict(zip(names, table.find_columns(names, by_number=False), strict=True))
    require(
        len(actual) == len(expected),
        f"{table.path} has {len(actual)} columns, but {first.path} has {len(expected)}: "
        f"{format_list(expected)}. Give only files of one kind.",
    )
    by_position = dict(zip(expected, actual, strict=True))
    return {name: by_position[name] for name in names}


def _parse_numeric_columns(rows: Rows, names: list[str]) -> dict[str, NumericColumn]:
    columns = {}
    for name in names:
        column = rows.mask_missing(name)
        # A sample spares a column of dates the search for numbers.
        if find_words(column.iloc[:: len(column) // 200 + 1]).mean() <= 0.9:
            parsed = rows.parse_numbers(name)
            if is_numeric_column(parsed.values, parsed.is_invalid) or _has_mixed_units(column):
                columns[name] = parsed
    return columns


def _has_mixed_units(column: pd.Series) -> bool:
    """Return whether cells such as `1.5 m` and `20 cm` are too many to be categories."""
    cells = [str(cell) for cell in factorize_column(column)[1][:200]]
    return sum(looks_numeric(c) and not c.isalnum() for c in cells) > max(0.8 * len(cells), 12)


def _assign_directory_ids(rows: Rows, data: Dataset) -> np.ndarray:
    """Number from 0 each row's outermost directory that differs, and is not named after a class."""
    paths = [normalize_path(path).parent.parts for path in rows.paths]
    root_depth = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))))
    classes_below = defaultdict(set)
    for pair in pd.unique(rows.table_ids * len(data.schema.classes) + data.y):
        table_id, y = divmod(pair, len(data.schema.classes))
        for depth in range(root_depth, len(paths[table_id])):
            classes_below[paths[table_id][: depth + 1]].add(normalize_label(data.schema.classes[y]))

    def get_origin(parts: tuple[str, ...]) -> str:
        # A person's directory may have the name of a class, such as 1, but it holds others too.
        for depth, name in enumerate(parts[root_depth:], root_depth + 1):
            if classes_below[parts[:depth]] != {normalize_label(name)}:
                return name
        return ""

    return factorize_column(np.array(list(map(get_origin, paths)), object))[0][rows.table_ids]


def _convert_to_float32(rows: Rows, name: str, column: NumericColumn, is_kept: bool) -> np.ndarray:
    rows.report_invalid_cells(name, column, f", or give --text {name!r} to read it as categorical")
    magnitudes = np.abs(column.values)
    magnitudes[~np.isfinite(magnitudes)] = 0
    if (largest := magnitudes[row := int(magnitudes.argmax())]) > _FLOAT32_MAX:
        raise KilofitError(
            f"Column {name!r} has {column.values[row]:g} ({rows.locate_row(row)}), and the "
            "limit of float32 is 3.4e38. Correct the cell, or scale the column."
        )
    rounded = column.values.astype(np.float32)
    if not 2**-126 <= largest <= 2**24:
        before, after = len(pd.unique(column.values)), len(pd.unique(rounded))
        loss = f"Column {name!r} has {before:,} distinct values, but only {after:,} as float32."
        hint = "Subtract their common offset, scale them, or --ignore the column."
        require(is_kept or after >= min(0.8 * before, 256), f"{loss} {hint}")
        rows.notes += [loss] if after < before else []
    return rounded


def _describe_merged_spellings(name: str, column: np.ndarray | pd.Series) -> list[str]:
    """Return a note if spellings are read as one, since `a` and `A` may have been two classes."""
    spellings = defaultdict(set)
    for value in factorize_column(column)[1][: 4 * MAX_CLASSES]:
        spellings[normalize_label(str(value))].add(format_label(value))
    groups = [sorted(s) for key, s in spellings.items() if len(s) > 1 and key not in MISSING_TOKENS]
    listed = join_items([f"({format_list(group, 4)})" for group in groups[:5]], len(groups))
    note = f"Column {name!r}: read as one name: {listed}. To keep them apart: --text {name!r}."
    return [note] if groups else []


def _describe_dataset(data: Dataset, label: str | None) -> list[str]:
    features, classes = data.schema.features, data.schema.classes
    described = []
    for feature, column in zip(features[:_MAX_DESCRIBED], data.x.T, strict=False):
        kind = format_count(len(feature.categories), "category", "categories")
        kind = kind if feature.categories else "numeric"
        if missing := int(np.isnan(column).sum()):
            kind = "empty" if missing == len(column) else f"{kind}, {missing:,} missing"
        described.append(f"{feature.name} ({kind})")
    counts = np.bincount(data.y, minlength=len(classes))
    sizes = [f"{name} ({n:,})" for name, n in zip(classes[:_MAX_DESCRIBED], counts, strict=False)]
    origin = f"column {label!r}" if label else "the files"
    lines = [
        f"{format_count(len(features), 'feature')}: {join_items(described, len(features))}.",
        f"{len(classes)} classes, from {origin}: {join_items(sizes, len(classes))}.",
    ]
    if data.task == "anomaly":
        return [lines[0], f"All rows are normal{f'; left out {label!r}' if label else ''}."]
    if data.targets is not None:
        lines[1] = f"Target: {origin}, from {data.targets.min():g} to {data.targets.max():g}."
    # A line that was truncated inside its class is well formed, so it is kept, but reported.
    if np.median(counts) > 5 and (rare := [classes[i] for i in np.flatnonzero(counts == 1)]):
        lines.append(f"Only one row has the class {format_list(rare)}. Check for a truncated line.")
    return lines
