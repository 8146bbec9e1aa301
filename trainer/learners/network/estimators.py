"""Multilayer perceptrons, trained in floating point and fine-tuned during quantization."""

import math
from dataclasses import replace

import numpy as np

from ...common.blas import limit_blas_threads
from ...data.dataset import Dataset
from ...model.kernels.base import Kernel
from ...preprocessing.network_quantization import (
    INT8,
    FloatLayer,
    Precision,
    choose_int16_precision,
    compute_float_outputs,
    encode_axes,
    quantize_network,
)
from ...preprocessing.quantization import (
    QuantizationRange,
    compute_column_statistics,
    count_categories,
    make_one_hot_ranges,
    make_ordinal_range,
)
from ..base import Estimator, Learner, define_estimator
from ..regressor import RegressionKernel, Regressor
from ..search_space import MANY_AXES_THRESHOLD, ParameterRange
from .optimizer import BATCH_SIZE, NetworkOptimizer, initialize_layers

_MAX_UNITS, _MAX_LAYERS, _MAX_TUNED_UNITS = 1024, 4, 96
# Training takes a base number of steps plus this many epochs. A regressor takes twice as many.
_BASE_STEP_COUNT, _EPOCH_COUNT, _MAX_STEP_COUNT = 300, 45, 12_000
_LEARNING_RATE, _FINE_TUNING_RATE = 0.03, 0.001
# A classifier's input noise has this standard deviation, over the square root of the row count.
_NOISE = 1.5
# The factor on a regressor's penalty, which the optimizer also scales by the squared error.
_REGRESSION_PENALTY = 3.0
_MAX_CALIBRATION_ROWS = 20_000
# A regressor gets 16 bits if 8 add more than this fraction to its squared error.
_MAX_ADDED_ERROR = 0.1


@define_estimator
class _MLP(Estimator):
    name = "mlp"

    # The number of units in each hidden layer.
    hidden: int = 32
    # The number of hidden layers.
    layers: int = 1
    # The L2 penalty on the weights, for standardized features.
    regularisation: float = 1.0
    # The probability that training zeroes a hidden unit, for each row and step.
    dropout: float = 0.0
    # 8 or 16, for weights and activations. None means 8, unless a regressor needs 16.
    bits: int | None = None

    def _fit_network(
        self, data: Dataset, targets: np.ndarray, row_weights: np.ndarray | None
    ) -> tuple[Kernel, int]:
        """Return the kernel and its output's fraction bits. `targets` is (rows, outputs)."""
        self._require_range("hidden", 1, _MAX_UNITS)
        self._require_range("layers", 1, _MAX_LAYERS)
        self._require_range("regularisation", 0, 1e6, integer=False)
        self._require_range("dropout", 0, 0.9, integer=False)
        self._require_choice("bits", None, 8, 16)
        is_regression = self.task == "regression"
        rng = np.random.default_rng(self.random_state)
        penalty = self.regularisation * (_REGRESSION_PENALTY if is_regression else 1)
        optimizer = NetworkOptimizer(targets, row_weights, penalty, rng)
        ranges = _make_ranges(data, INT8.max_value)
        bounds = np.array(
            [(axis.start, axis.start + axis.step * axis.max_value) for axis in ranges]
        )
        inputs = encode_axes(ranges, data.x).clip(*bounds.T)
        is_categorical = [bool(data.schema.features[axis.feature].categories) for axis in ranges]
        center = inputs.mean(axis=0)
        # One-hot axes are not standardized, so that a rare category's weights stay small.
        scale = np.where(is_categorical, 0.5, inputs.std(axis=0))
        scale = np.maximum(scale, [axis.step for axis in ranges])

        step_count = _BASE_STEP_COUNT + _EPOCH_COUNT * len(inputs) // BATCH_SIZE
        step_count = min(2 * step_count if is_regression else step_count, _MAX_STEP_COUNT)
        # A tiny table has converged long before.
        step_count = min(step_count, 100 + 4 * len(inputs))
        noise = 0 if is_regression else min(_NOISE / math.sqrt(len(inputs)), 0.3)
        sizes = [len(ranges), *[self.hidden] * self.layers, targets.shape[1]]
        with limit_blas_threads():
            layers = optimizer.optimize_layers(
                initialize_layers(sizes, float(targets.std()), rng),
                (inputs - center) / scale,
                step_count,
                _LEARNING_RATE,
                noise,
                self.dropout,
            )
        weights = layers[0].weights / scale
        layers[0] = FloatLayer(weights, layers[0].biases - weights @ center, "relu")

        rows = rng.permutation(len(inputs))[:_MAX_CALIBRATION_ROWS]
        x, inputs, targets = data.x[rows], inputs[rows], targets[rows]
        layers = _remove_idle_units(layers, inputs)
        optimizer = replace(
            optimizer,
            targets=targets,
            row_weights=None if row_weights is None else row_weights[rows],
            regularisation=penalty * len(rows) / len(data.x),
        )

        def fine_tune(later: list[FloatLayer], activations: np.ndarray) -> list[FloatLayer]:
            return optimizer.optimize_layers(
                later, activations, step_count // 10, _FINE_TUNING_RATE
            )

        def quantize_layers(precision: Precision) -> tuple[Kernel, int]:
            is_same = precision.max_value == INT8.max_value
            fine_ranges = ranges if is_same else _make_ranges(data, precision.max_value)
            return quantize_network(data.schema, fine_ranges, layers, x, precision, fine_tune)

        if self.bits != 16:
            kernel, shift = quantize_layers(INT8 if is_regression else INT8._replace(bias_step=256))
            if self.bits or not is_regression:
                return kernel, shift
            values = kernel.compute_outputs(data.schema, x).vectors / 2.0**shift
            exact_error = np.mean((compute_float_outputs(layers, inputs) - targets) ** 2)
            if np.mean((values - targets) ** 2) <= (1 + _MAX_ADDED_ERROR) * exact_error:
                return kernel, shift
        return quantize_layers(choose_int16_precision(layers))


