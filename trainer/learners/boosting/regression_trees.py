"""Regression trees and forests, which scikit-learn fits on bin indices."""

import math
from itertools import islice
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeRegressor

from ...common.limits import MAX_DEPTH, MAX_TREES
from ...data.dataset import Dataset
from ...model.kernels.additive_trees import ValueNode
from ..base import define_estimator
from ..regressor import RegressionKernel, Regressor
from ..search_space import ParameterRange
from .binned_data import BinnedData
from .leaf_quantization import RealTree, quantize_trees, select_fraction_bits

_MAX_BINS = 1024
# The rounding error may be this fraction of the trees' root mean squared training error.
_MAX_RELATIVE_ROUNDING_ERROR = 0.05
# The candidates for the fraction of the target's variance that a split must remove.
_PRUNING_LEVELS = [1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 1e-5, 1e-7]
# Folds are evaluated until they have held out this many rows.
_PRUNING_FOLD_COUNT, _MIN_VALIDATION_ROWS = 4, 2000


class _RankedData(BinnedData):
    """Bins with each feature's categories in the order of their mean target."""

    def __init__(self, data: Dataset, targets: np.ndarray, max_bins: int) -> None:
        super().__init__(data, max_bins)
        self.ranks = [np.arange(count) for count in self.bin_counts]
        # The input of scikit-learn's trees: ranks, and NaN for missing values.
        self.x = np.full(self.indices.shape, np.nan, np.float32)
        for feature, count in enumerate(self.category_counts):
            is_present = self.indices[:, feature] >= 0
            bins = self.indices[is_present, feature]
            if count:
                sums, sizes = (np.bincount(bins, w, count) for w in (targets[is_present], None))
                self.ranks[feature] = np.argsort(sums / (sizes + 1), kind="stable").argsort()
            self.x[is_present, feature] = self.ranks[feature][bins]
        self._has_missing = np.isnan(self.x).any(axis=0)

    def convert_tree(self, tree: Any, scale: float) -> RealTree:
        """Return scikit-learn's `tree` with its values times `scale`."""
        row_counts = np.rint(tree.weighted_n_node_samples).astype(int).tolist()
        nodes = [ValueNode(row_count=count) for count in row_counts]
        arrays = tree.children_left, tree.children_right, tree.feature, tree.threshold
        splits = zip(
            nodes, *(array.tolist() for array in arrays), tree.missing_go_to_left, strict=True
        )
        for node, first, second, feature, threshold, missing_goes_first in splits:
            if first >= 0:
                node.children, goes_second = [first, second], self.ranks[feature] > threshold
                default_child = goes_second[self.typical_bins[feature]]
                if self._has_missing[feature]:
                    default_child = not missing_goes_first
                self.set_split(node, feature, goes_second, int(default_child))
        return RealTree(nodes, tree.value[:, 0, 0] * scale)


@define_estimator
class _TreeRegressor(Regressor):
    max_depth: int | None = None
    # The minimum number of training rows in a leaf.
    min_leaf: int = 1

    def _get_tree_parameters(self) -> dict[str, Any]:
        """Validate the hyperparameters, and return those of scikit-learn's estimator."""
        self._require_range("min_leaf", 1)
        if self.max_depth is not None:
            self._require_range("max_depth", 1, MAX_DEPTH)
        return {
            "max_depth": self.max_depth or MAX_DEPTH,
            "min_samples_leaf": self.min_leaf,
            "random_state": self.random_state,
        }


