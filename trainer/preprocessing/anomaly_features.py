"""Choosing window features without labels, for anomaly detection."""

from dataclasses import replace

import numpy as np

from ..common.errors import require
from ..data.dataset import Dataset
from ..data.recordings import quantize_windows
from ..model.window import Window
from ..model.window_features.base import DIFFERENCE_SCALE
from .distance import sample_evenly
from .feature_selection import add_convolutions, build_dataset, sample_rows

# For each family but the statistics, which are all kept.
_MAX_FEATURES_PER_FAMILY, _MIN_FEATURES_PER_CHANNEL = 32, 8
_DEFAULT_MAX_FEATURES = 256
# The statistics to keep if there is no room for all, from the most useful.
_STATISTIC_PRIORITY = ("spread", "mean", "change", "duration", "max", "min")
# For Gaussian noise, an extreme sample varies by more than this in windows of up to 4,096 samples.
_MIN_STEP_FRACTION = 0.25


def select_anomaly_features(data: Dataset, seed: int, max_features: int | None = None) -> Dataset:
    """Return `data` with an even selection from each of its window's families."""
    if not data.window or not data.feature_families:
        return data
    max_features = _DEFAULT_MAX_FEATURES if max_features is None else max_features
    require(max_features >= 1, f"max_features is {max_features}; expected at least 1.")
    rows, windows = sample_rows(data.y, seed), quantize_windows(data)
    window, _ = add_convolutions(data.select_rows(rows), windows.select_rows(rows), seed)
    limit = max(_MAX_FEATURES_PER_FAMILY, _MIN_FEATURES_PER_CHANNEL * len(window.channels))
    groups = {
        name: _list_preferred_columns(window, name, columns, limit)
        for name, columns in window.group_by_family().items()
    }
    fraction = min(max_features / sum(map(len, groups.values())), 1)
    selected = []
    for name, columns in groups.items():
        count = max(int(fraction * len(columns)), 1)
        indices = range(count) if name == "statistics" else sample_evenly(len(columns), count)
        selected += [columns[index] for index in indices]
    return build_dataset(data, windows, window, np.sort(selected[:max_features]))


def compute_min_deviations(data: Dataset) -> dict[int, float]:
    """Return a lower bound on the standard deviation of each window minimum and maximum.

    The extreme sample of a coarse sensor can be nearly constant in training, and then move by
    a whole step. The mean difference of consecutive samples shows how large a step is.
    """
    features = list(enumerate(data.window.features)) if data.window else []
    steps = {
        feature.channel: float(np.median(data.x[:, index])) / DIFFERENCE_SCALE
        for index, feature in features
        if feature.kind == "change"
    }
    return {
        index: _MIN_STEP_FRACTION * steps.get(feature.channel, 0)
        for index, feature in features
        if feature.kind in ("min", "max")
    }


def keep_statistics_only(data: Dataset) -> Dataset:
    """Return windows whose only candidate features are their statistics."""
    assert data.window
    columns = np.array(data.window.group_by_family()["statistics"])
    subset = build_dataset(data, quantize_windows(data), data.window, columns)
    return replace(subset, feature_families=("statistics",))


def _list_preferred_columns(
    window: Window, family: str, columns: list[int], limit: int
) -> list[int]:
    features = window.features
    if family == "statistics":
        ranks = {kind: rank for rank, kind in enumerate(_STATISTIC_PRIORITY)}
        return sorted(columns, key=lambda column: ranks.get(features[column].kind, len(ranks)))
    if family == "convolution":
        # Consecutive features share a kernel, and so its cycles.
        starts = sample_evenly(len(columns) // 4, limit // 4) * 4
        return [columns[start + offset] for start in starts for offset in range(4)] or columns
    if family == "spectrum":
        # The bands over the whole window, and not over a segment of it.
        columns = [column for column in columns if features[column].parameters[-1] == 1]
    if family == "segments":
        finest = max(features[column].parameters[-1] for column in columns)
        columns = [column for column in columns if features[column].parameters[-1] == finest]
    return [columns[index] for index in sample_evenly(len(columns), limit)]
