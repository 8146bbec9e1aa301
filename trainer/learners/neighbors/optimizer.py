"""Stochastic gradient descent on prototypes and on the transform of their inputs."""

import math
from collections.abc import Iterator

import numpy as np

_BATCH_SIZE = 128
# The step count is this factor times sqrt(rows * prototypes), within these limits.
_STEP_FACTOR, _MIN_STEPS, _MAX_STEPS = 2.0, 300, 6000
# The step count of fine-tuning, as a fraction of that.
_FINE_TUNING_FRACTION = 0.4
# Both are relative to the mean distance from a row to its nearest prototype.
_NOISE_STD, _INVERSE_TEMPERATURE = 0.4, 1.7
# Learning rates, for inputs with a standard deviation of 1.
_PROTOTYPE_RATE, _FINE_TUNING_RATE, _TRANSFORM_RATE = 0.04, 0.01, 0.03
# An L1 penalty on axis weights, which removes irrelevant axes, and an L2 penalty on a matrix.
_L1_PENALTY, _L2_PENALTY = 0.02, 0.1
_NOISE_POOL_SIZE = 1 << 16
# This bound on the softmax's exponents avoids subnormal floats, which are slow.
_MIN_EXPONENT = -30
_COLUMNS = np.arange(_BATCH_SIZE)


