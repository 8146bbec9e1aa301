"""What differs in a k-NN model that goes on learning: its metric must suit unseen examples."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import msgspec.structs
import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import expit

from ...common.limits import ACCUMULATOR_LIMIT
from ...data.dataset import Dataset
from ...model.kernels.nearest_neighbors import MAX_DISCOUNT, NearestNeighbors
from ...model.learning.rows import RowStore
from ...model.learning.settings import MAX_ROW_SHIFT, UNO_STATE_BYTES, Learning
from ...preprocessing.quantization import FLOAT32_MAX, ColumnStatistics, compute_column_statistics
from .calibration import fit_distance_shift
from .feature_space import FeatureSpace
from .prototypes import allocate_prototypes, compute_centroids

# An axis extends past each end of its usual range by this fraction of that range.
_HEADROOM = 0.25
# By default a row takes about this many bits, with 4 to 8 for each value.
_ROW_BITS = 256
# The fewest bits of a learned value by default, and the fewest when the state must shrink.
_DEFAULT_LEARNED_BITS, _MIN_LEARNED_BITS = 5, 3
# The largest state that leaves half of an Uno's RAM to the program.
_MAX_RAM_BYTES = 1024
# The largest squared rounding error of a row, over the squared distance to its class's examples.
_MAX_ROUNDING_RATIO = 0.15
# The largest ratio of two features' weights, since a new class may differ in any feature.
_MAX_WEIGHT = 3
# This fraction of the mean within-class variance is added to each variance, for regularization.
_VARIANCE_SHRINKAGE = 0.3
# The weights are fitted on at most this many rows.
_MAX_WEIGHT_ROWS = 20_000
# With prototypes="auto", the stored rows take at most this many bytes.
MAX_AUTO_BYTES, MAX_AUTO_PROTOTYPES = 8192, 1000
# The discount is fitted on this many rows, for this many examples of a new class.
_SAMPLE_SIZE, _EXAMPLE_COUNT = 600, 15
# With many stored rows, the sample shrinks to about this many distances.
_MAX_DISTANCE_COUNT = 10_000_000
# The discount maximizes the new class's recall, minus these multiples of the accuracy that the
# other classes lose and of its square.
_LOSS_WEIGHT, _SQUARED_LOSS_WEIGHT = 0.25, 50
# Few trained classes overstate how distinct a new one is, so a lower discount costs recall.
_MIN_DISCOUNT = -4
# The width of the smoothed 0-1 loss, as a difference of log distances.
_MARGIN_WIDTH = 0.05
_CDIST_METRICS: dict[str, Any] = {
    "euclidean": "sqeuclidean",
    "manhattan": "cityblock",
    "hamming": "hamming",
}


class LearnableSpace(FeatureSpace):
    """Keeps every numeric column, with room for values beyond the training range."""

    @cached_property
    def numeric_columns(self) -> dict[int, ColumnStatistics]:
        if not self.scale or self.distance in ("hamming", "correlation"):
            return super().numeric_columns
        columns = compute_column_statistics(self.data.schema, self.data.x)
        return {index: _add_headroom(column) for index, column in columns.items()}

    def _find_integer_scale(self, max_value: int) -> int:
        return 0

    def compute_weights(self) -> np.ndarray:
        """Return each feature's standard deviation over its within-class one, scaled to 1."""
        data = self.data
        rows = np.arange(0, len(data.y), len(data.y) // _MAX_WEIGHT_ROWS + 1)
        kernel, queries, _ = self.encode_rows(8, data.x[rows])
        features = [axis.feature for axis in kernel.quantizer.feature_quantizers]
        y, residuals = data.y[rows], queries.astype(np.float64)
        for label in np.unique(y):
            residuals[y == label] -= queries[y == label].mean(axis=0)
        total, within = (
            np.bincount(features, values.var(axis=0), data.x.shape[1])
            for values in (queries, residuals)
        )
        shrinkage = _VARIANCE_SHRINKAGE * within[np.unique(features)].mean() or 1
        weights = np.sqrt((total + shrinkage) / (within + shrinkage)).clip(max=_MAX_WEIGHT)
        return weights / weights.max()

    def choose_bit_width(self) -> int:
        """Accuracy on the trained classes cannot show how many bits a new class needs."""
        if self.bit_widths[0] != 4:
            return self.bit_widths[-1]
        return min(max(_ROW_BITS // (self.pca or self.axis_count), 4), 8)


def _add_headroom(column: ColumnStatistics) -> ColumnStatistics:
    low, high = column.compute_bounds(3)
    margin = _HEADROOM * (high - low) or max(abs(column.median), 1)
    low, high = max(low - margin, -FLOAT32_MAX), min(high + margin, FLOAT32_MAX)
    # With this deviation, the bounds are the whole range.
    return replace(column, low=low, high=high, std=high - low)


def store_centroids(
    kernel: NearestNeighbors,
    queries: np.ndarray,
    rows: np.ndarray,
    y: np.ndarray,
    count: int,
    seed: int,
) -> None:
    """Make `kernel` a prototype model of `count` k-means centroids, at the resolution of `rows`.

    Discriminative prototypes lie far from their rows, so a learned row would displace them.
    """
    rng, counts = np.random.default_rng(seed), allocate_prototypes(np.bincount(y), count)
    step = int(np.gcd.reduce(rows, axis=None)) or 1
    centroids = compute_centroids(queries.astype(np.float64), y, counts, rng)
    prototypes = np.minimum(np.rint(centroids / step).astype(np.int64) * step, rows.max(axis=0))
    labels = np.repeat(np.arange(len(counts)), counts)
    kernel.rows, kernel.labels, kernel.k = prototypes.tolist(), labels.tolist(), 1
    kernel.distance_shift = fit_distance_shift(prototypes, labels, queries, y, np.ones(len(y)), rng)


def choose_row_shift(learning: Learning, kernel: NearestNeighbors, data: Dataset, seed: int) -> int:
    """Return the default `row_shift`, given the one that keeps the trained rows' resolution.

    It is the lowest with which the state fits an Uno's EEPROM or else its RAM, among those whose
    rounding error is small against the distances within a class.
    """

    def make_store(row_shift: int) -> RowStore:
        return RowStore(msgspec.structs.replace(learning, row_shift=row_shift), data.schema, kernel)

    min_shift = learning.row_shift
    if min_shift and make_store(min_shift).bit_width < _DEFAULT_LEARNED_BITS:
        min_shift -= 1
    sizes = {min_shift: make_store(min_shift).state_size}
    if sizes[min_shift] <= UNO_STATE_BYTES or kernel.metric == "hamming":
        return min_shift
    sample = np.random.default_rng(seed).permutation(len(data.y))[:_SAMPLE_SIZE]
    queries = kernel.encode_queries(data.schema, data.x[sample]).astype(np.int64)
    max_error = _MAX_ROUNDING_RATIO * _measure_example_distance(queries, data.y[sample])
    for shift in range(min_shift + 1, MAX_ROW_SHIFT + 1):
        store = make_store(shift)
        error = np.square((store.round_queries(queries) << shift) - queries).sum(axis=1).mean()
        if store.bit_width < _MIN_LEARNED_BITS or error > max_error:
            break
        sizes[shift] = store.state_size
    min_size = min(sizes.values())
    max_size = UNO_STATE_BYTES if min_size <= UNO_STATE_BYTES else max(min_size, _MAX_RAM_BYTES)
    return min(shift for shift, size in sizes.items() if size <= max_size)


def _measure_example_distance(queries: np.ndarray, y: np.ndarray) -> float:
    """Return the median squared distance from a row to the nearest example of its class."""
    distances = []
    for label in np.flatnonzero(np.bincount(y) > 1):
        members = queries[y == label]
        examples, others = np.split(members, [min(_EXAMPLE_COUNT, len(members) // 2)])
        distances += cdist(others, examples, "sqeuclidean").min(axis=1).tolist()
    return float(np.median(distances or [0]))


def _list_discounts(store: RowStore, is_windowed: bool) -> np.ndarray:
    """Return the candidate discounts, nearest to 0 first. None widens a distance's type."""
    # A new person teaches a single recording of a class, which a negative discount would weaken.
    discounts = np.array(
        sorted(range(0 if is_windowed else _MIN_DISCOUNT, MAX_DISCOUNT + 1), key=abs)
    )
    limit = 0xFFFF if store.max_distance < 0xFFFF else ACCUMULATOR_LIMIT - 1
    max_distances = store.max_distance - (store.max_distance * discounts >> 4)
    return discounts[(discounts >= 0) | (max_distances < limit)]


def fit_discount(learning: Learning, kernel: NearestNeighbors, data: Dataset, seed: int) -> int:
    """Return the `learned_discount` with which each class in turn is best learned as a new one."""
    rng, metric = np.random.default_rng(seed), _CDIST_METRICS[kernel.metric]
    store, y = RowStore(learning, data.schema, kernel), data.y
    queries, order = kernel.encode_queries(data.schema, data.x), rng.permutation(len(y))
    sample = order[: np.clip(_MAX_DISTANCE_COUNT // len(kernel.rows), 20, _SAMPLE_SIZE)]
    distances = cdist(queries[sample], kernel.row_array, metric)
    labels, rank = kernel.label_array, kernel.k // 2
    own_rows = (
        np.arange(len(sample)),
        np.where(labels == y[sample, None], distances, np.inf).argmin(1),
    )
    # Leave each query out: of a centroid of n rows, which moves n / (n - 1) times as far, or whole.
    sizes = np.bincount(y)[y[sample]] / np.bincount(labels)[y[sample]]
    is_centroid = (sizes > 1.5) & (kernel.distance_shift is not None)
    growth = (sizes / (sizes - 1).clip(min=0.5)) ** (2 if kernel.metric == "euclidean" else 1)
    distances[own_rows] = np.where(is_centroid, distances[own_rows] * growth, np.inf)
    discounts = _list_discounts(store, data.window is not None)
    factors = np.log(1 - discounts / 16)
    recalls, losses = [], []
    for label in rng.permutation(np.unique(y[sample]))[:20]:
        members = order[y[order] == label]
        examples = members[-min(_EXAMPLE_COUNT, max(len(members) // 2, 1)) :]
        others = distances[:, labels != label]
        if others.shape[1] <= rank + 1:
            continue
        # A learned row wins if it displaces a majority of the neighbors.
        trained = np.partition(others, rank, axis=1)[:, rank]
        stored = store.round_queries(queries[examples].astype(np.int64)) << learning.row_shift
        learned = cdist(queries[sample], stored, metric).min(axis=1)
        margins = np.log(trained + 1e-3) - np.log(learned + 1e-3)
        wins = expit((margins[:, None] - factors) / _MARGIN_WIDTH)
        is_new, is_other = (y[sample] == label) & ~np.isin(sample, examples), y[sample] != label
        if is_new.any() and is_other.any():
            recalls.append(wins[is_new].mean(axis=0))
            losses.append(wins[is_other].mean(axis=0))
    if not recalls:
        return 0
    recall, loss = np.mean(recalls, axis=0), np.mean(losses, axis=0)
    utilities = recall - _LOSS_WEIGHT * loss - _SQUARED_LOSS_WEIGHT * loss**2
    return int(discounts[utilities.argmax()])
