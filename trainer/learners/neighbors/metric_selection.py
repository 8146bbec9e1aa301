"""Selection of k-NN's feature weights, rank scales and bit width, by leave-one-out accuracy."""

import math

import numpy as np

from ...data.dataset import Dataset
from ...model.kernels.neighbor_search import NeighborSearch
from ...preprocessing.quantization import find_cdf_knots
from ...preprocessing.relevance import WIDE_TABLE_THRESHOLD, estimate_mutual_information
from .feature_space import FeatureSpace
from .row_storage import predict_leave_one_out

# Accuracy is measured on at most this many rows.
_MAX_SAMPLE_SIZE = 2000
# Metrics are first compared within a subset of this many rows, or more for many classes.
_SUBSET_SIZE, _SUBSET_ROWS_PER_CLASS = 600, 10
# Relevance and skew are estimated on at most this many rows.
_MAX_STATISTICS_ROWS = 5000
# The accuracy that a smaller bit width may lose, beyond one standard error.
_MAX_ACCURACY_LOSS = 0.001
# A change must remove this fraction of the errors.
_MIN_ERROR_REDUCTION = 0.2
# The gain in standard errors: to replace the default metric, and to be worth a further trial.
_SIGNIFICANT_Z_SCORE, _PROMISING_Z_SCORE = 3.0, 1.0
# A promising metric that drops uninformative features suffices if it removes this fraction.
_DECISIVE_ERROR_REDUCTION = 0.75
# A feature's weight is its relative mutual information with the class, to one of these powers.
_WEIGHT_EXPONENTS = (1, 0.5, 2, 4)
# With more axes than this, the spacing of the rows limits accuracy before 8 bits do.
_MAX_16_BIT_AXES = 4


