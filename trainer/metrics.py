"""Metrics of a model on labelled rows, for each task."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from sklearn.metrics import r2_score, roc_auc_score

from .common.errors import KilofitError, require
from .data.dataset import Dataset
from .data.recordings import compute_model_inputs, extract_windows
from .model.model import Model
from .model.postprocessors import Predictions
from .model.target import ValuePredictions
from .model.validation import RegressionErrors, ScoreTrace, Validation

_MAX_PLOT_POINTS = 300


@dataclass(frozen=True)
class ClassificationMetrics:
    classes: list[str]
    # Row counts, by true class and then by predicted class.
    confusion: np.ndarray
    # What a row is: "row", "window" or "recording".
    row_noun: str = "row"
    # The recordings whose majority vote was correct, and their total.
    recording_counts: tuple[int, int] | None = None
    # The index of the novelty detector's class.
    unknown_index: int | None = None

    @property
    def row_count(self) -> int:
        return int(self.confusion.sum())

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / self.row_count)

    @property
    def rejection_rate(self) -> float | None:
        """The fraction of the rows that the novelty detector rejected."""
        if self.unknown_index is None:
            return None
        return float(self.confusion[:, self.unknown_index].sum() / self.row_count)

    @property
    def majority_class(self) -> str:
        return self.classes[self.confusion.sum(axis=1).argmax()]

    @property
    def baseline(self) -> float:
        """The accuracy of always predicting the majority class."""
        return float(self.confusion.sum(axis=1).max() / self.row_count)

    def compute_class_metrics(self) -> list[tuple[str, int, float | None, float | None]]:
        """Return each class's name, row count, precision and recall. None stands for 0 / 0."""
        columns = self.confusion.diagonal(), self.confusion.sum(axis=1), self.confusion.sum(axis=0)
        return [
            (
                name,
                actual,
                correct / predicted if predicted else None,
                correct / actual if actual else None,
            )
            for name, (correct, actual, predicted) in zip(
                self.classes, np.transpose(columns).tolist(), strict=True
            )
        ]

    def to_dict(self) -> dict[str, Any]:
        keys = ("class", "rows", "precision", "recall")
        return {
            **self.get_summary_fields(),
            "rows": self.row_count,
            "classes": [dict(zip(keys, row, strict=True)) for row in self.compute_class_metrics()],
            "confusion": self.confusion.tolist(),
        }

    def get_summary_fields(self) -> dict[str, Any]:
        """Return the JSON fields that `train` prints too."""
        fields: dict[str, Any] = {"accuracy": self.accuracy, "baseline": self.baseline}
        if self.unknown_index is not None:
            fields["rejected"] = self.rejection_rate
        if self.recording_counts:
            correct, total = self.recording_counts
            fields |= {"takes": total, "take_accuracy": correct / total}
        return fields

    def to_validation(self, method: str) -> Validation:
        return Validation(method, self.confusion.tolist(), self.recording_counts)


@dataclass(frozen=True)
class RegressionMetrics:
    # On the rows that the novelty detector accepts.
    errors: RegressionErrors
    row_count: int
    row_noun: str = "row"
    # None without a novelty detector.
    rejected_count: int | None = None

    def to_dict(self) -> dict[str, Any]:
        return self.get_summary_fields() | {"rows": self.row_count}

    def get_summary_fields(self) -> dict[str, Any]:
        fields = {"r2": self.errors.r2, "mae": self.errors.mae, "rmse": self.errors.rmse}
        if self.rejected_count is not None:
            fields["rejected"] = self.rejected_count / self.row_count
        return fields

    def to_validation(self, method: str) -> Validation:
        rejected = self.rejected_count
        counts = (
            [[self.row_count]]
            if rejected is None
            else [[self.row_count - rejected, rejected], [0, 0]]
        )
        return Validation(method, counts, errors=self.errors)


@dataclass(frozen=True)
class AnomalyMetrics:
    # Row counts, by truth and then by prediction: normal, then anomaly.
    confusion: np.ndarray
    threshold: int
    # None unless there are both normal and anomalous rows.
    auc: float | None
    trace: ScoreTrace | None
    row_noun: str = "row"

    @property
    def row_count(self) -> int:
        return int(self.confusion.sum())

    def to_dict(self) -> dict[str, Any]:
        counts = {"rows": self.row_count, "confusion": self.confusion.tolist()}
        return self.get_summary_fields() | counts

    def get_summary_fields(self) -> dict[str, Any]:
        """Return the JSON fields that `train` prints too. None stands for 0 / 0."""
        (true_negatives, false_positives), (false_negatives, true_positives) = (
            self.confusion.tolist()
        )
        anomaly_count, flagged_count = (
            false_negatives + true_positives,
            false_positives + true_positives,
        )
        normal_count = true_negatives + false_positives
        return {
            "auc": self.auc,
            "precision": true_positives / flagged_count
            if anomaly_count and flagged_count
            else None,
            "recall": true_positives / anomaly_count if anomaly_count else None,
            "false_positive_rate": false_positives / normal_count if normal_count else None,
            "threshold": self.threshold,
        }

    def to_validation(self, method: str) -> Validation:
        return Validation(method, self.confusion.tolist(), trace=self.trace, auc=self.auc)


