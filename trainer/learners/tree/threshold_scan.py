"""The best threshold of numeric features without missing values, at a cost independent of classes.

Every criterion is a sum of one term per class. As the threshold passes a row, only that row's class
changes, by an amount that depends on the row's rank within its class. So a node's rows are sorted
by (class, key), which gives the ranks, and then by key, which gives the order to accumulate in.
"""

import numpy as np

from .criteria import combine_class_terms, compute_class_terms, compute_proxy_score, compute_xlog2x
from .parameters import TreeParameters
from .split_finder import SPLIT_DTYPE, find_first_maxima, penalize_decreases, score_thresholds
from .training_data import Partition, TrainingData

# A sort entry is (group, key, position in the batch), packed into an int64.
_POSITION_BITS = 15
_GROUP_SHIFT = 32 + _POSITION_BITS
# A batch has fewer than MAX_SCAN_ROWS + _BATCH_ROWS rows, so that positions fit their bits.
MAX_SCAN_ROWS = 1 << _POSITION_BITS - 1
_BATCH_ROWS = 1 << 13
# Entries per working array, so that it stays in the CPU cache.
_BATCH_SIZE = 1 << 15


def scan_thresholds(
    data: TrainingData,
    partition: Partition,
    nodes: np.ndarray,
    features: np.ndarray,
    parameters: TreeParameters,
) -> np.ndarray:
    """Return SPLIT_DTYPE records of shape (nodes, candidates). `features` has the same shape."""
    splits = np.empty(features.shape, SPLIT_DTYPE)
    splits["child_count"], splits["default_child"] = 2, -1
    batch_ids = np.cumsum(partition.sizes[nodes]) // _BATCH_ROWS
    starts = np.flatnonzero(np.diff(batch_ids, prepend=-1)).tolist()
    for start, end in zip(starts, [*starts[1:], len(nodes)], strict=False):
        scanner = _ThresholdScanner(data, partition, nodes[start:end], parameters)
        step = max(_BATCH_SIZE // len(scanner.rows), 1)
        for first in range(0, features.shape[1], step):
            block = np.s_[start:end, first : first + step]
            scanner.fill_splits(features[block].T, splits[block].T)
    return splits


class _ThresholdScanner:
    """A batch of nodes. Its arrays have one element per position: a row of one of the nodes."""

    def __init__(
        self,
        data: TrainingData,
        partition: Partition,
        nodes: np.ndarray,
        parameters: TreeParameters,
    ) -> None:
        self.keys, self.parameters = data.keys, parameters
        self.rows, self.sizes = partition.get_rows(nodes), partition.sizes[nodes]
        self.starts = np.cumsum(self.sizes) - self.sizes
        positions, labels = np.arange(len(self.rows)), data.y.take(self.rows)
        node_indices = np.repeat(np.arange(len(nodes)), self.sizes)

        # A group is the rows of one class at one node, which the partition keeps together.
        group_starts = np.flatnonzero(np.diff(node_indices * data.class_count + labels, prepend=-1))
        group_sizes = np.diff(group_starts, append=len(positions))
        groups = np.repeat(np.arange(len(group_starts)), group_sizes)
        self.group_tags = groups << _GROUP_SHIFT
        self.node_tags = ((node_indices - groups) << _GROUP_SHIFT) + positions

        class_weights = parameters.class_weights
        self.weights = None if class_weights is None else class_weights.take(labels)
        ranks = positions - group_starts.take(groups)
        totals = group_sizes.take(groups)

        def compute_terms(counts: np.ndarray) -> np.ndarray:
            if self.weights is None:
                return compute_class_terms(parameters.criterion, counts, totals)
            weighted = counts * self.weights, totals * self.weights
            return compute_class_terms(parameters.criterion, *weighted)

        # Fixed point makes the running sums exact, so that equal splits tie.
        total_terms = compute_terms(totals) * (ranks == 0)
        self.scale = 2.0 ** (60 - np.frexp(np.abs(total_terms).sum() + len(positions))[1])
        left, right, total_terms = (
            (terms * self.scale).astype(np.int64)
            for terms in (compute_terms(ranks + 1), compute_terms(totals - ranks - 1), total_terms)
        )
        self.left_steps, self.right_steps = (np.diff(terms, prepend=0) for terms in (left, right))
        self.left_steps[group_starts] = left[group_starts]
        self.right_steps[group_starts] = (right - total_terms)[group_starts]
        node_terms = np.add.reduceat(total_terms, self.starts)
        self.right_offsets = np.repeat(np.cumsum(node_terms), self.sizes)
        self.left_offsets = np.repeat(node_terms, self.sizes) - self.right_offsets

        self.left_sizes = positions + 1 - np.repeat(self.starts, self.sizes)
        right_sizes = np.repeat(self.sizes, self.sizes) - self.left_sizes
        node_weights = self.sizes
        if self.weights is not None:
            node_weights = np.add.reduceat(self.weights, self.starts)
        self.node_weights = np.repeat(node_weights, self.sizes)
        parent_scores = combine_class_terms(
            parameters.criterion, node_terms / self.scale, node_weights, node_weights
        )
        is_allowed = np.minimum(self.left_sizes, right_sizes) >= parameters.min_leaf
        self.offsets = np.where(is_allowed, -np.repeat(parent_scores, self.sizes), -np.inf)

    def fill_splits(self, features: np.ndarray, splits: np.ndarray) -> None:
        """Fill `splits` for `features`. Both have shape (candidates, nodes)."""
        keys, order = self._sort_rows(features)
        left_weights = self._accumulate_weights(order)
        decreases = self._compute_impurity_decreases(order, left_weights).ravel()
        keys, width = keys.ravel(), len(self.rows)
        np.putmask(decreases[:-1], keys[1:] == keys[:-1], -np.inf)

        # Only a threshold near the best can win once 32-bit thresholds are penalized.
        starts = (np.arange(0, len(keys), width)[:, None] + self.starts).ravel()
        floors = penalize_decreases(np.maximum.reduceat(decreases, starts).clip(min=0)) - 2e-9
        is_contender = decreases >= np.repeat(floors, np.tile(self.sizes, len(features)))
        is_contender[starts] = True
        contenders = np.flatnonzero(is_contender)
        decreases = decreases.take(contenders)
        decreases = np.where(decreases > -np.inf, decreases.clip(min=0), -np.inf)
        # The node's index above the key cancels in a difference, and is cut off by int32.
        low, high = (keys.take(contenders + i, mode="clip").astype(np.int32) for i in (0, 1))
        scores = decreases
        if not self.parameters.multiway_splits:
            scores = score_thresholds(decreases, low.astype(np.int64), high.astype(np.int64))
        best = find_first_maxima(scores, np.searchsorted(contenders, starts)).reshape(splits.shape)
        splits["impurity_decrease"], splits["score"] = decreases.take(best), scores.take(best)
        splits["left_key"], splits["right_key"] = low.take(best), high.take(best)
        if self.parameters.criterion == "gain-ratio":
            chosen = contenders.take(best)
            left = np.broadcast_to(left_weights, order.shape).take(chosen)
            sizes = np.stack([left, (self.node_weights[self.starts] - left).clip(min=0)])
            splits["split_information"] = -compute_proxy_score("gain", sizes, sizes)

    def _sort_rows(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's keys in ascending order, and their positions in (class, key) order."""
        cells = np.repeat(features, self.sizes, axis=1)
        cells += self.rows * self.keys.shape[1]
        entries = np.left_shift(self.keys.take(cells), _POSITION_BITS, out=cells, dtype=np.int64)
        entries += self.group_tags
        entries.sort(axis=1)
        entries += self.node_tags
        entries.sort(axis=1)
        order = entries & (1 << _POSITION_BITS) - 1
        entries >>= _POSITION_BITS
        return entries, order

    def _accumulate_weights(self, order: np.ndarray) -> np.ndarray:
        """Return the weight of the left child for a threshold after each sorted row."""
        if self.weights is None:
            return self.left_sizes
        sums = self.weights.take(order).cumsum(axis=1)
        earlier_nodes = sums[:, self.starts - 1] * (self.starts > 0)
        return sums - np.repeat(earlier_nodes, self.sizes, axis=1)

    def _compute_impurity_decreases(self, order: np.ndarray, left: np.ndarray) -> np.ndarray:
        criterion, right = self.parameters.criterion, (self.node_weights - left).clip(min=0)
        if criterion.startswith("gain"):
            # The terms of both children are added unscaled, so one running sum serves.
            sums = (self.left_steps + self.right_steps).take(order).cumsum(axis=1)
            sums += self.left_offsets + self.right_offsets
            decreases = sums * (1 / self.scale)
            decreases += self.offsets - compute_xlog2x(left) - compute_xlog2x(right)
            return decreases
        return self.offsets + sum(
            combine_class_terms(
                criterion,
                (steps.take(order).cumsum(axis=1) + offsets) / self.scale,
                weights,
                self.node_weights,
            )
            for steps, offsets, weights in (
                (self.left_steps, self.left_offsets, left),
                (self.right_steps, self.right_offsets, right),
            )
        )
