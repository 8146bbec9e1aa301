"""Conversion of scikit-learn's linear and k-nearest neighbors regressors."""

from collections.abc import Iterator

import numpy as np
from sklearn.preprocessing import RobustScaler

from ...common.errors import require
from ...learners.linear_terms import LinearTerms
from ...learners.neighbors.regressor import store_targets
from ...learners.regressor import TargetNormalization
from ...model.kernels.linear import LinearModel
from ...model.kernels.nearest_neighbors import NearestNeighbors
from ...model.target import TargetScale
from ...preprocessing.quantization import FLOAT32_MAX, ColumnStatistics, QuantizationRange
from .neighbors import encode_training_rows
from .pipeline import FittedPipeline, to_dense

# The estimator classes that predict `x @ coef_ + intercept_`.
LINEAR_REGRESSORS = (
    *("LinearRegression", "Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV"),
    *("BayesianRidge", "HuberRegressor", "SGDRegressor", "LinearSVR"),
)
# Without rows, an input saturates this far from 0 in scaled units.
_SCALED_RADIUS = 16.0
# The error of an estimator is unknown. It is taken as this fraction of the target's deviation.
_ASSUMED_ERROR = 1e-3
_MAX_TIE_SAMPLE_SIZE = 2000


def convert_linear_regressor(pipeline: FittedPipeline) -> Iterator[tuple[LinearModel, TargetScale]]:
    """Yield the model of one of LINEAR_REGRESSORS.

    An input saturates one range of the given rows beyond each end of that range.
    """
    coefficients = np.atleast_2d(to_dense(pipeline.estimator.coef_))
    require(len(coefficients) == 1, f"it has {len(coefficients)} outputs; expected 1 output")
    offset, scale = pipeline.compute_inverse_scaling()
    x, lows, highs = _find_input_ranges(pipeline)
    ranges = [
        QuantizationRange(index, lows[index], highs[index] - lows[index], 1, median)
        for index, median in enumerate(np.median(x, axis=0).tolist())
    ]
    terms = LinearTerms(pipeline.schema, np.ascontiguousarray(x, np.float32), ranges)
    unit_slopes: np.ndarray = coefficients[0] / scale
    intercept = float(np.sum(pipeline.estimator.intercept_)) + float(unit_slopes @ (lows - offset))
    slopes: np.ndarray = unit_slopes * (highs - lows)
    normalization = TargetNormalization.from_targets(terms.values @ slopes + intercept)
    quantizer, layer, fraction_bits = terms.quantize_equations(
        np.ldexp(slopes, -normalization.exponent)[None],
        normalization.normalize_targets(np.array([intercept])),
        [np.arange(len(x))],
        _ASSUMED_ERROR,
    )
    yield LinearModel(quantizer, layer, 0), normalization.to_scale(fraction_bits)


def _find_input_ranges(pipeline: FittedPipeline) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return typical rows, and the low and high value at which each feature saturates."""
    center, scale = pipeline.compute_inverse_scaling()
    if pipeline.x is None:
        # A RobustScaler records nothing about the tails.
        has_ranges = any(type(scaler) is not RobustScaler for scaler in pipeline.scalers)
        require(has_ranges, "it does not record its inputs' ranges. Pass training rows as X")
        x = generate_regression_probes(pipeline, pipeline.probe_count, np.random.default_rng(0))
        return x, *_compute_bounds(center, _SCALED_RADIUS * scale)
    x = _fill_non_finite(pipeline.x)
    spans: np.ndarray = np.ptp(x, axis=0)
    radii: np.ndarray = 1.5 * spans
    for index in np.flatnonzero(spans == 0).tolist():
        radii[index] = max(abs(float(x[0, index])), float(scale[index]))
    return x, *_compute_bounds(x.min(axis=0) + spans / 2, radii)


def _compute_bounds(centers: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (centers - radii).clip(min=-FLOAT32_MAX), (centers + radii).clip(max=FLOAT32_MAX)


def generate_regression_probes(
    pipeline: FittedPipeline, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return mixtures of the given rows or, without any, rows that are normal after scaling."""
    shape = count, len(pipeline.schema.features)
    if pipeline.x is None:
        return pipeline.unscale_rows(rng.normal(size=shape))
    x = _fill_non_finite(pipeline.x)
    return np.take_along_axis(x, rng.integers(0, len(x), shape), axis=0)


def convert_neighbors_regressor(
    pipeline: FittedPipeline,
) -> Iterator[tuple[NearestNeighbors, TargetScale]]:
    """Yield the model that covers every training row, and then finer ones that clip outliers."""
    # No public attribute holds the training targets.
    targets = np.asarray(pipeline.estimator._y, np.float64)
    targets = targets.reshape(len(targets), -1)
    require(targets.shape[1] == 1, f"it has {targets.shape[1]} outputs; expected 1 output")
    normalization = TargetNormalization.from_targets(targets)
    targets = normalization.normalize_targets(targets[:, 0])
    sample = np.random.default_rng(0).permutation(len(targets))[:_MAX_TIE_SAMPLE_SIZE]
    for kernel, rows in encode_training_rows(pipeline):
        fraction_bits = store_targets(kernel, rows, targets, sample, _ASSUMED_ERROR)
        yield kernel, normalization.to_scale(fraction_bits)


def _fill_non_finite(x: np.ndarray) -> np.ndarray:
    """Return `x` as float64, with each column's median in place of NaN and infinities."""
    medians = [ColumnStatistics.from_values(column).median for column in x.T]
    return np.where(np.isfinite(x), x, medians)
