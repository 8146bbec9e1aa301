"""Discretization of a numeric column into bins that separate the classes."""

import heapq
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, xlogy

from ..model.thresholds import decode_threshold, find_thresholds_between, to_sort_keys
from .quantization import FLOAT32_MAX, ColumnStatistics

# Thresholds are chosen among the edges of at least this many equal-frequency bins.
_MIN_CANDIDATE_COUNT = 64
# Thresholds are fitted on a sample of at most this many rows.
_MAX_SAMPLE_SIZE = 30_000
# Pseudo-counts per class, distributed as its Gaussian, which regularize a small table's counts.
_MAX_PSEUDO_COUNT = 100
# A threshold must add these fractions of the column's information and of the class entropy.
_MIN_INFORMATION_FRACTION, _MIN_ENTROPY_FRACTION = 0.02, 0.003
# The fraction of the information that rounding the thresholds to fewer bytes may lose.
_MAX_ROUNDING_LOSS = 0.06
# A threshold separates classes if the class determines this fraction of the entropy of the side.
_MIN_GAIN_RATIO = 0.5
# Separating thresholds must remove this fraction of the class entropy that the others leave, and
# this many nats in total.
_MIN_ENTROPY_REDUCTION, _MIN_SEPARATION_GAIN = 0.05, 10


@dataclass
class ClassGaussians:
    """Each class's normal distribution over one column. Both arrays are (classes,)."""

    means: np.ndarray
    stds: np.ndarray

    @staticmethod
    def from_values(
        values: np.ndarray, y: np.ndarray, weights: np.ndarray, class_count: int
    ) -> ClassGaussians:
        """Fit the Gaussians. Variances shrink towards the pooled one, so that none is 0."""
        column = ColumnStatistics.from_values(values, outlier_factor=3)
        centered = np.clip(values.astype(np.float64), column.low, column.high) - column.mean
        counts = np.bincount(y, weights, class_count)
        means = np.bincount(y, weights * centered, class_count) / counts.clip(min=1e-9)
        squares = np.bincount(y, weights * (centered - means[y]) ** 2, class_count)
        pooled_variance = max(squares.sum() / counts.sum(), (column.std or 1) ** 2 * 1e-3)
        variances = (squares + pooled_variance) / (counts + 1)
        return ClassGaussians(means + column.mean, np.sqrt(variances))

    def compute_bin_probabilities(self, thresholds: np.ndarray) -> np.ndarray:
        """Return P(bin | class) as (bins, classes)."""
        edges = np.array([-np.inf, *map(decode_threshold, thresholds.tolist()), np.inf])
        return np.diff(ndtr((edges[:, None] - self.means) / self.stds), axis=0)


