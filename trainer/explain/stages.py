"""Descriptions of a model's window and novelty detector."""

import numpy as np

from ..common.formatting import escape_unprintable, format_count, format_table
from ..model.model import Model
from ..model.novelty import TOO_DISTANT, TOO_MANY_MISSING
from ..model.postprocessors import Predictions
from ..model.thresholds import format_comparison
from ..model.window import Window
from ..model.window_features import WINDOW_FEATURES
from .distance import format_contributions

# With more ranges than this, the table shows each feature's union over the classes.
_MAX_LISTED_RANGES = 40


def describe_stages(model: Model) -> list[str]:
    lines = []
    if window := model.window:
        kinds = {window.features[index].kind for index in model.kernel.get_used_features()}
        legend = [[f"  {k}", f.description] for k, f in WINDOW_FEATURES.items() if k in kinds]
        lines += [
            *_describe_window(window, any(WINDOW_FEATURES[kind].uses_ring for kind in kinds)),
            "Each name is a formula in the samples' units, which gives an integer.",
            *format_table(legend, left=2),
        ]
    if detector := model.novelty_detector:
        limit = format_count(detector.max_missing, "missing value")
        condition = "a window that ends in a dropout" if window else f"more than {limit}"
        if window and window.whole:
            condition = "a recording in which most samples are missing"
        if lines:
            lines.append("")
        lines.append(f"The prediction is {escape_unprintable(detector.label)} for {condition}.")
        if detector.features:
            lines += _describe_ranges(model, detector.features, np.array(detector.ranges))
        if test := detector.distance_test:
            centers = format_count(len(test.distance.centers), "center")
            limit = f"more than {test.threshold:,}"
            limit = "too far, for its distance from the mean," if test.background else limit
            lines.append(f"It is also that for input {limit} from the nearest of {centers}.")
    return lines


def _describe_window(window: Window, uses_ring: bool) -> list[str]:
    channels = escape_unprintable(", ".join(channel.name for channel in window.channels))
    rate = f" The sample rate is {window.sample_rate:,.6g} Hz." if window.sample_rate else ""
    if not window.whole:
        extent = f"{window.size} samples of {channels}, every {window.hop}"
        return [f"The features are those of {extent}.{rate}"]
    lines = [f"The features are those of a whole recording of {channels}.{rate}"]
    if uses_ring:
        lines.append(f"All but bands and the duration read it resampled to {window.size} samples.")
    return lines


def _describe_ranges(model: Model, features: list[int], ranges: np.ndarray) -> list[str]:
    heading, classes = "It is also that outside these ranges", [""]
    if len(ranges) > 1 and ranges.size <= 2 * _MAX_LISTED_RANGES:
        heading, classes = (
            f"{heading}, for the class that the kernel predicts",
            model.schema.classes,
        )
    elif len(ranges) > 1:
        heading += ", within which each class has its own"
        ranges = np.stack([ranges[..., 0].min(axis=0), ranges[..., 1].max(axis=0)], axis=-1)[None]
    table = [
        [
            escape_unprintable(f"  {name}".rstrip()),
            escape_unprintable(model.schema.features[feature].name),
            _format_range(*bounds),
        ]
        for name, class_ranges in zip(classes, ranges.tolist(), strict=True)
        for feature, bounds in zip(features, class_ranges, strict=True)
    ]
    return [f"{heading}:", *format_table(table, left=3)]


def explain_rejection(model: Model, row: np.ndarray) -> list[str]:
    """Return why the novelty detector rejects `row`, or no lines if it does not."""
    if not (detector := model.novelty_detector):
        return []
    x, zeros = np.asarray(row[None], np.float32), np.zeros(1, int)
    (label,) = classes = model.kernel.predict(model.schema, x)
    (final,), _, (feature,) = detector.reject_outliers(
        model.schema, x, Predictions(classes, zeros, zeros)
    )
    if final == label:
        return []
    if feature == TOO_MANY_MISSING:
        return ["", "But too many values are missing."]
    if feature == TOO_DISTANT and (test := detector.distance_test):
        (distance,), (limit,) = test.compute_distances(model.schema, x)
        heading = f"But its distance from known input is {distance:,}, over the limit {limit:,}:"
        return [
            "",
            heading,
            *format_contributions(model.schema, test.distance, row, test.root_features),
        ]
    ranges = detector.ranges[label if len(detector.ranges) > 1 else 0]
    expected = _format_range(*ranges[detector.features.index(feature)])
    name, class_name = model.schema.features[feature].name, model.schema.classes[label]
    value = str(row[feature]).removesuffix(".0")
    return [
        "",
        escape_unprintable(f"But {name} is {value}, and for {class_name} it must be {expected}."),
    ]


def _format_range(low: int, high: int) -> str:
    return f"{format_comparison(low, below=False)} and {format_comparison(high)}"
