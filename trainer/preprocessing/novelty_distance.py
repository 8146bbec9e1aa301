"""Fitting and calibrating the distance test of a novelty detector."""

import math
from dataclasses import replace

import numpy as np
from msgspec import structs

from ..data.dataset import Dataset
from ..model.distance import MAX_DISTANCE
from ..model.novelty import MAX_RELATIVE_THRESHOLD, DistanceTest, take_roots
from ..model.window import Window
from .distance import (
    AXIS_BYTES,
    BIAS_BYTES,
    PARENT_BYTES,
    ClassPriors,
    fit_class_distance,
    sample_evenly,
)
from .distance_axes import DistanceAxes
from .score_threshold import (
    compute_quantile,
    compute_threshold,
    count_independent_rows,
    extrapolate_maximum,
)

DEFAULT_MAX_BYTES = 4096
_MAX_AXES, _MAX_CENTERS = 64, 64
# A feature with more categories would take most of the axes.
_MAX_CATEGORIES = 8
# The classes share their correlations, which fit few windows of each class.
_TABLE_SHRINKAGE, _WINDOW_SHRINKAGE = 0.1, 0.5
# A few overlapping windows say little about which axes vary most in their class.
_SLIDING_ISOTROPIC_ROWS = 5
# These window features grow with a signal's amplitude, and vary more as they do.
_ROOT_KINDS = ("spread", "change", "turn")
_AXIS_BYTES = AXIS_BYTES + 2 * PARENT_BYTES + 2


def fit_distance_test(
    data: Dataset, folds: np.ndarray, seed: int, max_bytes: int = DEFAULT_MAX_BYTES
) -> DistanceTest | None:
    """Return an uncalibrated test with about `max_bytes` of tables, or None if none fits.

    `data` has a model's inputs, and `folds` groups its related rows.
    """
    class_count = len(np.unique(data.y))
    class_count = class_count if class_count <= _MAX_CENTERS else 1
    max_axes = min(max_bytes // (_AXIS_BYTES + 2 * class_count), _MAX_AXES)
    features = _select_features(data, max_axes)
    roots = [i for i in features if data.window and data.window.features[i].kind in _ROOT_KINDS]
    axes = DistanceAxes.from_rows(data.schema, take_roots(data.x, roots), features)
    # The ranges cover constant columns, and the detector has its own rule for missing values.
    axes = axes.select_axes(np.flatnonzero([axis.deviation for axis in axes.axes])[:max_axes])
    axes = replace(axes, axes=[axis._replace(is_optional=True) for axis in axes.axes])
    if not (axis_count := len(axes.axes)):
        return None
    center_count = (max_bytes - _AXIS_BYTES * axis_count) // (2 * axis_count + BIAS_BYTES)
    center_count = min(max(center_count, class_count), _MAX_CENTERS)
    is_sliding = data.window is not None and not data.window.whole
    priors = ClassPriors(
        correlation_shrinkage=_WINDOW_SHRINKAGE if data.window else _TABLE_SHRINKAGE,
        isotropic_rows=_SLIDING_ISOTROPIC_ROWS if is_sliding else 0,
        independent_fraction=count_independent_rows(data) / len(data.y),
    )
    distance, background = fit_class_distance(axes, data.y, folds, center_count, seed, priors)
    # Strong signals vary more than weak ones, so their distance counts for less.
    is_relative = is_sliding and class_count > 1
    return DistanceTest(distance, 1, background if is_relative else None, roots)


def choose_threshold(
    scores: np.ndarray, is_rejected: np.ndarray, rate: float, window: Window | None
) -> float:
    """Return the threshold on held-out `scores` at which the whole detector rejects `rate`.

    `is_rejected` marks the rows that the ranges reject already. Recordings are too few for a
    confidence bound, so for windows the threshold is a plain quantile.
    """
    scores, rate = scores[~is_rejected], max(rate - float(is_rejected.mean()), rate / 4)
    if not len(scores):
        return math.inf
    if not window:
        return compute_threshold(scores, rate, len(scores))
    if (len(scores) + 1) * rate >= 1:
        # The conformal correction of one row is for independent rows.
        return compute_quantile(scores, rate + (0 if window.whole else 1 / (len(scores) + 1)))
    return extrapolate_maximum(scores, 1 / rate / (len(scores) + 1))


def set_threshold(test: DistanceTest | None, threshold: float) -> DistanceTest | None:
    """Return `test` with `threshold`, or None if that is too high to reject anything."""
    if not test or threshold > (MAX_RELATIVE_THRESHOLD if test.background else MAX_DISTANCE - 1):
        return None
    return structs.replace(test, threshold=max(math.ceil(threshold), 1))


def _select_features(data: Dataset, max_count: int) -> list[int]:
    """Return a window's statistics first, since no selection has fitted them to the classes."""
    features = data.schema.features
    preferred = []
    others = [i for i, feature in enumerate(features) if len(feature.categories) <= _MAX_CATEGORIES]
    if window := data.window:
        groups = window.group_by_family()
        preferred = groups.pop("statistics", [])
        # A sliding window's segments depend mostly on where it starts.
        names = ("spectrum", "segments") if window.whole else ("spectrum",)
        others = [i for name in groups if name in names or not preferred for i in groups[name]]
    selected: list[int] = []
    for group in (preferred, others):
        selected += [group[i] for i in sample_evenly(len(group), max_count - len(selected))]
    return sorted(selected)
