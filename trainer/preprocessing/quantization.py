"""Column statistics, and the input quantizer that is fitted from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..common.errors import require
from ..common.limits import MAX_FEATURES
from ..model.quantizer import FeatureQuantizer, Quantizer
from ..model.schema import Schema

# With 8-bit quantized values, this shift keeps a quantizer's products within 16 bits.
BYTE_SHIFT = 8
# The largest shift that leaves room for 15-bit quantized values.
FINE_SHIFT = 14
FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAX_EXPONENT = 104
# A column is skewed if a linear scale misplaces a row's rank by this fraction of the rows.
# The figure is 0.18 for a normal distribution, 0.42 for an exponential one.
_MIN_SKEW = 0.35
# A piecewise-linear scale gets segments until its rank error is below this, up to a limit.
_MAX_RANK_ERROR, _MAX_SEGMENTS = 0.05, 8


@dataclass(frozen=True)
class ColumnStatistics:
    """Summary statistics of a numeric column whose outliers are clipped."""

    low: float
    high: float
    mean: float
    std: float
    median: float
    is_integer: bool

    @staticmethod
    def from_values(values: np.ndarray, outlier_factor: float = 1) -> ColumnStatistics:
        """Return the statistics of `values`, ignoring NaN.

        Values are clipped to `outlier_factor` times the width of the central 98% beyond its ends.
        """
        values = np.sort(values[~np.isnan(values)]).astype(np.float64)
        finite = values[np.isfinite(values)]
        if not len(finite):
            finite = np.zeros(1)
        median = float(finite[len(finite) // 2])
        trim_count = max(len(finite) // 100, 1) if len(finite) >= 4 else 0
        first, last = finite[trim_count], finite[-1 - trim_count]
        width = last - first
        if not width:
            # In a nearly constant column, the few other values set the scale.
            offsets = np.abs(finite[finite != median] - median)
            width = np.quantile(offsets, 0.5, method="lower") if len(offsets) else abs(median) or 1
        margin = outlier_factor * width
        fences = np.clip([first - margin, last + margin], -FLOAT32_MAX, FLOAT32_MAX)
        values = np.clip(values if len(values) else finite, *fences)
        return ColumnStatistics(
            low=float(values[0]),
            high=float(values[-1]),
            mean=float(values.mean()),
            std=float(values.std()),
            median=median,
            is_integer=bool((np.rint(finite) == finite).all()),
        )

    @property
    def is_constant(self) -> bool:
        return self.low >= self.high

    def compute_bounds(self, std_count: float) -> tuple[float, float]:
        """Return the part of the range within `std_count` standard deviations of the mean."""
        radius = std_count * self.std
        return max(self.low, self.mean - radius), min(self.high, self.mean + radius)


@dataclass(frozen=True)
class QuantizationRange:
    """A requested axis: quantized value n, up to `max_value`, represents `start + n * step`."""

    feature: int
    start: float
    step: float
    max_value: int
    # Replaces a missing value; in the feature's own units.
    imputed_value: float
    # Integer inputs need no fractional bits.
    is_integer: bool = False
    category: int | None = None

    @staticmethod
    def from_bounds(
        feature: int, column: ColumnStatistics, bounds: tuple[float, float], max_value: int
    ) -> QuantizationRange:
        """Return the range that maps `bounds` to 0..max_value and imputes the median."""
        low, high = bounds
        step = (high - low) / max_value or 1
        return QuantizationRange(feature, low, step, max_value, column.median, column.is_integer)

    def with_max_value(self, max_value: int) -> QuantizationRange:
        """Return the range that maps the same bounds to 0..max_value."""
        return replace(self, step=self.step * self.max_value / max_value, max_value=max_value)


def compute_column_statistics(schema: Schema, x: np.ndarray) -> dict[int, ColumnStatistics]:
    """Return the statistics of each numeric column of `x`, by feature index."""
    return {
        index: ColumnStatistics.from_values(_clip_sentinel_values(x[:, index].copy()))
        for index, feature in enumerate(schema.features)
        if not feature.categories
    }


def _clip_sentinel_values(values: np.ndarray) -> np.ndarray:
    """Clip a sensor's error code, such as -9999, which repeats too often to count as an outlier."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return values
    low, high = float(finite.min()), float(finite.max())
    inner = finite[(finite > low) & (finite < high)]
    if len(inner) < max(0.75 * len(finite), 20):
        return values
    first, last = float(inner.min()), float(inner.max())
    width = last - first
    if max(first - low, high - last) <= 3 * width or len(np.unique(inner[:1000])) < 10:
        return values
    # Only one distinct value lies beyond each end, so clipping merges it with no other.
    low = first - width / 2 if first - low > 3 * width else -np.inf
    high = last + width / 2 if high - last > 3 * width else np.inf
    return values.clip(low, high)


