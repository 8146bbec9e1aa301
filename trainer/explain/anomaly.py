"""Anomaly detectors: their centers, and the features that make a row anomalous."""

import numpy as np

from ..common.formatting import escape_unprintable, format_count, format_table
from ..model.distance import MAX_DISTANCE, MISSING_VALUE, STEPS_PER_DEVIATION
from .base import Explainer
from .distance import format_center, format_contributions

_MAX_LISTED_CENTERS = 6


class AnomalyExplainer(Explainer):
    def format_summary(self) -> str:
        features = format_count(len(self.feature_names), "feature")
        learner = escape_unprintable(self.model.learner)
        return f"{learner}: {self._describe_size()}; {features}, detects anomalies"

    def describe(self) -> list[str]:
        distance = self.kernel.distance
        count = min(len(distance.centers), _MAX_LISTED_CENTERS)
        centers = [format_center(self.schema, distance, index) for index in range(count)]
        table = [["feature", *(f"center {index + 1}" for index in range(count))]]
        table += [[self.feature_names[f], *(center[f] for center in centers)] for f in centers[0]]
        hidden_count = len(distance.centers) - count
        return [
            "The score is the squared Mahalanobis distance from the nearest center, plus its bias.",
            f"One standard deviation adds {STEPS_PER_DEVIATION**2}, and the score saturates at "
            f"{MAX_DISTANCE:,}.",
            f"A row is an anomaly if its score exceeds {self.kernel.threshold:,}.",
            "",
            *format_table(table),
            *([f"And {format_count(hidden_count, 'more center')}."] if hidden_count else []),
        ]

    def explain_sample(self, row: np.ndarray) -> list[str]:
        (label,), _, (score,) = self.model.classify(row[None])
        relation = "above" if label else "at most"
        verdict = f"score {score:,}, {relation} the threshold {self.kernel.threshold:,}"
        return [*self._explain_prediction(row), "", f"{self.classes[label]}: {verdict}"]

    def _describe_size(self) -> str:
        distance = self.kernel.distance
        parent_count = sum(len(row.parents) for row in distance.whitening)
        centers = format_count(len(distance.centers), "center")
        return f"{centers}, {format_count(parent_count, 'correlation')}"

    def _explain_prediction(self, row: np.ndarray) -> list[str]:
        distance = self.kernel.distance
        quantized = distance.quantize(self.schema, np.asarray(row[None], np.float32))
        if (quantized == MISSING_VALUE).sum() > self.kernel.max_missing:
            return ["Too many values are missing."]
        return format_contributions(self.schema, distance, row) or ["The row is at a center."]

    def _compute_raw_importance(self) -> np.ndarray:
        # Without labels, no feature is more important than another.
        return np.zeros(len(self.feature_names))
