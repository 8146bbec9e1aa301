"""The k-nearest neighbors regressor."""

import math

import numpy as np
lazy from sklearn.ensemble import ExtraTreesRegressor

from ...common.limits import ACCUMULATOR_LIMIT
from ...data.dataset import Dataset
from ...model.kernels.nearest_neighbors import (
    FULL_VOTE,
    MAX_KEY_BITS,
    TIE_BREAK_RANK_COUNT,
    NearestNeighbors,
)
from ...model.kernels.neighbor_search import NeighborSearch
from ..base import define_estimator
from ..linear_terms import MAX_ROUNDING_FRACTION
from ..regressor import RegressionKernel, Regressor
from ..search_space import ParameterRange
from .feature_space import FeatureSpace
from .parameters import NeighborsEstimator

# Errors are measured on at most this many rows, and feature weights are fitted on as many.
_MAX_SAMPLE_SIZE = 2000
# The RMS error with feature weights must be below this fraction of that without.
_MAX_WEIGHTED_ERROR = 0.95
# A smaller bit width may multiply the RMS error by this.
_ERROR_TOLERANCE = 1.005
_RANK_BITS = (TIE_BREAK_RANK_COUNT - 1).bit_length()


@define_estimator
class KNNRegressor(Regressor, NeighborsEstimator):
    """The prediction is the mean target of the k nearest training rows.

    The hyperparameters are those of KNNClassifier.
    """

    def search_space(self, data: Dataset) -> list[ParameterRange]:
        return [
            ParameterRange({"bits": bits, "votes": "distance"}, "k", [3, 8], True)
            for bits in (4, None)
        ]

    def _fit_kernel(self, data: Dataset, targets: np.ndarray) -> RegressionKernel:
        self._validate_hyperparameters()
        k = min(int(self.k), len(targets))
        sample = np.random.default_rng(self.random_state).permutation(len(targets))
        sample = sample[:_MAX_SAMPLE_SIZE]

        def compute_error(space: FeatureSpace, bits: int) -> float:
            kernel, queries, rows = space.encode_rows(bits, data.x)
            kernel.k, kernel.weighted = k, self.votes == "distance"
            predictions = _predict_leave_one_out(kernel, rows, queries, targets, sample)
            return _compute_rms(predictions - targets[sample])

        space = FeatureSpace(data, self.distance, self.scale, self.pca)
        widths = [*space.bit_widths, *([16] if space.is_adaptable else [])]
        *smaller_widths, max_bits = [int(self.bits)] if self.bits else widths
        error = compute_error(space, max_bits)
        if space.is_adaptable and len(space.features) > 1 and error:
            weighted = space.with_metric(self._fit_feature_weights(data, targets, sample), {})
            if (new_error := compute_error(weighted, max_bits)) < _MAX_WEIGHTED_ERROR * error:
                space, error = weighted, new_error
        bits = next(
            (b for b in smaller_widths if compute_error(space, b) <= _ERROR_TOLERANCE * error),
            max_bits,
        )
        kernel, _, rows = space.encode_rows(bits, data.x)
        kernel.k, kernel.weighted, kernel.search = k, self.votes == "distance", self.search
        return RegressionKernel(kernel, store_targets(kernel, rows, targets, sample, error))

    def _fit_feature_weights(
        self, data: Dataset, targets: np.ndarray, sample: np.ndarray
    ) -> np.ndarray:
        """Return each feature's relative length, from its importance in a small forest."""
        # Ranks, because scikit-learn rejects infinities and takes close values to be equal.
        ranks = np.column_stack(
            [np.unique(column, return_inverse=True)[1] for column in data.x[sample].T]
        )
        forest = ExtraTreesRegressor(16, min_samples_leaf=5, random_state=self.random_state)
        importances = forest.fit(ranks, targets[sample]).feature_importances_
        return np.sqrt(importances / importances.max()) if importances.any() else importances + 1


def store_targets(
    kernel: NearestNeighbors,
    rows: np.ndarray,
    targets: np.ndarray,
    sample: np.ndarray,
    model_error: float,
) -> int:
    """Store `rows` and their normalized `targets` in `kernel`. Return its output's fraction bits.

    The kernel's k, metric and weighting are set. `model_error` is the RMS error beside which
    rounding has to be negligible, and the effect of ties is measured on the row indices `sample`.
    """
    k = kernel.k
    # Only k copies of a point can be neighbors, so they stand for all of its copies.
    _, point_ids, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    means = np.bincount(point_ids, targets) / counts
    targets = np.where(counts[point_ids] > k, means[point_ids], targets)
    low, span = float(targets.min()), float(np.ptp(targets)) or 1.0

    # Without ranks, the lowest of equally near targets wins, which biases the predictions.
    lowest, highest = (
        _predict_leave_one_out(kernel, rows, rows, targets, sample, sign * targets)
        for sign in (1, -1)
    )
    max_rounding = MAX_ROUNDING_FRACTION * model_error
    needs_ranks = np.mean(highest - lowest) / 2 > max_rounding / 2
    # A power-of-two scale uses at least half of the codes.
    bits = math.ceil(math.log2(2 * span / math.sqrt(12) / max(max_rounding, 1e-9 * span)))
    if needs_ranks:
        bits = min(max(bits, MAX_KEY_BITS - _RANK_BITS), MAX_KEY_BITS - 2)
    else:
        bits = 8 if bits <= 8 else MAX_KEY_BITS
    max_label = min(2**bits - 1, ACCUMULATOR_LIMIT // (FULL_VOTE * k) - 2)
    divisor = 1 if kernel.weighted else k
    fraction_bits = math.floor(math.log2(max_label * divisor / max(span, abs(low) / 16)))

    order = np.argsort(point_ids, kind="stable")
    copy_numbers = np.arange(len(order)) - (np.cumsum(counts) - counts)[point_ids[order]]
    stored = np.sort(order[copy_numbers < k])
    labels = np.rint(np.ldexp(targets[stored] - low, fraction_bits) / divisor)
    kernel.rows, kernel.labels = rows[stored].tolist(), labels.astype(int).tolist()
    kernel.target_bias = round(math.ldexp(low, fraction_bits))
    if needs_ranks:
        ranks = np.random.default_rng(0).permutation(len(stored)) % 2 ** (MAX_KEY_BITS - bits)
        kernel.tie_break_ranks = ranks.tolist()
    return fraction_bits


def _predict_leave_one_out(
    kernel: NearestNeighbors,
    rows: np.ndarray,
    queries: np.ndarray,
    targets: np.ndarray,
    sample: np.ndarray,
    priorities: np.ndarray | None = None,
) -> np.ndarray:
    """Return the prediction from the other rows, for each row index in `sample`.

    Among equally near rows the lowest of `priorities` wins. By default, they are random.
    """
    if len(rows) == 1:
        return targets
    k = min(kernel.k, len(rows) - 1)
    if priorities is None:
        priorities = np.random.default_rng(0).permutation(len(rows))
    keys = np.unique(priorities, return_inverse=True)[1]
    search = NeighborSearch(rows, keys, kernel.metric, "auto")
    distances, neighbors = search.find_neighbors(queries[sample], k + 1)
    is_excluded = neighbors == sample[:, None]
    is_excluded[:, -1] |= ~is_excluded.any(axis=1)
    distances, neighbors = (part[~is_excluded].reshape(-1, k) for part in (distances, neighbors))
    weights = kernel.compute_vote_weights(distances) if kernel.weighted else None
    return np.average(targets[neighbors], axis=1, weights=weights)


def _compute_rms(values: np.ndarray) -> float:
    return math.sqrt(np.mean(values**2))
