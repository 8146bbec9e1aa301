"""Anomaly detection from normal rows alone."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from msgspec.structs import replace
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from ..common.errors import KilofitError, require
from ..common.formatting import format_count
from ..data.dataset import Dataset
from ..data.frames import to_normal_dataset
from ..data.splits import FoldSplit, make_folds
from ..model.distance import MAX_CENTERS, MAX_DISTANCE, MISSING_VALUE, STEPS_PER_DEVIATION
from ..model.kernels.anomaly import ANOMALY_CLASSES, AnomalyKernel
from ..model.model import Model
from ..model.validation import ScoreTrace, Validation
from ..preprocessing.anomaly_features import compute_min_deviations, select_anomaly_features
from ..preprocessing.clustering import (
    MIN_MODE_SIZE,
    compute_cluster_residuals,
    find_modes,
    find_nearest_centers,
    fit_clusters,
)
from ..preprocessing.distance import (
    AXIS_BYTES,
    BIAS_BYTES,
    MAX_CLUSTERED_ROWS,
    PARENT_BYTES,
    fit_normal_distance,
    sample_evenly,
)
from ..preprocessing.distance_axes import DistanceAxes
from ..preprocessing.score_threshold import (
    compute_threshold,
    count_independent_rows,
    count_required_samples,
    validate_rate,
)
from .base import define_estimator
from .incremental import IncrementalEstimator, require_learn

DEFAULT_RATE = 0.01
_FOLD_COUNT, _MIN_ROWS = 5, 5
# With the code, tables of this size take about 2 KB of flash.
_TABLE_BYTES = 1100
_MIN_DEFAULT_CENTERS, _MAX_DEFAULT_CENTERS = 4, 16
# The centers' values together, which bound the cycles of the search.
_MAX_DEFAULT_VALUES = 180
# Half the residual at which a score saturates, so that saturated rows are always anomalies.
_MAX_THRESHOLD = MAX_DISTANCE // 4
# A threshold of more than this many times that quantile of the scores gets a note.
_MAX_THRESHOLD_RATIO, _TYPICAL_QUANTILE = 20, 0.8
# With more recordings than this, the differences between them are noise and not separate modes.
_MAX_MODE_RECORDINGS = 5
# Modes are distant if a column with many values varies within them by less than this fraction of
# its standard deviation.
_MAX_DISTANT_MODE_DEVIATION = 0.1
# A column that differs from its usual value in at most this many rows is nearly constant.
_MAX_RARE_CHANGES = 3


class _Calibration(NamedTuple):
    kernel: AnomalyKernel
    # In row order. Each is from a kernel that was fitted without the row's fold.
    scores: np.ndarray


@define_estimator
class AnomalyDetector(OutlierMixin, IncrementalEstimator):
    """Scores a row by its distance from the training rows, which are all normal.

    As in scikit-learn, `predict` gives -1 for an anomaly and 1 otherwise, and `score_samples` is
    the negated integer score of the device.
    """

    name = "distance"
    task = "anomaly"

    false_positive_rate: float = DEFAULT_RATE
    # The maximum number of centers. By default 4 to 16, as far as 2 KB of flash allows, and at
    # least one per distant mode.
    prototypes: int | None = None

    def fit_dataset(
        self,
        data: Dataset,
        folds: int | None = None,
        report: Callable[[str], None] = lambda _: None,
        max_features: int | None = None,
    ) -> Model:
        """Return the model, with a threshold calibrated on `folds` folds. `report` gets notes.

        It reads at most `max_features` window features.
        """
        self._validate_parameters(data)
        rate = float(self.false_positive_rate)
        data = select_anomaly_features(data, self.random_state, max_features)
        modes = _find_row_modes(data, self.random_state)
        split = _split_rows(data, modes, folds or _FOLD_COUNT, self.random_state, report)
        min_centers = max(_MIN_DEFAULT_CENTERS, _count_distant_modes(data, modes))
        kernel, scores = self._calibrate_threshold(
            data, split, min_centers, relaxes_constants=False
        )
        if _has_unreliable_constants(data, split, scores, rate):
            report("Some columns change in only a few rows, so constant ones may change a little.")
            kernel, scores = self._calibrate_threshold(
                data, split, min_centers, relaxes_constants=True
            )
        kernel.threshold = _choose_threshold(data, scores, rate, report)
        kernel.threshold = _flag_farthest_row(kernel, data, scores, rate)
        false_count = int((scores > kernel.threshold).sum())
        validation = Validation(
            f"{len(split.held_out)} {split.description}",
            [[len(scores) - false_count, false_count], [0, 0]],
            trace=ScoreTrace.from_scores(scores),
        )
        schema = replace(data.schema, classes=list(ANOMALY_CLASSES))
        data = dataclasses.replace(data, schema=schema)
        return self._build_model(data, kernel, validation=validation)

    def _validate_parameters(self, data: Dataset) -> None:
        self._validate_common_parameters(data)
        validate_rate(self.false_positive_rate)
        if self.prototypes is not None:
            self._require_range("prototypes", 1, MAX_CENTERS)
        require(
            not data.y.any(),
            f"The data has {len(data.schema.classes)} classes; anomaly detection trains on "
            "normal rows only.",
        )
        noun = "sample" if not data.window else "recording" if data.window.whole else "window"
        require(
            len(data.y) >= _MIN_ROWS,
            f"The data has {format_count(len(data.y), noun)}; anomaly detection needs at least "
            f"{_MIN_ROWS}, and {count_required_samples(float(self.false_positive_rate)):,} to "
            "calibrate its threshold.",
        )

    def _calibrate_threshold(
        self, data: Dataset, split: FoldSplit, min_centers: int, relaxes_constants: bool
    ) -> _Calibration:
        fold_ids = split.compute_fold_ids(len(data.y))
        scores = np.full(len(data.y), -1)
        for fold, rows in enumerate(split.held_out):
            kept = split.find_training_rows(data, fold)
            kernel = self._fit_kernel(
                data.select_rows(kept), fold_ids[kept], min_centers, relaxes_constants
            )
            scores[rows] = kernel.compute_outputs(data.schema, data.x[rows]).raw_scores
        kernel = self._fit_kernel(data, fold_ids, min_centers, relaxes_constants)
        return _Calibration(kernel, scores[scores >= 0])

    def _fit_kernel(
        self, data: Dataset, folds: np.ndarray, min_centers: int, relaxes_constants: bool
    ) -> AnomalyKernel:
        """Return a kernel whose threshold is not calibrated yet."""
        axes = DistanceAxes.from_rows(data.schema, data.x)
        axes = axes.set_min_deviations(compute_min_deviations(data))
        axes = axes.relax_constants() if relaxes_constants else axes
        axis_count = len(axes.axes)
        free_bytes = max(_TABLE_BYTES - AXIS_BYTES * axis_count, 0)
        max_parent_count = max(
            min(free_bytes // 3 // PARENT_BYTES, 2 * axis_count), axis_count // 2
        )
        count = (free_bytes - PARENT_BYTES * max_parent_count) // (axis_count + BIAS_BYTES)
        count = min(count, _MAX_DEFAULT_VALUES // axis_count)
        count = self.prototypes or min(max(count, min_centers), _MAX_DEFAULT_CENTERS)
        distance = fit_normal_distance(axes, folds, int(count), max_parent_count, self.random_state)
        quantized = distance.quantize(data.schema, data.x)
        missing_counts = (quantized == MISSING_VALUE).sum(axis=1)
        typical = np.quantile(missing_counts, 1 - self.false_positive_rate / 2, method="higher")
        return AnomalyKernel(distance, 1, min(max(axis_count // 2, int(typical)), axis_count - 1))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit on normal rows, as an array or a DataFrame. `y` is ignored."""
        self._validate_training_data(X, None)
        self.model_ = self.fit_dataset(to_normal_dataset(X))
        assert isinstance(self.model_.kernel, AnomalyKernel)
        self.offset_ = -float(self.model_.kernel.threshold)
        self._reset_learning_state()
        return self

    @available_if(require_learn)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn each row of `X` as normal, exactly as a device does. If unfitted, call `fit`."""
        if not hasattr(self, "learning_state_"):
            return self.fit(X)
        inputs = self._encode_inputs(X)
        self.learning_state_.learn_examples(inputs, [0] * len(inputs))
        self.model_ = self.learning_state_.to_model()
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the device's scores, negated so that lower is more anomalous."""
        inputs = self._encode_inputs(X)
        return -self.model_.classify(inputs).scores.astype(np.float64)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the threshold minus the score, which is negative for an anomaly."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Return -1 for each row that the device calls an anomaly, and 1 for the others."""
        return np.where(self.decision_function(X) < 0, -1, 1)


