"""Means over equal parts of a window, which describe its shape."""

from typing import Any, ClassVar

import numpy as np

from ...common.errors import require
from .base import (
    ZERO_POINT,
    FeatureSet,
    QuantizedWindows,
    WindowFamily,
    WindowFeature,
    WindowFeatureType,
    WindowSpec,
    sum_over_time,
)

# Training offers the window in each of these numbers of parts.
_CANDIDATE_COUNTS = (4, 8)


def get_segment_bounds(parameters: tuple[int, ...], size: int) -> tuple[int, int]:
    """Return the segment's first index in a window of `size` samples, and the one past its last."""
    index, count = parameters
    return index * size // count, (index + 1) * size // count


class SegmentsFamily(WindowFamily):
    name = "segments"
    types: ClassVar[dict[str, WindowFeatureType]] = {
        "segment": WindowFeatureType(
            "the mean of one of so many equal parts",
            "value",
            parameter_names=("index", "count"),
            get_saturation_range=lambda limits: (-ZERO_POINT, limits.quantizer_high),
        )
    }

    def list_candidates(self, windows: QuantizedWindows) -> FeatureSet:
        spec = windows.spec
        counts = sorted({min(count, spec.size) for count in _CANDIDATE_COUNTS})
        parameters = [(index, count) for count in counts for index in range(count)]
        channels = range(len(spec.channel_names))
        return FeatureSet([WindowFeature("segment", c, 0, p) for c in channels for p in parameters])

    def validate(self, spec: WindowSpec, selected: FeatureSet) -> None:
        for feature in selected.features:
            index, count = feature.parameters
            require(
                0 <= index < count <= spec.size,
                f"a segment has the parameters [{index}, {count}]; expected [index, count] with "
                f"0 <= index < count <= {spec.size}, the window's size",
            )

    def compute_features(self, windows: QuantizedWindows, selected: FeatureSet) -> np.ndarray:
        segments = [
            (f.channel, *get_segment_bounds(f.parameters, windows.spec.size))
            for f in selected.features
        ]
        means = [
            [
                sum_over_time(batch.samples[channel, :, start:end]) // (end - start)
                for channel, start, end in segments
            ]
            for batch in windows.iterate_batches()
        ]
        return np.hstack(means).T - ZERO_POINT

    def estimate_cycles(self, spec: WindowSpec, selected: FeatureSet) -> int:
        return sum(200 + 10 * spec.size // feature.parameters[1] for feature in selected.features)

    def format_name(self, spec: WindowSpec, feature: WindowFeature, tables: Any) -> str:
        index, count = feature.parameters
        return f"{spec.channel_names[feature.channel]} segment {index + 1} of {count}"