def compute_histogram(
    bins: np.ndarray, y: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """Return the total weight of each class in each bin, as `shape` = (bins, classes)."""
    return np.bincount(bins * shape[1] + y, weights, shape[0] * shape[1]).reshape(shape)


def fit_supervised_bins(
    values: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    class_count: int,
    max_bins: int,
    max_separating_bins: int,
    add_pseudo_counts: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the thresholds that maximize information, and the (bins, classes) histogram.

    There are at most `max_bins` bins, or `max_separating_bins` where the classes occupy separate
    intervals that the former would merge.
    """
    sample = slice(None)
    if len(y) > _MAX_SAMPLE_SIZE:
        sample = np.random.default_rng(0).integers(0, len(y), _MAX_SAMPLE_SIZE)
    gaussians = ClassGaussians.from_values(values[sample], y[sample], weights[sample], class_count)

    def count_rows(thresholds: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
        keys = to_sort_keys(values[rows])
        bins = np.searchsorted(thresholds.astype(np.int32), keys, side="right")
        return compute_histogram(bins, y[rows], weights[rows], (len(thresholds) + 1, class_count))

    def count_classes(thresholds: np.ndarray, rows: slice | np.ndarray = sample) -> np.ndarray:
        counts = count_rows(thresholds, rows)
        if add_pseudo_counts:
            # Never more pseudo-counts than rows, so that they cannot outweigh the data.
            pseudo_counts = np.minimum(counts.sum(axis=0), _MAX_PSEUDO_COUNT)
            counts += gaussians.compute_bin_probabilities(thresholds) * pseudo_counts
        return counts

    def select_thresholds(candidates: np.ndarray) -> np.ndarray:
        return candidates[_select_bin_edges(count_classes(candidates), max_bins)]

    candidates = _find_candidate_thresholds(values[sample], max(_MIN_CANDIDATE_COUNT, 2 * max_bins))
    thresholds = select_thresholds(candidates)
    min_information = _compute_information(count_classes(thresholds)) * (1 - _MAX_ROUNDING_LOSS)
    # Prefer thresholds that read only a float's top two bytes, and then three.
    for step in (1 << 16, 1 << 8):
        if not (thresholds % step).any():
            break
        multiples = np.maximum((np.abs(candidates) + step // 2) // step, 1)
        rounded = select_thresholds(np.unique(np.sign(candidates) * multiples * step))
        if _compute_information(count_classes(rounded)) >= min_information:
            thresholds = rounded
            break

    def compute_conditional_entropy(thresholds: np.ndarray) -> float:
        return -float(compute_log_likelihood(count_rows(thresholds, sample)).sum())

    separating = _find_separating_thresholds(values[sample], y[sample], max_separating_bins)
    if len(separating):
        entropy = compute_conditional_entropy(thresholds)
        min_gain = max(_MIN_ENTROPY_REDUCTION * entropy, _MIN_SEPARATION_GAIN)
        if entropy - compute_conditional_entropy(separating) > min_gain:
            thresholds = separating
    return thresholds, count_classes(thresholds, slice(None))


def _find_separating_thresholds(values: np.ndarray, y: np.ndarray, max_bins: int) -> np.ndarray:
    """Return ascending thresholds that each have most classes entirely on one side.

    Intervals are split recursively, as in Fayyad and Irani's discretization, largest gain first.
    """
    order = np.argsort(values)
    values, y = values[order], y[order].astype(np.uint16)
    # n_log_n[n] is n * log(n), and increments[n] is what one more row adds to it.
    n_log_n = xlogy(np.arange(len(y) + 1), np.arange(len(y) + 1))
    increments = np.diff(n_log_n)
    queue: list[tuple[float, int, int, int]] = []

    def enqueue_best_split(start: int, end: int) -> None:
        labels, size = y[start:end], end - start
        counts = np.bincount(labels)
        left_sizes = np.flatnonzero(values[start + 1 : end] != values[start : end - 1]) + 1
        if not len(left_sizes) or counts.max() == size:
            return
        # How many rows of the same class precede each row.
        preceding = np.empty(size, np.intp)
        preceding[np.argsort(labels, kind="stable")] = np.arange(size)
        preceding -= (counts.cumsum() - counts)[labels]
        # The entropy of the side of the threshold, and the same given the class, times `size`.
        entropies = n_log_n[size] - n_log_n[left_sizes] - n_log_n[size - left_sizes]
        changes = increments[counts[labels] - preceding - 1] - increments[preceding]
        gains = entropies - changes.cumsum()[left_sizes - 1]
        best = gains.argmax()
        gain = gains[best] - (np.count_nonzero(counts) - 1) / 2
        if gain > max(_MIN_GAIN_RATIO * entropies[best], math.log(size) + 1):
            heapq.heappush(queue, (-gain, start, start + int(left_sizes[best]), end))

    enqueue_best_split(0, len(y))
    splits = []
    while queue and len(splits) < max_bins - 1:
        _, start, split, end = heapq.heappop(queue)
        splits.append(split)
        enqueue_best_split(start, split)
        enqueue_best_split(split, end)
    if not splits:
        return np.zeros(0, int)
    indices = np.sort(splits)
    return find_thresholds_between(values[indices - 1], values[indices])


def _find_candidate_thresholds(values: np.ndarray, count: int) -> np.ndarray:
    distinct, frequencies = np.unique(values, return_counts=True)
    gaps = np.arange(len(distinct) - 1)
    if len(gaps) > count:
        # Quantiles, both sides of a repeated value, and the widest gaps, which often part classes.
        ranks = np.linspace(0, len(values), count + 1)[1:-1]
        quantiles = np.searchsorted(np.cumsum(frequencies), ranks)
        repeated = quantiles[frequencies[quantiles] > 1]
        widths = np.diff(distinct.astype(np.float64))
        wide = np.flatnonzero(widths >= np.partition(widths, -count // 8)[-count // 8])
        widest = wide[np.argsort(widths[wide], kind="stable")[-count // 8 :]]
        is_chosen = np.zeros(len(distinct), bool)
        is_chosen[np.concatenate([quantiles, repeated - 1, widest])] = True
        gaps = gaps[is_chosen[:-1]]
    return find_thresholds_between(distinct[gaps], distinct[gaps + 1])


def compute_log_likelihood(counts: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of each bin's labels, given the bin. Classes are the last axis."""
    totals = np.einsum("...c->...", counts)
    logs = np.log(np.maximum(counts, 1e-300))
    return np.einsum("...c,...c->...", counts, logs) - xlogy(totals, totals)


def _compute_information(counts: np.ndarray) -> float:
    """Return the mutual information of bin and class, in nats, times the row count."""
    unsplit = compute_log_likelihood(counts.sum(axis=0))
    return float(compute_log_likelihood(counts).sum() - unsplit)


def _select_bin_edges(counts: np.ndarray, max_bins: int) -> list[int]:
    """Return the indices of the most informative edges between bins, by dynamic programming."""
    cumulative = np.concatenate([counts[:1] * 0, counts.cumsum(axis=0)])
    # merged[a, b] is the log-likelihood of bins a to b - 1 as one bin.
    merged = np.full((len(cumulative), len(cumulative)), -np.inf)
    for start in range(0, len(cumulative), 64):
        first, last = np.nonzero(np.triu(np.ones_like(merged[start : start + 64]), start + 1))
        first += start
        merged[first, last] = compute_log_likelihood(
            (cumulative[last] - cumulative[first]).clip(min=0)
        )
    best, unsplit, backpointers = merged[0], merged[0, -1], []
    chance_gain = (np.count_nonzero(cumulative[-1]) - 1) / 2
    min_gain = _MIN_ENTROPY_FRACTION * -unsplit + chance_gain + 1e-9
    for _ in range(min(max_bins, len(counts)) - 1):
        extended = best[:, None] + merged
        gain = extended[:, -1].max() - best[-1]
        if gain <= max(min_gain, _MIN_INFORMATION_FRACTION * (best[-1] - unsplit)):
            break
        backpointers.append(extended.argmax(axis=0))
        best = extended.max(axis=0)
    edges = [len(counts)]
    for previous in reversed(backpointers):
        edges.append(int(previous[edges[-1]]))
    return [edge - 1 for edge in edges[:0:-1]]


def choose_bin_centers(gaussians: ClassGaussians, bin_count: int, std_count: float) -> np.ndarray:
    """Return `bin_count` values that reach `std_count` standard deviations from each mean."""
    # The bins are narrowest near each mean, where most rows are.
    offsets = np.sinh(np.linspace(-1, 1, 2 * bin_count + 1) * np.arcsinh(std_count / 2)) * 2
    centers = np.sort((gaussians.means + offsets[:, None] * gaussians.stds).ravel())
    centers = centers[np.linspace(0, len(centers) - 1, bin_count).round().astype(int)]
    if centers[0] < 0 < centers[-1]:
        # In sparse data many columns are 0, so an error in that bin would accumulate.
        centers[np.abs(centers).argmin()] = 0
    return centers


def tabulate_gaussians(
    gaussians: ClassGaussians, centers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the thresholds between `centers`, and (bins, classes) log-densities at them."""
    centers = np.unique(centers.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32))
    z_scores = (centers[:, None] - gaussians.means) / gaussians.stds
    log_densities = -(z_scores**2) / 2 - np.log(gaussians.stds)
    return find_thresholds_between(centers[:-1], centers[1:]), log_densities