def _split_rows(
    data: Dataset, modes: np.ndarray, fold_count: int, seed: int, report: Callable[[str], None]
) -> FoldSplit:
    """Return the folds of `train`, with each separate mode as a class.

    A fold that held out a whole mode would raise the threshold to the distance between modes.
    """
    split = make_folds(dataclasses.replace(data, y=modes), fold_count, seed)
    if not split.held_out:
        # Constant data consists of copies of one row.
        split = make_folds(dataclasses.replace(data, group_by="none"), fold_count, seed)
    try:
        for fold in range(len(split.held_out)):
            split.find_training_rows(data, fold)
    except KilofitError as error:
        raise KilofitError(f"The threshold is calibrated on held-out windows. {error}") from error
    note = f" The data has {modes.max() + 1} separate modes." if modes.any() else ""
    report(f"Calibrating on {len(split.held_out)} {split.description}. {split.reason}{note}")
    return split


def _find_row_modes(data: Dataset, seed: int) -> np.ndarray:
    """Return each row's mode, or zeros if the user's grouping or many recordings rule out modes."""
    modes = np.zeros(len(data.y), np.intp)
    groupings = (ids for ids in (data.file_ids, data.recording_ids) if ids is not None)
    if data.group_by or any(len(np.unique(ids)) > _MAX_MODE_RECORDINGS for ids in groupings):
        return modes
    z = DistanceAxes.from_rows(data.schema, data.x).z
    sample = z[sample_evenly(len(z), MAX_CLUSTERED_ROWS)]
    clusters = fit_clusters(sample, min(math.ceil(len(sample) / (4 * MIN_MODE_SIZE)), 12), seed)
    center_modes = np.zeros(len(clusters.centers), np.intp)
    center_modes[clusters.labels] = find_modes(sample, clusters)
    modes = center_modes[find_nearest_centers(z, clusters.centers)]
    sizes = np.bincount(modes)
    # A few outliers are not a mode.
    modes[sizes[modes] < MIN_MODE_SIZE] = sizes.argmax()
    return np.unique(modes, return_inverse=True)[1]


