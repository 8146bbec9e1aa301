"""C4.5's error-based pruning, with an optional complexity penalty."""

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from .builder import build_levels
from .levels import TreeLevel, find_leaves, select_splits
from .parameters import TreeParameters
from .training_data import TrainingData

# C4.5's confidence factor: the probability that a leaf's true error rate exceeds the estimate.
_CONFIDENCE_FACTOR = 0.1
# A tree with more nodes than this, and fewer training rows per node, gets a complexity penalty.
_NODE_LIMIT, _MIN_ROWS_PER_NODE = 255, 200
_COMPLEXITY_PENALTIES = (0, 0.25, 0.5, 1, 2, 4, 8, 16, 32)
# The loss of held-out accuracy that is accepted in exchange for a smaller tree.
_ACCURACY_TOLERANCE = 0.001


def prune_levels(
    levels: list[TreeLevel],
    parameters: TreeParameters,
    complexity_penalty: float = 0,
    row_weight: float = 1,
) -> list[TreeLevel]:
    """Keep the splits that lower the pessimistic error count by more than `complexity_penalty`.

    Each row counts as `row_weight` observations in the estimate's confidence interval.
    """
    errors, is_kept = np.zeros(0), []
    for level in reversed(levels):
        leaf_errors = _estimate_leaf_errors(level, parameters.class_weights, row_weight)
        subtree_errors = np.bincount(level.parents, errors, len(leaf_errors)) + complexity_penalty
        is_kept.append((level.child_counts > 0) & (subtree_errors < leaf_errors))
        errors = np.where(is_kept[-1], subtree_errors, leaf_errors)
    return select_splits(levels, is_kept[::-1])


def _estimate_leaf_errors(
    level: TreeLevel, class_weights: np.ndarray | None, row_weight: float
) -> np.ndarray:
    row_counts = level.class_counts.sum(axis=1)
    node_weights = row_counts if class_weights is None else level.class_counts @ class_weights
    row_counts = row_counts.clip(min=1) * row_weight
    correct_counts = level.label_fractions * row_counts
    # The quantile is slow to compute, and most nodes share their counts with others.
    inverse, pairs = pd.factorize(row_counts - correct_counts + 1 + 1j * correct_counts)
    pairs = np.asarray(pairs)
    return node_weights * betaincinv(pairs.real, pairs.imag, 1 - _CONFIDENCE_FACTOR)[inverse]


def exceeds_node_limit(levels: list[TreeLevel]) -> bool:
    node_count, row_count = sum(len(level.labels) for level in levels), levels[0].class_counts.sum()
    return node_count > max(_NODE_LIMIT, row_count / _MIN_ROWS_PER_NODE)


def select_complexity_penalty(
    data: TrainingData, parameters: TreeParameters, rng: np.random.Generator
) -> float:
    """Return the largest penalty that keeps the accuracy on a held-out fifth of the rows.

    On a large noisy dataset, error-based pruning alone keeps thousands of splits that fit noise.
    """
    held_out, training = np.split(rng.permutation(len(data.y)), [len(data.y) // 5])
    levels, y = build_levels(data, [training], parameters, rng), data.y[held_out]
    weights = None if parameters.class_weights is None else parameters.class_weights[y]
    accuracies = []
    for complexity_penalty in _COMPLEXITY_PENALTIES:
        # The penalties ascend, and a larger one keeps a subtree of what a smaller one keeps.
        levels = prune_levels(levels, parameters, complexity_penalty)
        labels = np.concatenate([level.labels for level in levels])
        accuracies.append(np.average(labels[find_leaves(levels, data, held_out)] == y, 0, weights))
    return _COMPLEXITY_PENALTIES[
        np.flatnonzero(np.array(accuracies) >= max(accuracies) - _ACCURACY_TOLERANCE)[-1]
    ]
