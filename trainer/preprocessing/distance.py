"""Fitting a `CenterDistance`: to normal rows, or to the rows of several classes."""

from typing import NamedTuple

import numpy as np

from ..common.blas import limit_blas_threads
from ..model.distance import (
    MAX_CENTER_WEIGHT,
    STEPS_PER_DEVIATION,
    WEIGHT_SHIFT,
    Center,
    CenterDistance,
    WhiteningRow,
)
from ..model.quantizer import Quantizer
from .clustering import MIN_MODE_SIZE, balance_modes, compute_held_out_residuals, fit_clusters
from .distance_axes import DistanceAxes
from .whitening import fit_whitening

# The table bytes of an axis's quantizer, origin and whitening row; of a parent; and of a bias.
AXIS_BYTES, PARENT_BYTES, BIAS_BYTES = 13, 2, 2
# Clustering reads a sample of at most this many rows.
MAX_CLUSTERED_ROWS = 4096
_MIN_ROWS_PER_CENTER = 5
# The classes have at most 6 centers each on average, or more if all together have at most 16.
_CENTERS_PER_CLASS, _CENTERS_OF_FEW_CLASSES = 6, 16
_SHRINKAGE = 0.01
# The distance from the median may add this many variances per axis to a center's bias.
_MAX_BIAS_PER_AXIS = 2
# From this many variances per axis between a center and the median, the biases fade out.
_SEPARATE_MODE_SPREAD = 100
# In standard deviations: this much of a center's offset from the median is taken as noise.
_MAX_NOISE_OFFSET = 0.5
# The weight of a class's own variance, against the mean of all classes'.
_CLASS_VARIANCE_WEIGHT = 0.5
# The background's bias per axis, in overall variances.
_BACKGROUND_BIAS_PER_AXIS = 0.6


class ClassPriors(NamedTuple):
    # The `shrinkage` of `fit_whitening`.
    correlation_shrinkage: float
    # The weight, in independent rows, of the prior that a class varies equally on every axis.
    isotropic_rows: float
    # Independent rows per row. It is below 1 for overlapping windows.
    independent_fraction: float


class ClassDistance(NamedTuple):
    distance: CenterDistance
    # The mean of the classes, with weights that give twice the standard scores.
    background: Center


