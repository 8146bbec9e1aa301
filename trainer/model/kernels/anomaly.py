"""Anomaly detection by the distance from normal data."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from ...common.errors import require
from ..distance import MAX_DISTANCE, MISSING_VALUE, CenterDistance
from ..postprocessors import KernelOutput
from ..schema import Count, Schema
from .base import Kernel

ANOMALY_CLASSES = ("normal", "anomaly")


class AnomalyKernel(Kernel, tag="anomaly"):
    """Outputs [threshold, score], so a row is an anomaly if its score exceeds the threshold.

    The score is the distance, or MAX_DISTANCE if more than `max_missing` axes are missing. It is
    also the raw score.
    """

    distance: CenterDistance
    threshold: Annotated[int, Meta(ge=1, lt=MAX_DISTANCE)]
    max_missing: Count

    @property
    def postprocessor_names(self) -> tuple[str, ...]:
        return ("normalize",)

    @property
    def required_format(self) -> int:
        return 2

    def validate(self, schema: Schema) -> None:
        require(
            tuple(schema.classes) == ANOMALY_CLASSES,
            f"schema.classes is {schema.classes[:5]}; expected {list(ANOMALY_CLASSES)}",
        )
        self.distance.validate(schema)
        axis_count = len(self.distance.whitening)
        require(
            self.max_missing < axis_count,
            f"kernel.max_missing is {self.max_missing}; expected less than the {axis_count} axes",
        )

    def get_used_features(self) -> set[int]:
        return self.distance.quantizer.get_used_features()

    def compute_outputs(self, schema: Schema, x: np.ndarray) -> KernelOutput:
        quantized = self.distance.quantize(schema, x)
        scores = self.distance.compute_distances(quantized)
        scores[(quantized == MISSING_VALUE).sum(axis=1) > self.max_missing] = MAX_DISTANCE
        return KernelOutput(np.column_stack([np.full_like(scores, self.threshold), scores]), scores)

    def generate_test_vectors(self, schema: Schema) -> np.ndarray:
        rows = self.distance.generate_test_vectors(schema)
        # The first center, with one axis fewer and one more than `max_missing` allows.
        features = [axis.feature for axis in self.distance.quantizer.feature_quantizers]
        incomplete = rows[[0, 0]]
        incomplete[0, features[: self.max_missing]] = np.nan
        incomplete[1, features[: self.max_missing + 1]] = np.nan
        return np.concatenate([rows, incomplete])
