"""The feature subsets that candidates are fitted on, each selected from training rows alone."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
lazy from scipy.stats import rankdata
lazy from sklearn.ensemble import RandomForestRegressor

from ..trainer.data.dataset import Dataset
from ..trainer.learners import ForestClassifier
from ..trainer.learners.incremental import count_selected_features, omit_learning_parameters
from ..trainer.preprocessing.feature_selection import FeatureSelection

_RANKING_ROW_COUNT, _RANKING_TREE_COUNT = 3000, 40
_MAX_SUBSET_SIZE = 64
_MIN_SAMPLED_ROWS_PER_CLASS = 5
# The limits on the number of window features, besides the selection's own.
_WINDOW_SUBSET_SIZES = 48, 12
# The limits for the first family alone, for the smallest budgets.
_SINGLE_FAMILY_SUBSET_SIZES = 12, 4


class FeatureSubset(NamedTuple):
    # The most features that a model may read, or None for no limit.
    size: int | None = None
    # The only family of window features that it may read, or None for any.
    family: str | None = None


ALL_FEATURES = FeatureSubset()


class TrainingSet(NamedTuple):
    """Training rows, prepared for one feature subset."""

    # For windows, it has only the subset's features. A table keeps all its columns as inputs.
    data: Dataset
    # The indices of the columns that a learner must not read.
    excluded_columns: tuple[int, ...] = ()

    def mask_features(self) -> Dataset:
        """Return `data` with the excluded columns constant, so that no learner reads them."""
        if not self.excluded_columns:
            return self.data
        x = self.data.x.copy()
        x[:, self.excluded_columns] = 0
        return replace(self.data, x=x)

    def replace_rows(self, data: Dataset) -> TrainingSet:
        return TrainingSet(data, self.excluded_columns)


def list_feature_subsets(data: Dataset) -> list[FeatureSubset]:
    """Return the subsets to search, starting with ALL_FEATURES."""
    if not data.window:
        total_count = data.x.shape[1]
        largest = min(round(total_count * 2 / 3), _MAX_SUBSET_SIZE)
        sizes = [size for size in (largest, largest // 2, largest // 4) if 2 <= size < total_count]
        return [FeatureSubset(size) for size in (None, *sizes)]
    subsets = [FeatureSubset(size) for size in (None, *_WINDOW_SUBSET_SIZES)]
    # Each family costs its own code and state, however few of its features a model reads.
    families = list(data.window.group_by_family()) if len(data.feature_families) > 1 else []
    subsets += [FeatureSubset(None, family) for family in families]
    first_family = families[0] if families else None
    subsets += [FeatureSubset(size, first_family) for size in _SINGLE_FAMILY_SUBSET_SIZES]
    return list(dict.fromkeys(subsets))


@dataclass
class FeatureSelector:
    """Selects each subset of `data`'s features, and shares the work among subsets."""

    data: Dataset
    # The hyperparameters that every learner gets.
    common_parameters: dict[str, Any]
    # Whether to keep every window statistic, for a novelty detector.
    keep_statistics: bool = False
    _window_selections: dict[FeatureSubset, Dataset] = field(default_factory=dict)

    def select_subset(self, subset: FeatureSubset) -> TrainingSet:
        if self.data.window:
            return TrainingSet(self._select_window_features(subset))
        excluded = self._ranking[subset.size :].tolist() if subset.size else []
        return TrainingSet(self.data, tuple(excluded))

    @cached_property
    def _ranking(self) -> np.ndarray:
        return rank_features(self.data, self.common_parameters)

    def _select_window_features(self, subset: FeatureSubset) -> Dataset:
        if subset not in self._window_selections:
            seed = self.common_parameters.get("random_state", 0)
            is_learnable = "learn" in self.common_parameters
            keep_statistics = self.keep_statistics or is_learnable
            if subset.size:
                # Narrowing the unlimited selection is much faster than starting again.
                data = self._select_window_features(subset._replace(size=None))
                if data.x.shape[1] > subset.size:
                    data = FeatureSelection(data, seed, subset.size, keep_statistics).data
            else:
                data = _keep_family(self.data, subset.family) if subset.family else self.data
                if data.window and data.feature_families:
                    count = count_selected_features(data.window) if is_learnable else None
                    data = FeatureSelection(data, seed, count, keep_statistics).data
            self._window_selections[subset] = data
        return self._window_selections[subset]


def _keep_family(data: Dataset, family: str) -> Dataset:
    """Return the windowed `data` with only the features of `family`."""
    assert data.window
    columns = data.window.group_by_family()[family]
    return replace(
        data,
        schema=structs.replace(data.schema, features=[data.schema.features[i] for i in columns]),
        x=data.x[:, columns],
        window=data.window.select_features(columns),
        feature_families=(family,),
    )


def sample_row_indices(y: np.ndarray, row_count: int, seed: int) -> np.ndarray:
    """Return about `row_count` random indices in ascending order, including every class of `y`."""
    shuffled = np.random.default_rng(seed).permutation(len(y))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    class_starts = np.searchsorted(y[by_class], y[by_class])
    required = by_class[np.arange(len(shuffled)) - class_starts < _MIN_SAMPLED_ROWS_PER_CLASS]
    return np.union1d(shuffled[:row_count], required)


def subsample_rows(data: Dataset, row_count: int, seed: int) -> Dataset:
    if len(data.y) <= row_count:
        return data
    return data.select_rows(sample_row_indices(data.y, row_count, seed))


def rank_features(data: Dataset, common_parameters: dict[str, Any]) -> np.ndarray:
    """Return the feature indices by descending impurity decrease in a random forest."""
    seed = common_parameters.get("random_state", 0)
    subset = subsample_rows(data, _RANKING_ROW_COUNT, seed)
    if subset.targets is None:
        importances = _compute_gini_importances(subset, common_parameters)
    else:
        forest = RandomForestRegressor(
            _RANKING_TREE_COUNT, min_samples_leaf=3, max_features=1 / 3, random_state=seed
        )
        # Ranks and standard scores, since scikit-learn rejects infinities and tiny differences.
        x = rankdata(subset.x, axis=0, nan_policy="omit")
        targets = (subset.targets - subset.targets.mean()) / (subset.targets.std() or 1)
        importances = forest.fit(x, targets).feature_importances_
    return np.argsort(-importances, kind="stable")


def _compute_gini_importances(data: Dataset, common_parameters: dict[str, Any]) -> np.ndarray:
    forest = ForestClassifier(
        trees=_RANKING_TREE_COUNT,
        prune=False,
        min_leaf=3,
        **omit_learning_parameters(common_parameters),
    )
    kernel: Any = forest.fit_dataset(data).kernel
    importances = np.zeros(data.x.shape[1])
    for tree in kernel.trees:
        counts = np.array([node.counts for node in tree], float)
        purities = ((counts**2).sum(axis=1) / counts.sum(axis=1).clip(min=1)).tolist()
        for node, purity in zip(tree, purities, strict=True):
            if node.children:
                child_purity = sum(purities[child] for child in node.children)
                importances[node.feature] += child_purity - purity
    return importances
