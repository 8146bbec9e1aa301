"""Naive Bayes, as lookup tables of integer costs."""

import heapq
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..data.dataset import Dataset
from ..model.fixed_point import COSTS_PER_BIT
from ..model.kernels.naive_bayes import MAX_THRESHOLDS, FeatureTable, NaiveBayes
from ..model.learning.settings import Learning
from ..preprocessing.binning import (
    ClassGaussians,
    choose_bin_centers,
    compute_histogram,
    fit_supervised_bins,
    tabulate_gaussians,
)
from ..preprocessing.relevance import find_candidate_features
from ..preprocessing.weight_quantization import COSTS_PER_NAT
from .base import define_estimator
from .incremental import IncrementalLearner
from .learnable_bayes import choose_bin_limit, fit_learnable_kernel, fit_learning
from .search_space import ParameterRange

DEFAULT_BINS = {"bins": 8, "gaussian": 48}
# Costs from counts always fit a byte; those from a Gaussian's tail do not.
_MAX_COST = {"bins": 255, "gaussian": 65535}
# A class that costs this much more than the predicted one has a softmax weight of 0.
_SOFTMAX_CUTOFF = 16 * COSTS_PER_BIT
# Feature selection uses a sample of about this many rows times classes.
_SELECTION_SAMPLE_SIZE = 100_000
# A feature must lower the Brier score by these fractions of the current score and of the priors'.
_MIN_RELATIVE_GAIN, _MIN_BASELINE_GAIN = 0.004, 0.001
# Factors on the inverse temperature that are tried with each candidate feature.
_TEMPERATURE_FACTORS = (1.0, 0.7)


class LikelihoodTable(NamedTuple):
    feature: int
    # Empty for a categorical feature.
    thresholds: np.ndarray
    # log P(bin | class), as (bins, classes).
    log_likelihoods: np.ndarray


