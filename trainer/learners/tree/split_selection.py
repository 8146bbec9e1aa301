"""Selection of the best feature and split for every node at one depth."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from ...model.thresholds import from_sort_keys
from .criteria import compute_z_score
from .histograms import Histograms, build_binned_histograms, build_exact_histograms
from .levels import TreeLevel
from .parameters import TreeParameters
from .split_finder import SPLIT_DTYPE, SplitFinder
from .threshold_scan import MAX_SCAN_ROWS, scan_thresholds
from .training_data import MIN_KEY, MISSING_KEY, Partition, TrainingData

# A node with more rows per bin than this compares features on binned histograms, and then searches
# for the exact threshold near the best bin edge, if its level has more values (rows * features).
_BINNING_ROWS_PER_BIN, _BINNING_VALUE_THRESHOLD = 2, 8192
# The one-sided z-score of p = 0.05.
_CRITICAL_Z_SCORE = 1.645


class BestSplits:
    """The split of each node of `partition`. `features` is -1 for a node that stays a leaf.

    It fills the `category_to_child` of `level`, where a category that no row of the node has stays
    -1, and its `gains`, which have no columns if features are sampled.
    """

    def __init__(
        self,
        data: TrainingData,
        partition: Partition,
        level: TreeLevel,
        parameters: TreeParameters,
        rng: np.random.Generator,
    ) -> None:
        self.data, self.partition, self.parameters = data, partition, parameters
        node_count, feature_count = len(partition.class_counts), len(data.category_counts)
        self.features = np.full(node_count, -1)
        self.splits = np.zeros(node_count, SPLIT_DTYPE)
        self.category_to_child, self.gains = level.category_to_child, level.gains
        self._class_present = partition.class_counts > 0
        self._node_weights, self._weights = partition.sizes, None
        if parameters.class_weights is not None:
            self._node_weights = partition.class_counts @ parameters.class_weights
            # Histograms number each node's classes with the present ones first.
            class_order = np.argsort(~self._class_present, axis=1, kind="stable")
            self._weights = parameters.class_weights[class_order].T

        is_impure = level.label_fractions < parameters.purity - 1e-12
        nodes = np.flatnonzero(is_impure & (partition.sizes >= 2 * parameters.min_leaf))
        all_features = np.broadcast_to(np.arange(feature_count), (node_count, feature_count))
        if parameters.max_features < feature_count:
            sampled_features = np.zeros((node_count, parameters.max_features), np.intp)
            shuffled = rng.permuted(all_features[nodes], axis=1)
            sampled_features[nodes] = shuffled[:, : parameters.max_features]
            nodes = self._select_splits(nodes, sampled_features)
        nodes = self._select_splits(nodes, all_features)
        # Rows that fall in the same bin of every feature may still be separable.
        self._select_splits(nodes[self._is_large(nodes, feature_count)], all_features, binned=False)

    def _is_large(self, nodes: np.ndarray, candidate_count: int) -> np.ndarray:
        sizes = self.partition.sizes[nodes]
        if sizes.sum() * candidate_count <= _BINNING_VALUE_THRESHOLD:
            return np.zeros(len(nodes), bool)
        limits = self.data.estimated_bin_count * _BINNING_ROWS_PER_BIN
        if self.data.is_complete_and_numeric:
            # The cost of histograms grows with the class count, and that of the scan does not.
            limits = np.minimum(limits * self._class_present[nodes].sum(axis=1) / 3, MAX_SCAN_ROWS)
        return sizes > limits

    def _find_splits(
        self, batches: Iterable[Histograms], features: np.ndarray
    ) -> Iterable[tuple[Histograms, SplitFinder]]:
        for histograms in batches:
            histogram_features = features[histograms.nodes, histograms.candidates]
            is_categorical = self.data.category_counts[histogram_features] > 0
            weights = self._weights
            if weights is not None:
                weights = weights[: len(histograms.counts), histograms.nodes]
            yield histograms, SplitFinder(histograms, is_categorical, weights, self.parameters)

    def _select_splits(
        self, nodes: np.ndarray, features: np.ndarray, binned: bool = True
    ) -> np.ndarray:
        """Split each of `nodes` on its best candidate, and return the nodes with no valid split.

        `features` has shape (all nodes, candidates).
        """
        if not len(nodes):
            return nodes
        data, partition = self.data, self.partition
        is_large = self._is_large(nodes, features.shape[1]) & binned
        is_scanned = ~is_large & (data.is_complete_and_numeric and binned)
        batches = build_exact_histograms(data, partition, nodes[~is_large & ~is_scanned], features)
        if is_large.any():
            batches = chain(
                batches,
                build_binned_histograms(data, partition, nodes[is_large], features),
            )
        candidate_splits = np.empty((len(nodes), features.shape[1]), SPLIT_DTYPE)
        candidate_splits[is_scanned] = scan_thresholds(
            data, partition, nodes[is_scanned], features[nodes[is_scanned]], self.parameters
        )
        for histograms, finder in self._find_splits(batches, features):
            candidate_splits[np.searchsorted(nodes, histograms.nodes), histograms.candidates] = (
                finder.splits
            )
        ranking, gains = self._rank_candidates(nodes, candidate_splits)
        if self.gains.size:
            self.gains[nodes] = gains
        candidates = self._break_ties(ranking, candidate_splits, features[nodes])
        best = np.arange(len(nodes)), candidates
        best_features = features[nodes, candidates]
        self.splits[nodes] = candidate_splits[best]
        self.features[nodes] = np.where(ranking[best] > -np.inf, best_features, -1)
        needs_refinement = data.category_counts[best_features] > 0
        if is_large.any():
            needs_refinement |= is_large & ~data.bins.is_exact[best_features]
        self._refine_splits(nodes[needs_refinement & (ranking[best] > -np.inf)])
        return nodes[candidate_splits["impurity_decrease"].max(axis=1) == -np.inf]

    def _rank_candidates(
        self, nodes: np.ndarray, candidate_splits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each candidate's ranking score, and its criterion value for explanations."""
        is_valid = candidate_splits["impurity_decrease"] > -np.inf
        decreases = np.maximum(candidate_splits["impurity_decrease"], 0)
        scores = np.maximum(candidate_splits["score"], 0)
        node_weights = self._node_weights[nodes, None]
        if self.parameters.criterion == "gain-ratio":
            # As in C4.5, require at least the average gain, to avoid very unbalanced splits.
            average = decreases.sum(axis=1) / np.maximum(is_valid.sum(axis=1), 1)
            is_valid &= decreases >= average[:, None] - 1e-9
            split_information = np.maximum(candidate_splits["split_information"], 1e-9)
            ranking, gains = scores / split_information, decreases / split_information
        elif self.parameters.criterion == "chi2":
            class_counts = self._class_present[nodes].sum(axis=1, keepdims=True)
            degrees_of_freedom = np.maximum(
                (candidate_splits["child_count"] - 1) * (class_counts - 1), 1
            )
            # The test statistic counts rows, regardless of class weights.
            scale = self.partition.sizes[nodes, None] / node_weights
            ranking, gains = compute_z_score(scores * scale, degrees_of_freedom), decreases * scale
            if self.parameters.require_significance:
                is_valid &= compute_z_score(gains, degrees_of_freedom) >= _CRITICAL_Z_SCORE
        else:
            ranking, gains = scores / node_weights, decreases / node_weights
        return np.where(is_valid, ranking, -np.inf), gains

    def _break_ties(
        self, ranking: np.ndarray, candidate_splits: np.ndarray, features: np.ndarray
    ) -> np.ndarray:
        """Return the best candidate of each node.

        Ties go to the largest normalized margin, which generalizes best, then to the first.
        """
        tied = ranking >= ranking.max(axis=1, keepdims=True) - 1e-10
        low, high = (
            from_sort_keys(candidate_splits[field]).astype(np.float64)
            for field in ("left_key", "right_key")
        )
        with np.errstate(invalid="ignore"):
            margins = np.nan_to_num((high - low) / self.data.mean_deviations[features], nan=0)
        margins[self.data.category_counts[features] > 0] = 1
        return np.where(tied, margins, -np.inf).argmax(axis=1)

    def _refine_splits(self, nodes: np.ndarray) -> None:
        """Rescan each node's selected feature for its category mapping or its exact threshold."""
        if not len(nodes):
            return
        key_ranges = np.tile(np.array([MIN_KEY, MISSING_KEY], np.int32), (len(self.features), 1))
        for node in nodes[self.data.category_counts[self.features[nodes]] == 0]:
            lower_edges = self.data.bins.lower_edges[self.features[node]]
            split = self.splits[node]
            upper_key = lower_edges.take(
                np.searchsorted(lower_edges, split["right_key"], side="right"), mode="clip"
            )
            # The key just below that of +0.0 is that of -0.0, which is the same value.
            key_ranges[node] = (
                max(int(split["left_key"]) - 1 - (split["left_key"] == 0), MIN_KEY),
                upper_key,
            )
        features = self.features[:, None]
        batches = build_exact_histograms(self.data, self.partition, nodes, features, key_ranges)
        for histograms, finder in self._find_splits(batches, features):
            self.splits[histograms.nodes] = finder.splits
            is_categorical = np.repeat(finder.is_categorical, finder.lengths)
            categories = np.minimum(
                finder.values[is_categorical], self.category_to_child.shape[1] - 1
            )
            bin_nodes = np.repeat(histograms.nodes, finder.lengths)[is_categorical]
            child_indices = finder.get_child_indices()[is_categorical]
            self.category_to_child[bin_nodes, categories] = child_indices
        self.features[nodes[self.splits["impurity_decrease"][nodes] == -np.inf]] = -1
