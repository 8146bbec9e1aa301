"""Clusters of rows that may have missing values."""

import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController
lazy from scipy.sparse.csgraph import connected_components
lazy from sklearn.cluster import KMeans
lazy from sklearn.exceptions import ConvergenceWarning

# Two clusters are one mode if their centers are within this many standard deviations of each, along
# the line between them. The figure is 1.7 for adjacent parts of a uniform distribution.
_MAX_MODE_GAP = 3.0
# Fewer rows are outliers.
MIN_MODE_SIZE = 10
# Modes are far apart if some column varies within them by less than this fraction of its deviation.
_MAX_MODE_DEVIATION = 0.25


class Clusters(NamedTuple):
    # Shape (clusters, columns).
    centers: np.ndarray
    # Each row's cluster.
    labels: np.ndarray


def fit_clusters(z: np.ndarray, max_count: int, seed: int) -> Clusters:
    """Return at most `max_count` k-means clusters of the standard scores `z`. None is empty."""
    is_missing, filled = np.isnan(z), np.nan_to_num(z)
    labels = np.zeros(len(z), np.intp)
    if max_count == 1:
        return Clusters(_compute_means(z, labels), labels)
    # The mean of a column with several modes lies between them, so impute from the clusters.
    for _ in range(3 if is_missing.any() else 1):
        with (
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
            _limit_threads(),
        ):
            labels = KMeans(max_count, max_iter=30, random_state=seed).fit_predict(filled)
        centers = _compute_means(z, np.unique(labels, return_inverse=True)[1])
        # A cluster that lacks a column in most of its rows exists only through the imputation.
        missing_rates = _compute_means(is_missing * 1.0, np.unique(labels, return_inverse=True)[1])
        is_spurious = (missing_rates > 0.5 + is_missing.mean(axis=0) / 2).any(axis=1)
        centers = centers if is_spurious.all() else centers[~is_spurious]
        labels = find_nearest_centers(z, centers)
        filled = np.where(is_missing, centers[labels], z)
    labels = np.unique(labels, return_inverse=True)[1]
    return Clusters(_compute_means(z, labels), labels)


def find_nearest_centers(z: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return the index of each row's nearest center, by the columns that the row has."""
    return (~np.isnan(z) @ (centers**2).T - 2 * np.nan_to_num(z) @ centers.T).argmin(axis=1)


def compute_cluster_residuals(z: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each row's difference from the mean of the rows with its label, or 0 where missing."""
    return np.nan_to_num(z - _compute_means(z, labels)[labels])


def compute_held_out_residuals(z: np.ndarray, clusters: Clusters, folds: np.ndarray) -> np.ndarray:
    """Return each row's difference from the nearest center that is computed without its fold.

    Columns that drift, or differ between recordings, get larger residuals than a fit shows.
    """
    residuals = z - clusters.centers[clusters.labels]
    for fold in np.unique(folds):
        is_held_out = folds == fold
        if not is_held_out.all():
            labels = np.unique(clusters.labels[~is_held_out], return_inverse=True)[1]
            centers, rows = _compute_means(z[~is_held_out], labels), z[is_held_out]
            residuals[is_held_out] = rows - centers[find_nearest_centers(rows, centers)]
    return residuals


def find_modes(z: np.ndarray, clusters: Clusters) -> np.ndarray:
    """Return each row's mode, from 0: a set of clusters with a gap between it and the others."""
    centers, labels = clusters
    squared_distances = ((centers[:, None] - centers) ** 2).sum(axis=2)
    # spreads[a, b] is cluster a's standard deviation towards b, times their distance.
    spreads = np.array(
        [
            (np.nan_to_num(z[labels == index] - center) @ (centers - center).T).std(axis=0)
            for index, center in enumerate(centers)
        ]
    )
    is_adjacent = squared_distances <= _MAX_MODE_GAP * (spreads + spreads.T)
    return connected_components(is_adjacent, directed=False)[1][labels]


def balance_modes(z: np.ndarray, clusters: Clusters, seed: int) -> Clusters:
    """Return clusters that cover separate modes equally finely, whatever their row counts.

    k-means gives a rare mode few centers, so its rows would be the farthest from any.
    """
    modes = find_modes(z, clusters)
    sizes = np.bincount(modes)
    if np.count_nonzero(sizes >= MIN_MODE_SIZE) < 2:
        return clusters
    deviations = compute_cluster_residuals(z, modes)
    scales = deviations.std(axis=0)
    # Modes that differ only by the values of a discrete column need no special treatment.
    if not ((scales > 1e-9) & (scales < _MAX_MODE_DEVIATION)).any():
        return clusters
    weights = np.where(sizes >= MIN_MODE_SIZE, sizes, 0) ** 0.25
    counts = np.maximum(len(clusters.centers) * weights / weights.sum(), 1).astype(int)
    labels = np.zeros(len(z), np.intp)
    for mode, count in enumerate(np.minimum(counts, -(-sizes // 5))):
        rows = modes == mode
        local = fit_clusters(deviations[rows] / scales.clip(1e-9), int(count), seed)
        labels[rows] = local.labels + (labels.max() + 1 if mode else 0)
    return (
        Clusters(_compute_means(z, labels), labels)
        if labels.max() < len(clusters.centers)
        else clusters
    )


def _compute_means(z: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each label's column means without NaNs, or 0 where it has no value."""
    members = (np.arange(labels.max() + 1)[:, None] == labels).astype(np.float64)
    return members @ np.nan_to_num(z) / (members @ ~np.isnan(z)).clip(1)


def _limit_threads() -> Any:
    """Return a context with one thread, so that k-means sums in the same order on any machine."""
    return _get_controller(KMeans).limit(limits=1)


@cache
def _get_controller(_: type) -> ThreadpoolController:
    """The argument loads k-means first, since a controller sees only the loaded libraries."""
    return ThreadpoolController()
