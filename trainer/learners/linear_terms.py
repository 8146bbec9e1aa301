"""The terms of linear regression equations, and their quantization to integer weights."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from sklearn.linear_model import RidgeCV

from ..common.blas import limit_blas_threads
from ..data.dataset import Dataset
from ..model.kernels.linear import DenseLayer
from ..model.quantizer import MAX_QUANTIZED_VALUE, Quantizer
from ..model.schema import Schema
from ..model.target import MAX_FIXED_BITS
from ..preprocessing.quantization import (
    BYTE_SHIFT,
    FINE_SHIFT,
    FLOAT32_MAX,
    QuantizationRange,
    build_quantizer,
    compute_column_statistics,
    compute_starts_and_steps,
    count_categories,
    make_one_hot_ranges,
    make_ordinal_range,
)
from ..preprocessing.weight_quantization import MAX_INT8_WEIGHT, MAX_INT16_WEIGHT

# The RMS rounding error that is accepted, as a fraction of the model's own RMS error.
MAX_ROUNDING_FRACTION = 0.05
# The largest quantized input and weight, and whether an equation whose rows cover a small part of
# a term's range gets an axis for that part. In ascending order of cost on the device.
_ENCODINGS = (
    (255, MAX_INT8_WEIGHT, False),
    (255, MAX_INT16_WEIGHT, False),
    (4095, MAX_INT16_WEIGHT, False),
    (16383, MAX_INT16_WEIGHT, False),
    (MAX_QUANTIZED_VALUE, MAX_INT16_WEIGHT, False),
    (4095, MAX_INT16_WEIGHT, True),
    (MAX_QUANTIZED_VALUE, MAX_INT16_WEIGHT, True),
)
_RIDGE_PENALTIES = np.logspace(-7, 4, 23)
# Ranges are compared on at most this many rows.
_MAX_SAMPLE_SIZE = 5000


class RidgeFit(NamedTuple):
    coefficients: np.ndarray
    intercept: float
    # The leave-one-out RMS error.
    error: float


class QuantizedEquations(NamedTuple):
    """Each output of `layer` approximates an equation times `2**fraction_bits`."""

    quantizer: Quantizer
    layer: DenseLayer
    fraction_bits: int


class LinearTerms:
    """Numeric features, scaled and clamped to 0..1, and category indicators.

    `values` has shape (rows, terms), with missing values imputed as the device does.
    """

    def __init__(self, schema: Schema, x: np.ndarray, ranges: Sequence[QuantizationRange]) -> None:
        """Each of `ranges` has max_value 1."""
        self.schema, self.x = schema, x
        # A constant table gets one term, whose coefficient will be 0.
        self.ranges = sorted(ranges, key=lambda term: term.feature) or [
            QuantizationRange(0, 0, 1, 1, 0, category=0 if schema.features[0].categories else None)
        ]
        self.values = np.empty((len(x), len(self.ranges)))
        for column, term in zip(self.values.T, self.ranges, strict=True):
            inputs = x[:, term.feature].astype(np.float64)
            known = inputs if term.category is None else inputs == term.category
            filled = np.where(np.isnan(inputs), term.imputed_value, known)
            column[:] = ((filled - term.start) / term.step).clip(0, 1)

    @staticmethod
    def from_dataset(data: Dataset, targets: np.ndarray, margin: float) -> LinearTerms:
        """Return terms that extend beyond each column's range by `margin` times that range.

        Outliers do not count towards a range, unless `targets` follow them linearly.
        """
        schema, x = data.schema, data.x
        indicators, robust, complete = [], [], []
        for index, counts in count_categories(schema, x).items():
            if len(counts) == 2:
                indicators.append(make_ordinal_range(index, counts, 1))
            else:
                indicators += make_one_hot_ranges(index, counts, 1)
        for index, column in compute_column_statistics(schema, x).items():
            if column.is_constant:
                continue
            finite = np.append(x[np.isfinite(x[:, index]), index], [column.low, column.high])
            extremes = float(finite.min()), float(finite.max())
            for ranges, (low, high) in ((robust, (column.low, column.high)), (complete, extremes)):
                extension = margin * (high - low)
                bounds = max(low - extension, -FLOAT32_MAX), min(high + extension, FLOAT32_MAX)
                ranges.append(QuantizationRange.from_bounds(index, column, bounds, 1))
        terms = LinearTerms(schema, x, indicators + robust)
        if robust == complete:
            return terms
        unclipped = LinearTerms(schema, x, indicators + complete)
        rows = slice(None, None, len(x) // _MAX_SAMPLE_SIZE + 1)
        errors = [fit_ridge(t.values[rows], targets[rows]).error for t in (terms, unclipped)]
        return unclipped if errors[1] < 0.9 * errors[0] else terms

    def quantize_equations(
        self,
        coefficients: np.ndarray,
        intercepts: np.ndarray,
        row_groups: Sequence[np.ndarray],
        model_error: float,
    ) -> QuantizedEquations:
        """Return the cheapest encoding whose rounding is negligible, or else the most exact.

        `coefficients` is (equations, terms). Each equation applies to one of `row_groups`, which
        are row indices. `model_error` is the equations' RMS error.
        """
        results = []
        for encoding in _ENCODINGS:
            with limit_blas_threads():
                results.append(self._encode_terms(coefficients, intercepts, row_groups, *encoding))
            if results[-1][0] <= MAX_ROUNDING_FRACTION * model_error:
                break
        return min(results, key=lambda result: result[0])[1]

    def _encode_terms(
        self,
        coefficients: np.ndarray,
        intercepts: np.ndarray,
        row_groups: Sequence[np.ndarray],
        max_value: int,
        max_weight: int,
        use_subranges: bool,
    ) -> tuple[float, QuantizedEquations]:
        """Return the RMS rounding error on the rows, and the quantized equations."""
        # The axis of each nonzero coefficient: its term, and its start and length within 0..1.
        keys = {
            (equation, term): (term, *self._find_subrange(term, row_groups[equation]))
            if use_subranges
            else (term, 0.0, 1.0)
            for equation, term in np.argwhere(coefficients).tolist()
        }
        axes = {key: index for index, key in enumerate(sorted(set(keys.values())))}
        ranges = [self._make_axis(*key, max_value) for key in axes]
        # An AVR shifts one bit at a time, but moves whole bytes.
        shift = BYTE_SHIFT if max_value < 256 else 16 if max_value < 2**14 else FINE_SHIFT
        quantizer = build_quantizer(self.schema, ranges, shift)
        _, steps = compute_starts_and_steps(quantizer)
        weights = np.zeros((len(coefficients), len(steps)))
        for (equation, term), key in keys.items():
            step = steps[axes[key]] / self.ranges[term].step
            weights[equation, axes[key]] = coefficients[equation, term] * step

        quantized = quantizer.quantize(self.schema, self.x)
        exact = [
            self.values[rows] @ coefficients[equation] + intercepts[equation]
            for equation, rows in enumerate(row_groups)
        ]
        centers = np.array([quantized[rows].mean(axis=0) for rows in row_groups])
        means = np.array([values.mean() for values in exact])
        max_inputs = quantizer.compute_max_values(self.schema)
        layer, fraction_bits = _round_weights(weights, means, centers, max_inputs, max_weight)
        squared_error = 0.0
        for rows, values, row, bias in zip(
            row_groups, exact, layer.weights, layer.biases, strict=True
        ):
            outputs = quantized[rows] @ np.array(row, np.float64) + bias
            squared_error += np.sum((np.ldexp(outputs, -fraction_bits) - values) ** 2)
        error = math.sqrt(squared_error / sum(map(len, row_groups)))
        return error, QuantizedEquations(quantizer, layer, fraction_bits)

    def _find_subrange(self, term: int, rows: np.ndarray) -> tuple[float, float]:
        """Return the start and length of an interval around the rows' values, within 0..1.

        Lengths are powers of 1/8, and starts are multiples of half the length, so that equations
        share intervals.
        """
        values = self.values[rows, term]
        width = float(np.ptp(values))
        if self.schema.features[self.ranges[term].feature].categories or not width:
            return 0.0, 1.0
        length = min(8.0 ** math.ceil(math.log(4 * width, 8)), 1.0)
        start = math.floor((values.min() - width / 2) / length * 2) * length / 2
        return min(max(start, 0.0), 1 - length), length

    def _make_axis(
        self, term: int, start: float, length: float, max_value: int
    ) -> QuantizationRange:
        whole = self.ranges[term]
        part = replace(whole, start=whole.start + start * whole.step, step=length * whole.step)
        return part.with_max_value(max_value)


def fit_ridge(values: np.ndarray, targets: np.ndarray, penalty: float | None = None) -> RidgeFit:
    """Fit ridge regression on standardized `values`.

    By default, the penalty is the one with the smallest leave-one-out error.
    """
    centers, scales = values.mean(axis=0), values.std(axis=0)
    is_used = scales > 1e-12
    coefficients = np.zeros(values.shape[1])
    if not is_used.any():
        return RidgeFit(coefficients, float(targets.mean()), float(targets.std()))
    # Indicators are not standardized, so that a rare category's coefficient stays small.
    scales[((values == 0) | (values == 1)).all(axis=0)] = 0.5
    ridge = RidgeCV(_RIDGE_PENALTIES if penalty is None else [max(penalty, _RIDGE_PENALTIES[0])])
    with limit_blas_threads():
        ridge.fit((values - centers)[:, is_used] / scales[is_used], targets)
    assert ridge.coef_ is not None and ridge.best_score_ is not None
    coefficients[is_used] = ridge.coef_ / scales[is_used]
    intercept = float(ridge.intercept_ - coefficients @ centers)
    return RidgeFit(coefficients, intercept, math.sqrt(-ridge.best_score_))


def _round_weights(
    weights: np.ndarray,
    means: np.ndarray,
    centers: np.ndarray,
    max_inputs: np.ndarray,
    max_weight: int,
) -> tuple[DenseLayer, int]:
    """Return the finest layer in range whose output at each of `centers` is that of `means`.

    Also return its number of fraction bits.
    """
    fraction_bits = MAX_FIXED_BITS - 3
    while True:
        rounded = np.rint(np.ldexp(weights, fraction_bits))
        biases = np.rint(np.ldexp(means, fraction_bits) - (rounded * centers).sum(axis=1))
        extremes = np.stack([rounded.clip(min=0), rounded.clip(max=0)]) @ max_inputs + biases
        if np.abs(rounded).max() <= max_weight and np.abs(extremes).max() < 2**MAX_FIXED_BITS:
            layer = DenseLayer(rounded.astype(int).tolist(), biases.astype(int).tolist())
            return layer, fraction_bits
        fraction_bits -= 1
