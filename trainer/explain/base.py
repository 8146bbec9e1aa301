"""The interface of all explainers. Unprintable characters are escaped in all returned text."""

from collections import Counter
from typing import Any

import numpy as np

from ..common.formatting import escape_unprintable, format_count
from ..model.model import Model
from .distance import format_value
from .stages import explain_rejection


class Explainer:
    # A sentence that says what `compute_importance` measures.
    importance_caption = ""

    def __init__(self, model: Model) -> None:
        self.model, self.schema = model, model.schema
        self.kernel: Any = model.kernel
        self.label = escape_unprintable(model.schema.label)
        self.classes = [escape_unprintable(name) for name in model.schema.classes]
        self.feature_names = [escape_unprintable(feature.name) for feature in model.schema.features]
        self.categories = [
            list(map(escape_unprintable, f.categories)) for f in model.schema.features
        ]

    def format_summary(self) -> str:
        """Return one line with the model's learner and size."""
        classes = format_count(len(self.classes), "class", "classes")
        outputs = f"predicts {self.label}" if self.model.target else classes
        features = format_count(len(self.feature_names), "feature")
        learner = escape_unprintable(self.model.learner)
        return f"{learner}: {self._describe_size()}; {features}, {outputs}"

    def describe(self) -> list[str]:
        """Return lines that describe the fitted parameters."""
        raise NotImplementedError

    def explain_sample(self, row: np.ndarray) -> list[str]:
        """Return lines that derive the prediction for the feature vector `row`."""
        if self.model.target:
            prediction = f"{self.label} = {self.model.predict_values(row[None]).values[0]!s}"
        else:
            label, confidence = self.predict_sample(row)
            prediction = f"{self.label} = {escape_unprintable(label)}, confidence {confidence:.3f}"
        return [*self._explain_prediction(row), *explain_rejection(self.model, row), "", prediction]

    def predict_sample(self, row: np.ndarray) -> tuple[str, float]:
        """Return the label predicted for `row`, and its confidence from 0 to 1."""
        predictions = self.model.classify(row[None])
        return self.model.labels[predictions.classes[0]], int(predictions.confidences[0]) / 255

    def compute_importance(self) -> dict[str, float]:
        """Return the non-zero feature importances, in descending order and normalized to sum 1."""
        importance = self._compute_raw_importance()
        order = np.argsort(-importance, kind="stable")
        return {
            self.feature_names[i]: float(importance[i] / importance.sum())
            for i in order
            if importance[i] > 0
        }

    def _format_value(self, row: np.ndarray, feature: int) -> str:
        return format_value(self.schema, row, feature)

    def _format_votes(self, votes: Counter[int]) -> str:
        ranked = sorted(votes, key=lambda label: (-votes[label], label))
        return "Votes: " + ", ".join(
            f"{votes[i]} for {self.classes[i]}" for i in ranked if votes[i]
        )

    def _describe_size(self) -> str:
        raise NotImplementedError

    def _explain_prediction(self, row: np.ndarray) -> list[str]:
        raise NotImplementedError

    def _compute_raw_importance(self) -> np.ndarray:
        """Return the unnormalized importances, shape (features,)."""
        raise NotImplementedError
