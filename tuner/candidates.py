"""The search space, and the tasks that joblib workers run. None of them needs a compiler."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..codegen.emit import count_table_bytes
from ..codegen.options import EmitOptions
from ..trainer.common.errors import KilofitError
from ..trainer.data.dataset import Dataset
from ..trainer.learners import make_learner
from ..trainer.learners.search_space import ParameterRange
from ..trainer.model.model import Model
from ..trainer.model.postprocessors import Predictions
from ..trainer.model.target import ValuePredictions
from .features import ALL_FEATURES, FeatureSubset, TrainingSet


@dataclass(frozen=True)
class Candidate:
    """A learner with its hyperparameters. `str` formats it as command-line options."""

    learner: str
    hyperparameters: dict[str, Any]
    subset: FeatureSubset = ALL_FEATURES

    def fit(self, training_set: TrainingSet, common_parameters: dict[str, Any]) -> Model:
        """Return the fitted model. Every model of the search, and the final one, is fitted here."""
        hyperparameters = self.hyperparameters | common_parameters
        learner = make_learner(self.learner, hyperparameters, training_set.data.task)
        return learner.fit_dataset(training_set.mask_features())

    def __str__(self) -> str:
        arguments = [self.learner]
        for name, value in self.hyperparameters.items():
            option = name.replace("_", "-")
            if isinstance(value, bool):
                arguments.append(f"--{option}" if value else f"--no-{option}")
            elif value is not None:
                arguments.append(f"--{option} {value}")
        size, family = self.subset
        arguments += [f"--features {family}"] if family else []
        return " ".join(arguments) + (f", best {size} features" if size else "")


class Family(NamedTuple):
    """Candidates that differ only in the value of one hyperparameter."""

    learner: str
    parameter_range: ParameterRange
    subset: FeatureSubset

    def make_candidate(self, value: Any) -> Candidate:
        varied = {self.parameter_range.parameter: value}
        hyperparameters = varied | self.parameter_range.fixed_parameters
        return Candidate(self.learner, hyperparameters, self.subset)


class Fold(NamedTuple):
    # Selected from the training rows alone, since selection would otherwise leak the test labels.
    training_sets: dict[FeatureSubset, TrainingSet]
    # The features of `test` for each training set, with shape (rows, features).
    test_inputs: dict[FeatureSubset, np.ndarray]
    test: Dataset


def build_families(
    learners: Sequence[str], fold: Fold, common_parameters: dict[str, Any]
) -> list[Family]:
    """Return each learner's search space on all features, and part of it on each other subset."""
    families = []
    for subset, training_set in fold.training_sets.items():
        data = training_set.mask_features()
        for name in learners:
            ranges = make_learner(name, common_parameters, data.task).search_space(data)
            if subset != ALL_FEATURES:
                # Window features cost code, state and time, whichever learner reads them.
                fallback = ranges[:1] if data.window else []
                ranges = [each for each in ranges if each.try_feature_subsets] or fallback
            families += [Family(name, parameter_range, subset) for parameter_range in ranges]
    return families


class FitResult(NamedTuple):
    # For the fold's test rows.
    predictions: Predictions | ValuePredictions | None
    table_bytes: int = 0
    model: Model | None = None


def evaluate_candidate(
    candidate: Candidate,
    training_set: TrainingSet,
    test_inputs: np.ndarray,
    common_parameters: dict[str, Any],
    input_type: str,
    max_table_bytes: float | None,
) -> FitResult | None:
    """Fit on `training_set` and predict `test_inputs`. Return None if the learner rejects the data.

    If `max_table_bytes` is None, the result has only predictions. Otherwise it has the table size,
    and the model and predictions too if that size is within the limit.
    """
    try:
        model = candidate.fit(training_set, common_parameters)
    except KilofitError:
        return None
    if max_table_bytes is None:
        return FitResult(model.compute_predictions(test_inputs))
    table_bytes = count_table_bytes(model, EmitOptions(input=input_type))
    if table_bytes > max_table_bytes:
        return FitResult(None, table_bytes)
    return FitResult(model.compute_predictions(test_inputs), table_bytes, model)
