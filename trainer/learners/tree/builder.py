"""Breadth-first tree construction."""

import numpy as np

from ...model.thresholds import INFINITY_KEY, find_thresholds_between, from_sort_keys
from .levels import TreeLevel
from .parameters import TreeParameters
from .split_selection import BestSplits
from .training_data import MISSING_KEY, Partition, TrainingData


def build_levels(
    data: TrainingData,
    samples: list[np.ndarray],
    parameters: TreeParameters,
    rng: np.random.Generator,
) -> list[TreeLevel]:
    """Build one tree per array of row indices in `samples`, and return their shared levels.

    The trees are built together to amortize the per-level overhead.
    """
    tree_indices = np.arange(len(samples))
    roots = np.repeat(tree_indices, [len(rows) for rows in samples])
    partition = data.partition_rows(np.concatenate(samples), roots, len(samples))
    parent_weights, parents = np.zeros_like(partition.class_counts), tree_indices
    feature_count = len(data.category_counts)
    gain_count = feature_count if parameters.max_features == feature_count else 0
    levels: list[TreeLevel] = []
    while len(tree_indices):
        weighted = partition.class_counts
        if parameters.class_weights is not None:
            weighted = weighted * parameters.class_weights
        labels, label_fractions = _choose_labels(weighted, parent_weights, parents)
        level = TreeLevel(
            tree_indices,
            partition.class_counts,
            labels,
            label_fractions,
            *np.zeros((4, len(tree_indices)), np.int64),
            category_to_child=np.full(
                (len(tree_indices), data.category_counts.max() + 1), -1, np.int16
            ),
            gains=np.zeros((len(tree_indices), gain_count), np.float32),
        )
        levels.append(level)
        if len(levels) > parameters.max_depth:
            break
        partition = _apply_splits(level, BestSplits(data, partition, level, parameters, rng))
        parent_weights, parents = weighted, level.parents
        tree_indices = tree_indices[parents]
    return levels


def _choose_labels(
    weighted: np.ndarray, parent_weights: np.ndarray, parents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's majority class and its fraction of the class weights `weighted`.

    The class weights of a node's parent break ties, and determine the label of an empty node.
    """
    nodes, labels = np.arange(len(weighted)), weighted.argmax(axis=1)
    largest, totals = weighted[nodes, labels], weighted.sum(axis=1)
    undecided = np.flatnonzero(2 * largest <= totals * (1 + 1e-9))
    inherited = parent_weights[parents[undecided]]
    own = np.where(totals[undecided, None] > 0, weighted[undecided], inherited)
    largest[undecided], totals[undecided] = own.max(axis=1), own.sum(axis=1)
    is_tied = own >= largest[undecided, None] * (1 - 1e-12)
    labels[undecided] = np.where(is_tied, inherited, -1).argmax(axis=1)
    return labels, largest / totals


def _apply_splits(level: TreeLevel, best_splits: BestSplits) -> Partition:
    """Store `best_splits` in `level`, and return the partition of the rows among its children."""
    data = best_splits.data
    partition = best_splits.partition
    splits = best_splits.splits
    category_to_child = level.category_to_child
    nodes = np.flatnonzero(best_splits.features >= 0)
    level.features = best_splits.features
    category_counts = data.category_counts[level.features] * (level.features >= 0)
    level.child_counts[nodes] = splits["child_count"][nodes]
    unseen = (category_to_child < 0) & (
        np.arange(category_to_child.shape[1]) < category_counts[:, None]
    )
    if best_splits.parameters.multiway_splits:
        # Categories that do not occur at this node share one empty child.
        np.copyto(category_to_child, level.child_counts[:, None], where=unseen, casting="unsafe")
        level.child_counts += unseen.any(axis=1)
    numeric_nodes = nodes[category_counts[nodes] == 0]
    low, high = splits["left_key"][numeric_nodes], splits["right_key"][numeric_nodes]
    thresholds = find_thresholds_between(
        from_sort_keys(low), from_sort_keys(high.clip(max=INFINITY_KEY))
    )
    level.thresholds[numeric_nodes] = np.where(high == MISSING_KEY, INFINITY_KEY, thresholds)
    level.default_children = np.where(
        category_counts > 0, category_to_child[:, -1], splits["default_child"]
    )

    rows, row_nodes = partition.get_rows(nodes), np.repeat(nodes, partition.sizes[nodes])
    children = level.route_rows(data, rows, row_nodes)
    child_partition = data.partition_rows(rows, children, level.child_counts.sum())

    # Categories and missing values that do not occur at a node go to its largest child.
    largest_child = np.zeros(len(level.child_counts), np.int64)
    first_children = level.first_children[nodes]
    largest_child[nodes] = (
        np.lexsort((-child_partition.sizes, level.parents))[first_children] - first_children
    )
    level.default_children = np.where(
        level.default_children < 0, largest_child, level.default_children
    )
    np.copyto(
        category_to_child, largest_child[:, None], where=category_to_child < 0, casting="unsafe"
    )
    return child_partition
