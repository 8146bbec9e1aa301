"""The axes of a distance: one per numeric feature or category, with their quantizer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..common.errors import require
from ..model.distance import MAX_AXES, MAX_RESIDUAL, MAX_VALUE, MISSING_VALUE, STEPS_PER_DEVIATION
from ..model.quantizer import FeatureQuantizer, Quantizer
from ..model.schema import Schema
from .quantization import ColumnStatistics

# With centers that span a byte, this shift keeps a quantizer's products within 16 bits.
_SHIFT = 4
_MAX_FIXED = 2**24 - 1
# Training keeps heavy tails, but not a single 9999.
_OUTLIER_FACTOR = 3
# A standard deviation is at least these fractions of the gap between a column's values, and of
# the column's overall standard deviation.
_MIN_GAP_FRACTION, _MIN_OVERALL_FRACTION = 1 / 8, 1 / 500
# If constant columns are not strict, a typical rare change is this many standard deviations.
_RARE_CHANGE = 4


class Axis(NamedTuple):
    feature: int
    # For a categorical feature: the category for which the axis is 1, and not 0.
    category: int | None
    mean: float
    # 0 if the axis is constant.
    deviation: float
    # The smallest difference between two training values.
    gap: float
    # Whether a missing value is skipped. Otherwise it is far from every center.
    is_optional: bool


@dataclass(frozen=True)
class DistanceAxes:
    axes: list[Axis]
    # The training rows as standard scores, with shape (rows, axes). NaN is missing.
    z: np.ndarray

    @staticmethod
    def from_rows(
        schema: Schema, x: np.ndarray, features: Sequence[int] | None = None
    ) -> DistanceAxes:
        """Return the axes of `features`, or of all features."""
        counts = [len(feature.categories) for feature in schema.features]
        # One axis tells two categories apart.
        keys = [
            (index, category)
            for index in (range(len(counts)) if features is None else features)
            for count in [counts[index]]
            for category in (range(count - (count == 2)) if count else [None])
        ]
        require(
            len(keys) <= MAX_AXES,
            f"The data has {len(keys):,} numeric features and categories; a distance takes at "
            f"most {MAX_AXES:,}. Leave some columns out with --ignore.",
        )
        axes, z = [], np.empty((len(x), len(keys)), order="F")
        for index, (feature, category) in enumerate(keys):
            values = x[:, feature].astype(np.float64)
            is_missing = np.isnan(values)
            if category is not None:
                values = np.where(is_missing, np.nan, values == category)
            column = ColumnStatistics.from_values(values, _OUTLIER_FACTOR)
            values = values.clip(column.low, column.high)
            deviation = 0 if column.is_constant else column.std
            gap = float(min(np.diff(np.unique(values[~is_missing])), default=0))
            mean = column.low if column.is_constant else column.mean
            # The device reads an unseen category as missing, and that should be an anomaly.
            is_optional = category is None or bool(is_missing.any())
            axes.append(Axis(feature, category, mean, deviation, gap, is_optional))
            z[:, index] = (values - mean) / (deviation or 1)
        return DistanceAxes(axes, z)

    def select_axes(self, indices: np.ndarray) -> DistanceAxes:
        return DistanceAxes([self.axes[index] for index in indices], self.z[:, indices])

    def relax_constants(self) -> DistanceAxes:
        """Return axes on which a constant column may change as much as nearly constant ones do."""
        is_rare = (np.abs(self.z) > 1).mean(axis=0) < 0.1
        gaps = [a.gap for a, rare in zip(self.axes, is_rare, strict=True) if rare and a.deviation]
        numeric_change = min(float(np.median(gaps)), 1) if gaps else 1
        axes = []
        for axis in self.axes:
            change = max(numeric_change, abs(axis.mean) / 16) if axis.category is None else 1
            axes.append(axis._replace(deviation=axis.deviation or change / _RARE_CHANGE))
        return replace(self, axes=axes)

    def set_min_deviations(self, min_deviations: dict[int, float]) -> DistanceAxes:
        """Return axes on which these features have at least these deviations about any center."""
        axes = []
        for axis in self.axes:
            if gap := min_deviations.get(axis.feature, 0) / _MIN_GAP_FRACTION:
                axis = axis._replace(deviation=axis.deviation or gap, gap=max(axis.gap, gap))
            axes.append(axis)
        return replace(self, axes=axes)

    def compute_scales(self, residuals: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """Return each axis's standard deviation about its centers, in the units of `z`."""
        counts = (~np.isnan(residuals)).sum(axis=0).clip(1)
        scales = np.sqrt(np.nansum(residuals**2, axis=0) / counts)
        gaps = np.array([axis.gap / (axis.deviation or 1) for axis in self.axes])
        max_span = (MAX_VALUE - 2 * MAX_RESIDUAL) / STEPS_PER_DEVIATION / 1.1
        min_scales = np.maximum(gaps * _MIN_GAP_FRACTION, np.ptp(centers, axis=0) / max_span)
        return np.where(gaps > 0, np.maximum(scales, min_scales).clip(_MIN_OVERALL_FRACTION), 1)

    def build_quantizer(self, scales: np.ndarray, centers: np.ndarray) -> Quantizer:
        """Return a quantizer whose ranges extend MAX_RESIDUAL steps past `centers`."""
        quantizers = []
        for axis, scale, column in zip(self.axes, scales, centers.T, strict=True):
            step = axis.deviation * scale / STEPS_PER_DEVIATION
            if axis.category is not None:
                quantizers.append(_build_category_quantizer(axis, step))
            elif step:
                first, last = axis.mean + axis.deviation * np.array([column.min(), column.max()])
                quantizers.append(_build_numeric_quantizer(axis.feature, first, last, step))
            else:
                quantizers.append(_build_constant_quantizer(axis))
        return Quantizer(quantizers, _SHIFT)

    def quantize_points(self, quantizer: Quantizer, z: np.ndarray) -> np.ndarray:
        """Return the quantized values of `z` as floats. A category's axis may be fractional."""
        quantized = np.empty_like(z)
        for index, (axis, entry) in enumerate(
            zip(self.axes, quantizer.feature_quantizers, strict=True)
        ):
            offsets = axis.mean + axis.deviation * z[:, index]
            if axis.category is None:
                offsets = np.trunc(np.ldexp(offsets, -entry.exponent)).clip(entry.low, entry.high)
            quantized[:, index] = np.floor((offsets - entry.low) * entry.scale / 2**_SHIFT)
        return quantized.clip(0, MAX_VALUE)

    def compute_step_counts(self, quantizer: Quantizer) -> np.ndarray:
        """Return the quantized steps per unit of `z`."""
        return np.array(
            [
                math.ldexp(axis.deviation * entry.scale, -entry.exponent - _SHIFT)
                for axis, entry in zip(self.axes, quantizer.feature_quantizers, strict=True)
            ]
        )


