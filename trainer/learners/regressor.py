"""The base class of all regressors."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.validation import column_or_1d

from ..data.dataset import Dataset
from ..data.frames import to_regression_dataset
from ..model.kernels.base import Kernel
from ..model.model import Model
from ..model.target import TargetScale
from .base import Estimator, define_estimator


class RegressionKernel(NamedTuple):
    """A kernel with one output, which approximates the target times `2**fraction_bits`."""

    kernel: Kernel
    fraction_bits: int


class TargetNormalization(NamedTuple):
    """`(target - centre) / 2**exponent` has mean 0 and a standard deviation from 0.5 to 1."""

    centre: float
    exponent: int

    @staticmethod
    def from_targets(targets: np.ndarray) -> TargetNormalization:
        centre = float(targets.mean())
        # A constant target still needs a scale at which its value survives rounding.
        deviation = max(float(targets.std()), abs(centre) * 2.0**-24) or 1.0
        return TargetNormalization(centre, math.frexp(deviation)[1])

    def normalize_targets(self, targets: np.ndarray) -> np.ndarray:
        return np.ldexp(targets - self.centre, -self.exponent)

    def to_scale(self, fraction_bits: int) -> TargetScale:
        exponent = self.exponent - fraction_bits
        return TargetScale(exponent, round(math.ldexp(self.centre, -exponent)))


@define_estimator
class Regressor(RegressorMixin, Estimator):
    """A scikit-learn regressor whose fitted state is an integer `Model`, in `model_`."""

    task = "regression"

    def _fit_kernel(self, data: Dataset, targets: np.ndarray) -> RegressionKernel:
        """Validate the hyperparameters and return the kernel fitted to `data`.

        `targets` is normalized (see TargetNormalization), and has shape (rows,).
        """
        raise NotImplementedError

    def fit_dataset(self, data: Dataset) -> Model:
        self._validate_common_parameters(data)
        assert data.targets is not None
        normalization = TargetNormalization.from_targets(data.targets)
        targets = normalization.normalize_targets(data.targets)
        kernel, fraction_bits = self._fit_kernel(replace(data, targets=targets), targets)
        return self._build_model(data, kernel, target=normalization.to_scale(fraction_bits))

    def fit(self, X: Any, y: Any) -> Self:
        """Fit on an array or a DataFrame, which may have categorical columns and missing values."""
        self._validate_training_data(X, y)
        y = y if isinstance(y, pd.Series) else column_or_1d(y, warn=True)
        self.model_ = self.fit_dataset(to_regression_dataset(X, y))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the float32 value that the device predicts for each row of `X`, as float64."""
        inputs = self._encode_inputs(X)
        return self.model_.predict_values(inputs).values.astype(np.float64)
