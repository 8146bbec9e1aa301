"""The best split of each histogram."""

import numpy as np

from ...model.thresholds import INFINITY_KEY
from .criteria import compute_proxy_score, compute_xlog2x
from .histograms import Histograms
from .parameters import TreeParameters
from .training_data import MISSING_KEY

# A 32-bit threshold costs the device twice as much as one that fits a float's high 16 bits. Its
# impurity decrease is therefore reduced by 1 bit (a likelihood ratio of 2) or, if that is less, by
# this fraction.
_WIDE_THRESHOLD_PENALTY, _WIDE_THRESHOLD_PENALTY_FRACTION = 1.0, 0.1

SPLIT_DTYPE = np.dtype(
    [
        # -inf if the histogram has no valid split.
        ("impurity_decrease", np.float64),
        # The impurity decrease minus the penalty for a 32-bit threshold.
        ("score", np.float64),
        # The entropy of the children's sizes, times their sum.
        ("split_information", np.float64),
        ("child_count", np.int64),
        # The sort keys on either side of a numeric threshold.
        ("left_key", np.int32),
        ("right_key", np.int32),
        # The child for missing numeric values, or -1 if the node has no missing values.
        ("default_child", np.int64),
    ]
)


def penalize_decreases(decreases: np.ndarray) -> np.ndarray:
    """Return the scores of 32-bit thresholds that have the impurity decreases `decreases`."""
    return np.maximum(
        decreases - _WIDE_THRESHOLD_PENALTY, decreases * (1 - _WIDE_THRESHOLD_PENALTY_FRACTION)
    )


