"""Trees as arrays, one set per depth, so that every step of training is vectorized."""

from dataclasses import dataclass, fields
from itertools import zip_longest

import numpy as np

from ...model.kernels.tree_ensemble import Node
from .training_data import MISSING_KEY, TrainingData


@dataclass
class TreeLevel:
    """The nodes at one depth, as parallel arrays. Their children, in order, are the next level."""

    tree_indices: np.ndarray
    class_counts: np.ndarray
    labels: np.ndarray
    # The label's fraction of the node's total weight.
    label_fractions: np.ndarray
    # 0 for a leaf, for which the following fields are undefined.
    child_counts: np.ndarray
    features: np.ndarray
    thresholds: np.ndarray
    default_children: np.ndarray
    category_to_child: np.ndarray
    gains: np.ndarray

    @property
    def first_children(self) -> np.ndarray:
        return np.cumsum(self.child_counts) - self.child_counts

    @property
    def parents(self) -> np.ndarray:
        """The parent's index for each node of the next level."""
        return np.repeat(np.arange(len(self.child_counts)), self.child_counts)

    def get_columns(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in fields(self)]

    def route_rows(self, data: TrainingData, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return the node in the next level for each of `rows`, which are at the split `nodes`."""
        features = self.features.take(nodes)
        values = data.keys.take(rows * data.keys.shape[1] + features)
        branches = values >= self.thresholds.take(nodes)
        if not data.is_complete_and_numeric:
            categories = values.clip(0, self.category_to_child.shape[1] - 1)
            is_categorical = data.category_counts.take(features) > 0
            branches = np.where(is_categorical, self.category_to_child[nodes, categories], branches)
            default_children = self.default_children.take(nodes).clip(min=0)
            branches = np.where(values == MISSING_KEY, default_children, branches)
        return self.first_children.take(nodes) + branches

    def set_labels(
        self, nodes: np.ndarray, labels: np.ndarray, class_weights: np.ndarray | None
    ) -> None:
        weighted = self.class_counts[nodes] * (1 if class_weights is None else class_weights)
        self.labels[nodes] = labels
        self.label_fractions[nodes] = weighted[np.arange(len(nodes)), labels] / weighted.sum(axis=1)


def concatenate_levels(levels: list[TreeLevel]) -> TreeLevel:
    columns = zip(*(level.get_columns() for level in levels), strict=True)
    return TreeLevel(*map(np.concatenate, columns))


def merge_forests(forests: list[list[TreeLevel]]) -> list[TreeLevel]:
    """Return the levels of one forest with the trees of all `forests`. Modifies `forests`."""
    tree_count = 0
    for levels in forests:
        for level in levels:
            level.tree_indices = level.tree_indices + tree_count
        tree_count += len(levels[0].labels)
    return [concatenate_levels(list(filter(None, depth))) for depth in zip_longest(*forests)]


def select_splits(levels: list[TreeLevel], is_kept: list[np.ndarray]) -> list[TreeLevel]:
    """Return a copy of `levels` in which a node that is not `is_kept` is a leaf."""
    selected, is_reachable = [], np.ones(len(levels[0].labels), bool)
    for level, is_split in zip(levels, is_kept, strict=True):
        if not is_reachable.any():
            break
        selected.append(TreeLevel(*(column[is_reachable] for column in level.get_columns())))
        selected[-1].child_counts *= is_split[is_reachable]
        is_reachable = np.repeat(is_reachable & is_split, level.child_counts)
    return selected


def find_leaves(
    levels: list[TreeLevel], data: TrainingData, rows: np.ndarray, tree_index: int = 0
) -> np.ndarray:
    """Return the leaf that each of `rows` reaches, as an index into the concatenated levels."""
    leaves, offset = np.empty(len(rows), np.int32), 0
    active, nodes = np.arange(len(rows)), np.full(len(rows), tree_index)
    for level in levels:
        leaves[active] = nodes + offset
        offset += len(level.labels)
        if not (is_split := level.child_counts.take(nodes) > 0).all():
            active, rows, nodes = active[is_split], rows[is_split], nodes[is_split]
        if not len(active):
            break
        nodes = level.route_rows(data, rows, nodes)
    return leaves


def convert_to_nodes(
    levels: list[TreeLevel], category_counts: np.ndarray, record_gains: bool
) -> list[list[Node]]:
    """Return each tree's nodes in breadth-first order."""
    forest, trees = concatenate_levels(levels), []
    order = np.argsort(forest.tree_indices, kind="stable")
    for indices in np.split(order, np.cumsum(np.bincount(forest.tree_indices))[:-1]):
        tree = TreeLevel(*(column[indices] for column in forest.get_columns()))
        is_split, first_children = tree.child_counts > 0, tree.first_children + 1
        ends = first_children + tree.child_counts
        nodes = list(
            map(
                Node,
                tree.labels.tolist(),
                (tree.label_fractions * 255 + (0.5 + 1e-9)).astype(np.int64).tolist(),
                tree.class_counts.tolist(),
                map(list, map(range, first_children.tolist(), ends.tolist(), strict=True)),
                (tree.features * is_split).tolist(),
                (tree.thresholds * is_split).tolist(),
                strict=True,
            )
        )
        for index in np.flatnonzero(is_split & (tree.default_children > 0)).tolist():
            nodes[index].default_child = tree.default_children.item(index)
        sizes = category_counts[tree.features] * is_split
        for index in np.flatnonzero(sizes).tolist():
            nodes[index].category_to_child = tree.category_to_child[index, : sizes[index]].tolist()
        if record_gains:
            gains = tree.gains[is_split].astype(np.float64).round(6).tolist()
            for index, node_gains in zip(np.flatnonzero(is_split).tolist(), gains, strict=True):
                nodes[index].gains = node_gains
        trees.append(nodes)
    return trees