Metrics = ClassificationMetrics | RegressionMetrics | AnomalyMetrics


def evaluate_model(model: Model, data: Dataset) -> Metrics:
    """Return the model's metrics on `data`. Rows of classes that the model lacks count as errors.

    For a windowed model, `data` holds samples, or windows that were extracted from them.
    """
    if model.window and not data.window:
        data = extract_windows(data, model.window, model.schema.features)
    predictions = model.compute_predictions(compute_model_inputs(model, data))
    return compute_metrics(model, data, predictions)


def compute_metrics(
    model: Model, data: Dataset, predictions: Predictions | ValuePredictions
) -> Metrics:
    """Return the metrics of `predictions`, which has one entry per row of `data`."""
    if isinstance(predictions, ValuePredictions):
        return _compute_regression_metrics(model, data, predictions)
    classes = list(dict.fromkeys(model.labels + data.schema.classes))
    indices = {name: index for index, name in enumerate(classes)}
    size, y = len(classes), np.array([indices[name] for name in data.schema.classes])[data.y]
    confusion = np.bincount(y * size + predictions.classes, minlength=size**2).reshape(size, size)
    if model.anomaly_threshold is not None:
        require(size == 2, f"The data has the classes {classes[2:7]}; expected {model.labels}.")
        scores = predictions.scores
        auc = np.asarray(roc_auc_score(y, scores)).item() if y.min() < y.max() else None
        trace = ScoreTrace.from_scores(scores)
        return AnomalyMetrics(confusion, model.anomaly_threshold, auc, trace, get_row_noun(model))
    recording_counts = None
    if data.window and not data.window.whole and data.recording_ids is not None:
        recording_counts = _count_correct_recordings(data.recording_ids, y, predictions)
    return _build_metrics(model, classes, confusion, recording_counts)


def _compute_regression_metrics(
    model: Model, data: Dataset, predictions: ValuePredictions
) -> RegressionMetrics:
    if data.targets is None:
        raise KilofitError("The model's task is regression, but the data has classes, not targets.")
    is_accepted = predictions.classes == 0
    require(is_accepted.any(), f"The model rejects all {len(is_accepted):,} rows as unknown.")
    true, predicted = data.targets[is_accepted], predictions.values[is_accepted].astype(np.float64)
    residuals = predicted - true
    sample = np.argsort(true, kind="stable")[:: -(-len(true) // _MAX_PLOT_POINTS)]
    errors = RegressionErrors(
        # R² is undefined for one row.
        r2=float(r2_score(true, predicted)) if len(true) > 1 else 0.0,
        mae=float(np.abs(residuals).mean()),
        rmse=float(np.sqrt(np.mean(residuals**2))),
        points=[(float(f"{true[i]:.8g}"), float(f"{predicted[i]:.8g}")) for i in sample],
    )
    rejected_count = int((~is_accepted).sum()) if model.novelty_detector else None
    return RegressionMetrics(errors, len(is_accepted), get_row_noun(model), rejected_count)


def get_validation_metrics(model: Model) -> Metrics | None:
    """Return the held-out metrics that training stored in the model."""
    if not (validation := model.validation):
        return None
    confusion = np.array(validation.confusion)
    if (threshold := model.anomaly_threshold) is not None:
        noun = get_row_noun(model)
        return AnomalyMetrics(confusion, threshold, validation.auc, validation.trace, noun)
    if validation.errors:
        rejected_count = int(confusion[0, -1]) if model.novelty_detector else None
        return RegressionMetrics(
            validation.errors, int(confusion.sum()), get_row_noun(model), rejected_count
        )
    return _build_metrics(model, model.labels, confusion, validation.recording_counts)


def get_row_noun(model: Model) -> str:
    if not model.window:
        return "row"
    return "recording" if model.window.whole else "window"


def _build_metrics(
    model: Model,
    classes: list[str],
    confusion: np.ndarray,
    recording_counts: tuple[int, int] | None,
) -> ClassificationMetrics:
    unknown_index = len(model.schema.classes) if model.novelty_detector else None
    return ClassificationMetrics(
        classes, confusion, get_row_noun(model), recording_counts, unknown_index
    )


def _count_correct_recordings(
    recording_ids: np.ndarray, y: np.ndarray, predictions: Predictions
) -> tuple[int, int]:
    """Return (correct, total) by majority vote. Ties go to the higher sum of confidences."""
    _, first_rows, recordings = np.unique(recording_ids, return_index=True, return_inverse=True)
    votes = np.zeros((len(first_rows), predictions.classes.max() + 1), np.int64)
    np.add.at(
        votes, (recordings, predictions.classes), 2**32 + predictions.confidences.astype(np.int64)
    )
    return int((votes.argmax(axis=1) == y[first_rows]).sum()), len(first_rows)
