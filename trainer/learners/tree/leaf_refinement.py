"""Post-processing of the leaves of fitted trees.

A forest's leaf casts one hard vote, but a shallow leaf contains several classes. If every leaf
votes for its majority class, a minority class is never predicted. `refine_leaf_labels` therefore
gives each impure leaf the class that most increases the forest's likelihood, given the other
trees' votes. This recovers the accuracy of soft voting at no cost on the device.
"""

from itertools import pairwise

import numpy as np

from ...model.kernels.tree_ensemble import Node
from .levels import TreeLevel, concatenate_levels, find_leaves, select_splits
from .split_finder import find_first_maxima
from .training_data import TrainingData, expand_ranges

_PASS_COUNT = 2
# The logit of a class that receives every vote.
_UNANIMOUS_LOGIT = 8.0
# The log-likelihood gain required to label a leaf with other than its majority class.
_MIN_LOG_LIKELIHOOD_GAIN = 2.0
_MAX_VOTE_MATRIX_SIZE = 1 << 20


def refine_leaf_labels(
    levels: list[TreeLevel],
    data: TrainingData,
    class_weights: np.ndarray | None,
    rng: np.random.Generator,
) -> None:
    """Relabel leaves in place, by coordinate ascent on the likelihood of the training labels."""
    forest, tree_count = concatenate_levels(levels), len(levels[0].labels)
    labels, class_count = forest.labels.copy(), data.class_count
    is_impure = (forest.child_counts == 0) & (forest.label_fractions < 1 - 1e-12)
    sample = np.sort(rng.permutation(len(data.y))[: _MAX_VOTE_MATRIX_SIZE // class_count])
    y = data.y[sample]
    weights = np.ones(len(y)) if class_weights is None else class_weights[y]
    votes = np.zeros((len(y), class_count), np.int16)
    # For each tree: the sample's rows that reach an impure leaf, and those leaves.
    visits = []
    for tree_index in range(tree_count):
        leaves = find_leaves(levels, data, sample, tree_index)
        votes[np.arange(len(y)), labels[leaves]] += 1
        rows = np.flatnonzero(is_impure[leaves])
        visits.append((rows, *np.unique(leaves[rows], return_inverse=True)))
    logit_per_vote = _UNANIMOUS_LOGIT / tree_count
    exp_logits = np.exp(logit_per_vote * np.arange(tree_count + 1))
    normalizers = exp_logits[votes].sum(axis=1)

    def add_votes(rows: np.ndarray, classes: np.ndarray, count: int) -> None:
        before = votes[rows, classes]
        votes[rows, classes] = before + count
        normalizers[rows] += exp_logits[before + count] - exp_logits[before]

    for rows, leaves, row_leaves in visits * _PASS_COUNT:
        add_votes(rows, labels[leaves][row_leaves], -1)
        # A leaf's candidates are the classes that it contains. Each row tries those of its leaf.
        candidate_leaves, candidates = np.nonzero(forest.class_counts[leaves])
        starts = np.searchsorted(candidate_leaves, np.arange(len(leaves) + 1))
        lengths = np.diff(starts)[row_leaves]
        trials = expand_ranges(starts[row_leaves], lengths)
        trial_rows, classes = np.repeat(rows, lengths), candidates[trials]
        # The change in the row's log-likelihood from one more vote for the class.
        probabilities = exp_logits[votes[trial_rows, classes]] / normalizers[trial_rows]
        changes = logit_per_vote * (classes == y[trial_rows])
        changes -= np.log1p(probabilities * np.expm1(logit_per_vote))
        gains = _MIN_LOG_LIKELIHOOD_GAIN * (candidates == forest.labels[leaves][candidate_leaves])
        gains += np.bincount(trials, changes * weights[trial_rows], len(candidates))
        labels[leaves] = candidates[find_first_maxima(gains.round(6), starts[:-1])]
        add_votes(rows, labels[leaves][row_leaves], 1)
    level_ends = np.cumsum([len(level.labels) for level in levels])
    for level, level_labels in zip(levels, np.split(labels, level_ends[:-1]), strict=True):
        changed = np.flatnonzero(level_labels != level.labels)
        level.set_labels(changed, level_labels[changed], class_weights)


def remove_redundant_splits(
    levels: list[TreeLevel], class_weights: np.ndarray | None
) -> list[TreeLevel]:
    """Return `levels` with each subtree whose leaves share one label collapsed. Modifies them."""
    is_kept = [np.zeros(len(levels[-1].labels), bool)]
    for level, below in reversed(list(pairwise(levels))):
        parents, first_children = level.parents, level.first_children
        differs = is_kept[-1] | (below.labels != below.labels[first_children[parents]])
        is_kept.append(np.bincount(parents, differs, len(level.labels)) > 0)
        collapsed = np.flatnonzero((level.child_counts > 0) & ~is_kept[-1])
        level.set_labels(collapsed, below.labels[first_children[collapsed]], class_weights)
    return select_splits(levels, is_kept[::-1])


def store_weighted_scores(tree: list[Node], class_weights: np.ndarray) -> None:
    """Set `votes` in each leaf of a single tree whose scores cannot be derived from its `counts`.

    That is the case if the leaf contains non-predicted classes of unequal `class_weights`.
    """
    for leaf in (node for node in tree if not node.children):
        is_alternative = np.array(leaf.counts) > 0
        is_alternative[leaf.label] = False
        if len(set(class_weights[is_alternative])) > 1:
            weighted = class_weights * leaf.counts
            scores = np.rint(255 * weighted / weighted.sum()).clip(max=leaf.confidence)
            scores[leaf.label] = leaf.confidence
            leaf.votes = scores.astype(int).tolist()
