"""The training rows as integer sort keys, and their partition among the nodes at one depth."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...data.dataset import Dataset
from ...model.thresholds import (
    INFINITY_KEY,
    from_sort_keys,
    is_missing,
    to_category_indices,
    to_sort_keys,
)

# Sorts after the key of every value.
MISSING_KEY = 2**31 - 1
MIN_KEY = ~INFINITY_KEY
MAX_BINS = 255


@dataclass(frozen=True)
class Partition:
    """The rows of each node at one depth."""

    # Row indices into the training data, grouped by node and then by class.
    rows: np.ndarray
    # Shape (nodes, classes).
    class_counts: np.ndarray

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.class_counts.sum(axis=1)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    def get_rows(self, nodes: np.ndarray) -> np.ndarray:
        """Return the concatenated row indices of `nodes`."""
        if len(nodes) == 1:
            start = self.starts[nodes[0]]
            return self.rows[start : start + self.sizes[nodes[0]]]
        return self.rows.take(expand_ranges(self.starts[nodes], self.sizes[nodes]))


def expand_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of range(start, start + length) for each pair."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Bins:
    # The bin index of each value, shape (rows, features).
    indices: np.ndarray
    # The smallest key of each bin, shape (features, bins). The last bin holds the missing values.
    lower_edges: np.ndarray
    # Whether every distinct value of a feature has its own bin, shape (features,).
    is_exact: np.ndarray


class TrainingData:
    """A dataset as integers: `keys` has a numeric value's sort key, or a category's index."""

    def __init__(self, data: Dataset) -> None:
        self.y = data.y.astype(np.intp)
        self.class_count = len(data.schema.classes)
        # 0 for a numeric feature.
        self.category_counts = np.array([len(f.categories) for f in data.schema.features])
        x = np.ascontiguousarray(data.x, np.float32)
        self.keys = to_sort_keys(x)
        self.keys[self.keys == -1] = 0  # -0.0 equals +0.0.
        np.clip(self.keys, MIN_KEY, INFINITY_KEY, out=self.keys)
        self.keys[is_missing(x)] = MISSING_KEY
        for feature in np.flatnonzero(self.category_counts):
            category_count = self.category_counts[feature]
            indices = to_category_indices(x[:, feature], category_count)
            self.keys[:, feature] = np.where(indices < category_count, indices, MISSING_KEY)
        has_missing = (self.keys == MISSING_KEY).any()
        self.is_complete_and_numeric = not has_missing and not self.category_counts.any()

    def partition_rows(self, rows: np.ndarray, nodes: np.ndarray, node_count: int) -> Partition:
        """Return the partition in which each of `rows` is at the same element of `nodes`."""
        groups = nodes * self.class_count + self.y.take(rows)
        counts = np.zeros(node_count * self.class_count, np.int32)
        np.add.at(counts, groups, np.int32(1))
        row_bits = len(self.y).bit_length()
        sorted_rows = np.sort(groups << row_bits | rows) & (1 << row_bits) - 1
        return Partition(sorted_rows, counts.reshape(-1, self.class_count))

    @cached_property
    def mean_deviations(self) -> np.ndarray:
        """Each feature's mean absolute deviation over at most 4,096 rows, to normalize margins."""
        values = from_sort_keys(self.keys[:: len(self.keys) // 4096 + 1]).astype(np.float64)
        finite = np.isfinite(values)
        finite_counts = np.maximum(finite.sum(axis=0), 1)
        deviations = np.abs(values - values.sum(axis=0, where=finite) / finite_counts)
        return np.maximum(deviations.sum(axis=0, where=finite) / finite_counts, 1e-45)

    @cached_property
    def estimated_bin_count(self) -> int:
        """The largest number of bins of a feature, estimated from at most 1,024 rows."""
        sample = np.sort(self.keys[:: len(self.keys) // 1024 + 1], axis=0)
        return int((1 + (sample[1:] != sample[:-1]).sum(axis=0)).clip(max=MAX_BINS).max())

    @cached_property
    def bins(self) -> Bins:
        binnings = [_compute_bin_edges(column) for column in self.keys.T]
        bin_count = max(len(edges) for edges, _ in binnings) + 1
        lower_edges = np.full((len(binnings), bin_count), MISSING_KEY, np.int32)
        indices = np.empty(self.keys.shape, np.uint8)
        for feature, (edges, _) in enumerate(binnings):
            lower_edges[feature, : len(edges)] = edges
            column = np.ascontiguousarray(self.keys[:, feature])
            indices[:, feature] = np.searchsorted(lower_edges[feature], column, side="right") - 1
        return Bins(indices, lower_edges, np.array([is_exact for _, is_exact in binnings]))


def _compute_bin_edges(column: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the lower bin edges of a column of keys, and whether each value has its own bin."""
    values = np.sort(column)
    values = values[: np.searchsorted(values, np.int32(MISSING_KEY))]
    distinct = np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])
    if len(distinct) <= MAX_BINS:
        return distinct, True
    # Half of the edges are quantiles of the distinct values, so that a sparse column keeps its
    # resolution.
    ranks = np.arange(MAX_BINS)
    row_quantiles = values[ranks[::2] * len(values) // MAX_BINS]
    return np.union1d(row_quantiles, distinct[ranks[1::2] * len(distinct) // MAX_BINS]), False
