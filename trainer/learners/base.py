"""The base classes of all learners, and of classifiers."""

from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from ..common.errors import require
from ..data.dataset import Dataset
from ..data.frames import encode_inputs, encode_labels, to_dataset
from ..data.sampling import compute_balanced_weights, subsample_classes
from ..model.kernels.base import Kernel
from ..model.model import Model, Task
from .search_space import ParameterRange


@dataclass_transform(kw_only_default=True, eq_default=False)
def define_estimator(cls: type) -> Any:
    """Generate a keyword-only constructor that stores the own and inherited fields of `cls`."""
    return dataclass(cls, kw_only=True, eq=False, repr=False)


@define_estimator
class Estimator(BaseEstimator):
    """A scikit-learn estimator whose fitted state is an integer `Model`, in `model_`.

    A learner is decorated with `@define_estimator`, declares its hyperparameters as fields, and
    defines `name` and `_fit_kernel`.
    """

    name: ClassVar[str]
    task: ClassVar[Task]

    random_state: int = 0

    if TYPE_CHECKING:
        model_: Model = field(init=False)

    def fit_dataset(self, data: Dataset) -> Model:
        """Return the validated model fitted to `data`, without modifying the estimator."""
        raise NotImplementedError

    def search_space(self, data: Dataset) -> list[ParameterRange]:
        """Return the hyperparameter ranges that `kilofit tune` tries on `data`."""
        return []

    def _require_choice(self, parameter: str, *choices: object) -> None:
        value = getattr(self, parameter)
        expected = ", ".join(map(str, choices))
        require(value in choices, f"{parameter} is {value!r}; expected one of: {expected}.")

    def _require_range(
        self, parameter: str, low: float, high: float = np.inf, integer: bool = True
    ) -> None:
        value = getattr(self, parameter)
        kind = "an integer" if integer else "a number"
        bounds = f"of at least {low}" if high == np.inf else f"from {low} to {high}"
        require(
            isinstance(value, Integral if integer else Real) and low <= float(value) <= high,
            f"{parameter} is {value!r}; expected {kind} {bounds}.",
        )

    def _validate_common_parameters(self, data: Dataset) -> None:
        self._require_range("random_state", 0, 2**32 - 1)
        has_targets = data.targets is not None
        require(
            has_targets == (self.task == "regression"),
            f"{type(self).__name__} is for {self.task}, but the data has "
            f"{'numeric targets' if has_targets else 'classes'}.",
        )

    def _build_model(self, data: Dataset, kernel: Any, **fields: Any) -> Model:
        model = Model(
            task=self.task,
            learner=self.name,
            # Grid searches pass numpy scalars, which are not JSON serializable.
            settings={name: np.asarray(value).item() for name, value in self.get_params().items()},
            schema=data.schema,
            layout=data.layout,
            window=data.window,
            kernel=kernel,
            **fields,
        )
        model.validate()
        return model

    def _validate_training_data(self, X: Any, y: Any) -> None:
        validate_data(self, X, y, skip_check_array=True)
        _validate_array(X)

    def _encode_inputs(self, X: Any) -> np.ndarray:
        """Validate `X` and return it as the model's float32 input matrix."""
        check_is_fitted(self)
        if not isinstance(X, pd.DataFrame):
            _validate_array(X)
            validate_data(self, X, reset=False, skip_check_array=True)
        return encode_inputs(self.model_.schema, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags


@define_estimator
class Learner(ClassifierMixin, Estimator):
    """The base class of classifiers."""

    task = "classification"

    # "none", "weights" or "subsample".
    balance: str = "none"
    # The maximum ratio of the largest to the smallest class size after subsampling.
    spread: float = 1.0

    def _fit_kernel(self, data: Dataset, weights: np.ndarray | None) -> Kernel:
        """Validate the hyperparameters and return the kernel fitted to `data`.

        `weights` has shape (rows,) and mean 1. A cross-validation fold may have no rows of some
        class or category.
        """
        raise NotImplementedError

    def fit_dataset(self, data: Dataset) -> Model:
        self._require_choice("balance", "none", "weights", "subsample")
        self._require_range("spread", 1, integer=False)
        self._validate_common_parameters(data)
        require(
            self.spread == 1 or self.balance == "subsample",
            f"spread is {self.spread!r}, but balance is {self.balance!r}; "
            "spread applies only when balance is subsample.",
        )
        if self.balance == "subsample":
            data = data.select_rows(subsample_classes(data.y, self.spread, self.random_state))
        weights = compute_balanced_weights(data.y) if self.balance == "weights" else None
        return self._build_model(data, self._fit_kernel(data, weights))

    def fit(self, X: Any, y: Any) -> Self:
        """Fit on an array or a DataFrame, which may have categorical columns and missing values."""
        self._validate_training_data(X, y)
        y = validate_labels(y)
        self.model_ = self.fit_dataset(to_dataset(X, y))
        # The original label values in the model's class order, which can differ from classes_.
        self._labels = encode_labels(y).values
        self.classes_ = np.sort(self._labels)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the label that the device predicts for each row of `X`.

        The columns of a DataFrame are matched by name, in any order.
        """
        inputs = self._encode_inputs(X)
        return self._labels[self.model_.predict_indices(inputs)]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the device's per-class scores, normalized so that each row sums to 1.

        The shape is (rows, classes), with columns in the order of `classes_`. With more than 510
        classes every score of a row can round to 0; that row gets a uniform distribution.
        """
        inputs = self._encode_inputs(X)
        return self.model_.predict_proba(inputs)[:, np.argsort(self._labels)]


def validate_labels(y: Any) -> Any:
    """Return `y` as one column. Reject continuous values with scikit-learn's own error."""
    if not isinstance(y, pd.Series):
        y = column_or_1d(y, warn=True)
    if y.dtype.kind == "f":
        check_classification_targets(y)
    return y


def _validate_array(x: Any) -> None:
    """Reject sparse, complex, one-dimensional and empty arrays with scikit-learn's own errors."""
    if not isinstance(x, pd.DataFrame):
        check_array(x, dtype=None, ensure_all_finite=False)  # type: ignore[arg-type]
