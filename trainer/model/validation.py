"""The held-out results that a model file records."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from ..common.errors import require
from .schema import Count, Record, require_length

_MAX_TRACE_POINTS = 500


class RegressionErrors(Record):
    r2: float
    mae: float
    rmse: float
    # (true, predicted) for an even sample of the held-out rows, for the report's plot.
    points: list[tuple[float, float]] = []


class ScoreTrace(Record):
    """An anomaly detector's scores in row order, for the report's plot."""

    rows_per_point: Annotated[int, Meta(ge=1)]
    # The highest score of each `rows_per_point` consecutive rows.
    scores: list[Count]

    @staticmethod
    def from_scores(scores: np.ndarray) -> ScoreTrace:
        step = max(-(-len(scores) // _MAX_TRACE_POINTS), 1)
        return ScoreTrace(step, np.maximum.reduceat(scores, range(0, len(scores), step)).tolist())


class Validation(Record, rename={"recording_counts": "takes"}):
    # How the rows were held out, such as "5 stratified folds".
    method: str
    # Counts of held-out rows, by true class and then by predicted class. Regression has one.
    confusion: list[list[Count]]
    # If the rows are windows: the recordings whose majority vote was correct, and their total.
    recording_counts: tuple[Count, Count] | None = None
    errors: RegressionErrors | None = None
    # For anomaly detection. The AUC needs held-out anomalies.
    trace: ScoreTrace | None = None
    auc: Annotated[float, Meta(ge=0, le=1)] | None = None

    @property
    def accuracy(self) -> float:
        return float(np.trace(self.confusion) / np.sum(self.confusion))

    def validate(self, class_count: int) -> None:
        correct, total = self.recording_counts or (0, 1)
        require(
            correct <= total > 0,
            f"validation.takes is [{correct}, {total}]; expected [correct, total] with "
            "correct <= total and total > 0",
        )
        for length in {len(self.confusion), *map(len, self.confusion)}:
            require_length("a side of validation.confusion", length, class_count, "class")
        require(np.any(self.confusion), "validation.confusion is all zeros; expected a count")
