"""Which features make up a row's distance from the nearest center."""

from collections.abc import Sequence

import numpy as np

from ..common.formatting import escape_unprintable, format_percent, format_table
from ..model.distance import MISSING_VALUE, STEPS_PER_DEVIATION, WEIGHT_SHIFT, CenterDistance
from ..model.novelty import ROOT_SHIFT, take_roots
from ..model.schema import Schema
from ..model.thresholds import is_missing, to_category_indices

# A table has at most this many features, and none with less than this fraction of the distance.
_MAX_LISTED_FEATURES, _MIN_LISTED_FRACTION = 8, 0.02


def format_value(schema: Schema, row: np.ndarray, feature: int) -> str:
    value, categories = row[feature : feature + 1], schema.features[feature].categories
    if categories:
        index = to_category_indices(value, len(categories))[0]
        return escape_unprintable([*categories, "missing"][index])
    return "missing" if is_missing(value)[0] else str(value[0]).removesuffix(".0")


def format_center(
    schema: Schema, distance: CenterDistance, index: int, roots: Sequence[int] = ()
) -> dict[int, str]:
    """Return a center's value of each feature, in the user's units. See `take_roots`."""
    quantizer, texts = distance.quantizer, {}
    max_values = quantizer.compute_max_values(schema)
    # The fraction of the center's rows that have each category.
    fractions: dict[int, np.ndarray] = {}
    for axis, value, max_value in zip(
        quantizer.feature_quantizers, distance.centers[index].values, max_values, strict=True
    ):
        if categories := schema.features[axis.feature].categories:
            # The second of two categories has no axis.
            frequencies = fractions.setdefault(axis.feature, np.full(len(categories), 0.0))
            frequencies[axis.category or 0] = value / max(max_value, 1)
            frequencies[-1] = 1 - frequencies[0] if len(categories) == 2 else frequencies[-1]
            texts[axis.feature] = escape_unprintable(categories[int(frequencies.argmax())])
        else:
            fixed = axis.low + (value << quantizer.shift) / axis.scale
            number = fixed * 2.0**axis.exponent
            number *= abs(number) / 2**ROOT_SHIFT if axis.feature in roots else 1
            texts[axis.feature] = f"{number:.5g}"
    return texts


def format_contributions(
    schema: Schema, distance: CenterDistance, row: np.ndarray, roots: Sequence[int] = ()
) -> list[str]:
    """Return a table of the features that contribute most to the distance of `row`."""
    quantized = distance.quantize(
        schema, take_roots(np.asarray(row[None], np.float32), list(roots))
    )
    # Unlike the device's, these costs do not saturate, so the center is the nearest in any case.
    all_residuals = np.concatenate([c.compute_residuals(quantized) for c in distance.centers])
    biases = [center.bias for center in distance.centers]
    nearest = int((np.square(all_residuals, dtype=np.int64).sum(axis=1) + biases).argmin())
    residuals, matrix = all_residuals[nearest].astype(np.float64), distance.whitening_matrix
    is_incomplete = (matrix[:, quantized[0] == MISSING_VALUE] != 0).any(axis=1)
    matrix = np.where(
        is_incomplete[:, None], np.diag(np.full(len(matrix), 2**WEIGHT_SHIFT)), matrix
    )
    # These sum to the squared norm, and share it among correlated axes whatever their order.
    terms = residuals * (matrix.T @ (matrix @ residuals))
    features = np.array([axis.feature for axis in distance.quantizer.feature_quantizers])
    totals = np.bincount(features, terms).clip(0)
    fractions, expected = (
        totals / max(totals.sum(), 1),
        format_center(schema, distance, nearest, roots),
    )
    table = [["  feature", "value", "nearest center", "deviations", "contribution"]]
    for feature in np.argsort(-fractions, kind="stable")[:_MAX_LISTED_FEATURES].tolist():
        if fractions[feature] >= _MIN_LISTED_FRACTION:
            deviation = max(residuals[features == feature], key=abs) / STEPS_PER_DEVIATION
            table.append(
                [
                    f"  {escape_unprintable(schema.features[feature].name)}",
                    format_value(schema, row, feature),
                    expected[feature],
                    f"{deviation:+.1f}",
                    format_percent(fractions[feature]),
                ]
            )
    return format_table(table) if len(table) > 1 else []
