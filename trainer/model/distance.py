"""The distance to the nearest of some centers, for anomaly detection and novelty detection."""

from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from ..common.errors import require
from .quantizer import Quantizer
from .schema import Count, Record, Schema, require_length

# The training code maps one standard deviation to this many quantized steps.
STEPS_PER_DEVIATION = 8
# Quantized values and centers are at most this.
MAX_VALUE = 16383
# The imputed value of an axis that is skipped when its feature is missing.
MISSING_VALUE = 32767
# Residuals and distances saturate, so 255 times a distance is below 2^30.
MAX_RESIDUAL = 1900
MAX_DISTANCE = MAX_RESIDUAL**2
# Weights have this many fractional bits.
WEIGHT_SHIFT = 4
# A residual times a center's weight fits 16 bits.
MAX_CENTER_WEIGHT = 32
MAX_AXES, MAX_CENTERS, MAX_PARENTS = 1024, 4096, 8
_MAX_TEST_CENTERS = 64

Weight = Annotated[int, Meta(ge=-127, le=127)]


class Center(Record):
    # One per axis.
    values: list[Annotated[int, Meta(ge=0, le=MAX_VALUE)]]
    # Added to the distance.
    bias: Annotated[int, Meta(ge=0, le=65535)] = 0
    # Empty, or a factor for each axis's residual.
    weights: list[Annotated[int, Meta(ge=0, le=MAX_CENTER_WEIGHT)]] = []

    def compute_residuals(self, quantized: np.ndarray) -> np.ndarray:
        """Return the saturated and weighted differences from `quantized`, or 0 where missing."""
        differences = quantized - np.array(self.values, np.int32)
        magnitudes = np.minimum(np.abs(differences), MAX_RESIDUAL)
        if self.weights:
            weighted = magnitudes * np.array(self.weights, np.int32) >> WEIGHT_SHIFT
            magnitudes = np.minimum(weighted, MAX_RESIDUAL)
        return np.where(quantized == MISSING_VALUE, 0, np.sign(differences) * magnitudes)

    def compute_costs(self, quantized: np.ndarray) -> np.ndarray:
        """Return the bias plus the sum of squared residuals, at most MAX_DISTANCE."""
        return np.minimum(_sum_squares(self.compute_residuals(quantized)) + self.bias, MAX_DISTANCE)


class WhiteningRow(Record, array_like=True):
    """A row of a sparse matrix that decorrelates the residuals."""

    # For the row's own axis.
    weight: Annotated[int, Meta(ge=1, le=127)]
    # (axis, weight) for each of the other axes that the row reads.
    parents: Annotated[list[tuple[Count, Weight]], Meta(max_length=MAX_PARENTS)]


