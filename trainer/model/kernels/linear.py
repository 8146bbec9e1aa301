"""Dense layers over quantized values: linear models and projections."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from ...common.blas import limit_blas_threads
from ...common.errors import require
from ...common.limits import ACCUMULATOR_LIMIT, MAX_FEATURES
from ..postprocessors import KernelOutput
from ..quantizer import MAX_QUANTIZED_VALUE, Quantizer
from ..schema import Record, Schema, Shift, Signed, require_length
from .base import Kernel

Weight = Annotated[int, Meta(ge=-32767, le=32767)]


class DenseLayer(Record):
    # Shape (outputs, inputs).
    weights: Annotated[list[list[Weight]], Meta(min_length=1, max_length=MAX_FEATURES)]
    biases: list[Signed]

    def validate(self, max_inputs: np.ndarray) -> None:
        require_length("matrix.biases", len(self.biases), len(self.weights), "row of weights")
        for index, row in enumerate(self.weights):
            require_length(f"matrix.weights[{index}]", len(row), len(max_inputs), "input")
        # Half the limit, so that the difference of two logits is in range too.
        bound = self.compute_accumulator_bound(max_inputs)
        require(
            bound < ACCUMULATOR_LIMIT // 2,
            f"matrix's accumulator can reach {bound}; expected less than 2^29",
        )

    def compute_accumulator_bound(self, max_inputs: np.ndarray) -> int:
        """Return the largest magnitude of any sum or partial sum, for inputs in 0..max_inputs."""
        weights, biases = np.array(self.weights), np.array(self.biases)
        extremes = [weights.clip(min=0) @ max_inputs, weights.clip(max=0) @ max_inputs]
        return int(np.abs(extremes + biases).max())

    def compute_logits(self, inputs: np.ndarray) -> np.ndarray:
        """Return int32 `inputs @ weights.T + biases`, with shape (rows, outputs)."""
        # Floats go through BLAS, and are exact while every sum fits their mantissa.
        weights = np.array(self.weights, np.float64)
        bound = np.abs(weights).sum(axis=1).max() * inputs.max(initial=0)
        dtype = np.float32 if bound < 2**24 else np.float64
        with limit_blas_threads():
            logits = (weights.astype(dtype) @ inputs.T.astype(dtype)).astype(np.int32)
        logits += np.array(self.biases, np.int32)[:, None]
        return logits.T


class Projection(Record, rename={"layer": "matrix", "max_value": "top"}):
    """Maps quantized values to others: `logit >> shift`, clamped to 0..max_value."""

    layer: DenseLayer
    shift: Shift
    max_value: Annotated[int, Meta(ge=1, le=MAX_QUANTIZED_VALUE)]

    def project_rows(self, inputs: np.ndarray) -> np.ndarray:
        return np.clip(self.layer.compute_logits(inputs) >> self.shift, 0, self.max_value)


class LinearModel(Kernel, tag="dot", rename={"quantizer": "grid", "layer": "matrix"}):
    """Outputs one logit per class. The raw score is the largest logit.

    For regression, the only output is the fixed-point value, and `shift` is unused.
    """

    quantizer: Quantizer
    layer: DenseLayer
    # A logit difference, shifted right by this, is in units of 1/8 bit.
    shift: Shift

    @property
    def postprocessor_names(self) -> tuple[str, ...]:
        return ("softmax", "value")

    def validate(self, schema: Schema) -> None:
        self.quantizer.validate(schema)
        self.layer.validate(self.quantizer.compute_max_values(schema))
        require_length("kernel.matrix.biases", len(self.layer.biases), len(schema.classes), "class")

    def get_used_features(self) -> set[int]:
        return self.quantizer.get_used_features()

    def compute_outputs(self, schema: Schema, x: np.ndarray) -> KernelOutput:
        logits = self.layer.compute_logits(self.quantizer.quantize(schema, x))
        return KernelOutput(logits, logits.max(axis=1), self.shift)

    def compute_output_bound(self, schema: Schema) -> int:
        return self.layer.compute_accumulator_bound(self.quantizer.compute_max_values(schema))

    def generate_test_vectors(self, schema: Schema) -> np.ndarray:
        # The inputs that give each class its largest and its smallest logit.
        is_positive = np.array(self.layer.weights) > 0
        max_values = self.quantizer.compute_max_values(schema)
        corners = np.concatenate([is_positive, ~is_positive]) * max_values
        return np.concatenate(
            [
                self.quantizer.generate_test_vectors(schema),
                self.quantizer.dequantize(schema, corners),
            ]
        )
