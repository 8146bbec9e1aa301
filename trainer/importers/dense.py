"""Conversion of real dense layers, from any library, to a linear or neural network kernel."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..common.errors import require
from ..learners.regressor import TargetNormalization
from ..model.schema import Schema
from ..preprocessing.network_quantization import (
    INT8,
    FloatLayer,
    Precision,
    choose_int16_precision,
    compute_float_outputs,
    encode_axes,
    quantize_network,
)
from ..preprocessing.quantization import FLOAT32_MAX, ColumnStatistics, QuantizationRange

_MAX_CALIBRATION_ROWS = 10_000
# A network fits its training rows with wide margins, which hide rounding errors. So 8 bits must
# also keep this fraction of the classes of rows that are displaced towards other rows.
_MIN_DISPLACED_AGREEMENT = 0.99
_DISPLACED_ROW_COUNT, _MAX_DISPLACEMENT = 4000, 0.35
_INT8_MARGIN = 0.05
# For each 16-bit candidate: the fraction of rows that is ignored at each end of an input's range,
# and the margin that is then added to each end, as a fraction of that range.
_INT16_RANGES = ((0, 1), (0, 0.2), (0.01, 0.25), (0.05, 0.25), (0.15, 0.25))


class InputAxis(NamedTuple):
    """A numeric feature, or the indicator of one category, which is 0 for a missing value."""

    feature: int
    category: int | None = None
    # Replaces a missing number. By default, that is the median of the calibration rows.
    imputed_value: float | None = None


@dataclass
class DenseModel:
    """Layers whose last outputs one logit per class, or one value."""

    schema: Schema
    # The inputs of the first layer, sorted by feature.
    axes: list[InputAxis]
    layers: list[FloatLayer]

    def __post_init__(self) -> None:
        self.layers = _merge_linear_layers(self.layers)
        require(
            all(np.isfinite(array).all() for layer in self.layers for array in layer[:2]),
            "its weights include NaN or infinity",
        )

    def compute_predictions(self, x: np.ndarray) -> np.ndarray:
        """Return each row's class index or value, in floating point."""
        inputs = encode_axes(self._make_ranges(x, INT8.max_value, 0, 0), x).clip(
            -FLOAT32_MAX, FLOAT32_MAX
        )
        outputs = compute_float_outputs(self.layers, inputs)
        return outputs.argmax(axis=1) if len(self.schema.classes) > 1 else outputs[:, 0]

    def generate_kernels(self, x: np.ndarray, allow_int8: bool) -> Iterator[Any]:
        """Yield kernels or, for regression, (kernel, TargetScale), calibrated on the rows `x`.

        They come in order of preference: 8 bits, and then 16 with ever narrower input ranges.
        """
        rng = np.random.default_rng(0)
        sample = x[rng.permutation(len(x))[:_MAX_CALIBRATION_ROWS]]
        layers, normalization = self.layers, None
        if len(self.schema.classes) == 1:
            normalization = TargetNormalization.from_targets(self.compute_predictions(sample))
            weights = np.ldexp(layers[-1].weights, -normalization.exponent)
            layers = [
                *layers[:-1],
                FloatLayer(weights, normalization.normalize_targets(layers[-1].biases)),
            ]

        def quantize_layers(precision: Precision, ignored_fraction: float, margin: float) -> Any:
            ranges = self._make_ranges(x, precision.max_value, ignored_fraction, margin)
            kernel, fraction_bits = quantize_network(self.schema, ranges, layers, sample, precision)
            return (kernel, normalization.to_scale(fraction_bits)) if normalization else kernel

        if allow_int8 and len(layers) > 1:
            candidate = quantize_layers(INT8, 0, _INT8_MARGIN)
            if normalization or self._tolerates_displacement(candidate, sample, rng):
                yield candidate
        for ignored_fraction, margin in _INT16_RANGES:
            yield quantize_layers(choose_int16_precision(layers), ignored_fraction, margin)

    def _tolerates_displacement(self, kernel: Any, x: np.ndarray, rng: np.random.Generator) -> bool:
        rows = displace_rows(self.schema, x, _DISPLACED_ROW_COUNT, rng)
        matches = kernel.predict(self.schema, rows) == self.compute_predictions(rows)
        return matches.mean() >= _MIN_DISPLACED_AGREEMENT

    def _make_ranges(
        self, x: np.ndarray, max_value: int, ignored_fraction: float, margin: float
    ) -> list[QuantizationRange]:
        ranges = []
        for feature, category, imputed_value in self.axes:
            if category is not None:
                ranges.append(
                    QuantizationRange(feature, 0, 1 / max_value, max_value, 0, category=category)
                )
                continue
            values = x[np.isfinite(x[:, feature]), feature].astype(np.float64)
            if imputed_value is None:
                imputed_value = ColumnStatistics.from_values(values).median
            values = np.append(values, imputed_value)
            low, high = np.quantile(values, [ignored_fraction, 1 - ignored_fraction]).tolist()
            if low == high:
                low, high = float(values.min()), float(values.max())
            extension = margin * (high - low) if low < high else max(abs(low), 1)
            low, high = min(low, imputed_value) - extension, max(high, imputed_value) + extension
            low, high = max(low, -FLOAT32_MAX), min(high, FLOAT32_MAX)
            step = (high - low) / max_value
            # A few distinct integers are quantized without error, by an integer scale.
            is_exact = max_value < 256 and high - low < 128 and bool((values % 1 == 0).all())
            if is_exact:
                low = round(low)
                step = 1 / (max_value // (round(high) - low))
            ranges.append(QuantizationRange(feature, low, step, max_value, imputed_value, is_exact))
        return ranges


def prepend_zero_logit(layer: FloatLayer) -> FloatLayer:
    """Return the layer of two logits for a binary classifier that has only the second class's."""
    return FloatLayer(np.pad(layer.weights, [(1, 0), (0, 0)]), np.pad(layer.biases, (1, 0)))


def displace_rows(
    schema: Schema, x: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` rows of `x`, each with its numbers moved part of the way to another row's."""
    rows, others = x[rng.integers(0, len(x), (2, count))].astype(np.float64)
    with np.errstate(invalid="ignore"):
        moved = rows + rng.uniform(0, _MAX_DISPLACEMENT, (count, 1)) * (others - rows)
    moved = np.where([feature.int16 for feature in schema.features], np.rint(moved), moved)
    is_numeric = np.array([not feature.categories for feature in schema.features])
    return np.where(is_numeric & np.isfinite(moved), moved, rows).astype(np.float32)


def generate_standardized_probes(
    means: np.ndarray, deviations: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return rows for features of which only the mean and standard deviation are known."""
    scales = rng.uniform(0.3, 2.5, (count, 1))
    probes = means + deviations * scales * rng.normal(size=(count, len(means)))
    # Most values of a heavy-tailed feature are far closer to 0 than its deviation suggests.
    skewed_count = count // 2
    scales = 10 ** rng.uniform(-3.5, 0, (skewed_count, 1))
    skewed = deviations * scales * rng.normal(size=(skewed_count, len(means)))
    centers = np.where(np.abs(means) < deviations, 0, means)
    probes[:skewed_count] = centers + skewed
    return probes


def _merge_linear_layers(layers: Sequence[FloatLayer]) -> list[FloatLayer]:
    """Return equivalent layers, of which the last has no activation and all others have one."""
    merged = [layers[0]]
    for layer in layers[1:]:
        if merged[-1].activation == "identity":
            previous = merged.pop()
            weights = layer.weights @ previous.weights
            layer = layer._replace(weights=weights, biases=layer.compute_sums(previous.biases))
        merged.append(layer)
    if merged[-1].activation != "identity":
        unit_count = len(merged[-1].biases)
        merged.append(FloatLayer(np.eye(unit_count), np.zeros(unit_count)))
    return merged
