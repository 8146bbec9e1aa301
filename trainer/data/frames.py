"""Conversion of arrays, lists and DataFrames to input vectors and datasets."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype

from ..common.errors import KilofitError, require
from ..common.formatting import format_list
from ..common.limits import MAX_CATEGORIES, MAX_CELLS, MAX_CLASSES, MAX_FEATURES, MAX_ROWS
from ..common.names import normalize_name
from ..model.schema import Feature, Schema
from .cells import (
    CategoricalColumn,
    encode_categories,
    is_number,
    is_numeric_column,
    lookup_indices,
    parse_numbers,
)
from .dataset import Dataset


def to_dataset(x: Any, y: Any, exact: Collection[str] = (), exact_labels: bool = True) -> Dataset:
    """Return the dataset for an array, a list of rows or a DataFrame `x`, and the labels `y`.

    In the columns named by `exact`, spellings that differ only in case are distinct categories.
    """
    features, inputs = _infer_features(x, exact)
    labels = encode_labels(y, exact_labels)
    return _build_dataset(
        Schema(features, labels.names, _get_name(y, "label")), inputs, labels.codes
    )


def to_regression_dataset(x: Any, y: Any, exact: Collection[str] = ()) -> Dataset:
    """Return the dataset for the numeric targets `y`. `x` and `exact` are as in `to_dataset`."""
    features, inputs = _infer_features(x, exact)
    try:
        targets = np.asarray(y, np.float64)
    except (ValueError, TypeError) as error:
        raise KilofitError(f"A regression target must be numeric: {error}.") from error
    require(targets.ndim == 1, f"y has shape {targets.shape}; expected one column of targets.")
    for row in np.flatnonzero(~(np.abs(targets) <= np.finfo(np.float32).max))[:1]:
        raise KilofitError(
            f"The target of row {row} is {targets[row]}; expected a finite float32, not NaN or inf."
        )
    name = _get_name(y, "value")
    data = _build_dataset(Schema(features, [name], name), inputs, np.zeros(len(targets), np.intp))
    return replace(data, targets=targets)


def to_normal_dataset(x: Any, exact: Collection[str] = (), label: str = "label") -> Dataset:
    """Return the dataset for anomaly detection, whose rows are all of the class "normal"."""
    features, inputs = _infer_features(x, exact)
    schema = Schema(features, ["normal"], label)
    return _build_dataset(schema, inputs, np.zeros(len(inputs), np.intp))


def _get_name(column: Any, default: str) -> str:
    name = getattr(column, "name", None)
    return name if isinstance(name, str) else default


def _build_dataset(schema: Schema, inputs: np.ndarray, y: np.ndarray) -> Dataset:
    require(len(y) == len(inputs), f"There are {len(inputs)} rows but {len(y)} labels.")
    schema.validate()
    return Dataset(schema, inputs, y)


def _infer_features(x: Any, exact: Collection[str]) -> tuple[list[Feature], np.ndarray]:
    """Return the features of the training table `x`, and its rows as input vectors."""
    table = _to_table(x)
    row_count, column_count = table.shape
    check_table_size(row_count, column_count)
    require(
        row_count and column_count,
        f"The data has {row_count} rows of {column_count} features; expected at least one of each.",
    )
    if isinstance(table, pd.DataFrame):
        inputs = np.empty((row_count, column_count), np.float32, "F")
        categories = []
        for index, (name, column) in enumerate(table.items()):
            inputs[:, index], column_categories = _infer_column(str(name), column, name in exact)
            categories.append(column_categories)
    else:
        inputs, categories = _to_float32(table), [[] for _ in range(column_count)]
    names = _get_column_names(table) or [f"x{index}" for index in range(column_count)]
    features = list(map(Feature, names, categories, find_int16_columns(inputs), strict=True))
    return features, np.ascontiguousarray(inputs)


def encode_labels(y: Any, exact: bool = True) -> CategoricalColumn:
    """Return the labels in the model's class order. `.values[i]` is the caller's class i."""
    column = y if isinstance(y, pd.Series) else _to_array(y)
    require(column.ndim == 1, f"y has shape {column.shape}; expected one column of labels.")
    labels = encode_categories(column, frozenset({""}), exact)
    if (labels.codes < 0).any():
        raise KilofitError(f"Row {labels.codes.argmin()} has no label. Drop such rows.")
    class_count = len(labels.names)
    require(
        class_count >= 2,
        f"There is only one class, {''.join(labels.names)!r}. Add rows of another class, "
        "or choose another label.",
    )
    require(
        class_count <= MAX_CLASSES,
        f"There are {class_count:,} classes, and the limit is {MAX_CLASSES:,}. Check the label.",
    )
    return labels


def encode_inputs(schema: Schema, table: Any) -> np.ndarray:
    """Return float32 input vectors. Named columns are matched by name, and others by position."""
    table = _to_table(table)
    names, feature_count = _get_column_names(table), len(schema.features)
    expected = [feature.name for feature in schema.features]
    by_position = has_default_feature_names(schema) and set(map(normalize_name, names)).isdisjoint(
        expected
    )
    if names and not by_position:
        column_indices = match_columns(expected, names)
    else:
        require(
            table.shape[1] == feature_count,
            f"The model takes rows of {feature_count} values, not {table.shape[1]}.",
        )
        column_indices = range(feature_count)
    if not isinstance(table, pd.DataFrame):
        return _to_float32(table)
    inputs = np.empty((len(table), feature_count), np.float32)
    for index, (feature, column) in enumerate(zip(schema.features, column_indices, strict=True)):
        inputs[:, index] = _encode_column(feature, table.iloc[:, column])
    return inputs


def has_default_feature_names(schema: Schema) -> bool:
    """Return whether the model was trained on columns that had no names."""
    names = [feature.name for feature in schema.features]
    is_numbered = all(re.fullmatch(r"column_\d+", name) for name in names)
    return is_numbered or names == [f"x{index}" for index in range(len(names))]


def normalize_column_name(name: str) -> str:
    """Return a key that is equal for `Body mass` and `body_mass`."""
    return normalize_name(name.replace("_", " "))


def match_columns(expected: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the index in `names` of each expected column. An exact match has priority."""
    exact: dict[str, list[int]] = {}
    normalized: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        exact.setdefault(name, []).append(index)
        normalized.setdefault(normalize_column_name(name), []).append(index)
    reserved = set(expected)
    matches = {
        name: exact.get(name)
        or [i for i in normalized.get(normalize_column_name(name), []) if names[i] not in reserved]
        for name in expected
    }
    if absent := [name for name in expected if not matches[name]]:
        raise KilofitError(
            f"There is no column {format_list(absent)}. The columns: {format_list(names)}."
        )
    if repeated := [name for name in expected if len(matches[name]) > 1]:
        raise KilofitError(
            f"More than one column is called {format_list(repeated)}. Rename the others."
        )
    return [matches[name][0] for name in expected]


