"""Class histograms of the candidate features at each node.

A histogram covers one feature at one node. Its bins are the occupied values, in ascending order.
Classes are renumbered within each node, because a deep node contains few of them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .training_data import MISSING_KEY, Partition, TrainingData

# Elements per working array: enough to amortize interpreter overhead, and still fit the CPU cache.
_BATCH_SIZE = 1 << 17
_CLASS_BITS = 10
_NODE_SHIFT = 32 + _CLASS_BITS


class Histograms(NamedTuple):
    """A batch of histograms, with their bins concatenated."""

    # Per histogram: its node, its index among the node's candidate features, and its first bin.
    nodes: np.ndarray
    candidates: np.ndarray
    starts: np.ndarray
    # Per bin: its sort key, and its row counts, shape (classes of the node, bins).
    values: np.ndarray
    counts: np.ndarray


def build_exact_histograms(
    data: TrainingData,
    partition: Partition,
    nodes: np.ndarray,
    features: np.ndarray,
    key_ranges: np.ndarray | None = None,
) -> Iterator[Histograms]:
    """Yield the histograms of `nodes`, with one bin per distinct value, by sorting.

    `features` has shape (all nodes, candidates). `key_ranges` has shape (all nodes, 2); keys
    outside a node's range are clipped to it.
    """
    candidate_count = features.shape[1]
    class_counts = np.count_nonzero(partition.class_counts[nodes], axis=1)
    costs = partition.sizes[nodes] * np.maximum(class_counts // 2, 1) * candidate_count
    for batch, rows, row_nodes, labels, class_count in _split_batches(partition, nodes, costs):
        sizes = partition.sizes[batch]
        tags = labels + (row_nodes << _NODE_SHIFT) + (1 << _NODE_SHIFT - 1)
        feature_step = max(4 * _BATCH_SIZE // (len(rows) * class_count), 1)
        for first in range(0, candidate_count, feature_step):
            candidates = np.arange(first, min(first + feature_step, candidate_count))
            indices = np.repeat(features[batch, first : first + feature_step].T, sizes, axis=1)
            indices += rows * data.keys.shape[1]
            values = data.keys.take(indices)
            if key_ranges is not None:
                low, high = np.repeat(key_ranges[batch].T, sizes, axis=1)
                values = np.where(values == MISSING_KEY, values, np.clip(values, low, high))
            entries = values.astype(np.int64)
            entries <<= _CLASS_BITS
            entries += tags
            entries.sort(axis=1)
            yield Histograms(
                np.tile(batch, len(candidates)),
                np.repeat(candidates, len(batch)),
                *_count_entries(entries, sizes, class_count),
            )


def _count_entries(
    entries: np.ndarray, sizes: np.ndarray, class_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `starts`, `values` and `counts` of the histograms. Overwrites `entries`.

    `entries` has one sorted row of packed (node, key, class) integers per candidate feature.
    """
    segment_starts = np.arange(0, entries.size, entries.shape[1])[:, None] + (
        np.cumsum(sizes) - sizes
    )
    entries, segment_starts = entries.ravel(), segment_starts.ravel()
    values = entries >> _CLASS_BITS
    is_new_bin = np.empty(len(entries), bool)
    np.not_equal(values[1:], values[:-1], out=is_new_bin[1:])
    is_new_bin[segment_starts] = True
    bin_starts = np.flatnonzero(is_new_bin)
    bin_numbers = np.cumsum(is_new_bin, dtype=np.int32)
    entries &= (1 << _CLASS_BITS) - 1
    entries *= len(bin_starts)
    entries += bin_numbers
    counts = np.bincount(entries, minlength=class_count * len(bin_starts) + 1)[1:].reshape(
        class_count, -1
    )
    return bin_numbers[segment_starts] - 1, (values.take(bin_starts) & 0xFFFFFFFF) - 2**31, counts


def build_binned_histograms(
    data: TrainingData, partition: Partition, nodes: np.ndarray, features: np.ndarray
) -> Iterator[Histograms]:
    """Yield the histograms of large `nodes` over the precomputed bins, which needs no sorting."""
    bin_indices, lower_edges = data.bins.indices, data.bins.lower_edges
    bin_count, candidate_count = lower_edges.shape[1], features.shape[1]
    class_counts = np.count_nonzero(partition.class_counts[nodes], axis=1)
    costs = np.maximum(class_counts * bin_count, partition.sizes[nodes] // 4) * candidate_count
    for batch, rows, row_nodes, labels, class_count in _split_batches(partition, nodes, costs):
        feature_step = max(_BATCH_SIZE // (class_count * bin_count * len(batch)), 1)
        for first in range(0, candidate_count, feature_step):
            columns = features[batch, first : first + feature_step].T
            size = columns.size * bin_count
            counts = np.zeros(class_count * size, np.int64)
            chunk_size = max(_BATCH_SIZE // 2, len(counts)) // len(columns)
            for start in range(0, len(rows), chunk_size):
                chunk = slice(start, start + chunk_size)
                cells = columns if len(batch) == 1 else columns.take(row_nodes[chunk], axis=1)
                offsets = labels[chunk] * size + row_nodes[chunk] * bin_count
                indices = bin_indices.take(cells + rows[chunk] * bin_indices.shape[1]) + offsets
                indices += np.arange(0, size, len(batch) * bin_count)[:, None]
                counts += np.bincount(indices.ravel(), minlength=len(counts))
            counts = counts.reshape(class_count, size)
            occupied = np.flatnonzero(counts.any(axis=0))
            yield Histograms(
                np.tile(batch, len(columns)),
                np.repeat(np.arange(first, first + len(columns)), len(batch)),
                np.searchsorted(occupied, np.arange(0, size, bin_count)),
                lower_edges[columns].take(occupied).astype(np.int64),
                counts.take(occupied, axis=1),
            )


def _split_batches(
    partition: Partition, nodes: np.ndarray, costs: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]]:
    """Yield batches of `nodes` with similar class counts, whose `costs` add up to _BATCH_SIZE.

    Each comes with its rows, each row's node index in the batch and class index in that node, and
    the largest class count.
    """
    class_counts = np.count_nonzero(partition.class_counts[nodes], axis=1)
    order = np.argsort(class_counts, kind="stable")
    batch_ids = np.cumsum(costs[order]) // _BATCH_SIZE
    for indices in np.split(order, np.flatnonzero(np.diff(batch_ids)) + 1) if len(nodes) else []:
        batch = nodes[indices]
        rows = partition.get_rows(batch)
        row_nodes = np.repeat(np.arange(len(batch)), partition.sizes[batch])
        counts = partition.class_counts[batch]
        labels = np.repeat(np.cumsum(counts > 0, axis=1) - 1, counts.ravel())
        yield batch, rows, row_nodes, labels, class_counts[indices[-1]]
