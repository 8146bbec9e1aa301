"""Minibatch Adam for small ReLU networks.

scikit-learn's MLPs have no learning-rate schedule for Adam, no input noise and no dropout.
Networks of a few dozen units need them to be accurate after a bounded number of steps.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, pairwise

import numpy as np

from ...preprocessing.network_quantization import FloatLayer

BATCH_SIZE = 128
_MOMENTUM, _VARIANCE_DECAY = 0.9, 0.99
# The batches of this many steps are gathered at once.
_CHUNK_STEP_COUNT = 8
# Dropout cycles through this many masks.
_MASK_COUNT = 251


def initialize_layers(
    sizes: list[int], output_scale: float, rng: np.random.Generator
) -> list[FloatLayer]:
    """Return random layers. `sizes` counts the inputs, and then the units of each layer."""
    layers = [
        FloatLayer(
            rng.normal(size=(units, inputs)) / math.sqrt(inputs), np.full(units, 0.3), "relu"
        )
        for inputs, units in pairwise(sizes)
    ]
    return [*layers[:-1], FloatLayer(layers[-1].weights * output_scale, np.zeros(sizes[-1]))]


@dataclass
class NetworkOptimizer:
    """Minimizes the cross-entropy or, with one output, the squared error, plus an L2 penalty."""

    # Shape (rows, outputs): one-hot classes, or normalized values.
    targets: np.ndarray
    # Shape (rows,), with mean 1.
    row_weights: np.ndarray | None
    # The penalty is half of this times the sum of squared weights, beside the sum of row losses.
    regularisation: float
    rng: np.random.Generator

    def optimize_layers(
        self,
        layers: list[FloatLayer],
        inputs: np.ndarray,
        step_count: int,
        learning_rate: float,
        noise: float = 0,
        dropout: float = 0,
    ) -> list[FloatLayer]:
        """Return `layers` after `step_count` steps, while the learning rate decays to 0.

        `noise` is the standard deviation of the Gaussian noise that is added to `inputs`, and
        `dropout` is the probability that a hidden unit is zeroed for one row of one step.
        """
        # Each layer is one matrix whose last column holds the biases, and all are views of one
        # vector. At these sizes, the time of a step is proportional to its number of numpy calls.
        matrices = [np.column_stack([layer.weights, layer.biases]) for layer in layers]
        parameters = np.concatenate([matrix.ravel() for matrix in matrices], dtype=np.float32)
        gradient, decay, mean, variance = np.zeros((4, len(parameters)), np.float32)
        for matrix in _view_matrices(decay, matrices):
            matrix[:, :-1] = self.regularisation / len(inputs)
        network = _Backpropagation(
            _view_matrices(parameters, matrices),
            _view_matrices(gradient, matrices),
            self._generate_masks(max(map(len, matrices)), dropout) if dropout else None,
        )
        for step, batch in enumerate(self._generate_batches(inputs, step_count, noise)):
            # For regression, as in a Gaussian likelihood, the penalty grows with the noise.
            penalty_factor = network.compute_gradients(*batch)
            gradient += decay * parameters * penalty_factor
            mean *= _MOMENTUM
            mean += gradient
            variance *= _VARIANCE_DECAY
            variance += np.square(gradient, out=gradient)
            rate = learning_rate * (1 + math.cos(math.pi * step / step_count)) / 2
            rate *= (1 - _MOMENTUM) * math.sqrt(
                (1 - _VARIANCE_DECAY ** (step + 1)) / (1 - _VARIANCE_DECAY)
            )
            parameters -= rate * mean / (np.sqrt(variance) + 1e-5)
            if step % 32 == 0:
                # Dead units decay towards subnormal floats, which are very slow.
                for array in (parameters, mean, variance):
                    array[np.abs(array) < 1e-15] = 0
        fitted = _view_matrices(parameters.astype(np.float64), matrices)
        return [
            FloatLayer(matrix[:, :-1], matrix[:, -1], layer.activation)
            for matrix, layer in zip(fitted, layers, strict=True)
        ]

    def _generate_masks(self, unit_count: int, dropout: float) -> Iterator[np.ndarray]:
        """Return dropout masks of shape (unit_count, batch), whose expected value is 1."""
        is_kept = self.rng.random((unit_count + _MASK_COUNT, BATCH_SIZE), np.float32) >= dropout
        pool = is_kept / np.float32(1 - dropout)
        return cycle(pool[start:][:unit_count] for start in self.rng.permutation(_MASK_COUNT))

    def _generate_batches(
        self, inputs: np.ndarray, step_count: int, noise: float
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield inputs (batch, inputs + 1), targets (outputs, batch) and weights (batch,)."""
        row_count = len(inputs)
        # `take` would copy a whole array that is not C-contiguous, at every call.
        inputs = np.ascontiguousarray(np.column_stack([inputs, np.ones(row_count)]), np.float32)
        targets = np.ascontiguousarray(self.targets, np.float32)
        weights = np.ones(row_count) if self.row_weights is None else self.row_weights
        weights = (weights / BATCH_SIZE).astype(np.float32)
        chunk_size = _CHUNK_STEP_COUNT * BATCH_SIZE
        # Drawing new noise would take longer than the rest of a step.
        noise_pool = np.zeros((2 * chunk_size, inputs.shape[1]), np.float32)
        if noise:
            noise_pool[:, :-1] = noise * self.rng.standard_normal(noise_pool[:, 1:].shape, "f4")
        epoch_count = math.ceil(step_count * BATCH_SIZE / row_count)
        order = self.rng.permuted(np.tile(np.arange(row_count), (epoch_count, 1)), axis=1)
        order = order.ravel()[: step_count * BATCH_SIZE].reshape(step_count, BATCH_SIZE)
        for step in range(0, step_count, _CHUNK_STEP_COUNT):
            rows, start = order[step : step + _CHUNK_STEP_COUNT], step * 131 % (chunk_size + 1)
            chunk = inputs.take(rows, axis=0)
            chunk += noise_pool[start : start + rows.size].reshape(chunk.shape)
            chunk_targets = np.ascontiguousarray(targets.take(rows, axis=0).transpose(0, 2, 1))
            yield from zip(chunk, chunk_targets, weights[rows], strict=True)