def score_thresholds(decreases: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return `decreases`, penalized where no 16-bit threshold suits the int64 keys' gap."""
    quarter_gap = (high - low) >> 2
    is_wide = (low + quarter_gap) >> 16 == (high - quarter_gap) >> 16
    return np.where(is_wide, penalize_decreases(decreases), decreases)


def find_first_maxima(scores: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the index of the first maximum in each of the segments that begin at `starts`."""
    floors = np.maximum.reduceat(scores, starts) - 1e-9
    maxima = np.flatnonzero(scores >= np.repeat(floors, np.diff(starts, append=len(scores))))
    return maxima[np.searchsorted(maxima, starts)]


class SplitFinder:
    """Computes `splits`, one SPLIT_DTYPE record per histogram.

    `is_categorical` has shape (histograms,), and `weights` has shape (classes, histograms).
    """

    def __init__(
        self,
        histograms: Histograms,
        is_categorical: np.ndarray,
        weights: np.ndarray | None,
        parameters: TreeParameters,
    ) -> None:
        self.parameters = parameters
        self.is_categorical = is_categorical
        self.starts = histograms.starts
        self.counts, self.values = histograms.counts, histograms.values
        self.last_bins = np.concatenate([self.starts[1:], [len(self.values)]]) - 1
        self.lengths = self.last_bins - self.starts + 1
        self.weights = None if weights is None else self._repeat_per_bin(weights)
        if is_categorical.any() and not parameters.multiway_splits:
            self._sort_categories()
        self.left_counts = self.counts.cumsum(axis=1)
        ends = self.left_counts.take(self.last_bins, axis=1)
        totals = ends.copy()
        totals[:, 1:] -= ends[:, :-1]
        self.left_counts -= self._repeat_per_bin(ends - totals)
        self.row_counts = totals.sum(axis=0)
        self.totals = totals if weights is None else totals * weights
        self.parent_counts = self._repeat_per_bin(self.totals)
        self.parent_scores = compute_proxy_score(parameters.criterion, self.totals, self.totals)
        self.splits = np.empty(len(self.starts), SPLIT_DTYPE)
        self.split_bins = self._find_binary_splits()
        if is_categorical.any() and parameters.multiway_splits:
            self._find_multiway_splits()

    def get_child_indices(self) -> np.ndarray:
        """Return the child index of each bin. Only valid for categorical histograms."""
        bins = np.arange(len(self.values))
        if self.parameters.multiway_splits:
            return bins - self._repeat_per_bin(self.starts)
        return bins > self._repeat_per_bin(self.split_bins)

    def _repeat_per_bin(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.lengths, axis=-1)

    def _sum_per_histogram(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=-1)

    def _apply_weights(self, counts: np.ndarray) -> np.ndarray:
        return counts if self.weights is None else counts * self.weights

    def _sort_categories(self) -> None:
        """Sort categories along the first principal component of their class distributions.

        With two classes the best subset is then a prefix (Breiman), and with more it nearly always
        is (Coppersmith, Hong and Hosking).
        """
        bins = np.flatnonzero(self._repeat_per_bin(self.is_categorical))
        lengths = self.lengths[self.is_categorical]
        starts = np.cumsum(lengths) - lengths
        histogram_indices = np.repeat(np.arange(len(lengths)), lengths)
        counts = self._apply_weights(self.counts).take(bins, axis=1)
        sizes, totals = counts.sum(axis=0), np.add.reduceat(counts, starts, axis=1)
        centered_fractions = counts / sizes - (totals / totals.sum(axis=0)).take(
            histogram_indices, axis=1
        )
        # Power iteration, initialized with each histogram's highest-variance category.
        initial_bins = np.lexsort(
            (-sizes * (centered_fractions**2).sum(axis=0), histogram_indices)
        )[starts]
        projections = (
            centered_fractions * centered_fractions.take(initial_bins[histogram_indices], axis=1)
        ).sum(axis=0)
        for _ in range(6 if len(counts) > 2 else 0):
            axes = np.add.reduceat(centered_fractions * (projections * sizes), starts, axis=1)
            axes /= np.maximum(np.abs(axes).max(axis=0), 1e-300)
            projections = (centered_fractions * axes.take(histogram_indices, axis=1)).sum(axis=0)
        order = bins[np.lexsort((projections.round(9), histogram_indices))]
        self.counts[:, bins], self.values[bins] = self.counts[:, order], self.values[order]

    def _compute_impurity_decreases(self, left_counts: np.ndarray) -> np.ndarray:
        """Return the impurity decrease of a split after each bin, given its left child's counts."""
        criterion, weighted = self.parameters.criterion, self._apply_weights(left_counts)
        decreases = compute_proxy_score(criterion, weighted, self.parent_counts)
        decreases += compute_proxy_score(
            criterion, np.maximum(self.parent_counts - weighted, 0), self.parent_counts
        )
        decreases -= self._repeat_per_bin(self.parent_scores)
        np.maximum(decreases, 0, out=decreases)
        decreases[self.last_bins] = -np.inf
        if (min_leaf := self.parameters.min_leaf) > 1:
            row_counts = left_counts.sum(axis=0)
            decreases[
                (row_counts < min_leaf)
                | (self._repeat_per_bin(self.row_counts) - row_counts < min_leaf)
            ] = -np.inf
        return decreases

    def _find_binary_splits(self) -> np.ndarray:
        """Fill `splits`, and return the last bin of each histogram's left child."""
        values, splits, left_counts = self.values, self.splits, self.left_counts
        next_values = np.concatenate([values[1:], [MISSING_KEY]])
        decreases = self._compute_impurity_decreases(left_counts)
        has_missing = (values[self.last_bins] == MISSING_KEY) & ~self.is_categorical
        missing_goes_right = None
        if has_missing.any():
            # No threshold exceeds +inf, so none can separate +inf from the missing values.
            decreases[values == INFINITY_KEY] = -np.inf
            left_with_missing = left_counts + self._repeat_per_bin(
                self.counts.take(self.last_bins, axis=1) * has_missing
            )
            missing_left_decreases = np.where(
                next_values == MISSING_KEY,
                -np.inf,
                self._compute_impurity_decreases(left_with_missing),
            )
            left_is_larger = 2 * left_counts.sum(axis=0) >= self._repeat_per_bin(self.row_counts)
            missing_goes_right = ~(
                (missing_left_decreases > decreases + 1e-9)
                | (missing_left_decreases >= decreases - 1e-9) & left_is_larger
            )
            missing_goes_right |= ~self._repeat_per_bin(has_missing)
            decreases = np.where(missing_goes_right, decreases, missing_left_decreases)
            left_counts = np.where(missing_goes_right, left_counts, left_with_missing)
        scores = decreases
        if not self.parameters.multiway_splits:
            numeric_scores = score_thresholds(decreases, values, next_values)
            scores = np.where(self._repeat_per_bin(self.is_categorical), decreases, numeric_scores)
        split_bins = find_first_maxima(scores, self.starts)
        splits["impurity_decrease"] = decreases[split_bins]
        splits["score"] = scores[split_bins]
        splits["child_count"] = 2
        splits["left_key"], splits["right_key"] = values[split_bins], next_values[split_bins]
        splits["default_child"] = (
            -1
            if missing_goes_right is None
            else np.where(has_missing, missing_goes_right[split_bins], -1)
        )
        if self.parameters.criterion == "gain-ratio":
            left_size = self._apply_weights(left_counts)[:, split_bins].sum(axis=0)
            size = self.totals.sum(axis=0)
            splits["split_information"] = (
                compute_xlog2x(size)
                - compute_xlog2x(left_size)
                - compute_xlog2x(np.maximum(size - left_size, 0))
            )
        return split_bins

    def _find_multiway_splits(self) -> None:
        """Replace the categorical entries of `splits` with one child per category."""
        counts = self._apply_weights(self.counts)
        is_categorical = self.is_categorical
        splits = self.splits
        decreases = (
            self._sum_per_histogram(
                compute_proxy_score(self.parameters.criterion, counts, self.parent_counts)
            )
            - self.parent_scores
        )
        smallest_child = np.minimum.reduceat(self.counts.sum(axis=0), self.starts)
        allowed = (self.lengths > 1) & (smallest_child >= self.parameters.min_leaf)
        decreases = np.where(allowed, np.maximum(decreases, 0), -np.inf)
        split_information = compute_xlog2x(self.totals.sum(axis=0)) - self._sum_per_histogram(
            compute_xlog2x(counts.sum(axis=0))
        )
        splits["impurity_decrease"][is_categorical] = splits["score"][is_categorical] = decreases[
            is_categorical
        ]
        splits["split_information"][is_categorical] = split_information[is_categorical]
        splits["child_count"][is_categorical] = self.lengths[is_categorical]
