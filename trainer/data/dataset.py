"""Labelled rows, as learners take them."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..common.errors import require
from ..model.layout import TableLayout
from ..model.schema import Schema
from ..model.window import Window

# The optional arrays that have one entry per row.
_ROW_FIELDS = (
    "targets",
    "recording_ids",
    "window_starts",
    "file_ids",
    "directory_ids",
    "group_ids",
)


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    # float32, with shape (rows, features): categories as indices, and NaN for missing values.
    x: np.ndarray
    # Each row's index into schema.classes.
    y: np.ndarray
    # Each row's recording, from 0, if the rows come from recordings.
    recording_ids: np.ndarray | None = None
    # Whether the rows are a log in time order.
    time_ordered: bool = False
    # If the rows are windows: their definition, their samples, and each one's first sample.
    window: Window | None = None
    samples: Dataset | None = None
    window_starts: np.ndarray | None = None
    # If the rows were read from files: each row's file, and its directory above any that names a
    # class, both from 0.
    file_ids: np.ndarray | None = None
    directory_ids: np.ndarray | None = None
    # The user's --group: "file", "directory", "none", or a column, whose values are `group_ids`.
    group_by: str | None = None
    group_ids: np.ndarray | None = None
    # In Hz, if known.
    sample_rate: float | None = None
    layout: TableLayout | None = None
    # For regression: each row's float64 target. Then the schema has one class, and `y` is all 0.
    targets: np.ndarray | None = None
    # If the rows are windows: the feature families that selection may choose from.
    feature_families: tuple[str, ...] = ()

    @property
    def task(self) -> Literal["classification", "regression", "anomaly"]:
        """The task that it trains. For anomaly detection, the only class is "normal"."""
        if self.targets is not None:
            return "regression"
        return "classification" if len(self.schema.classes) > 1 else "anomaly"

    def select_rows(self, rows: np.ndarray) -> Dataset:
        arrays = {name: getattr(self, name) for name in ("x", "y", *_ROW_FIELDS)}
        return replace(self, **{k: array[rows] for k, array in arrays.items() if array is not None})

    def exclude_rows(self, rows: np.ndarray) -> Dataset:
        return self.select_rows(self.find_other_rows(rows))

    def find_other_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the other rows, without any window that shares a sample with one of `rows`."""
        kept = np.delete(np.arange(len(self.y)), rows)
        if self.window and not self.window.whole and self.window_starts is not None:
            excluded, starts = np.sort(self.window_starts[rows]), self.window_starts[kept]
            size = self.window.size
            kept = kept[
                excluded.searchsorted(starts - size + 1) == excluded.searchsorted(starts + size)
            ]
            require(len(kept), "Every window overlaps a held-out one. Make longer recordings.")
        return kept
