"""Fitting a novelty detector: each class's ranges, and margins calibrated on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ..common.names import normalize_name
from ..data.dataset import Dataset
from ..data.recordings import quantize_windows
from ..model.novelty import NoveltyDetector, find_missing_values
from ..model.schema import Feature, Schema
from ..model.thresholds import find_thresholds_between
from ..model.window_features import WINDOW_FEATURES
from ..model.window_features.base import ZERO_POINT, SensorLimits, WindowFeature
from .quantization import ColumnStatistics
from .score_threshold import compute_quantile

# The fraction of training rows that may have more missing values than the detector accepts.
_MISSING_RATE = 0.005
# Above this many, all classes share one range for each feature.
MAX_RANGES = 1024
# A range includes heavy tails, but not a single 9999.
_OUTLIER_FACTOR = 3
_MIN_MARGIN = 0.05
# The weight of the overall range's width in a class's unit of margin.
_OVERALL_WEIGHT = 0.5
# A sensor of 8 to 16 bits that fills an int16 saturates between this and 32768.
_INT16_FULL_SCALE = 32500
_FLOAT_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class NoveltyRanges:
    """The extent of the training rows. Arrays have shape (side, class, feature).

    Side 0 holds negated lower bounds, so that larger always means wider.
    """

    schema: Schema
    features: list[int]
    per_class: np.ndarray
    # The remaining arrays have one entry for all classes.
    overall: np.ndarray
    # What the overall ranges include at any margin.
    min_overall: np.ndarray
    # Where each feature saturates, or infinity if training rows reach that far.
    saturation: np.ndarray
    max_missing: int

    @staticmethod
    def from_dataset(data: Dataset, predicted: np.ndarray) -> NoveltyRanges:
        """A class's rows are those with its label, and those for which it is `predicted`."""
        features, saturation = _select_features(data)
        x, class_count = data.x[:, features], len(data.schema.classes)
        overall = _compute_extent(x)
        per_class = overall[:, None]
        if class_count * len(features) <= MAX_RANGES:
            members = (x[(data.y == label) | (predicted == label)] for label in range(class_count))
            per_class = np.stack([_compute_extent(rows, overall) for rows in members], axis=1)
        # A sensor may come to rest at a new angle, so a mean may go halfway to the extreme sample.
        # A mean at that extreme, if no training window came near, indicates a saturated sensor.
        sample_extent = _compute_sample_extent(data, features, overall)
        min_overall = (overall + sample_extent) / 2
        is_distant = sample_extent - overall > overall.sum(axis=0) / 4
        saturation = np.where(is_distant, np.minimum(saturation, sample_extent), saturation)
        saturation = np.where(saturation > overall, saturation, np.inf)
        missing_counts = find_missing_values(data.schema, data.x).sum(axis=1)
        typical = int(np.quantile(missing_counts, 1 - _MISSING_RATE, method="higher"))
        feature_count = len(data.schema.features)
        max_missing = min(max(feature_count // 2, typical), feature_count - 1)
        shared = (array[:, None] for array in (overall, min_overall, saturation))
        return NoveltyRanges(data.schema, features, per_class, *shared, max_missing=max_missing)

    @property
    def _margin_units(self) -> tuple[np.ndarray, np.ndarray]:
        """What a margin of 1 adds to each class's range, and to the overall range."""
        widths: np.ndarray = self.overall.sum(axis=0)
        magnitudes: np.ndarray = np.abs(self.overall[0])
        np.copyto(widths, magnitudes.clip(min=1), where=widths <= 0)
        # The overall width gives a margin to a class that hardly varies.
        return (self.per_class.sum(axis=0) + _OVERALL_WEIGHT * widths) / (
            1 + _OVERALL_WEIGHT
        ), widths

    def compute_margins(self, x: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Return the smallest (per-class, overall) margins that accept each row of `x`."""
        x, margins = x[:, self.features], []
        extents = self.per_class, self.overall
        for (lows, highs), units in zip(extents, self._margin_units, strict=True):
            index = predicted if len(units) > 1 else 0
            excess = np.maximum(-x - lows[index], x - highs[index]) / units[index]
            margins.append(np.fmax.reduce(excess, axis=1, initial=0))
        return np.column_stack(margins)

    def build_detector(self, margins: Sequence[float]) -> NoveltyDetector:
        """Return the detector for (per-class, overall) `margins`.

        One unusual recording can require a wide per-class margin, which the overall one limits.
        """
        class_units, overall_units = self._margin_units
        limit = np.maximum(self.overall + margins[1] * overall_units, self.min_overall)
        padded: np.ndarray = np.minimum(self.per_class + margins[0] * class_units, limit)
        # The threshold goes between the two, where there is room for one with few bytes.
        inner = _clamp_to_float32(padded, np.maximum(self.saturation - 1, self.per_class))
        outer = _clamp_to_float32(padded + (padded - self.per_class) / 8, self.saturation)
        with np.errstate(over="ignore"):
            outer = np.maximum(outer, np.nextafter(inner, np.float32(np.inf)))
        ranges = []
        for index in range(inner.shape[1]):
            lows = find_thresholds_between(-outer[0, index], -inner[0, index])
            highs = find_thresholds_between(inner[1, index], outer[1, index])
            ranges.append(list(zip(lows.tolist(), highs.tolist(), strict=True)))
        return NoveltyDetector(
            _choose_unknown_label(self.schema), self.max_missing, self.features, ranges
        )


def choose_margin(margins: np.ndarray, sample_size: int, rate: float) -> float:
    """Return the margin that rejects `rate`, given the `margins` that held-out rows need.

    `sample_size` counts independent rows or recordings. A small one underestimates the tails.
    """
    margins = margins[np.isfinite(margins)]
    quantile = compute_quantile(margins, rate) if len(margins) else 0
    return max(quantile * (1 + 5 / sample_size), _MIN_MARGIN + 4 / sample_size)


def _select_features(data: Dataset) -> tuple[list[int], np.ndarray]:
    """Return the features that get ranges, and their saturation, with shape (side, feature)."""
    if not data.window:
        numeric = [i for i, feature in enumerate(data.schema.features) if not feature.categories]
        full_scales = [_get_full_scale(data.schema.features[index]) for index in numeric]
        return numeric, np.array([full_scales, full_scales], np.float64)
    window, saturation = data.window, {}
    full_scales = np.array([_get_full_scale(channel) for channel in window.channels], np.float32)
    limits = [
        *window.quantizer.quantize(window.sample_schema, np.array([-full_scales, full_scales])),
        window.quantizer.compute_max_values(window.sample_schema),
    ]
    channel_limits = [SensorLimits(*row.tolist()) for row in np.column_stack(limits) - ZERO_POINT]
    for index, feature in enumerate(window.features):
        if get_range := WINDOW_FEATURES[feature.kind].get_saturation_range:
            low, high = get_range(channel_limits[feature.channel])
            saturation[index] = -low, high
    # Without any such feature, all the others get ranges, so that some input is rejected.
    saturation = saturation or dict.fromkeys(range(len(window.features)), (np.inf, np.inf))
    return list(saturation), np.array(list(saturation.values()), np.float64).T


def _compute_sample_extent(data: Dataset, features: list[int], overall: np.ndarray) -> np.ndarray:
    """Return `overall`, with the channel's extent for window features that are sample values."""
    extent, window = overall.copy(), data.window
    if not window:
        return extent
    selected = [window.features[index] for index in features]
    columns = [i for i, f in enumerate(selected) if WINDOW_FEATURES[f.kind].unit == "value"]
    channels = sorted({selected[column].channel for column in columns})
    if channels:
        # Selection may have dropped the minima and maxima.
        extremes = [WindowFeature(kind, channel) for kind in ("min", "max") for channel in channels]
        x = replace(window, features=extremes).compute_features(quantize_windows(data))
        minima, maxima = map(_compute_extent, np.hsplit(x, 2))
        indices = [channels.index(selected[column].channel) for column in columns]
        extent[:, columns] = minima[0, indices], maxima[1, indices]
    return extent


def _clamp_to_float32(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.minimum(values, limits).clip(max=_FLOAT_MAX).astype(np.float32)


def _get_full_scale(feature: Feature) -> float:
    return _INT16_FULL_SCALE if feature.int16 else np.inf


def _compute_extent(x: np.ndarray, default: np.ndarray | None = None) -> np.ndarray:
    """Return each column's (-minimum, maximum) without outliers, or `default` if it is empty."""
    extent = np.zeros((2, x.shape[1])) if default is None else default.copy()
    for index in np.flatnonzero(np.isfinite(x).any(axis=0)):
        column = ColumnStatistics.from_values(x[:, index], _OUTLIER_FACTOR)
        extent[:, index] = -column.low, column.high
    return extent


def _choose_unknown_label(schema: Schema) -> str:
    existing, label = set(map(normalize_name, schema.classes)), "unknown"
    while label in existing:
        label += " input"
    return label