class MetricSelector:
    """Compares feature spaces of `data` by the leave-one-out predictions of k-NN."""

    def __init__(self, data: Dataset, k: int, seed: int) -> None:
        self.data, self.k = data, k
        self.order = np.random.default_rng(seed).permutation(len(data.y))
        self._predictions: dict[tuple[FeatureSpace, int, int], np.ndarray] = {}

    def select_metric(self, space: FeatureSpace, bits: int) -> FeatureSpace:
        """Return `space` with weights and knots if they are more accurate, or else unchanged."""
        row_count, class_count = len(self.order), len(self.data.schema.classes)
        if not space.is_adaptable or row_count <= self.k:
            return space
        subset_size = min(max(_SUBSET_SIZE, _SUBSET_ROWS_PER_CLASS * class_count), row_count)

        def evaluate_subset(candidate: FeatureSpace) -> np.ndarray:
            return self._find_correct(candidate, bits, subset_size)

        def count_correct(candidate: FeatureSpace) -> int:
            return int(evaluate_subset(candidate).sum())

        baseline = evaluate_subset(space)
        if not _is_improvement(np.ones_like(baseline), baseline, _PROMISING_Z_SCORE):
            return space
        relevance, knots = self._analyze_features(space)
        # One trial spares most tables the search.
        trial = space.with_metric(relevance, knots)
        if not _is_improvement(evaluate_subset(trial), baseline, _PROMISING_Z_SCORE):
            return space
        is_graded = not np.isin(relevance, (0, 1)).all()
        weightings = [
            relevance**exponent for exponent in _WEIGHT_EXPONENTS[: 4 if is_graded else 1]
        ]
        best = max((space.with_metric(weights, {}) for weights in weightings), key=count_correct)
        if knots:
            ranked = max(
                (space.with_metric(w, knots) for w in [*weightings, None]), key=count_correct
            )
            # Knots add axes, which take flash and cycles.
            if _is_improvement(evaluate_subset(ranked), evaluate_subset(best), _PROMISING_Z_SCORE):
                best = ranked
        has_noise = any(relevance[index] == 0 for index in space.features)
        # More rows make up for a poor metric, so the gain has to hold on the whole table too.
        for size in (subset_size, row_count):
            correct, baseline = (self._find_correct(s, bits, size) for s in (best, space))
            is_decisive = has_noise and _is_improvement(
                correct, baseline, _PROMISING_Z_SCORE, _DECISIVE_ERROR_REDUCTION
            )
            if not is_decisive and not _is_improvement(correct, baseline, _SIGNIFICANT_Z_SCORE):
                return space
            # More rows cannot make up for noise in most of a wide table's features.
            if np.sum(relevance == 0) > max(WIDE_TABLE_THRESHOLD, 0.75 * len(relevance)):
                break
        return best

    def select_bit_width(self, space: FeatureSpace) -> int:
        """Return the smallest bit width that predicts as well as the largest."""
        *smaller_widths, max_bits = space.bit_widths
        size = len(self.order)
        if not smaller_widths or size <= self.k:
            return max_bits
        reference = self._find_correct(space, max_bits, size)
        if (
            space.is_adaptable
            and _is_improvement(np.ones_like(reference), reference, _SIGNIFICANT_Z_SCORE)
            and space.axis_count <= _MAX_16_BIT_AXES
            and _is_improvement(
                self._find_correct(space, 16, size), reference, _SIGNIFICANT_Z_SCORE
            )
        ):
            return 16
        for bits in smaller_widths:
            if space.scale:
                correct = self._find_correct(space, bits, size)
                loss, standard_error = _compare_accuracy(reference, correct)
                if loss <= _MAX_ACCURACY_LOSS * len(reference) + standard_error:
                    return bits
            else:
                # scale=False asks for the exact distances, so agreement counts, not accuracy.
                differs = self._predict_sample(space, bits, size) != self._predict_sample(
                    space, max_bits, size
                )
                if differs.mean() <= _MAX_ACCURACY_LOSS:
                    return bits
        return max_bits

    def _analyze_features(self, space: FeatureSpace) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Return each feature's relevance from 0 to 1, and the knots of the skewed features."""
        rows = self.order[:_MAX_STATISTICS_ROWS]
        information, knots = estimate_mutual_information(self.data, rows), {}
        relevance = information / information.max() if information.any() else information + 1
        for index, statistics in space.numeric_columns.items():
            if relevance[index] or len(relevance) <= WIDE_TABLE_THRESHOLD:
                found = find_cdf_knots(self.data.x[rows, index], statistics)
                if found is not None:
                    knots[index] = found
        return relevance, knots

    def _predict_sample(self, space: FeatureSpace, bits: int, size: int) -> np.ndarray:
        """Return leave-one-out predictions among `size` random rows, for a sample of them."""
        if (key := (space, bits, size)) not in self._predictions:
            subset = np.sort(self.order[:size])
            sample = np.searchsorted(subset, self.order[: min(size, _MAX_SAMPLE_SIZE)])
            _, queries, rows = space.encode_rows(bits, self.data.x[subset])
            y = self.data.y[subset]
            search = NeighborSearch(rows, y, space.metric, "auto")
            self._predictions[key] = predict_leave_one_out(search, queries, y, sample, self.k)
        return self._predictions[key]

    def _find_correct(self, space: FeatureSpace, bits: int, size: int) -> np.ndarray:
        """Return which of `_predict`'s predictions are correct."""
        predictions = self._predict_sample(space, bits, size)
        return predictions == self.data.y[self.order[: len(predictions)]]


def _compare_accuracy(first: np.ndarray, second: np.ndarray) -> tuple[int, float]:
    """Return how many more rows are correct in `first`, and McNemar's standard error of that."""
    return int(first.sum() - second.sum()), math.sqrt(np.sum(first != second))


def _is_improvement(
    correct: np.ndarray,
    baseline: np.ndarray,
    min_z_score: float,
    min_error_reduction: float = _MIN_ERROR_REDUCTION,
) -> bool:
    gain, standard_error = _compare_accuracy(correct, baseline)
    return gain >= max(1, min_error_reduction * np.sum(~baseline), min_z_score * standard_error)
