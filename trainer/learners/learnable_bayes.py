"""Naive Bayes tables to which a device can add counts.

Their costs are absolute, so that they convert back to probabilities, and their bins also cover
values that do not separate the trained classes.
"""

import numpy as np

from ..data.dataset import Dataset
from ..model.kernels.naive_bayes import FeatureTable, NaiveBayes
from ..model.learning.counts import MAX_COUNT, SOFTMAX_CUTOFF
from ..model.learning.settings import UNO_STATE_BYTES, Learning
from ..model.learning.store import NAME_SIZE, NAMES_OFFSET
from ..model.schema import Schema
from ..model.thresholds import find_thresholds_between, to_sort_keys
from ..preprocessing.binning import ClassGaussians, compute_histogram, fit_supervised_bins
from ..preprocessing.quantization import FLOAT32_MAX, ColumnStatistics
from ..preprocessing.weight_quantization import COSTS_PER_NAT

DEFAULT_MAX_BINS = 10
# With fewer bins than this, a smaller state costs accuracy.
_MIN_DEFAULT_BINS = 6
# The cost of a probability of 2^-15, the smallest that a device converts back.
_MAX_COST = 120
# The outermost thresholds lie up to this fraction of the training range beyond it.
_OUTER_MARGIN = 0.2
# Pseudo-counts per class, distributed as its Gaussian, which regularize a small table's counts.
_MAX_PSEUDO_COUNT = 100
# The examples of a new class for which its prior compensates.
_TYPICAL_EXAMPLE_COUNT = 30


def choose_bin_limit(schema: Schema, spare_classes: int) -> int | None:
    """Return a lower bin count than the default, if the state then fits UNO_STATE_BYTES."""
    records_size = UNO_STATE_BYTES - NAMES_OFFSET - NAME_SIZE * spare_classes
    category_counts = [len(feature.categories) for feature in schema.features]
    numeric_size = records_size // (len(schema.classes) + spare_classes) - 1 - sum(category_counts)
    bin_count = numeric_size // max(category_counts.count(0), 1)
    # Each class may need a bin of its own, besides the two outer ones.
    min_count = max(_MIN_DEFAULT_BINS, len(schema.classes) + 2)
    return bin_count if min_count <= bin_count < DEFAULT_MAX_BINS else None


def fit_learnable_kernel(
    data: Dataset, weights: np.ndarray, max_bins: int | None, smoothing: float, is_gaussian: bool
) -> NaiveBayes:
    class_count, tables = len(data.schema.classes), []
    for index, feature in enumerate(data.schema.features):
        is_present = ~np.isnan(data.x[:, index])
        if not is_present.any():
            continue
        values, y, row_weights = data.x[is_present, index], data.y[is_present], weights[is_present]
        if feature.categories:
            thresholds, shape = np.zeros(0, int), (len(feature.categories), class_count)
            counts = compute_histogram(values.astype(np.intp), y, row_weights, shape) + smoothing
        else:
            thresholds = _fit_thresholds(values, y, row_weights, class_count, max_bins)
            bins = np.searchsorted(thresholds, to_sort_keys(values), side="right")
            counts = compute_histogram(bins, y, row_weights, (len(thresholds) + 1, class_count))
            gaussians = ClassGaussians.from_values(values, y, row_weights, class_count)
            expected, totals = gaussians.compute_bin_probabilities(thresholds), counts.sum(axis=0)
            if is_gaussian:
                counts = expected * totals
            elif smoothing:
                counts += expected * np.minimum(totals, _MAX_PSEUDO_COUNT)
            counts += smoothing / len(counts)
        # A class with no value in this column gets a uniform distribution.
        counts[:, counts.sum(axis=0) == 0] = 1
        if len(counts) > 1:
            costs = _to_costs(counts / counts.sum(axis=0))
            tables.append(FeatureTable(index, costs.tolist(), thresholds.tolist()))
    totals = np.bincount(data.y, weights, class_count)
    absent_cost = _MAX_COST * (len(tables) + 1) + SOFTMAX_CUTOFF
    priors = np.where(totals > 0, _to_costs(totals / totals.max()), absent_cost)
    return NaiveBayes(priors.tolist(), tables)


def fit_learning(kernel: NaiveBayes, y: np.ndarray, capacity: int, spare_classes: int) -> Learning:
    """Return the settings for `kernel`, and raise its priors by a new class's expected excess cost.

    A histogram of n examples costs a new row about (bins - 1) / 2n nats more than the true
    distribution does. Without an offset, a new class would lose to its trained neighbors.
    """
    counts = np.bincount(y, minlength=len(kernel.priors)).clip(max=min(capacity, MAX_COUNT))
    new_class_prior = round(np.array(kernel.priors)[counts > 0].mean())
    if spare_classes:
        degrees = sum(len(table.costs) - 1 for table in kernel.feature_tables)
        excess = round(COSTS_PER_NAT * degrees / (2 * _TYPICAL_EXAMPLE_COUNT))
        kernel.priors = [prior + excess for prior in kernel.priors]
    return Learning(capacity, spare_classes, 0, counts.tolist(), new_class_prior)


def _to_costs(probabilities: np.ndarray) -> np.ndarray:
    costs = -COSTS_PER_NAT * np.log(probabilities.clip(min=1e-9))
    return np.rint(costs).clip(0, _MAX_COST).astype(int)


def _fit_thresholds(
    values: np.ndarray, y: np.ndarray, weights: np.ndarray, class_count: int, max_bins: int | None
) -> np.ndarray:
    """Return supervised thresholds, then one beyond each end of the range, then quantiles."""
    bin_count = max_bins or DEFAULT_MAX_BINS
    inner_count = max(bin_count - 2, min(bin_count, 3))
    distinct, thresholds = np.unique(values), []
    if len(distinct) > 1:
        # By default, classes in separate intervals each get a bin.
        separating_count = inner_count if max_bins else min(max(class_count, inner_count), 254)
        thresholds = fit_supervised_bins(
            values, y, weights, class_count, inner_count, separating_count, add_pseudo_counts=True
        )[0].tolist()
    bin_count = max_bins or max(bin_count, len(thresholds) + 3)
    column = ColumnStatistics.from_values(values)
    margin = _OUTER_MARGIN * (column.high - column.low or max(abs(column.high), 1))
    gaps = [(column.high, column.high + margin), (column.low - margin, column.low)]
    for quantile in np.quantile(values, [0.5, 0.25, 0.75, 0.125, 0.875], method="lower"):
        index = distinct.searchsorted(quantile)
        gaps += [tuple(distinct[index : index + 2])] if index + 1 < len(distinct) else []
    lows, highs = np.array(gaps, np.float64).clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32).T
    for low, high in zip(lows[lows < highs, None], highs[lows < highs, None], strict=True):
        is_split = any(to_sort_keys(low)[0] < key <= to_sort_keys(high)[0] for key in thresholds)
        if len(thresholds) + 1 < bin_count and not is_split:
            thresholds += find_thresholds_between(low, high).tolist()
    return np.unique(np.array(thresholds, np.int32))
