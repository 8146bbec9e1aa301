"""Time-domain statistics of a window."""

import math
from typing import Any, ClassVar

import numpy as np

from ...common.errors import require
from ..quantizer import MAX_QUANTIZED_VALUE
from .base import (
    DIFFERENCE_SCALE,
    ZERO_POINT,
    FeatureSet,
    QuantizedWindows,
    WindowBatch,
    WindowFamily,
    WindowFeature,
    WindowFeatureType,
    WindowSpec,
    sum_over_time,
)


def _compute_mean(batch: WindowBatch, channel: int, _: int) -> np.ndarray:
    return batch.means[channel] - ZERO_POINT


def _compute_mean_absolute_deviation(batch: WindowBatch, channel: int, _: int) -> np.ndarray:
    return sum_over_time(np.abs(batch.deviations[channel])) // batch.size


def _compute_minimum(batch: WindowBatch, channel: int, _: int) -> np.ndarray:
    return batch.samples[channel].min(axis=-1) - ZERO_POINT


def _compute_maximum(batch: WindowBatch, channel: int, _: int) -> np.ndarray:
    return batch.samples[channel].max(axis=-1) - ZERO_POINT


def _compute_mean_absolute_difference(batch: WindowBatch, channel: int, _: int) -> np.ndarray:
    return _average_differences(np.abs(batch.differences[channel]))


def _count_above_mean(batch: WindowBatch, channel: int, _: int) -> np.ndarray:
    return sum_over_time(batch.is_above_mean[channel])


def _count_mean_crossings(batch: WindowBatch, channel: int, _: int) -> np.ndarray:
    return sum_over_time(np.diff(batch.is_above_mean[channel]))


def _compute_rotation(batch: WindowBatch, channel: int, partner: int) -> np.ndarray:
    signs = batch.is_above_mean[partner, :, 1:].view(np.int8) * np.int8(2) - np.int8(1)
    return _average_differences(batch.differences[channel] * signs)


def _average_differences(differences: np.ndarray) -> np.ndarray:
    """Return the mean times DIFFERENCE_SCALE, truncated towards zero and clamped to int16."""
    sums = sum_over_time(differences)
    magnitudes = np.abs(sums) * DIFFERENCE_SCALE // differences.shape[-1]
    return np.sign(sums) * np.minimum(magnitudes, MAX_QUANTIZED_VALUE)


# By kind: (batch, channel, partner) to one value per window.
_RING_FUNCTIONS = {
    "mean": _compute_mean,
    "spread": _compute_mean_absolute_deviation,
    "min": _compute_minimum,
    "max": _compute_maximum,
    "change": _compute_mean_absolute_difference,
    "above": _count_above_mean,
    "crossings": _count_mean_crossings,
    "turn": _compute_rotation,
}

_TYPES = {
    "mean": WindowFeatureType(
        "the mean",
        "value",
        uses_mean=True,
        get_saturation_range=lambda limits: (limits.low, limits.high),
    ),
    "spread": WindowFeatureType(
        "the mean absolute deviation",
        "deviation",
        uses_mean=True,
        get_saturation_range=lambda _: (-math.inf, math.inf),
    ),
    # A fast gesture may clip at its peak, so there only the quantizer's limit counts as saturation.
    "min": WindowFeatureType(
        "the lowest sample",
        "value",
        get_saturation_range=lambda limits: (-ZERO_POINT, limits.high),
    ),
    "max": WindowFeatureType(
        "the highest sample",
        "value",
        get_saturation_range=lambda limits: (limits.low, limits.quantizer_high),
    ),
    "change": WindowFeatureType(
        "the mean absolute difference of consecutive samples",
        "difference",
        get_saturation_range=lambda _: (-math.inf, math.inf),
    ),
    "above": WindowFeatureType("the count of samples above the mean", "count", uses_mean=True),
    "crossings": WindowFeatureType("the count of mean crossings", "count", uses_mean=True),
    "turn": WindowFeatureType(
        "the mean difference, negated unless the second channel is above its mean",
        "difference",
        uses_mean=True,
        uses_partner=True,
    ),
    "duration": WindowFeatureType(
        "the count of samples in the recording",
        parameter_names=("shift",),
        uses_ring=False,
        get_saturation_range=lambda _: (-math.inf, math.inf),
    ),
}


class StatisticsFamily(WindowFamily):
    name = "statistics"
    types: ClassVar[dict[str, WindowFeatureType]] = _TYPES

    def list_candidates(self, windows: QuantizedWindows) -> FeatureSet:
        count = len(windows.spec.channel_names)
        single = [kind for kind in _RING_FUNCTIONS if not _TYPES[kind].uses_partner]
        features = [WindowFeature(kind, channel) for channel in range(count) for kind in single]
        # Each channel with the next, and the last with the first unless that repeats a pair.
        for channel in range(count if count > 2 else count - 1):
            features.append(WindowFeature("turn", channel, (channel + 1) % count))
        if windows.spec.whole:
            # The feature saturates at no less than four times the longest recording.
            shift = max(int(windows.lengths.max()).bit_length() - 13, 0)
            features.append(WindowFeature("duration", 0, parameters=(shift,)))
        return FeatureSet(features)

    def validate(self, spec: WindowSpec, selected: FeatureSet) -> None:
        for feature in selected.features:
            if feature.kind == "duration":
                require(spec.whole, "a feature is a duration, so expected window.whole to be true")
                (shift,) = feature.parameters
                require(0 <= shift <= 15, f"a duration's shift is {shift}; expected 0 to 15")

    def compute_features(self, windows: QuantizedWindows, selected: FeatureSet) -> np.ndarray:
        values = np.empty((len(windows), len(selected.features)), np.int32)
        ring_features = {}
        for column, feature in enumerate(selected.features):
            if feature.kind == "duration":
                values[:, column] = np.minimum(
                    windows.lengths >> feature.parameters[0], MAX_QUANTIZED_VALUE
                )
            else:
                ring_features[column] = feature
        first = 0
        for batch in windows.iterate_batches() if ring_features else ():
            rows = slice(first, first := first + batch.samples.shape[1])
            for column, feature in ring_features.items():
                compute_value = _RING_FUNCTIONS[feature.kind]
                values[rows, column] = compute_value(batch, feature.channel, feature.partner)
        return values

    def estimate_cycles(self, spec: WindowSpec, selected: FeatureSet) -> int:
        # These come from running sums or counters.
        constant_time = ("mean", "change", "duration")
        return sum(200 if f.kind in constant_time else 10 * spec.size for f in selected.features)

    def format_name(self, spec: WindowSpec, feature: WindowFeature, tables: Any) -> str:
        if feature.kind != "duration":
            return super().format_name(spec, feature, tables)
        (shift,) = feature.parameters
        return f"duration / {1 << shift}" if shift else "duration"