def _build_category_quantizer(axis: Axis, step: float) -> FeatureQuantizer:
    distance = min(max(round(1 / step), 1), MAX_RESIDUAL) if step else MAX_RESIDUAL
    imputed_value = MISSING_VALUE if axis.is_optional else distance + MAX_RESIDUAL
    return FeatureQuantizer(axis.feature, distance << _SHIFT, imputed_value, category=axis.category)


def _build_numeric_quantizer(
    feature: int, first: float, last: float, step: float
) -> FeatureQuantizer:
    magnitude = max(abs(first), abs(last)) + MAX_RESIDUAL * step
    # The fixed-point unit is half a step to one step, unless float32 is coarser than that.
    exponent = _clamp_exponent(max(math.frexp(step)[1] - 1, math.frexp(magnitude)[1] - 24))
    unit = 2.0**exponent
    scale = min(max(round(unit / step * 2**_SHIFT), 1), MAX_RESIDUAL << _SHIFT)
    margin = -(-(MAX_RESIDUAL << _SHIFT) // scale)
    low = _clamp_fixed(math.trunc(first / unit) - margin)
    high = min(math.trunc(last / unit) + margin, low + (MAX_VALUE << _SHIFT) // scale)
    return FeatureQuantizer(feature, scale, MISSING_VALUE, exponent, low, _clamp_fixed(high))


def _build_constant_quantizer(axis: Axis) -> FeatureQuantizer:
    """Return a quantizer that saturates on a change in the 15th significant bit, or by 1."""
    bit_count = math.frexp(axis.mean)[1] if axis.mean else -10
    exponent = bit_count - 15 if bit_count > 23 else min(bit_count - 15, 0)
    exponent = _clamp_exponent(exponent)
    fixed = math.trunc(math.ldexp(axis.mean, -exponent))
    low, high = _clamp_fixed(fixed - 1), _clamp_fixed(fixed + 1)
    scale = MAX_RESIDUAL << _SHIFT
    return FeatureQuantizer(axis.feature, scale, MISSING_VALUE, exponent, low, high)


def _clamp_exponent(exponent: int) -> int:
    return min(max(exponent, -126), 104)


def _clamp_fixed(value: int) -> int:
    return min(max(value, -_MAX_FIXED), _MAX_FIXED)
