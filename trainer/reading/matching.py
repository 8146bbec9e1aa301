"""Matching of a table's columns to the features of an existing model."""

import pandas as pd

from ..common.errors import require
from ..common.formatting import format_list
from ..data.cells import encode_categories, is_number, lookup_indices
from ..data.frames import has_default_feature_names, normalize_column_name
from ..model.kernels.anomaly import ANOMALY_CLASSES
from ..model.layout import ColumnLayout, TableLayout
from ..model.schema import Schema
from .anomaly_labels import LABEL_SPELLINGS, is_anomaly_label_name
from .columns import is_increasing_column
from .numbers import find_words
from .table import Table, parse_column_number

# Keys for the label and the group in a mapping. Feature names are stripped, so none equals them.
LABEL_KEY, GROUP_KEY = " label ", " group "
_ROLE_KEYS = {"label": LABEL_KEY, "group": GROUP_KEY}

# One hypothesis about a file without usable names: what each of its columns is.
type Arrangement = list[ColumnLayout]


def match_features(
    table: Table, schema: Schema, layout: TableLayout | None, label: str | None = None
) -> dict[str, str]:
    """Map each feature, and `LABEL_KEY` and `GROUP_KEY` if present, to a column of `table`.

    `label` is the value of --label. Raises rather than choosing between two plausible mappings.
    """
    features, names = [feature.name for feature in schema.features], list(table.cells.columns)
    label = table.find_columns([label])[0] if label else None
    by_key = {normalize_column_name(name): name for name in names}
    has_any_feature = any(normalize_column_name(name) in by_key for name in features)
    if not table.has_header or (has_default_feature_names(schema) and not has_any_feature):
        return _match_by_position(table, schema, layout, label)
    mapping = dict(zip(features, table.find_columns(features, by_number=False), strict=True))
    others = [name for name in names if name not in mapping.values()]
    require(not label or label in others, f"--label is {label!r}, which is a feature of the model.")
    groups = [column.name for column in layout.columns if column.role == "group"] if layout else []
    group = by_key.get(normalize_column_name(groups[0])) if groups else None
    label = label or by_key.get(normalize_column_name(schema.label))
    # The model's label may have had no name, or another one.
    others_with_classes = (n for n in others if _measure_overlap(table, n, schema.classes) >= 0.9)
    label = label or next((name for name in others_with_classes if name != group), None)
    if label not in others and _is_anomaly_schema(schema):
        label = _find_anomaly_label(others, layout)
    optional = {LABEL_KEY: label, GROUP_KEY: group}
    return mapping | {key: name for key, name in optional.items() if name in others}


def _is_anomaly_schema(schema: Schema) -> bool:
    return tuple(schema.classes) == ANOMALY_CLASSES


def _find_anomaly_label(names: list[str], layout: TableLayout | None) -> str | None:
    """Return the only one of `names` that is named like a label, or else that training lacked."""
    trained = {normalize_column_name(column.name) for column in layout.columns} if layout else ()
    candidates = list(filter(is_anomaly_label_name, names))
    candidates = candidates or [n for n in names if normalize_column_name(n) not in trained]
    return candidates[0] if len(candidates) == 1 else None


def _match_by_position(
    table: Table, schema: Schema, layout: TableLayout | None, label: str | None
) -> dict[str, str]:
    features, names = [feature.name for feature in schema.features], list(table.cells.columns)
    tiers = _list_arrangements(schema, layout, names.index(label) if label else None)
    tiers = [[columns for columns in tier if len(columns) == len(names)] for tier in tiers]
    # Features' types are compared only to choose. Otherwise, parsing names the faulty column.
    has_choice = len(names) > len(features) and sum(map(len, tiers)) > 1
    plausible: dict[tuple[str, ...], dict[str, str]] = {}
    for tier in tiers:
        for columns in () if plausible else tier:
            pairs = list(zip(columns, names, strict=True))
            mapping = {_ROLE_KEYS.get(c.role, c.name): n for c, n in pairs if c.role != "ignored"}
            if label:
                is_rejected = mapping.get(LABEL_KEY) != label
            else:
                is_rejected = _could_be_shifted(table, schema, layout, pairs) or any(
                    _has_other_type(table, schema, column, name)
                    for column, name in pairs
                    if has_choice or column.role == "ignored"
                )
            if not is_rejected:
                plausible.setdefault(tuple(mapping[name] for name in features), mapping)
    mappings = list(plausible.values())
    require(
        len(mappings) == 1,
        f"{table.path} has {len(names)} columns that cannot be matched by name, and their values "
        f"do not show which are the model's {len(features)} features: {format_list(features)}. "
        "Add a header line that names them.",
    )
    if len(names) > len(features):
        used = ", ".join(str(names.index(mappings[0][name]) + 1) for name in features[:20])
        table.notes.append(f"matched the features by position, to columns {used}")
    return mappings[0]