def _view_matrices(vector: np.ndarray, matrices: list[np.ndarray]) -> list[np.ndarray]:
    """Return views of `vector` with the shapes of `matrices`."""
    parts = np.split(vector, np.cumsum([matrix.size for matrix in matrices[:-1]], dtype=int))
    return [part.reshape(matrix.shape) for part, matrix in zip(parts, matrices, strict=True)]


class _Backpropagation:
    """Activations have shape (units, batch), since numpy reduces short rows slowly."""

    def __init__(
        self,
        matrices: list[np.ndarray],
        gradients: list[np.ndarray],
        masks: Iterator[np.ndarray] | None,
    ) -> None:
        self.matrices, self.gradients, self.masks = matrices, gradients, masks
        # The last row of each is the constant input of the next layer's biases.
        self.hidden = [np.ones((len(m) + 1, BATCH_SIZE), np.float32) for m in matrices[:-1]]
        # np.maximum is several times faster with an array than with a scalar.
        self.min_logits = np.full((len(matrices[-1]), BATCH_SIZE), -20, np.float32)

    def compute_gradients(
        self, batch: np.ndarray, targets: np.ndarray, row_weights: np.ndarray
    ) -> float:
        """Write the loss's gradient to `gradients`. Return the mean squared error, or 1."""
        activations = [batch.T, *self.hidden]
        slopes = []
        for index, hidden in enumerate(self.hidden):
            units = np.dot(self.matrices[index], activations[index], out=hidden[:-1])
            slope = (units > 0).astype(np.float32)
            if self.masks:
                slope *= next(self.masks)[: len(units)]
            units *= slope
            slopes.append(slope)
        errors = np.dot(self.matrices[-1], activations[-1])
        if len(errors) > 1:
            errors -= np.maximum.reduce(errors)
            np.exp(np.maximum(errors, self.min_logits, out=errors), out=errors)
            errors /= np.add.reduce(errors)
        errors -= targets
        squared_error = float(np.vdot(errors, errors)) / BATCH_SIZE if len(errors) == 1 else 1
        errors *= row_weights
        for index in reversed(range(len(self.matrices))):
            np.dot(errors, activations[index].T, out=self.gradients[index])
            if index:
                errors = np.dot(self.matrices[index].T, errors)[:-1]
                errors *= slopes[index - 1]
        return squared_error