def find_cdf_knots(values: np.ndarray, column: ColumnStatistics) -> np.ndarray | None:
    """Return a piecewise-linear fit of a skewed column's distribution function, or else None.

    The result is (knots, 2): ascending values, and their ranks from 0 to 1.
    """
    values = values[~np.isnan(values)].astype(np.float64).clip(column.low, column.high)
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < 3:
        return None
    ranks = counts.cumsum() - counts / 2
    ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    if np.abs(np.interp(distinct, column.compute_bounds(3), (0, 1)) - ranks).max() < _MIN_SKEW:
        return None
    # Douglas-Peucker: add a knot where the error is largest.
    knots = [0, len(distinct) - 1]
    while len(knots) <= _MAX_SEGMENTS:
        errors = np.abs(np.interp(distinct, distinct[knots], ranks[knots]) - ranks)
        if errors.max() < _MAX_RANK_ERROR:
            break
        knots = sorted([*knots, int(errors.argmax())])
    return np.column_stack([distinct[knots], ranks[knots]])


def count_categories(schema: Schema, x: np.ndarray) -> dict[int, np.ndarray]:
    """Return the row count per category of each non-constant categorical column, by index."""
    counts = {}
    for index, feature in enumerate(schema.features):
        if feature.categories:
            codes = x[:, index][~np.isnan(x[:, index])].astype(np.intp)
            counts[index] = np.bincount(codes, minlength=len(feature.categories))
    return {index: column for index, column in counts.items() if np.count_nonzero(column) > 1}


def make_ordinal_range(feature: int, counts: np.ndarray, scale: int) -> QuantizationRange:
    """Return one axis whose quantized value is the category index times `scale`."""
    max_value = (len(counts) - 1) * scale
    return QuantizationRange(feature, 0, 1 / scale, max_value, float(counts.argmax()))


def make_one_hot_ranges(feature: int, counts: np.ndarray, scale: int) -> list[QuantizationRange]:
    """Return an axis for each category that occurs: `scale` for that category, 0 for the others."""
    return [
        QuantizationRange(
            feature, 0, 1 / scale, scale, float(2 * count > counts.sum()), category=category
        )
        for category, count in enumerate(counts.tolist())
        if count
    ]


def build_quantizer(
    schema: Schema, ranges: Sequence[QuantizationRange], shift: int = BYTE_SHIFT
) -> Quantizer:
    """Return the quantizer closest to `ranges`, in 16-bit arithmetic where that is lossless."""
    require(
        len(ranges) <= MAX_FEATURES,
        f"One-hot encoding gives {len(ranges):,} axes; the limit is {MAX_FEATURES:,}. "
        "Ignore categorical columns with many categories, or use a tree.",
    )
    if not ranges:
        # Every column is constant. With one constant axis, the majority class is predicted.
        return Quantizer([FeatureQuantizer(feature=0, scale=1, imputed_value=0)], shift=BYTE_SHIFT)
    # Near FLOAT32_MAX the exponent saturates, and the shift has to compensate.
    min_shift = math.frexp(max(axis.step for axis in ranges))[1] - _MAX_EXPONENT + 4
    max_shift = 29 - max(axis.max_value for axis in ranges).bit_length()
    shift = max(shift, min(min_shift, max_shift))
    feature_quantizers = [
        _build_categorical_quantizer(axis, shift)
        if schema.features[axis.feature].categories
        else _build_numeric_quantizer(axis, shift)
        for axis in sorted(ranges, key=lambda axis: axis.feature)
    ]
    return Quantizer(feature_quantizers, shift)


def compute_starts_and_steps(quantizer: Quantizer) -> tuple[np.ndarray, np.ndarray]:
    """Return, per numeric axis, the input at which quantized value 0 starts and the step size."""
    exponents, lows, scales = np.array(
        [(axis.exponent, axis.low, axis.scale) for axis in quantizer.feature_quantizers]
    ).T
    return lows * 2.0**exponents, 2.0 ** (exponents + quantizer.shift) / scales


def _build_categorical_quantizer(axis: QuantizationRange, shift: int) -> FeatureQuantizer:
    scale = round(1 / axis.step)
    imputed_value = int(axis.imputed_value) * scale
    return FeatureQuantizer(axis.feature, scale << shift, imputed_value, category=axis.category)


def _build_numeric_quantizer(axis: QuantizationRange, shift: int) -> FeatureQuantizer:
    start, step = axis.start - axis.step / 2, axis.step
    magnitude = max(abs(start), abs(start + (axis.max_value + 1.1) * step * 1.07))
    # The fixed-point unit is 1/8 to 1/4 of a step, so that rounding the scale matters little.
    exponent = math.floor(math.log2(step)) - 2
    if axis.is_integer and step <= 16:
        exponent = 0
    int16_exponent = math.frexp(magnitude)[1] - 15
    if shift == BYTE_SHIFT and 2.0**int16_exponent <= step:
        exponent = max(exponent, int16_exponent)
    exponent = min(max(exponent, int16_exponent - 9, -126), _MAX_EXPONENT)
    unit, limit = 2.0**exponent, 2**24 - 1
    scale = min(max(math.floor(unit / step * 2**shift + 1e-4), 1), max(axis.max_value, 1) << shift)
    low = min(max(math.ceil(start / unit), -limit), limit)
    high = min(low + (((axis.max_value + 1) << shift) - 1) // scale, limit)
    imputed_offset = min(max(math.trunc(axis.imputed_value / unit), low), high) - low
    imputed_value = imputed_offset * scale >> shift
    return FeatureQuantizer(axis.feature, scale, imputed_value, exponent, low, high)
