"""Second-order gradient trees from histograms, with a preference for splits that are already paid.

A device stores each distinct threshold once, and bins each feature once. So the gain of a split is
discounted if its threshold or its feature is new, after "Boosted Trees on a Diet" (2026).
"""

from typing import NamedTuple

import numpy as np

from ...model.kernels.additive_trees import ValueNode
from .binned_data import BinnedData

_NEW_THRESHOLD_FACTOR, _NEW_FEATURE_FACTOR = 0.85, 0.7
# A split needs this fraction of the best gain in its tree, since every split costs the same flash.
_MIN_RELATIVE_GAIN = 0.05
_MIN_GAIN = 1e-12


class GradientTree(NamedTuple):
    # Their values are not set.
    nodes: list[ValueNode]
    # Each node's Newton step, shape (nodes,).
    steps: np.ndarray
    # Each training row's leaf, shape (rows,).
    leaves: np.ndarray


class GradientTreeBuilder:
    """Builds the trees of one ensemble. Histograms have a last slot for missing values."""

    def __init__(self, data: BinnedData, max_depth: int, min_leaf: int, l2_penalty: float) -> None:
        self._data, self._max_depth = data, max_depth
        self._min_leaf, self._l2_penalty = min_leaf, l2_penalty
        self._bin_count = int(data.bin_counts.max())
        self._shape = len(data.bin_counts), self._bin_count + 1
        self._slots = np.where(data.indices < 0, self._bin_count, data.indices)
        self._offsets = np.arange(self._shape[0]) * self._shape[1]
        self._has_missing = bool((data.indices < 0).any())
        self._categorical = np.flatnonzero(data.category_counts)
        self._discounts = np.full((self._shape[0], self._bin_count), _NEW_THRESHOLD_FACTOR)
        self._feature_discounts = np.full((self._shape[0], 1), _NEW_FEATURE_FACTOR)

    def build_tree(
        self, residuals: np.ndarray, hessians: np.ndarray, sample: np.ndarray
    ) -> GradientTree:
        """Fit the negative gradients `residuals`. Only the rows `sample` choose the splits."""
        nodes, leaves = [ValueNode()], np.zeros(len(residuals), np.intp)
        cells = self._slots[sample] + self._offsets
        weights = [np.repeat(v[sample], self._shape[0]) for v in (residuals, hessians)]
        start, max_gain = 0, 0.0
        for _ in range(self._max_depth):
            end = len(nodes)
            # Rows in the leaves of earlier levels share one histogram, which is dropped.
            positions = (leaves[sample] - start + 1).clip(min=0) * np.prod(self._shape)
            flat_cells, shape = (
                (cells + positions[:, None]).ravel(),
                (end - start + 1, *self._shape),
            )
            histograms = np.stack(
                [
                    np.bincount(flat_cells, w, np.prod(shape)).reshape(shape)[1:]
                    for w in (*weights, None)
                ]
            )
            gains, bin_ranks = self._compute_gains(histograms)
            for offset in range(end - start):
                discounted = gains[:, offset] * (self._discounts * self._feature_discounts)
                direction, feature, rank = map(
                    int, np.unravel_index(discounted.argmax(), discounted.shape)
                )
                gain = discounted[direction, feature, rank]
                max_gain = max(max_gain, gain)
                if gain <= max(_MIN_RELATIVE_GAIN * max_gain, _MIN_GAIN):
                    continue
                goes_second = self._route_slots(
                    feature,
                    bin_ranks[offset, feature] > rank,
                    histograms[2, offset, feature],
                    direction,
                )
                node = nodes[start + offset]
                self._data.set_split(node, feature, goes_second[:-1], int(goes_second[-1]))
                node.children = [len(nodes), len(nodes) + 1]
                rows = np.flatnonzero(leaves == start + offset)
                leaves[rows] = len(nodes) + goes_second[self._slots[rows, feature]]
                nodes += [ValueNode(), ValueNode()]
                self._feature_discounts[feature] = 1
                if not node.category_to_child:
                    self._discounts[feature, rank] = 1
            if len(nodes) == end:
                break
            start = end
        sums = np.stack(
            [np.bincount(leaves, w, len(nodes)) for w in (residuals, hessians, None)], 1
        )
        for index, node in reversed(list(enumerate(nodes))):
            if node.children:
                sums[index] = sums[node.children].sum(axis=0)
            node.row_count = int(sums[index, 2])
        return GradientTree(nodes, sums[:, 0] / (sums[:, 1] + self._l2_penalty), leaves)

    def _compute_gains(self, histograms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gain of a split after each bin, and each bin's rank in the order of splitting.

        `histograms` has shape (3, nodes, features, slots): residuals, hessians and row counts. The
        gains have shape (directions, nodes, features, bins), where direction 0 sends missing values
        to the second child and 1 to the first. The ranks have shape (nodes, features, bins).
        """
        present, missing = histograms[..., :-1], histograms[..., -1:]
        ranks = np.broadcast_to(np.arange(self._bin_count), present.shape[1:])
        if len(categorical := self._categorical):
            # The best subset of categories is a prefix of their order by Newton step.
            present, ranks, part = present.copy(), ranks.copy(), present[:, :, categorical]
            order = np.argsort(part[0] / (part[1] + self._l2_penalty), kind="stable")
            present[:, :, categorical] = np.take_along_axis(part, order[None], axis=-1)
            ranks[:, categorical] = order.argsort()
        first = present.cumsum(axis=-1)
        totals = first[..., -1:] + missing
        gains = []
        for side in (first, first + missing) if self._has_missing else (first,):
            other = totals - side
            gain = (
                self._compute_score(side) + self._compute_score(other) - self._compute_score(totals)
            )
            gains.append(gain * (np.minimum(side[2], other[2]) >= self._min_leaf))
        if self._has_missing:
            # A numeric split needs a present value in its first child.
            gains[1] *= first[2] > 0
        return np.stack(gains), ranks

    def _compute_score(self, sums: np.ndarray) -> np.ndarray:
        return sums[0] ** 2 / (sums[1] + self._l2_penalty)

    def _route_slots(
        self, feature: int, goes_second: np.ndarray, row_counts: np.ndarray, direction: int
    ) -> np.ndarray:
        """Return `goes_second` with the missing slot appended. `row_counts` has shape (slots,)."""
        if row_counts[-1]:
            return np.append(goes_second, direction == 0)
        return np.append(goes_second, goes_second[self._data.typical_bins[feature]])
