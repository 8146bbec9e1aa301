"""The novelty detector, which lets a model predict "unknown"."""

from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from ..common.errors import require
from .distance import MAX_DISTANCE, Center, CenterDistance
from .fixed_point import MAX_SCORE
from .postprocessors import Predictions
from .schema import Count, Record, Schema, require_length
from .test_vectors import VectorCollector, generate_boundary_values, vary_feature
from .thresholds import (
    from_sort_keys,
    is_missing,
    to_category_indices,
    to_sort_keys,
    validate_threshold,
)

# The raw scores of rows that are rejected for their missing values, and for their distance. For any
# other rejected row, the raw score is the index of the first feature that is out of range.
TOO_MANY_MISSING, TOO_DISTANT = -1, -2
# A relative limit is `(background cost >> BACKGROUND_SHIFT) * threshold >> THRESHOLD_SHIFT`.
BACKGROUND_SHIFT, THRESHOLD_SHIFT = 4, 5
MAX_RELATIVE_THRESHOLD = 4095
# A feature's root has half this many fractional bits.
ROOT_SHIFT = 8


class DistanceTest(Record):
    """Rejects a row whose distance exceeds a limit.

    The limit is `threshold` or, with a `background`, proportional to that center's cost.
    """

    distance: CenterDistance
    threshold: Annotated[int, Meta(ge=1, lt=MAX_DISTANCE)]
    background: Center | None = None
    # The window features that the distance reads through `take_roots`.
    root_features: list[Count] = []

    def validate(self, schema: Schema) -> None:
        self.distance.validate(schema)
        for index in self.root_features:
            schema.get_feature(index)
        if self.background:
            self.distance.validate_center("guard.distance_test.background", self.background)
            require(
                self.threshold <= MAX_RELATIVE_THRESHOLD,
                f"guard.distance_test.threshold is {self.threshold}; with a background, expected "
                f"at most {MAX_RELATIVE_THRESHOLD}",
            )

    def compute_distances(self, schema: Schema, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's distance, and its limit."""
        quantized = self.distance.quantize(schema, take_roots(x, self.root_features))
        limits = np.full(len(x), self.threshold)
        if self.background:
            costs = self.background.compute_costs(quantized)
            limits = (costs >> BACKGROUND_SHIFT) * limits >> THRESHOLD_SHIFT
        return self.distance.compute_distances(quantized), limits

    def compute_required_thresholds(self, schema: Schema, x: np.ndarray) -> np.ndarray:
        """Return the lowest threshold that accepts each row, as a float."""
        distances, limits = replace(self, threshold=2**THRESHOLD_SHIFT).compute_distances(schema, x)
        return distances * 2**THRESHOLD_SHIFT / limits.clip(1)


class NoveltyDetector(Record, rename={"max_missing": "most_missing"}, dict=True):
    """Rejects a row if a numeric feature is outside its range for the predicted class, if too many
    values are missing, or if it fails the distance test."""

    # The name of the class that rejected rows get.
    label: str
    max_missing: Count
    # The indices of the features that have ranges, in ascending order.
    features: list[Count]
    # Per class, or once for all classes: each feature's thresholds. In range is low <= key < high.
    ranges: list[list[tuple[int, int]]]
    distance_test: DistanceTest | None = None

    @property
    def required_format(self) -> int:
        return 2 if self.distance_test else 1

    def get_used_features(self) -> set[int]:
        test = self.distance_test
        return set(self.features).union(test.distance.quantizer.get_used_features() if test else ())

    def validate(self, schema: Schema) -> None:
        Schema(schema.features, [*schema.classes, self.label]).validate()
        require(
            self.max_missing < len(schema.features),
            f"guard.most_missing is {self.max_missing}; expected less than the "
            f"{len(schema.features)} features",
        )
        require(
            self.features == sorted(set(self.features)),
            f"guard.features is {self.features}; expected ascending indices",
        )
        categorical = [index for index in self.features if schema.get_feature(index).categories]
        require(not categorical, f"guard.features has the categorical features {categorical}")
        if len(self.ranges) != 1:
            require_length("guard.ranges", len(self.ranges), len(schema.classes), "class")
        for index, ranges in enumerate(self.ranges):
            field = f"guard.ranges[{index}]"
            require_length(field, len(ranges), len(self.features), "entry of guard.features")
            for low, high in ranges:
                validate_threshold(low, field)
                validate_threshold(high, field)
                require(low < high, f"{field} has [{low}, {high}]; expected low < high")
        if self.distance_test:
            self.distance_test.validate(schema)

    @cached_property
    def _thresholds(self) -> np.ndarray:
        """The ranges, with shape (low or high, class, feature)."""
        shape = len(self.ranges), len(self.features), 2
        return np.array(self.ranges, np.int32).reshape(shape).transpose(2, 0, 1).copy()

    def reject_outliers(
        self, schema: Schema, x: np.ndarray, predictions: Predictions
    ) -> Predictions:
        """Return the predictions, with the unknown class and confidence 0 for rejected rows."""
        missing = find_missing_values(schema, x)
        per_class = len(self.ranges) > 1
        low, high = self._thresholds[:, predictions.classes] if per_class else self._thresholds
        keys = to_sort_keys(x[:, self.features])
        out_of_range = np.zeros(x.shape, bool)
        out_of_range[:, self.features] = (keys < low) | (keys >= high)
        out_of_range &= ~missing
        is_outlier = out_of_range.any(axis=1)
        is_rejected = is_outlier | (missing.sum(axis=1) > self.max_missing)
        reasons = np.where(is_outlier, out_of_range.argmax(axis=1), TOO_MANY_MISSING)
        if self.distance_test:
            distances, limits = self.distance_test.compute_distances(schema, x)
            reasons = np.where(is_rejected, reasons, TOO_DISTANT)
            is_rejected |= distances > limits
        return Predictions(
            np.where(is_rejected, len(schema.classes), predictions.classes),
            np.where(is_rejected, 0, predictions.confidences),
            np.where(is_rejected, reasons, predictions.scores),
        )

    def generate_test_vectors(
        self, schema: Schema, rows: np.ndarray, classes: np.ndarray
    ) -> np.ndarray:
        """Return rows on both sides of each range's bounds, and of `max_missing`.

        They vary two base rows per class: the midpoint of its ranges, and one of `rows` that the
        kernel assigns to it (see `classes`), clamped to those ranges.
        """
        collector = VectorCollector()
        if self.distance_test:
            collector.append(self.distance_test.distance.generate_test_vectors(schema))
        for label, (low, high) in enumerate(self._thresholds.transpose(1, 0, 2)):
            lowest, highest = from_sort_keys(low), from_sort_keys(high - 1)
            base_rows = rows[[np.argmax(classes == label)] * 2]
            base_rows[0, self.features] = np.nan_to_num(lowest) / 2 + np.nan_to_num(highest) / 2
            clamped = np.clip(to_sort_keys(base_rows[1, self.features]), low, high - 1)
            base_rows[1, self.features] = from_sort_keys(clamped)
            for index, bounds in enumerate(self.ranges[label]):
                values = np.concatenate([generate_boundary_values(bound) for bound in bounds])
                collector.append(vary_feature(base_rows[index % 2], self.features[index], values))
            for count in (self.max_missing, self.max_missing + 1):
                base_rows[0, :count] = base_rows[1, len(schema.features) - count :] = np.nan
                collector.append(base_rows.copy())
        return collector.to_array()


def take_roots(x: np.ndarray, features: list[int]) -> np.ndarray:
    """Return `x` with the signed integer square root of these features, shifted by ROOT_SHIFT."""
    x, values = x.copy(), x[:, features].astype(np.float64)
    x[:, features] = np.copysign(np.floor(np.sqrt(np.abs(values) * 2**ROOT_SHIFT)), values)
    return x


def append_unknown_scores(scores: np.ndarray, is_rejected: np.ndarray) -> np.ndarray:
    """Add the unknown class's column. A rejected row scores 255 there, and 0 elsewhere."""
    columns = [np.where(is_rejected[:, None], 0, scores), is_rejected * MAX_SCORE]
    return np.column_stack(columns).astype(np.uint8)


def find_missing_values(schema: Schema, x: np.ndarray) -> np.ndarray:
    """Return a mask of NaNs and invalid category indices, with the shape of `x`."""
    missing = is_missing(x)
    for index, feature in enumerate(schema.features):
        if count := len(feature.categories):
            missing[:, index] = to_category_indices(x[:, index], count) == count
    return missing
