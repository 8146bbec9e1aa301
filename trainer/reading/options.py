"""The options that override what the reader detects."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """A column is given by its name, or by its number from 1. A field that is None is detected."""

    label: str | None = None
    label_from_name: bool = False
    ignore: Sequence[str] = ()
    # Columns to keep although they look like row ids or timestamps.
    keep: Sequence[str] = ()
    # Columns to read as categorical, whatever their values.
    text: Sequence[str] = ()
    # A character, "tab" or "space".
    separator: str | None = None
    # "point" or "comma".
    decimal: str | None = None
    header: bool | None = None
    sheet: str | None = None
    encoding: str | None = None
    # The part of a file's path that is its class: "prefix", "numbered", "filename" or "directory".
    label_from: str | None = None
    # Cell values that stand for a missing feature value, such as "-200".
    missing: Sequence[str] = ()
    # What validation holds out together: a column, "file", "directory" or "none".
    group: str | None = None
    # With "regression", the label column holds a numeric target. With "anomaly", it is unused.
    task: str = "classification"
    # For "anomaly": the labels that mean normal. By default, they are inferred from their spelling.
    normal: Sequence[str] = ()

    @property
    def labels_from_paths(self) -> bool:
        return self.label_from_name or bool(self.label_from)


DEFAULT_OPTIONS = ReadOptions()
