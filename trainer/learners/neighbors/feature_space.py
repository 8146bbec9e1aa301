"""The space in which k-NN measures distances: each axis's scale and resolution."""

import copy
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from ...common.errors import require
from ...common.limits import ACCUMULATOR_LIMIT
from ...data.dataset import Dataset
from ...model.kernels.nearest_neighbors import EIGHTHS, NearestNeighbors
from ...model.kernels.neighbor_search import Metric
from ...model.quantizer import MAX_QUANTIZED_VALUE, Quantizer
from ...preprocessing.quantization import (
    BYTE_SHIFT,
    FINE_SHIFT,
    ColumnStatistics,
    QuantizationRange,
    build_quantizer,
    compute_column_statistics,
    count_categories,
    make_one_hot_ranges,
    make_ordinal_range,
)
from .projection import build_projection, compute_principal_components

# A scaled axis saturates this many standard deviations from the mean.
_STD_COUNT = 3.0
# The distance between two categories, as a fraction of a scaled axis.
_CATEGORY_DISTANCE = 0.6
# Principal components are fitted on at most this many rows.
_MAX_PCA_ROWS = 20_000


@dataclass(eq=False)
class FeatureSpace:
    """The encoding of `data` for the KNNClassifier hyperparameters of the same names."""

    data: Dataset
    distance: str
    scale: bool
    pca: int | None
    # Each feature's relative length, from 0 to 1. By default all are 1.
    weights: np.ndarray | None = None
    # For each feature that is scaled by rank: points (value, rank) of its distribution function.
    knots: dict[int, np.ndarray] = field(default_factory=dict)

    def with_metric(self, weights: np.ndarray | None, knots: dict[int, np.ndarray]) -> Self:
        """Return a copy with these weights and knots, which shares the column statistics."""
        space = copy.copy(self)
        space.weights, space.knots = weights, knots
        return space

    @property
    def is_adaptable(self) -> bool:
        """Whether weights and knots apply."""
        has_axis_scales = (
            self.scale and not self.pca and self.distance in ("euclidean", "manhattan")
        )
        return has_axis_scales and bool(self.numeric_columns)

    @property
    def metric(self) -> Metric:
        return self.distance if self.distance in ("manhattan", "hamming") else "euclidean"

    @cached_property
    def numeric_columns(self) -> dict[int, ColumnStatistics]:
        columns = compute_column_statistics(self.data.schema, self.data.x)
        if self.distance == "correlation" and not self.scale:
            return columns  # A constant column also affects the correlation of two rows.
        return {index: column for index, column in columns.items() if not column.is_constant}

    @cached_property
    def category_counts(self) -> dict[int, np.ndarray]:
        return count_categories(self.data.schema, self.data.x)

    @property
    def features(self) -> list[int]:
        """The indices of the features that are not constant."""
        return [*self.numeric_columns, *self.category_counts]

    @property
    def axis_count(self) -> int:
        return max(len(self.make_ranges(255)), 1)

    @property
    def bit_widths(self) -> list[int]:
        """The candidate numbers of bits per stored value, in ascending order."""
        if self.pca or self.distance == "correlation":
            return [4, 5, 6, 8]
        if self.distance == "hamming":
            return [8]
        if not self.scale:
            return [8] if self._compute_unscaled_step(255) == self._decimal_step else [8, 16]
        return [4, 5, 6, 8] if self.numeric_columns else [1]

    def encode_rows(
        self, bits: int, x: np.ndarray
    ) -> tuple[NearestNeighbors, np.ndarray, np.ndarray]:
        """Return a kernel without rows, and `x` encoded as queries and as stored rows."""
        schema, standardize = self.data.schema, self.distance == "correlation"
        axis_count = self.pca or self.axis_count
        max_value = min(2**bits - 1, self.compute_value_limit(axis_count))
        row_step = 1
        if self.scale or self.pca:
            row_step = choose_row_step(max_value, axis_count, self.metric)
        if standardize:
            # Standardization sums the squares of EIGHTHS times each quantized value.
            limit = 2 * math.isqrt(ACCUMULATOR_LIMIT // self.axis_count) // EIGHTHS - 2
            quantizer = self._build_quantizer(min(limit, 255))
            row_step = row_step if self.pca else 2 ** max(8 - bits, 0)
        elif self.pca:
            quantizer = self._build_quantizer(255)
        else:
            integer_scale = self._find_integer_scale(max_value)
            quantizer = self._build_quantizer(max_value * row_step, integer_scale * row_step)
        kernel = NearestNeighbors(quantizer, [], [], 1, self.metric, standardize)
        if self.pca:
            sample = kernel.encode_queries(schema, x[:: len(x) // _MAX_PCA_ROWS + 1])
            kernel.projection = build_projection(
                compute_principal_components(sample, self.pca),
                sample,
                kernel.compute_max_values(schema),
                max_value * row_step,
                _STD_COUNT,
            )
        queries = kernel.encode_queries(schema, x)
        rows = _round_to_step(queries, row_step, kernel.compute_max_values(schema))
        return kernel, queries, rows

    def compute_value_limit(self, axis_count: int) -> int:
        """Return the largest quantized value for which no distance overflows."""
        max_term = (ACCUMULATOR_LIMIT - 2) // axis_count
        limit = math.isqrt(max_term) if self.metric == "euclidean" else max_term
        return min(limit, MAX_QUANTIZED_VALUE)

    def make_ranges(self, max_value: int, integer_scale: int = 0) -> list[QuantizationRange]:
        """Return the axes, each with quantized values up to `max_value`.

        If `integer_scale` is not 0, it is the number of steps per unit of a scaled numeric column.
        """
        if self.distance == "hamming":
            return self._make_hamming_ranges(max_value)
        if not self.scale:
            step = self._compute_unscaled_step(max_value)
            categorical = self._make_categorical_ranges(min(1 / step, max_value), one_hot=True)
            return self._make_unscaled_ranges(max_value, step) + categorical
        numeric = [
            self._make_scaled_range(index, max_value, integer_scale)
            for index in self.numeric_columns
        ]
        one_hot = self.distance == "correlation" or (
            not numeric and any(len(counts) > 2 for counts in self.category_counts.values())
        )
        scale = _CATEGORY_DISTANCE * max_value / self._one_hot_distance
        ranges = numeric + self._make_categorical_ranges(scale, one_hot)
        return self._apply_metric(ranges, max_value) if self._has_metric else ranges

    @property
    def _has_metric(self) -> bool:
        return self.weights is not None or bool(self.knots)

    def _apply_metric(
        self, ranges: list[QuantizationRange], max_value: int
    ) -> list[QuantizationRange]:
        """Split features at their knots, and scale all axes by their weights.

        Each segment between two knots becomes an axis that saturates at both. Its length is
        proportional to its row count, so that distances along the feature follow ranks.
        """
        axes, lengths = [], []
        for axis in ranges:
            length = axis.max_value * (1 if self.weights is None else self.weights[axis.feature])
            if (knots := self.knots.get(axis.feature)) is None:
                axes.append(axis)
                lengths.append(length)
                continue
            column, fractions = self.numeric_columns[axis.feature], np.diff(knots[:, 1])
            axes += [
                QuantizationRange.from_bounds(axis.feature, column, bounds, max_value)
                for bounds in pairwise(knots[:, 0].tolist())
            ]
            norm = np.linalg.norm(fractions, 2 if self.metric == "euclidean" else 1)
            lengths += (length * fractions / norm).tolist()
        # The longest axis takes the full range, and an axis shorter than half a step is dropped.
        max_values = (
            np.rint(np.array(lengths) * max_value / (max(lengths) or 1)).astype(int).tolist()
        )
        return [
            axis.with_max_value(value)
            for axis, value in zip(axes, max_values, strict=True)
            if value
        ]

    def _build_quantizer(self, max_value: int, integer_scale: int = 0) -> Quantizer:
        shift = BYTE_SHIFT if max_value <= 255 else FINE_SHIFT
        return build_quantizer(self.data.schema, self.make_ranges(max_value, integer_scale), shift)

    @property
    def _one_hot_distance(self) -> float:
        """The distance between two one-hot vectors, which differ on two axes."""
        return math.sqrt(2) if self.metric == "euclidean" else 2

    def _make_categorical_ranges(self, scale: float, one_hot: bool) -> list[QuantizationRange]:
        """Unless `one_hot` is set, a binary column takes one longer axis in place of two."""
        ranges = []
        for index, counts in self.category_counts.items():
            if len(counts) == 2 and not one_hot:
                distance = max(round(scale * self._one_hot_distance), 1)
                ranges.append(make_ordinal_range(index, counts, distance))
            else:
                ranges += make_one_hot_ranges(index, counts, max(round(scale), 1))
        return ranges

    def _find_integer_scale(self, max_value: int) -> int:
        """Return the steps per unit if all columns are integers of similar range, or else 0."""
        columns = self.numeric_columns.values()
        if not columns or self.category_counts or self._has_metric:
            return 0
        if not all(column.is_integer for column in columns):
            return 0
        spans = [column.high - column.low for column in columns]
        return int(max_value // max(spans)) if max(spans) <= 2 * min(spans) else 0

    def _make_scaled_range(
        self, index: int, max_value: int, integer_scale: int
    ) -> QuantizationRange:
        column = self.numeric_columns[index]
        if integer_scale:
            bounds = column.low, column.high
            max_value = round((column.high - column.low) * integer_scale)
        elif self.distance == "correlation":
            # Center each axis on the mean, so that rows correlate by their deviations from it.
            radius = (_STD_COUNT + 1) * column.std
            bounds = column.mean - radius, column.mean + radius
        else:
            bounds = column.compute_bounds(_STD_COUNT)
        return QuantizationRange.from_bounds(index, column, bounds, max_value)

    def _make_hamming_ranges(self, max_value: int) -> list[QuantizationRange]:
        """Categories and integers match when equal, and other values within one of 16 bins."""
        ranges = []
        for index, counts in self.category_counts.items():
            require(
                len(counts) <= max_value + 1,
                f"bits is {max_value.bit_length()}, too few for the {len(counts)} categories of "
                f"{self.data.schema.features[index].name!r}. Increase it.",
            )
            ranges.append(make_ordinal_range(index, counts, 1))
        for index, column in self.numeric_columns.items():
            bounds, span = (column.low, column.high), column.high - column.low
            is_exact = column.is_integer and span <= max_value
            step_count = math.ceil(span) if is_exact else min(max_value, 15)
            ranges.append(QuantizationRange.from_bounds(index, column, bounds, step_count))
        return ranges

    @cached_property
    def _decimal_step(self) -> float | None:
        """1, 0.1 or 0.01 if the numeric values are all multiples of it, or else None."""
        values = self.data.x[:2000, list(self.numeric_columns)].astype(np.float64)
        values = values[np.isfinite(values)]
        for decimals in range(3):
            if np.allclose(values.round(decimals), values, rtol=2e-7, atol=0):
                return 10.0**-decimals
        return None

    @cached_property
    def _unscaled_bounds(self) -> dict[int, tuple[float, float]]:
        bounds = {index: (c.low, c.high) for index, c in self.numeric_columns.items()}
        if self.distance == "correlation" and bounds:
            lows, highs = zip(*bounds.values(), strict=True)
            return dict.fromkeys(bounds, (min(lows), max(highs)))
        return bounds

    def _compute_unscaled_step(self, max_value: int) -> float:
        """Return the step that all axes share: the decimal one, for exact distances, if it fits."""
        max_span = max((high - low for low, high in self._unscaled_bounds.values()), default=0)
        min_step = max(max_span, 1 if self.category_counts else 0) / max_value or 1
        if self.pca or self.distance == "correlation":
            return min_step
        return max(self._decimal_step or 0, min_step)

    def _make_unscaled_ranges(self, max_value: int, step: float) -> list[QuantizationRange]:
        ranges = []
        for index, (low, high) in self._unscaled_bounds.items():
            # Unused quantized values go on both sides, for queries beyond the training range.
            step_count = min(math.ceil((high - low) / step - 1e-3), max_value)
            margin = min((max_value - step_count) // 2, max(2 * step_count, 16))
            axis = QuantizationRange.from_bounds(
                index, self.numeric_columns[index], (low, high), max(step_count + 2 * margin, 1)
            )
            ranges.append(replace(axis, start=low - margin * step, step=step))
        return ranges


def choose_row_step(max_value: int, axis_count: int, metric: Metric) -> int:
    """Return how many query steps make one step of a stored row: 4, 2 or 1.

    Queries get the finer resolution only while they fit 8 bits and distances fit 16 bits.
    """
    if metric == "hamming" or max_value == 1:
        return 1
    power = 2 if metric == "euclidean" else 1
    for step in (4, 2):
        if max_value * step <= 255 and axis_count * (max_value * step) ** power < 2**16 - 1:
            return step
    return 1


def _round_to_step(values: np.ndarray, step: int, max_values: np.ndarray) -> np.ndarray:
    """Return the nearest multiples of `step` that do not exceed `max_values`."""
    if step == 1:
        return values
    return np.minimum((values + step // 2) // step, max_values // step) * step