def _list_arrangements(
    schema: Schema, layout: TableLayout | None, label_index: int | None
) -> list[list[Arrangement]]:
    """Return the possible arrangements in tiers. A tier applies if none before it is plausible."""
    features = [ColumnLayout(feature.name) for feature in schema.features]
    label = ColumnLayout(schema.label, "label")
    columns = layout.columns if layout else []
    by_name = {column.name: column for column in columns if column.role == "feature"}
    if all(feature.name in by_name for feature in features):
        features = [by_name[feature.name] for feature in features]
    else:
        # Without a layout, generated names still give the positions in the training file.
        numbered = {parse_column_number(column.name): column for column in (label, *features)}
        has_positions = all(parse_column_number(feature.name) for feature in features)
        count = min(max(numbered), 100_000) if has_positions else 0
        columns = [numbered.get(n, ColumnLayout("", "ignored")) for n in range(1, count + 1)]
    indices = [len(features), 0] if label_index is None else [label_index]
    with_label = [[*features[:index], label, *features[index:]] for index in indices]
    if not columns:
        return [[features, *with_label]]
    subsets = [
        [column for column in columns if column.role not in omitted]
        for omitted in ((), ("label",), ("ignored", "group"))
    ]
    return [[features, *subsets], with_label]


def _could_be_shifted(
    table: Table, schema: Schema, layout: TableLayout | None, pairs: list[tuple[ColumnLayout, str]]
) -> bool:
    """Return whether the label's column has no classes, or a feature's column may be a clock."""
    label = next((name for column, name in pairs if column.role == "label"), None)
    if label is None:
        columns = layout.columns if layout else []
        if len(pairs) == 1 or not any(c.role == "ignored" and c.increasing for c in columns):
            return False
    else:
        cells = table.cells.loc[:, label].iloc[:1000]
        classes = LABEL_SPELLINGS if _is_anomaly_schema(schema) else schema.classes
        has_classes = _measure_overlap(table, label, classes) >= 0.5
        if not encode_categories(cells).names:
            return False  # Rows to predict often have `?` for their class.
        if not any(map(is_number, classes)):
            # Text cannot be a shifted number, even if it names classes that the model lacks.
            is_all_numeric = not any(feature.categories for feature in schema.features)
            return not (has_classes or (is_all_numeric and find_words(cells).mean() > 0.5))
        if not has_classes or (layout is None and len(cells) == 1):
            return True
    # Numeric classes look the same as a last feature, such as a button, after an extra clock.
    names = [name for column, name in pairs if column.role == "feature" and not column.increasing]
    return any(is_increasing_column(table.cells.loc[:, n], 4 if layout else 1) for n in names)


def _has_other_type(table: Table, schema: Schema, column: ColumnLayout, name: str) -> bool:
    """Return whether the table's column `name` contradicts what `column` held in training."""
    cells: pd.Series = table.cells.loc[:, name].iloc[:1000]
    if column.role != "feature":
        is_clock = column.role == "ignored" and column.increasing
        return is_clock and len(cells) > 1 and not is_increasing_column(cells)
    categories = next((f.categories for f in schema.features if f.name == column.name), [])
    if categories:
        has_values = bool(encode_categories(cells).names)
        return has_values and _measure_overlap(table, name, categories) == 0
    return bool(find_words(cells).mean() > 0.5)


def _measure_overlap(table: Table, name: str, known: list[str]) -> float:
    """Return the fraction of a column's non-empty cells that are in `known`."""
    cells = table.cells[name].dropna()
    cells = cells.iloc[:: len(cells) // 1000 + 1]
    return float((lookup_indices(cells, known) >= 0).mean()) if len(cells) else 0
