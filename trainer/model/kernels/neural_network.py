"""Dense neural networks over quantized values."""

from itertools import pairwise
from typing import Annotated

import numpy as np
from msgspec import Meta

from ...common.errors import KilofitError, require
from ..postprocessors import KernelOutput
from ..quantizer import MAX_QUANTIZED_VALUE, Quantizer
from ..schema import Record, Schema, Shift, require_length
from .base import Kernel
from .linear import DenseLayer

MAX_HIDDEN_LAYERS = 16
_SAMPLED_VECTOR_COUNT = 256

QuantizedValue = Annotated[int, Meta(ge=0, le=MAX_QUANTIZED_VALUE)]


class ActivationTable(Record):
    """A non-decreasing function: its values at every `2**fraction_bits` inputs, interpolated."""

    values: Annotated[list[QuantizedValue], Meta(min_length=2, max_length=129)]
    fraction_bits: Annotated[int, Meta(ge=0, le=8)]

    @property
    def max_input(self) -> int:
        return (len(self.values) - 1 << self.fraction_bits) - 1

    def interpolate_outputs(self, inputs: np.ndarray) -> np.ndarray:
        values = np.array(self.values, np.int32)
        indices, fractions = np.divmod(inputs, 1 << self.fraction_bits)
        return values[indices] + (np.diff(values)[indices] * fractions >> self.fraction_bits)


class HiddenLayer(DenseLayer):
    """Outputs `sum >> shift`, clamped to 0..max_value (a ReLU), and then mapped by any `table`.

    Each unit's requantization multiplier is folded into its weights, which leaves only the shift.
    """

    shift: Shift
    max_value: Annotated[int, Meta(ge=1, le=MAX_QUANTIZED_VALUE)]
    table: ActivationTable | None = None

    @property
    def max_output(self) -> int:
        return self.table.values[-1] if self.table else self.max_value

    def validate(self, max_inputs: np.ndarray) -> None:
        super().validate(max_inputs)
        if self.table:
            require(
                self.max_value <= self.table.max_input,
                f"max_value is {self.max_value}; its table ends at {self.table.max_input}",
            )
            require(
                all(low <= high for low, high in pairwise(self.table.values)),
                "table.values decreases; expected non-decreasing values",
            )

    def compute_activations(self, inputs: np.ndarray) -> np.ndarray:
        """Return int32 values of shape (rows, units)."""
        clamped = np.clip(self.compute_logits(inputs) >> self.shift, 0, self.max_value)
        return self.table.interpolate_outputs(clamped) if self.table else clamped


class NeuralNetwork(Kernel, tag="network"):
    """Outputs one logit per class. The raw score is the largest logit.

    For regression, the only output is the fixed-point value, and `shift` is unused.
    """

    quantizer: Quantizer
    hidden_layers: Annotated[list[HiddenLayer], Meta(min_length=1, max_length=MAX_HIDDEN_LAYERS)]
    output_layer: DenseLayer
    # A logit difference, shifted right by this, is in units of 1/8 bit.
    shift: Shift

    @property
    def postprocessor_names(self) -> tuple[str, ...]:
        return ("softmax", "value")

    @property
    def required_format(self) -> int:
        return 2

    @property
    def layers(self) -> list[DenseLayer]:
        return [*self.hidden_layers, self.output_layer]

    def compute_max_inputs(self, schema: Schema) -> list[np.ndarray]:
        """Return the largest value of each input, for each of `layers`."""
        hidden = [np.full(len(layer.weights), layer.max_output) for layer in self.hidden_layers]
        return [self.quantizer.compute_max_values(schema), *hidden]

    def validate(self, schema: Schema) -> None:
        self.quantizer.validate(schema)
        for index, max_inputs in enumerate(self.compute_max_inputs(schema)):
            try:
                self.layers[index].validate(max_inputs)
            except KilofitError as error:
                is_hidden = index < len(self.hidden_layers)
                field = f"hidden_layers[{index}]" if is_hidden else "output_layer"
                raise KilofitError(f"kernel.{field}: {error}") from error
        output_count = len(self.output_layer.biases)
        require_length("kernel.output_layer.biases", output_count, len(schema.classes), "class")

    def get_used_features(self) -> set[int]:
        return self.quantizer.get_used_features()

    def compute_logits(self, quantized: np.ndarray) -> np.ndarray:
        """Return int32 outputs of shape (rows, classes), for the quantizer's values."""
        for layer in self.hidden_layers:
            quantized = layer.compute_activations(quantized)
        return self.output_layer.compute_logits(quantized)

    def compute_outputs(self, schema: Schema, x: np.ndarray) -> KernelOutput:
        logits = self.compute_logits(self.quantizer.quantize(schema, x))
        return KernelOutput(logits, logits.max(axis=1), self.shift)

    def compute_output_bound(self, schema: Schema) -> int:
        return self.output_layer.compute_accumulator_bound(self.compute_max_inputs(schema)[-1])

    def generate_test_vectors(self, schema: Schema) -> np.ndarray:
        # The inputs that give each unit of the first layer its largest and its smallest sum.
        is_positive = np.array(self.hidden_layers[0].weights) > 0
        max_values = self.quantizer.compute_max_values(schema)
        corners = np.concatenate([is_positive, ~is_positive]) * max_values
        # Later layers have no such closed form, so a Weyl sequence samples the input ranges.
        increments = np.sqrt(np.arange(len(max_values)) + 2.5) * np.pi
        fractions = np.outer(np.arange(_SAMPLED_VECTOR_COUNT), increments) % 1
        samples = (fractions * (max_values + 1)).astype(int)
        return np.concatenate(
            [
                self.quantizer.generate_test_vectors(schema),
                self.quantizer.dequantize(schema, np.concatenate([corners, samples])),
            ]
        )