def _count_distant_modes(data: Dataset, modes: np.ndarray) -> int:
    """Return the number of `modes`, or 1 unless a continuous column separates them widely.

    A center that two such modes shared would make the gap between them normal.
    """
    if not modes.any():
        return 1
    rows = sample_evenly(len(modes), MAX_CLUSTERED_ROWS)
    z, labels = DistanceAxes.from_rows(data.schema, data.x[rows]).z, modes[rows]
    is_continuous = np.array([len(np.unique(column)) > len(z) / 4 for column in z.T])
    deviations = compute_cluster_residuals(z, labels).std(axis=0)
    is_distant = (is_continuous & (deviations < _MAX_DISTANT_MODE_DEVIATION)).any()
    return int(modes.max()) + 1 if is_distant else 1


def _has_unreliable_constants(
    data: Dataset, split: FoldSplit, scores: np.ndarray, rate: float
) -> bool:
    """Return whether a column that is constant in training may well change in normal rows.

    It may if held-out rows do that too often, or if there are too few rows to tell and other
    columns change rarely.
    """
    z = DistanceAxes.from_rows(data.schema, data.x).z
    is_varying = np.fmin.reduce(z) < np.fmax.reduce(z)
    change_counts = (np.nan_to_num(z) != np.median(np.nan_to_num(z), axis=0)).sum(axis=0)
    is_rare = is_varying & (change_counts <= _MAX_RARE_CHANGES)
    if len(scores) < count_required_samples(rate) and is_rare.any() and not is_varying.all():
        return True
    folds = (z[split.find_training_rows(data, fold)] for fold in range(len(split.held_out)))
    return float(np.mean(scores > _MAX_THRESHOLD)) > rate and any(
        (is_varying & ~(np.fmin.reduce(rows) < np.fmax.reduce(rows))).any() for rows in folds
    )


def _flag_farthest_row(
    kernel: AnomalyKernel, data: Dataset, scores: np.ndarray, rate: float
) -> int:
    """Return the threshold, lowered below the highest training score if `scores` allow it.

    scikit-learn expects a detector to flag some of a few hundred training rows. The threshold is
    lowered only as far as the held-out `scores` exceed it at `rate`.
    """
    if data.window or len(scores) * rate < 3:
        return kernel.threshold
    lowered = int(kernel.compute_outputs(data.schema, data.x).raw_scores.max()) - 1
    is_allowed = 0 < lowered < kernel.threshold and np.mean(scores > lowered) <= rate
    return lowered if is_allowed else kernel.threshold


def _choose_threshold(
    data: Dataset, scores: np.ndarray, rate: float, report: Callable[[str], None]
) -> int:
    sample_size = math.ceil(count_independent_rows(data) * len(scores) / len(data.y))
    if sample_size < (required := count_required_samples(rate)):
        noun = "row" if not data.window else "recording" if data.window.whole else "window length"
        report(
            f"Too few rows to calibrate a false-positive rate of {rate:g}: that needs "
            f"{format_count(required, noun)} of held-out data, and there are {sample_size:,}. The "
            "threshold is extrapolated upwards, so it may miss mild anomalies. Add normal data, or "
            "raise --false-positive-rate."
        )
    is_extreme = scores > _MAX_THRESHOLD
    if is_extreme.any():
        report(
            f"{is_extreme.sum():,} of {len(scores):,} held-out rows are very far from all others, "
            "and such rows are anomalies at any rate. Check the training data for faults."
        )
    if is_extreme.all():
        return _MAX_THRESHOLD
    remaining_rate = max(rate - is_extreme.mean(), rate / 2)
    threshold = compute_threshold(scores[~is_extreme], remaining_rate, sample_size)
    threshold = min(max(math.ceil(threshold), 1), _MAX_THRESHOLD)
    typical = max(float(np.quantile(scores, _TYPICAL_QUANTILE)), STEPS_PER_DEVIATION**2)
    if min(threshold, scores[~is_extreme].max()) > _MAX_THRESHOLD_RATIO * typical:
        report(
            f"A few held-out rows raise the threshold to {threshold:,}, while "
            f"{_TYPICAL_QUANTILE:.0%} score at most {typical:,.0f}. If they are faults, remove "
            "them: `kilofit explain MODEL -o report.html` plots the scores."
        )
    return threshold