def apply_transform(inputs: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Apply `transform`: a weight per axis (axes,), or a matrix (axes, outputs)."""
    return inputs * transform if transform.ndim == 1 else inputs @ transform


class PrototypeOptimizer:
    """Minimizes the log-loss of a softmax over prototype distances, on inputs with added noise.

    `prototype_counts` has each class's number of prototypes, which are stored in class order.
    """

    def __init__(
        self,
        y: np.ndarray,
        weights: np.ndarray,
        prototype_counts: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.y, self.weights, self.rng = y, weights.astype(np.float32), rng
        total = prototype_counts.sum()
        self.step_count = min(max(_STEP_FACTOR * math.sqrt(len(y) * total), _MIN_STEPS), _MAX_STEPS)
        # A column of prototype indices per class, padded with `total`.
        offsets = np.arange(prototype_counts.max())[:, None]
        starts = prototype_counts.cumsum() - prototype_counts
        indices = np.where(offsets < prototype_counts, starts + offsets, total)
        self.class_offsets = indices * _BATCH_SIZE
        # Scratch buffer, with an extra row for the padding index.
        self.buffer = np.zeros((total + 1, _BATCH_SIZE), np.float32)
        # np.maximum is several times faster with an array than with a scalar.
        self.min_exponents = np.full((total, _BATCH_SIZE), _MIN_EXPONENT, np.float32)
        self.noise_std = self.inverse_temperature = 0.0

    def fit_transform_and_prototypes(
        self, inputs: np.ndarray, transform: np.ndarray, prototypes: np.ndarray
    ) -> None:
        """Optimize `transform` and `prototypes` in place."""
        # `take` would copy a whole array that is not C-contiguous, at every call.
        inputs = np.ascontiguousarray(inputs)
        sample = apply_transform(inputs[:: len(inputs) // 2000 + 1], transform)
        partial_distances = (prototypes**2).sum(axis=1) - 2 * sample @ prototypes.T
        distances = (sample**2).sum(axis=1) + partial_distances.min(axis=1)
        mean_distance = max(float(distances.mean()), 0.05 * float(sample.var(axis=0).sum()), 1e-3)
        self.noise_std = _NOISE_STD * math.sqrt(mean_distance / prototypes.shape[1])
        self.inverse_temperature = _INVERSE_TEMPERATURE / mean_distance
        axis_count, is_matrix = len(transform), transform.ndim == 2
        prototype_adam = _Adam(prototypes, _PROTOTYPE_RATE)
        rate = _TRANSFORM_RATE * (2 / math.sqrt(axis_count) if is_matrix else 1)
        transform_adam = _Adam(transform, rate)
        for batch, noise, decay in self._generate_batches(1, axis_count):
            noisy_inputs = inputs.take(batch, axis=0) + noise
            queries = apply_transform(noisy_inputs, transform)
            gradients, scales = self._compute_gradients(queries, prototypes, batch, 1)
            query_gradients = np.dot(gradients.T, prototypes) * scales
            prototype_adam.apply_gradient(
                _compute_prototype_gradients(gradients, scales, queries, prototypes), decay
            )
            if is_matrix:
                penalty = transform * (_L2_PENALTY / axis_count)
                transform_adam.apply_gradient(noisy_inputs.T @ query_gradients + penalty, decay)
            else:
                gradient = np.einsum("ij,ij->j", noisy_inputs, query_gradients)
                gradient += _L1_PENALTY / axis_count
                transform_adam.apply_gradient(gradient, decay)
                np.maximum(transform, 1e-3, out=transform)

    def fine_tune_quantized(
        self,
        queries: np.ndarray,
        transform: np.ndarray,
        prototypes: np.ndarray,
        max_values: np.ndarray,
        gain: float,
    ) -> np.ndarray:
        """Return integer prototypes for a fixed `transform`, `gain` times the learned one."""
        queries, transform, prototypes, limits = (
            array.astype(np.float32, "C") for array in (queries, transform, prototypes, max_values)
        )
        lows, highs = np.full_like(prototypes, -0.49), np.zeros_like(prototypes) + limits + 0.49
        adam = _Adam(prototypes, _FINE_TUNING_RATE * gain)
        for batch, noise, decay in self._generate_batches(_FINE_TUNING_FRACTION, len(transform)):
            # Straight-through estimator: the rounded prototypes' gradient updates the real ones.
            rounded = np.rint(np.minimum(np.maximum(prototypes, lows), highs, out=prototypes))
            noisy_queries = queries.take(batch, axis=0) + apply_transform(noise, transform)
            gradients, scales = self._compute_gradients(noisy_queries, rounded, batch, gain)
            adam.apply_gradient(
                _compute_prototype_gradients(gradients, scales, noisy_queries, rounded), decay
            )
        return np.rint(prototypes).clip(0, max_values).astype(int)

    def _generate_batches(
        self, step_fraction: float, axis_count: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
        """Yield row indices, noise for those rows, and a cosine learning-rate decay from 1 to 0."""
        step_count, size = round(step_fraction * self.step_count), _BATCH_SIZE * axis_count
        # Drawing new noise would take longer than the rest of a step.
        pool = self.rng.standard_normal(size + _NOISE_POOL_SIZE, np.float32) * self.noise_std
        batches = self.rng.integers(0, len(self.y), (step_count, _BATCH_SIZE))
        for step, start in enumerate(self.rng.integers(0, _NOISE_POOL_SIZE, step_count).tolist()):
            noise = pool[start : start + size].reshape(_BATCH_SIZE, axis_count)
            yield batches[step], noise, (1 + math.cos(math.pi * step / step_count)) / 2

    def _compute_gradients(
        self, queries: np.ndarray, prototypes: np.ndarray, batch: np.ndarray, gain: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss gradient by each similarity (-distance / 2), as two factors.

        They are a matrix (prototypes, batch), and a scale for each of its columns, (batch, 1).
        Scaling the matrix's products is faster than scaling the matrix.
        """
        factor = 2 * self.inverse_temperature / gain**2
        self.buffer[-1] = 0
        scaled = prototypes * factor
        values = np.dot(scaled, queries.T, out=self.buffer[:-1])
        values -= np.einsum("ij,ij->i", scaled, prototypes)[:, None] / 2
        values -= np.maximum.reduce(values)
        np.exp(np.maximum(values, self.min_exponents, out=values), out=values)
        indices = self.class_offsets.take(self.y[batch], axis=1) + _COLUMNS
        true_class, totals = self.buffer.take(indices), np.add.reduce(values)
        true_class *= 1 - totals / np.add.reduce(true_class)
        self.buffer.ravel()[indices] = true_class
        return values, (self.weights[batch] * (factor * gain / _BATCH_SIZE) / totals)[:, None]


def _compute_prototype_gradients(
    gradients: np.ndarray, scales: np.ndarray, queries: np.ndarray, prototypes: np.ndarray
) -> np.ndarray:
    """Backpropagate the similarities' gradient to the prototypes' coordinates."""
    return np.dot(gradients, queries * scales) - np.dot(gradients, scales) * prototypes


class _Adam:
    """Kingma and Ba's optimizer, which updates `parameters` in place."""

    def __init__(self, parameters: np.ndarray, learning_rate: float) -> None:
        self.parameters, self.learning_rate, self.step_count = parameters, learning_rate, 0
        self.first_moment = np.zeros_like(parameters)
        self.second_moment = np.zeros_like(parameters)

    def apply_gradient(self, gradient: np.ndarray, decay: float) -> None:
        self.step_count += 1
        self.first_moment += 0.1 * (gradient - self.first_moment)
        self.second_moment += 0.01 * (gradient * gradient - self.second_moment)
        bias_correction = math.sqrt(1 - 0.99**self.step_count) / (1 - 0.9**self.step_count)
        rate = self.learning_rate * decay * bias_correction
        self.parameters -= rate * self.first_moment / (np.sqrt(self.second_moment) + 1e-6)