def fit_normal_distance(
    axes: DistanceAxes, folds: np.ndarray, max_centers: int, max_parent_count: int, seed: int
) -> CenterDistance:
    """Return the distance from the rows of `axes`. `folds` groups the rows that are related."""
    rows = sample_evenly(len(folds), MAX_CLUSTERED_ROWS)
    z = axes.z[rows]
    with limit_blas_threads():
        count = min(max_centers, max(len(z) // _MIN_ROWS_PER_CENTER, 1))
        clusters = balance_modes(z, fit_clusters(z, count, seed), seed)
        residuals = compute_held_out_residuals(z, clusters, folds[rows])
        quantizer, factors = _fit_quantizer(axes, residuals, clusters.centers)
        whitening = fit_whitening(np.nan_to_num(residuals) * factors, max_parent_count, _SHRINKAGE)
    # Rows in the middle of the data are more normal than those around an outer center. Adding
    # `weight` times the distance from the median is the same as shrinking and biasing the centers.
    # The weight is small for separate modes, so the gaps between them remain.
    median = np.median(np.nan_to_num(z), axis=0)
    offsets = (clusters.centers[_order_by_size(clusters.labels)] - median) * factors
    norms = _compute_whitened_norms(offsets, whitening)
    # A few outliers are not a mode.
    sizes = np.bincount(clusters.labels)
    mode_count = np.count_nonzero(sizes >= min(sizes.mean() / 3, MIN_MODE_SIZE))
    spread = norms[:mode_count].max() / len(whitening) + 1e-9
    weight = min(1, _MAX_BIAS_PER_AXIS / spread) * min(1, _SEPARATE_MODE_SPREAD / spread)
    biases = weight / (1 + weight) ** 2 * (norms - norms.min()) * STEPS_PER_DEVIATION**2
    magnitudes = (np.abs(offsets) / (1 + weight) - min(2 * weight, _MAX_NOISE_OFFSET)).clip(0)
    centers = median + np.sign(offsets) * magnitudes / factors.clip(1e-9)
    values = axes.quantize_points(quantizer, centers).astype(int).tolist()
    biases = biases.clip(max=65535).astype(int).tolist()
    return CenterDistance(quantizer, list(map(Center, values, biases, strict=True)), whitening)


def fit_class_distance(
    axes: DistanceAxes,
    y: np.ndarray,
    folds: np.ndarray,
    max_centers: int,
    seed: int,
    priors: ClassPriors,
) -> ClassDistance:
    """Return a distance in which each class has its own centers and variances.

    With more classes than `max_centers`, they are all one class.
    """
    y = np.unique(y, return_inverse=True)[1]
    y = y if y.max() < max_centers else np.zeros_like(y)
    class_count = int(y.max()) + 1
    max_rows = max(MAX_CLUSTERED_ROWS // class_count, 256)
    class_rows = [np.flatnonzero(y == label) for label in range(class_count)]
    class_rows = [rows[sample_evenly(len(rows), max_rows)] for rows in class_rows]
    class_samples = [np.nan_to_num(axes.z[rows]) for rows in class_rows]
    max_centers = min(max_centers, max(_CENTERS_PER_CLASS * class_count, _CENTERS_OF_FEW_CLASSES))
    center_counts = _allocate_centers(class_samples, max_centers)
    class_centers, class_residuals = [], []
    with limit_blas_threads():
        for rows, count in zip(class_rows, center_counts, strict=True):
            clusters = fit_clusters(axes.z[rows], count, seed)
            class_centers.append(clusters.centers[_order_by_size(clusters.labels)])
            class_residuals.append(compute_held_out_residuals(axes.z[rows], clusters, folds[rows]))
        # The root mean squares of each class, so that all classes have the same weight.
        deviations = np.sqrt([np.mean(np.nan_to_num(r) ** 2, axis=0) for r in class_residuals])
        quantizer, factors = _fit_quantizer(axes, deviations, np.concatenate(class_centers))
        sample_sizes = np.bincount(y)[:, None] * priors.independent_fraction
        prior_weights = priors.isotropic_rows / (priors.isotropic_rows + sample_sizes)
        variances = _shrink_variances((deviations * factors) ** 2, prior_weights)
        class_weights = 1 / np.sqrt(variances)
        residuals = np.nan_to_num(
            np.concatenate([r * w for r, w in zip(class_residuals, class_weights, strict=True)])
        )
        residuals /= np.sqrt(np.mean(residuals**2, axis=0)).clip(0.3 / factors.clip(1e-9))
        whitening = fit_whitening(residuals, 2 * len(factors), priors.correlation_shrinkage)
    # A new row's variance about a center includes the variance of that center's estimate.
    class_weights /= np.sqrt(1 + 1 / sample_sizes.clip(1 / 2))
    centers = [
        Center(values, weights=_round_weights(weights))
        for points, weights in zip(class_centers, class_weights, strict=True)
        for values in axes.quantize_points(quantizer, points).astype(int).tolist()
    ]
    class_means = np.array([z.mean(axis=0) for z in class_samples])
    mean = class_means.mean(axis=0)
    deviations = np.sqrt(np.mean([((z - mean) ** 2).mean(axis=0) for z in class_samples], axis=0))
    (values,) = axes.quantize_points(quantizer, mean[None]).astype(int).tolist()
    bias = round(_BACKGROUND_BIAS_PER_AXIS * len(factors) * (2 * STEPS_PER_DEVIATION) ** 2)
    weights = _round_weights(2 / (deviations * factors).clip(1e-9))
    background = Center(values, min(bias, 65535), weights)
    return ClassDistance(CenterDistance(quantizer, centers, whitening), background)


def sample_evenly(count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` ascending indices below `count`, at even intervals."""
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(np.intp)


def _allocate_centers(class_samples: list[np.ndarray], max_centers: int) -> list[int]:
    """Return each class's center count, in proportion to the root of its sum of squares."""
    weights = np.sqrt([len(z) * z.var(axis=0).sum() for z in class_samples])
    max_counts = np.array([len(z) // _MIN_ROWS_PER_CENTER for z in class_samples])
    counts = np.ones(len(class_samples), np.intp)
    for _ in range(max_centers - len(counts)):
        priorities = np.where(counts < max_counts, weights / (counts + 0.5), 0)
        counts[priorities.argmax()] += priorities.any()
    return counts.tolist()


def _shrink_variances(variances: np.ndarray, prior_weights: np.ndarray) -> np.ndarray:
    """Return `variances`, of shape (classes, axes), shrunk towards each class's mean and 1."""
    variances = variances + prior_weights * (variances.mean(axis=1, keepdims=True) - variances)
    return _CLASS_VARIANCE_WEIGHT * variances + 1 - _CLASS_VARIANCE_WEIGHT


def _fit_quantizer(
    axes: DistanceAxes, residuals: np.ndarray, centers: np.ndarray
) -> tuple[Quantizer, np.ndarray]:
    """Return the quantizer, and the factors from standard scores to its standard deviations."""
    quantizer = axes.build_quantizer(axes.compute_scales(residuals, centers), centers)
    return quantizer, axes.compute_step_counts(quantizer) / STEPS_PER_DEVIATION


def _order_by_size(labels: np.ndarray) -> np.ndarray:
    """Return the largest cluster first, so that the device abandons the others early."""
    return np.argsort(-np.bincount(labels), kind="stable")


def _compute_whitened_norms(points: np.ndarray, whitening: list[WhiteningRow]) -> np.ndarray:
    norms = np.zeros(len(points))
    for axis, row in enumerate(whitening):
        sums = row.weight * points[:, axis] + sum(w * points[:, j] for j, w in row.parents)
        norms += (sums / 2**WEIGHT_SHIFT) ** 2
    return norms


def _round_weights(weights: np.ndarray) -> list[int]:
    return np.rint(weights * 2**WEIGHT_SHIFT).clip(1, MAX_CENTER_WEIGHT).astype(int).tolist()