@define_estimator
class MLPClassifier(_MLP, Learner):
    """A dense ReLU network with a softmax output."""

    def search_space(self, data: Dataset) -> list[ParameterRange]:
        unit_counts = range(2, _MAX_TUNED_UNITS + 1)
        has_many_axes = len(_make_ranges(data, INT8.max_value)) > MANY_AXES_THRESHOLD
        # Dropout helps a network with spare units. Noisy tables need a strong penalty, under which
        # few units remain.
        regularized = [
            ({"regularisation": 0.3, "dropout": 0.1}, unit_counts),
            ({"regularisation": 2.0, "dropout": 0.4}, unit_counts),
            ({"regularisation": 12.0}, [12]),
        ]
        return [
            ParameterRange({}, "hidden", unit_counts, try_feature_subsets=True),
            *(
                ParameterRange(fixed, "hidden", values, has_many_axes)
                for fixed, values in regularized
            ),
        ]

    def _fit_kernel(self, data: Dataset, weights: np.ndarray | None) -> Kernel:
        one_hot = data.y[:, None] == np.arange(len(data.schema.classes))
        return self._fit_network(data, one_hot, weights)[0]


@define_estimator
class MLPRegressor(_MLP, Regressor):
    """A dense ReLU network with one linear output."""

    def search_space(self, data: Dataset) -> list[ParameterRange]:
        unit_counts = range(2, _MAX_TUNED_UNITS + 1)
        return [
            ParameterRange({"bits": 8}, "hidden", unit_counts, try_feature_subsets=True),
            ParameterRange({"bits": 8, "layers": 2}, "hidden", [8, 14, 20, 32]),
        ]

    def _fit_kernel(self, data: Dataset, targets: np.ndarray) -> RegressionKernel:
        return RegressionKernel(*self._fit_network(data, targets[:, None], None))


def _make_ranges(data: Dataset, max_value: int) -> list[QuantizationRange]:
    """Return the network's input axes, sorted by feature. There is at least one."""
    ranges = []
    for index, column in compute_column_statistics(data.schema, data.x).items():
        if not column.is_constant:
            low, high = column.compute_bounds(4 if data.targets is None else 8)
            # A regressor extrapolates, so its range extends beyond the training values.
            margin = 0 if data.targets is None else (high - low) / 10
            bounds = low - margin, high + margin
            ranges.append(QuantizationRange.from_bounds(index, column, bounds, max_value))
    for index, counts in count_categories(data.schema, data.x).items():
        if len(counts) == 2:
            ranges.append(make_ordinal_range(index, counts, max_value))
        else:
            ranges += make_one_hot_ranges(index, counts, max_value)
    if not ranges:
        category = 0 if data.schema.features[0].categories else None
        return [QuantizationRange(0, 0, 1, 1, 0, category=category)]
    return sorted(ranges, key=lambda axis: axis.feature)


def _remove_idle_units(layers: list[FloatLayer], inputs: np.ndarray) -> list[FloatLayer]:
    """Return `layers` without the units that hardly vary the next layer's sums on `inputs`."""
    layers = layers.copy()
    for index in range(len(layers) - 1):
        layer, following = layers[index : index + 2]
        activations = compute_float_outputs([layer], inputs)
        effects = activations.std(axis=0) * np.abs(following.weights).max(axis=0)
        is_kept = effects >= 1e-3 * effects.max()
        is_kept &= (effects > 0) | (np.arange(len(effects)) == effects.argmax())
        constants = following.weights[:, ~is_kept] @ activations[:, ~is_kept].mean(axis=0)
        layers[index] = layer._replace(weights=layer.weights[is_kept], biases=layer.biases[is_kept])
        layers[index + 1] = following._replace(
            weights=following.weights[:, is_kept], biases=following.biases + constants
        )
        inputs = activations[:, is_kept]
    return layers