class CenterDistance(Record, dict=True):
    """A squared Mahalanobis distance to the nearest center, at most MAX_DISTANCE.

    The nearest center is the first with the lowest cost. The distance is its bias plus the squares
    of its whitened residuals. A missing axis adds nothing, and an axis with a missing parent is not
    whitened. If every cost saturates, so does the distance.
    """

    # An imputed value is MISSING_VALUE, or any value up to MAX_VALUE.
    quantizer: Quantizer
    centers: Annotated[list[Center], Meta(min_length=1, max_length=MAX_CENTERS)]
    # One row per axis.
    whitening: Annotated[list[WhiteningRow], Meta(max_length=MAX_AXES)]

    def validate(self, schema: Schema) -> None:
        axes = self.quantizer.feature_quantizers
        unimputed = [replace(axis, imputed_value=0) for axis in axes]
        replace(self.quantizer, feature_quantizers=unimputed).validate(schema)
        max_values = self.quantizer.compute_max_values(schema)
        for index, (axis, max_value) in enumerate(zip(axes, max_values, strict=True)):
            fill = axis.imputed_value
            require(
                max_value <= MAX_VALUE and (fill <= MAX_VALUE or fill == MISSING_VALUE),
                f"distance.quantizer.axes[{index}] has maximum {max_value} and fill {fill}; "
                f"expected both at most {MAX_VALUE}, or a fill of {MISSING_VALUE}",
            )
        for index, center in enumerate(self.centers):
            self.validate_center(f"distance.centers[{index}]", center)
        require_length("distance.whitening", len(self.whitening), len(axes), "axis")
        for index, row in enumerate(self.whitening):
            parents = [parent for parent, _ in row.parents]
            require(
                all(parent < index for parent in parents),
                f"distance.whitening[{index}] reads the axes {parents}; expected earlier axes",
            )

    def validate_center(self, field: str, center: Center) -> None:
        axis_count = len(self.quantizer.feature_quantizers)
        require_length(f"{field}.values", len(center.values), axis_count, "axis")
        weight_count = axis_count if self.centers[0].weights else 0
        require(
            len(center.weights) == weight_count,
            f"{field}.weights has {len(center.weights)} entries; expected {weight_count}",
        )

    def quantize(self, schema: Schema, x: np.ndarray) -> np.ndarray:
        """Return int32 values of shape (rows, axes)."""
        return self.quantizer.quantize(schema, x)

    @cached_property
    def whitening_matrix(self) -> np.ndarray:
        """The weights, with shape (whitened axes, axes)."""
        matrix = np.diag([row.weight for row in self.whitening])
        for index, row in enumerate(self.whitening):
            for parent, weight in row.parents:
                matrix[index, parent] += weight
        return matrix

    def find_nearest(self, quantized: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest center, and its cost."""
        nearest = np.zeros(len(quantized), np.intp)
        min_costs = np.full(len(quantized), MAX_DISTANCE)
        for index, center in enumerate(self.centers):
            costs = center.compute_costs(quantized)
            nearest[costs < min_costs] = index
            np.minimum(min_costs, costs, out=min_costs)
        return nearest, min_costs

    def compute_distances(self, quantized: np.ndarray) -> np.ndarray:
        """Return the int64 distance of each row of `quantized`."""
        nearest, costs = self.find_nearest(quantized)
        residuals = np.empty_like(quantized, order="F")
        for index in np.unique(nearest):
            rows = nearest == index
            residuals[rows] = self.centers[index].compute_residuals(quantized[rows])
        is_missing, whitened = quantized == MISSING_VALUE, np.empty_like(residuals)
        for axis, row in enumerate(self.whitening):
            sums, is_incomplete = residuals[:, axis] * row.weight, is_missing[:, axis].copy()
            for parent, weight in row.parents:
                sums += residuals[:, parent] * weight
                is_incomplete |= is_missing[:, parent]
            magnitudes = np.minimum(np.abs(sums) >> WEIGHT_SHIFT, MAX_RESIDUAL)
            whitened[:, axis] = np.where(is_incomplete, residuals[:, axis], magnitudes)
        biases = np.array([center.bias for center in self.centers])
        distances = np.minimum(_sum_squares(whitened) + biases[nearest], MAX_DISTANCE)
        return np.where(costs < MAX_DISTANCE, distances, MAX_DISTANCE)

    def generate_test_vectors(self, schema: Schema) -> np.ndarray:
        """Return centers, midpoints between them, and rows at doubling distances from them."""
        step = -(-len(self.centers) // _MAX_TEST_CENTERS)
        centers = np.array([center.values for center in self.centers[::step]])
        blocks, rng = [centers, (centers + np.roll(centers, 1, 0)) // 2], np.random.default_rng(0)
        for radius in 2 ** np.arange(2, 11):
            bases = centers[rng.integers(len(centers), size=8)]
            blocks.append(bases + rng.integers(-radius, radius + 1, bases.shape))
        max_values = self.quantizer.compute_max_values(schema)
        rows = self.quantizer.dequantize(schema, np.concatenate(blocks).clip(0, max_values))
        return np.concatenate([rows, self.quantizer.generate_test_vectors(schema)])


def _sum_squares(values: np.ndarray) -> np.ndarray:
    return np.square(values).sum(axis=1, dtype=np.int64)