@define_estimator
class TreeRegressor(_TreeRegressor):
    """A tree of binary splits with a constant in each leaf."""

    name = "tree"

    # Whether cross-validation selects the variance that a split must remove.
    prune: bool = True

    def search_space(self, data: Dataset) -> list[ParameterRange]:
        return [ParameterRange({}, "max_depth", [1, 2, 3, 4, 5, 6, 7, 8, 10, None])]

    def _fit_kernel(self, data: Dataset, targets: np.ndarray) -> RegressionKernel:
        self._require_choice("prune", True, False)
        estimator: Any = DecisionTreeRegressor(**self._get_tree_parameters())
        ranked = _RankedData(data, targets, _MAX_BINS)
        if self.prune and len(targets) >= 5 * _PRUNING_FOLD_COUNT:
            levels = np.multiply(_PRUNING_LEVELS, targets.var())
            folds = KFold(_PRUNING_FOLD_COUNT, shuffle=True, random_state=self.random_state)
            fold_count = math.ceil(_MIN_VALIDATION_ROWS * _PRUNING_FOLD_COUNT / len(targets))
            errors = np.zeros(len(levels))
            estimator.set_params(min_impurity_decrease=levels[-1])
            for training_rows, rows in islice(folds.split(targets), fold_count):
                estimator.fit(ranked.x[training_rows], targets[training_rows])
                errors += _compute_pruned_errors(estimator, levels, ranked.x[rows], targets[rows])
            estimator.set_params(min_impurity_decrease=levels[errors.argmin()])
        return _build_kernel(ranked, [estimator.fit(ranked.x, targets).tree_])


def _compute_pruned_errors(
    estimator: Any, levels: np.ndarray, x: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return the squared error on `x` with each of `levels` as the `min_impurity_decrease`.

    A higher level only removes subtrees from the fitted tree, so none needs a fit of its own.
    """
    tree, paths = estimator.tree_, estimator.decision_path(x)
    impurities = tree.impurity * tree.weighted_n_node_samples / tree.weighted_n_node_samples[0]
    decreases = impurities - impurities[tree.children_left] - impurities[tree.children_right]
    decreases[tree.children_left < 0] = -np.inf
    errors = []
    for level in levels:
        # Each row stops at the first node of its path whose decrease is below the level.
        stops = np.flatnonzero(decreases[paths.indices] < level)
        nodes = paths.indices[stops[stops.searchsorted(paths.indptr[:-1])]]
        errors.append(np.sum((tree.value[nodes, 0, 0] - targets) ** 2))
    return np.array(errors)


@define_estimator
class ForestRegressor(_TreeRegressor):
    """A random forest: the mean of regression trees fitted to bootstrap samples."""

    name = "forest"

    min_leaf: int = 3
    trees: int = 50
    # The number of random candidate features per split. Default: two thirds of them.
    max_features: int | None = None

    def search_space(self, data: Dataset) -> list[ParameterRange]:
        return [ParameterRange({"max_depth": depth}, "trees", range(3, 64)) for depth in (4, 6, 9)]

    def _fit_kernel(self, data: Dataset, targets: np.ndarray) -> RegressionKernel:
        self._require_range("trees", 1, MAX_TREES)
        feature_count = data.x.shape[1]
        if self.max_features is not None:
            self._require_range("max_features", 1, feature_count)
        parameters = self._get_tree_parameters()
        parameters["max_features"] = self.max_features or math.ceil(feature_count * 2 / 3)
        # Averaging smooths the steps between bins, so few bins suffice unless features are few.
        ranked = _RankedData(data, targets, max(_MAX_BINS // feature_count, 128))
        forest = RandomForestRegressor(self.trees, **parameters).fit(ranked.x, targets)
        return _build_kernel(ranked, [estimator.tree_ for estimator in forest.estimators_])


def compute_max_rounding_error(trees: list[Any]) -> float:
    """Return the rounding error that is negligible beside that of scikit-learn's `trees`.

    It is 0 for a single tree, whose leaves a reader compares with the means of their rows.
    """
    if len(trees) == 1:
        return 0
    variances = [
        np.average(tree.impurity, weights=tree.weighted_n_node_samples * (tree.children_left < 0))
        for tree in trees
    ]
    return _MAX_RELATIVE_ROUNDING_ERROR * math.sqrt(max(np.mean(variances), 0))


def _build_kernel(ranked: _RankedData, trees: list[Any]) -> RegressionKernel:
    real_trees, biases = [ranked.convert_tree(tree, 1 / len(trees)) for tree in trees], np.zeros(1)
    fraction_bits = select_fraction_bits(real_trees, biases, compute_max_rounding_error(trees))
    return RegressionKernel(quantize_trees(real_trees, biases, fraction_bits), fraction_bits)
