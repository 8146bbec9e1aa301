"""Each feature's mutual information with the class, estimated for many columns at once."""

import math

import numpy as np

from ..common.limits import MAX_CLASSES
from ..data.dataset import Dataset
from ..model.thresholds import to_sort_keys
from .binning import compute_log_likelihood

# With more features than this, learners spend no further time on those without information.
WIDE_TABLE_THRESHOLD = 100
_MAX_SCREENING_ROWS = 20_000
# A sort entry is (column, key, class), packed into an int64.
_CLASS_BITS = (MAX_CLASSES - 1).bit_length()
_CLASS_MASK = (1 << _CLASS_BITS) - 1
_MISSING_KEY = 2**31 - 1
# Cells per block of columns, so that the working arrays stay in the CPU cache.
_BLOCK_SIZE = 1 << 16


def find_candidate_features(data: Dataset, seed: int) -> list[int]:
    """Return all feature indices but, in a wide table, those of uninformative numeric features."""
    features = data.schema.features
    if len(features) <= WIDE_TABLE_THRESHOLD:
        return list(range(len(features)))
    # Each class contributes its own rows, so that a rare one is not lost.
    order = np.random.default_rng(seed).permutation(len(data.y))
    row_limit = _MAX_SCREENING_ROWS // len(data.schema.classes)
    rows = np.concatenate(
        [order[data.y[order] == label][:row_limit] for label in np.unique(data.y)]
    )
    information = estimate_mutual_information(data, rows)
    is_kept = [feature.categories or information[i] for i, feature in enumerate(features)]
    return [index for index in range(len(features)) if is_kept[index] or not information.any()]


def estimate_mutual_information(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """Return each feature's information on `rows`, less what chance explains, or else 0.

    The unit is nats times rows. A numeric feature is counted in equal-frequency bins.
    """
    features, y, class_count = data.schema.features, data.y[rows], len(data.schema.classes)
    information = np.zeros(len(features))
    bin_count = min(max(math.isqrt(len(y)) // 2, 2), 32)
    numeric = [index for index, feature in enumerate(features) if not feature.categories]
    step = max(_BLOCK_SIZE // max(len(y), bin_count * class_count), 1)
    columns = data.x[rows].T
    for start in range(0, len(numeric), step):
        block = numeric[start : start + step]
        counts = _count_quantile_bins(columns[block], y, bin_count, class_count)
        information[block] = _compute_excess_information(counts)
    for index, feature in enumerate(features):
        if feature.categories:
            is_present = ~np.isnan(columns[index])
            cells = columns[index, is_present].astype(np.intp) * class_count + y[is_present]
            counts = np.bincount(cells, minlength=len(feature.categories) * class_count)
            (information[index],) = _compute_excess_information(counts.reshape(1, -1, class_count))
    return information


def _count_quantile_bins(
    columns: np.ndarray, y: np.ndarray, bin_count: int, class_count: int
) -> np.ndarray:
    """Return counts of shape (columns, bins, classes), without the missing values."""
    is_missing = np.isnan(columns)
    # -0.0 equals +0.0.
    keys = to_sort_keys(np.ascontiguousarray(np.where(columns == 0, np.float32(0), columns)))
    keys[is_missing] = _MISSING_KEY
    column_indices = np.arange(len(columns))[:, None]
    entries = (keys + (column_indices << 32) << _CLASS_BITS) + y
    entries.sort(axis=1)
    entries, starts = entries.ravel(), column_indices * len(y)
    present_counts = len(y) - is_missing.sum(axis=1, keepdims=True)
    edges = entries[starts + np.arange(1, bin_count) * present_counts // bin_count] | _CLASS_MASK
    after = np.minimum(np.searchsorted(entries, edges, "right"), starts + present_counts)
    # A value that repeats across several edges gets a bin of its own.
    before = np.searchsorted(entries, edges[:, 1:] - _CLASS_MASK)
    before = np.where(edges[:, 1:] == edges[:, :-1], before, after[:, 1:])
    bounds = np.sort(np.hstack([starts, before, after, starts + present_counts, starts + len(y)]))
    sizes = np.diff(bounds)
    cells = np.repeat(np.arange(sizes.size) * class_count, sizes.ravel()) + (entries & _CLASS_MASK)
    counts = np.bincount(cells, minlength=sizes.size * class_count)
    # The last bin has the missing values.
    return counts.reshape(*sizes.shape, class_count)[:, :-1]


def _compute_excess_information(counts: np.ndarray) -> np.ndarray:
    """Return the significant information of each (bins, classes) table in `counts`."""
    class_totals, counts = counts.sum(axis=1, dtype=float), counts.astype(float)
    information = compute_log_likelihood(counts).sum(axis=1) - compute_log_likelihood(class_totals)
    # Under independence, twice the information is chi-squared with this many degrees of freedom.
    degrees = (counts.any(axis=2).sum(axis=1) - 1) * ((class_totals > 0).sum(axis=1) - 1)
    excess = information - degrees / 2
    return np.where(excess > 3 * np.sqrt(degrees / 2) + 1, excess, 0)