def check_table_size(row_count: int, feature_count: int) -> None:
    for count, limit, unit in (
        (feature_count, MAX_FEATURES, "features"),
        (row_count, MAX_ROWS, "rows"),
        (row_count * feature_count, MAX_CELLS, "cells"),
    ):
        require(count <= limit, f"The data has over {limit:,} {unit}, the limit. Use fewer.")


def find_int16_columns(x: np.ndarray) -> list[bool]:
    """Return, for each column, whether all of its values are int16 or missing."""
    is_int16 = np.ones(x.shape[1], bool)
    with np.errstate(invalid="ignore"):
        for start in range(0, len(x), 4096):
            block = x[start : start + 4096]
            is_int16 &= ((block.astype(np.int16) == block) | np.isnan(block)).all(axis=0)
            if not is_int16.any():
                break
    return is_int16.tolist()


def _to_array(values: Any) -> np.ndarray:
    """Return an array, of objects if numpy would turn the numbers among strings into strings."""
    array = np.asarray(values)
    is_coerced = not isinstance(values, np.ndarray) and array.dtype.kind in "US"
    return np.asarray(values, object) if is_coerced else array


def _to_table(x: Any) -> Any:
    """Return a DataFrame, or an array if `x` is an array-like of numbers."""
    if isinstance(x, pd.DataFrame):
        return x
    if isinstance(x, dict) or (isinstance(x, list) and x and isinstance(x[0], dict)):
        return pd.DataFrame(x)
    try:
        array = _to_array(x)
    except ValueError as error:
        raise KilofitError("The rows must all have the same number of values.") from error
    require(
        array.ndim == 2,
        f"The data has shape {array.shape}; expected a row for each sample: [[1, 2], ...].",
    )
    return array if array.dtype.kind in "biuf" else pd.DataFrame(array)


def _get_column_names(table: Any) -> list[str]:
    columns = list(getattr(table, "columns", []))
    return [] if columns == list(range(len(columns))) else [str(name) for name in columns]


def _to_float32(values: Any) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values, np.float32)


def _infer_column(name: str, column: pd.Series, exact: bool) -> tuple[np.ndarray, list[str]]:
    """Return a training column's input values, and its categories if it is categorical."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        if is_bool_dtype(column.dtype):
            return _encode_numbers(name, column), ["False", "True"]
        if column.dtype.kind != "O" or is_numeric_column(*parse_numbers(column)):
            return _encode_numbers(name, column), []
    names, codes, _ = encode_categories(column, exact=exact)
    require(
        len(names) <= MAX_CATEGORIES,
        f"Column {name!r} has {len(names):,} categories, and the limit is {MAX_CATEGORIES}. "
        "Leave it out (--ignore).",
    )
    return np.where(codes < 0, np.nan, codes), names


def _encode_column(feature: Feature, column: pd.Series) -> np.ndarray:
    # Numbers in a column whose categories are not numbers can only be category indices.
    holds_indices = column.dtype.kind in "iuf" and not any(map(is_number, feature.categories))
    if not feature.categories or holds_indices:
        return _encode_numbers(feature.name, column)
    codes = lookup_indices(column, feature.categories)
    return np.where(codes < 0, np.nan, codes)


def _encode_numbers(name: str, column: pd.Series) -> np.ndarray:
    kind = column.dtype.kind
    require(kind in "biufO", f"Column {name!r} holds {column.dtype}. Convert it or leave it out.")
    if kind != "O":
        is_numpy = isinstance(column.dtype, np.dtype)
        return _to_float32(
            column.to_numpy() if is_numpy else column.to_numpy(float, na_value=np.nan)
        )
    numbers, is_invalid = parse_numbers(column)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise KilofitError(
            f"Column {name!r} holds numbers, but row {row} has {column.iloc[row]!r}. "
            "Correct the cell, or make it NaN."
        )
    return _to_float32(numbers)
