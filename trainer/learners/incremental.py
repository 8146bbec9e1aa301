"""The base classes of the learners whose models can go on learning after training."""

from copy import copy
from dataclasses import field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.metaestimators import available_if

from ..common.errors import require
from ..data.cells import format_label
from ..data.dataset import Dataset
from ..model.learning.settings import MAX_LEARNABLE_CLASSES, MAX_STATE_BYTES, Learning
from ..model.learning.state import LearningState
from ..model.model import Model
from ..model.window import Window
from .base import Estimator, Learner, define_estimator, validate_labels

LEARNING_PARAMETERS = frozenset({"learn", "spare_classes"})


def is_learnable(estimator: Estimator) -> bool:
    return isinstance(estimator, IncrementalEstimator) and estimator.learn is not None


def count_selected_features(window: Window) -> int:
    """Return the most window features that a learnable model selects, besides all statistics.

    More would outweigh the statistics, which transfer better to new examples. A single channel has
    too few statistics for that.
    """
    return max(36 // len(window.channels), 12)


def omit_learning_parameters(hyperparameters: dict[str, Any]) -> dict[str, Any]:
    return {name: hyperparameters[name] for name in hyperparameters.keys() - LEARNING_PARAMETERS}


def choose_learning_defaults(
    name: str | None, hyperparameters: dict[str, Any], windowed: bool
) -> dict[str, Any]:
    """Return the hyperparameters that --learn implies for the classifier `name`, or the default."""
    defaults: dict[str, Any] = {}
    if "learn" in hyperparameters and name in (None, "knn"):
        if windowed:
            # Another person or room shifts a few features far, which squares would overweight.
            defaults["distance"] = "manhattan"
        if name is None and hyperparameters.keys() <= LEARNING_PARAMETERS | {"random_state"}:
            defaults["prototypes"] = "auto"
    return defaults


def require_learn(estimator: Any) -> bool:
    if not is_learnable(estimator):
        raise AttributeError("partial_fit needs room for examples: set learn, which is None.")
    return True


@define_estimator
class IncrementalEstimator(Estimator):
    """With `learn` set, `learning_state_` mirrors the state of a device with the fitted model."""

    # The number of further examples to reserve room for.
    learn: int | None = None

    if TYPE_CHECKING:
        learning_state_: LearningState = field(init=False)

    def _fit_learning(self, data: Dataset, kernel: Any, capacity: int) -> Learning:
        """Return the settings with which `kernel`, which is fitted to `data`, learns."""
        return Learning(capacity)

    def _validate_common_parameters(self, data: Dataset) -> None:
        super()._validate_common_parameters(data)
        if self.learn is not None:
            self._require_range("learn", 1, MAX_STATE_BYTES)

    def _build_model(self, data: Dataset, kernel: Any, **fields: Any) -> Model:
        if self.learn is not None:
            fields["learning"] = self._fit_learning(data, kernel, int(self.learn))
        model = super()._build_model(data, kernel, **fields)
        if self.learn is None:
            for name in LEARNING_PARAMETERS:
                model.settings.pop(name, None)
        return model

    def _reset_learning_state(self) -> None:
        vars(self).pop("learning_state_", None)
        if self.model_.learning:
            self.learning_state_ = LearningState(self.model_)


@define_estimator
class IncrementalLearner(IncrementalEstimator, Learner):
    """A classifier with `partial_fit`."""

    # The number of classes that training never saw to reserve room for.
    spare_classes: int = 0

    def _validate_common_parameters(self, data: Dataset) -> None:
        super()._validate_common_parameters(data)
        self._require_range("spare_classes", 0, MAX_LEARNABLE_CLASSES)
        require(
            self.learn is not None or not self.spare_classes,
            f"spare_classes is {self.spare_classes}, but learn is not set. Add --learn N.",
        )

    def fit(self, X: Any, y: Any) -> Self:
        super().fit(X, y)
        self._reset_learning_state()
        return self

    @available_if(require_learn)
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn each row of `X` in order, exactly as a device does. If unfitted, call `fit`.

        A new label takes a spare class, in the order of `classes` and then of `y`. The first call
        reserves a spare class for each of `classes` that `y` lacks. Afterwards `model_` includes
        what was learned, and `learning_state_.model` is the model that was fitted.
        """
        classes = [] if classes is None else np.asarray(classes).tolist()
        if not hasattr(self, "learning_state_"):
            absent_count = len(set(classes).difference(validate_labels(y).tolist()))
            learner = copy(self).set_params(spare_classes=max(self.spare_classes, absent_count))
            vars(self).update(vars(learner.fit(X, y)), spare_classes=self.spare_classes)
            inputs, labels = np.zeros((0, len(self.model_.schema.features))), []
        else:
            inputs, labels = self._encode_inputs(X), validate_labels(y).tolist()
        # A copy, so that a call that fails changes nothing.
        state = LearningState(self.learning_state_.model, self.learning_state_.to_bytes())
        known = self._labels.tolist()
        indices = {label: index for index, label in enumerate(known)}
        for label in dict.fromkeys(classes + labels):
            if label not in indices:
                require(not pd.isna(label), f"y has the missing label {label!r}. Drop such rows.")
                indices[label] = state.add_class(format_label(label))
                known += [label] if indices[label] == len(known) else []
        require(
            len({isinstance(label, str) for label in known}) == 1,
            f"The labels are {known}; expected all numbers or all text.",
        )
        state.learn_examples(inputs, [indices[label] for label in labels])
        self.learning_state_, self.model_ = state, state.to_model()
        if len(known) > len(self._labels):
            self._labels = np.array(known, object if self._labels.dtype == object else None)
            self.classes_ = np.sort(self._labels)
        return self
