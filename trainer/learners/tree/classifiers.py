"""Decision trees, ID3 and forests."""

import math
from typing import ClassVar

import numpy as np

from ...common.limits import MAX_DEPTH, MAX_TREES
from ...data.dataset import Dataset
from ...model.kernels.tree_ensemble import Node, TreeEnsemble
from ..base import Learner, define_estimator
from ..search_space import ParameterRange
from .builder import build_levels
from .criteria import CRITERIA
from .leaf_refinement import refine_leaf_labels, remove_redundant_splits, store_weighted_scores
from .levels import convert_to_nodes, merge_forests
from .parameters import TreeParameters
from .pruning import exceeds_node_limit, prune_levels, select_complexity_penalty
from .training_data import TrainingData

# A forest's trees are built in batches with at most this many rows in total.
_MAX_BATCH_ROWS = 1 << 17
# The fraction of distinct rows in a bootstrap sample. Without its duplicates, a forest is as
# accurate and faster to fit.
_SAMPLE_FRACTION = 0.632


@define_estimator
class _TreeLearner(Learner):
    multiway_splits: ClassVar[bool] = False

    # "gain", "gain-ratio", "gini" or "chi2".
    criterion: str = "gain"
    max_depth: int | None = None
    # The minimum number of training rows in a leaf.
    min_leaf: int = 1
    # A node whose majority class has at least this fraction of its weight is not split.
    purity: float = 1.0
    # Whether to remove the splits that are unlikely to generalize.
    prune: bool = False

    def _make_tree_parameters(
        self, data: Dataset, weights: np.ndarray | None, max_features: int
    ) -> TreeParameters:
        self._require_choice("criterion", *CRITERIA)
        self._require_choice("prune", True, False)
        self._require_range("min_leaf", 1)
        self._require_range("purity", 0, 1, integer=False)
        if self.max_depth is not None:
            self._require_range("max_depth", 1, MAX_DEPTH)
        class_weights = None
        if weights is not None:
            class_weights = np.ones(len(data.schema.classes))
            class_weights[data.y] = weights
        return TreeParameters(
            criterion=self.criterion,
            max_depth=self.max_depth or MAX_DEPTH,
            min_leaf=min(self.min_leaf, len(data.y)),
            purity=self.purity,
            multiway_splits=self.multiway_splits,
            require_significance=self.prune,
            max_features=max_features,
            class_weights=class_weights,
        )

    def _fit_kernel(self, data: Dataset, weights: np.ndarray | None) -> TreeEnsemble:
        parameters = self._make_tree_parameters(data, weights, len(data.schema.features))
        training_data = TrainingData(data)
        rng = np.random.default_rng(self.random_state)
        levels = build_levels(training_data, [np.arange(len(data.y))], parameters, rng)
        if self.prune:
            levels = prune_levels(levels, parameters)
            if exceeds_node_limit(levels):
                complexity_penalty = select_complexity_penalty(training_data, parameters, rng)
                levels = prune_levels(levels, parameters, complexity_penalty)
            levels = remove_redundant_splits(levels, parameters.class_weights)
        trees = convert_to_nodes(levels, training_data.category_counts, record_gains=True)
        return _make_ensemble(trees, parameters.class_weights)


@define_estimator
class TreeClassifier(_TreeLearner):
    """A pruned tree of binary splits, each on a threshold or on a set of categories."""

    name = "tree"

    prune: bool = True

    def search_space(self, data: Dataset) -> list[ParameterRange]:
        return [
            ParameterRange({}, "max_depth", [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, None]),
            ParameterRange({}, "min_leaf", [5, 15, 50]),
        ]


@define_estimator
class ID3Classifier(_TreeLearner):
    """Quinlan's ID3, with one branch per category, and thresholds for numeric features."""

    name = "id3"
    multiway_splits = True

    def search_space(self, data: Dataset) -> list[ParameterRange]:
        has_categorical = any(feature.categories for feature in data.schema.features)
        return [ParameterRange({}, "max_depth", [2, 4, None])] if has_categorical else []


@define_estimator
class ForestClassifier(_TreeLearner):
    """A random forest: trees fitted to random samples of the rows, with one hard vote each."""

    name = "forest"

    prune: bool = True
    trees: int = 50
    # The number of random candidate features per split. Default: sqrt(feature count).
    max_features: int | None = None

    def search_space(self, data: Dataset) -> list[ParameterRange]:
        # If few features are informative, a small forest needs more candidates to find them.
        half_of_features = {"max_features": math.ceil(data.x.shape[1] / 2)}
        configurations = [{"max_depth": depth} for depth in (3, 5, 8)] + [{"prune": False}]
        configurations += [
            {"max_depth": depth} | half_of_features for depth in (4, 7) if data.x.shape[1] > 6
        ]
        return [
            ParameterRange(configuration, "trees", range(3, 64)) for configuration in configurations
        ]

    def _fit_kernel(self, data: Dataset, weights: np.ndarray | None) -> TreeEnsemble:
        row_count, feature_count = data.x.shape
        self._require_range("trees", 1, MAX_TREES)
        if self.max_features is not None:
            self._require_range("max_features", 1, feature_count)
        max_features = self.max_features or round(math.sqrt(feature_count))
        parameters = self._make_tree_parameters(data, weights, max_features)
        training_data = TrainingData(data)
        rng = np.random.default_rng(self.random_state)
        sample_size = math.ceil(_SAMPLE_FRACTION * row_count)
        batches, step = [], max(_MAX_BATCH_ROWS // sample_size, 1)
        for first in range(0, self.trees, step):
            samples = [
                rng.choice(row_count, sample_size, replace=False, shuffle=False)
                for _ in range(min(self.trees - first, step))
            ]
            levels = build_levels(training_data, samples, parameters, rng)
            if self.prune:
                levels = prune_levels(levels, parameters, row_weight=row_count / sample_size)
            batches.append(levels)
        levels = merge_forests(batches)
        del batches
        if self.trees > 1:
            refine_leaf_labels(levels, training_data, parameters.class_weights, rng)
        levels = remove_redundant_splits(levels, parameters.class_weights)
        trees = convert_to_nodes(levels, training_data.category_counts, record_gains=False)
        return _make_ensemble(trees, parameters.class_weights)


def _make_ensemble(trees: list[list[Node]], class_weights: np.ndarray | None) -> TreeEnsemble:
    # A forest's scores come from its hard votes, and a single tree's from its leaves.
    if len(trees) == 1 and class_weights is not None:
        store_weighted_scores(trees[0], class_weights)
    return TreeEnsemble(trees)