@define_estimator
class BayesClassifier(IncrementalLearner):
    """Naive Bayes over categorical features and binned numeric features."""

    name = "bayes"

    # For numeric features: "bins" counts rows in supervised bins, "gaussian" fits Gaussians.
    likelihood: str = "bins"
    # The maximum bin count per feature. By default 8, more for many classes, or 48 if Gaussian.
    bins: int | None = None
    # The pseudo-count added to every count. With 0, an unseen value has probability 0.
    smoothing: float = 1.0
    # Whether to drop binned numeric features that add no information to the others.
    select: bool = True

    def search_space(self, data: Dataset) -> list[ParameterRange]:
        if self.spare_classes:
            # A new class may need any feature.
            return [ParameterRange({}, "bins", [4, 6, 10])]
        if all(feature.categories for feature in data.schema.features):
            return [ParameterRange({}, "smoothing", [0.2, 1.0], try_feature_subsets=True)]
        bin_counts = [4, 8, 16]
        if (class_count := len(data.schema.classes)) > 16:
            bin_counts.append(min(class_count, MAX_THRESHOLDS + 1))
        return [
            ParameterRange({}, "bins", bin_counts),
            ParameterRange({"likelihood": "gaussian"}, "bins", [16], try_feature_subsets=True),
        ]

    def _fit_kernel(self, data: Dataset, weights: np.ndarray | None) -> NaiveBayes:
        self._require_choice("likelihood", *DEFAULT_BINS)
        self._require_range("smoothing", 0, 1e9, integer=False)
        self._require_choice("select", True, False)
        if self.bins is not None:
            self._require_range("bins", 2, MAX_THRESHOLDS + 1)
        weights = np.ones(len(data.y)) if weights is None else weights
        if self.learn is not None:
            is_gaussian = self.likelihood == "gaussian"
            bins = self.bins or choose_bin_limit(data.schema, int(self.spare_classes))
            kernel = fit_learnable_kernel(data, weights, bins, self.smoothing, is_gaussian)
        else:
            kernel = self._fit_fixed_kernel(data, weights)
        # A new class may differ in the features that do not separate the trained ones.
        if self.select and self.likelihood == "bins" and not self.spare_classes:
            kernel.feature_tables = _select_features(kernel, data, weights, self.random_state)
        return kernel

    def _fit_learning(self, data: Dataset, kernel: NaiveBayes, capacity: int) -> Learning:
        return fit_learning(kernel, data.y, capacity, int(self.spare_classes))

    def _fit_fixed_kernel(self, data: Dataset, weights: np.ndarray) -> NaiveBayes:
        features = range(data.x.shape[1])
        if self.select and self.likelihood == "bins":
            features = find_candidate_features(data, self.random_state)
        tables = [self._fit_table(data, weights, index) for index in features]
        with np.errstate(divide="ignore"):
            log_priors = np.log(np.bincount(data.y, weights, len(data.schema.classes)))
        return build_bayes_kernel(
            log_priors, [table for table in tables if table], _MAX_COST[self.likelihood]
        )

    def _fit_table(
        self, data: Dataset, weights: np.ndarray, feature: int
    ) -> LikelihoodTable | None:
        """Return the feature's likelihoods, or None if it is constant or always missing."""
        values, y = np.ascontiguousarray(data.x[:, feature]), data.y
        class_count = len(data.schema.classes)
        if (missing := np.isnan(values)).any():
            values, y, weights = values[~missing], y[~missing], weights[~missing]
        if not len(values) or values.min() == values.max():
            return None
        max_bins = self.bins or max(DEFAULT_BINS[self.likelihood], min(class_count // 4, 32))
        if category_count := len(data.schema.features[feature].categories):
            thresholds, shape = np.zeros(0, int), (category_count, class_count)
            counts = compute_histogram(values.astype(np.intp), y, weights, shape) + self.smoothing
        elif self.likelihood == "gaussian":
            gaussians = ClassGaussians.from_values(values, y, weights, class_count)
            centers = choose_bin_centers(gaussians, max_bins, std_count=6)
            return LikelihoodTable(feature, *tabulate_gaussians(gaussians, centers))
        else:
            thresholds, counts = fit_supervised_bins(
                values,
                y,
                weights,
                class_count,
                max_bins,
                max_separating_bins=self.bins or MAX_THRESHOLDS + 1,
                add_pseudo_counts=self.smoothing > 0,
            )
            counts += self.smoothing / len(counts)
        # A class with no value in this column gets a uniform distribution.
        counts[:, counts.sum(axis=0) == 0] = 1
        with np.errstate(divide="ignore"):
            return LikelihoodTable(feature, thresholds, np.log(counts / counts.sum(axis=0)))


def build_bayes_kernel(
    log_priors: np.ndarray, tables: list[LikelihoodTable], max_cost: int
) -> NaiveBayes:
    """Return the kernel whose costs are these log-probabilities, clipped to `max_cost`.

    A probability of 0 costs more than any sum of the other costs.
    """

    def quantize_costs(logs: np.ndarray) -> np.ndarray:
        """Return costs relative to the likeliest class, with -1 for a probability of 0."""
        # A bin in which every class has probability 0 carries no information.
        logs = np.where(np.isneginf(logs).all(axis=-1, keepdims=True), 0, logs)
        costs = np.rint((logs.max(axis=-1, keepdims=True) - logs) * COSTS_PER_NAT)
        return np.where(np.isinf(costs), -1, costs.clip(max=max_cost)).astype(np.int64)

    priors = quantize_costs(log_priors)
    table_costs = [quantize_costs(table.log_likelihoods) for table in tables]
    all_costs = [priors, *table_costs]
    infinite_cost = sum(int(costs.max()) for costs in all_costs) + _SOFTMAX_CUTOFF
    # A class without training rows loses even to one that has probability 0 in every table.
    priors[priors < 0] = infinite_cost * sum((costs < 0).any() for costs in all_costs)
    feature_tables = []
    for (feature, thresholds, _), costs in zip(tables, table_costs, strict=True):
        costs[costs < 0] = infinite_cost
        if len(thresholds):
            # Merge adjacent bins whose costs are equal.
            differs = np.diff(costs, axis=0).any(axis=1)
            thresholds, costs = thresholds[differs], np.vstack([costs[:1], costs[1:][differs]])
        if costs.any() and len(costs) > 1:
            feature_tables.append(FeatureTable(feature, costs.tolist(), thresholds.tolist()))
    return NaiveBayes(priors.tolist(), feature_tables)


def _select_features(
    kernel: NaiveBayes, data: Dataset, weights: np.ndarray, seed: int
) -> list[FeatureTable]:
    """Return every categorical table, and the numeric ones that greedy forward selection adds."""
    tables = kernel.feature_tables
    sample = np.random.default_rng(seed).permutation(len(data.y))
    sample = sample[: max(_SELECTION_SAMPLE_SIZE // len(kernel.priors), 2000)]
    x, weights = data.x[sample], weights[sample]
    true_class = data.y[sample], np.arange(len(sample))
    bins = [table.find_bins(data.schema, x).astype(np.uint16) for table in tables]
    # (classes, bins + 1): the last bin is that of a missing value, and costs 0.
    costs = [np.pad(np.array(table.costs, np.float32).T, [(0, 0), (0, 1)]) for table in tables]

    def add_costs(index: int) -> np.ndarray:
        return totals + costs[index].take(bins[index], axis=1)

    def compute_brier_score(totals: np.ndarray, inverse_temperature: float) -> float:
        logits = (totals.min(axis=0) - totals) * np.float32(inverse_temperature / COSTS_PER_NAT)
        errors = np.exp(logits.clip(min=-30))
        errors /= errors.sum(axis=0)
        errors[true_class] -= 1
        return float(np.average((errors**2).sum(axis=0), weights=weights))

    def tune_temperature(totals: np.ndarray, factors: Iterable[float]) -> tuple[float, float]:
        """Return the lowest Brier score and its inverse temperature.

        Correlated features make naive Bayes overconfident, which changes no prediction.
        """
        candidates = [inverse_temperature * factor for factor in factors]
        return min((compute_brier_score(totals, value), value) for value in candidates)

    totals = np.tile(np.array(kernel.priors, np.float32)[:, None], len(sample))
    min_gain = _MIN_BASELINE_GAIN * compute_brier_score(totals, 1)
    selected = [index for index, table in enumerate(tables) if not table.thresholds]
    for index in selected:
        totals = add_costs(index)
    inverse_temperature = 1.0
    loss, inverse_temperature = tune_temperature(totals, 0.8 ** np.arange(12))
    # Lazy greedy search: a gain seldom grows as features are added, so only the head of the queue
    # is evaluated again. An entry is (loss change, table index, len(selected) at evaluation).
    queue = [(-math.inf, index, -1) for index, table in enumerate(tables) if table.thresholds]
    while queue:
        entry = change, index, evaluated_at = heapq.heappop(queue)
        if evaluated_at < len(selected):
            new_loss, _ = tune_temperature(add_costs(index), _TEMPERATURE_FACTORS)
            heapq.heappush(queue, (new_loss - loss, index, len(selected)))
        # With many classes the loss starts near 1, and each of the first features gains little.
        elif -change > max(min_gain, _MIN_RELATIVE_GAIN * loss) * np.clip(2 - 2 * loss, 1e-3, 1):
            selected.append(index)
            totals = add_costs(index)
            factors = [f for f in (1.2, 1, 0.85, 0.7) if f * inverse_temperature <= 1]
            loss, inverse_temperature = tune_temperature(totals, factors)
        elif any(at < len(selected) for _, _, at in queue):
            # Evaluate the stale entries again before stopping.
            queue = [(c if at == len(selected) else -math.inf, i, at) for c, i, at in queue]
            queue.append(entry)
            heapq.heapify(queue)
        else:
            break
    return [tables[index] for index in sorted(selected)]
