"""Naive Bayes: the sum of one row of costs per feature, selected by the feature's bin."""

from collections import Counter
from itertools import pairwise

import numpy as np

from ...common.errors import require
from ...common.limits import ACCUMULATOR_LIMIT
from ..postprocessors import KernelOutput
from ..schema import Count, Record, Schema, Shift, require_length
from ..test_vectors import VectorCollector, generate_boundary_values, vary_feature
from ..thresholds import is_missing, to_category_indices, to_sort_keys, validate_threshold
from .base import Kernel

MAX_THRESHOLDS = 255
# Up to this many thresholds, comparing with all is faster on the host than a binary search.
_MAX_LINEAR_SEARCH = 64


class FeatureTable(Record, rename={"thresholds": "cuts"}):
    feature: Count
    # Shape (bins or categories, classes).
    costs: list[list[Count]]
    # Ascending. A number's bin is the count of thresholds that it is not below.
    thresholds: list[int] = []

    def validate(self, schema: Schema, field: str) -> None:
        categories, count = schema.get_feature(self.feature).categories, len(self.thresholds)
        max_count = 0 if categories else MAX_THRESHOLDS
        require(
            count <= max_count, f"{field}.cuts has {count} entries; expected at most {max_count}"
        )
        for threshold in self.thresholds:
            validate_threshold(threshold, f"{field}.cuts")
        for low, high in pairwise(self.thresholds):
            require(low < high, f"{field}.cuts has {low} before {high}; expected ascending order")
        require_length(f"{field}.costs", len(self.costs), len(categories) or count + 1, "bin")
        for length in set(map(len, self.costs)):
            require_length(f"a row of {field}.costs", length, len(schema.classes), "class")

    def find_bins(self, schema: Schema, x: np.ndarray) -> np.ndarray:
        """Return each row's bin index, or the bin count where the value is missing."""
        values = np.ascontiguousarray(x[:, self.feature])
        if schema.features[self.feature].categories:
            return to_category_indices(values, len(self.costs))
        keys, thresholds = to_sort_keys(values), np.array(self.thresholds, np.int32)
        if len(thresholds) > _MAX_LINEAR_SEARCH:
            bins = np.searchsorted(thresholds, keys, side="right")
        else:
            is_above = keys >= thresholds[:, None]
            bins = is_above.view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.intp)
        if np.isnan(values).any():
            bins[is_missing(values)] = len(self.costs)
        return bins


class NaiveBayes(Kernel, tag="sum", rename={"feature_tables": "terms"}):
    """Outputs each class's total cost, negated. The raw score is the lowest total."""

    priors: list[Count]
    feature_tables: list[FeatureTable]
    # A cost, shifted right by this, is in units of 1/8 bit.
    shift: Shift = 0

    @property
    def postprocessor_names(self) -> tuple[str, ...]:
        return ("softmax",)

    def validate(self, schema: Schema) -> None:
        require_length("kernel.priors", len(self.priors), len(schema.classes), "class")
        for feature, count in Counter(table.feature for table in self.feature_tables).items():
            require(
                count == 1, f"kernel.terms has {count} entries for feature {feature}; expected 1"
            )
        for index, table in enumerate(self.feature_tables):
            table.validate(schema, f"kernel.terms[{index}]")
        bound = self.compute_max_cost()
        require(
            bound < ACCUMULATOR_LIMIT, f"the total cost can reach {bound}; expected less than 2^30"
        )

    def sort_tables(self, schema: Schema) -> list[FeatureTable]:
        """Return the feature tables in a device's order: numeric, and then categorical."""
        features = schema.features
        return sorted(self.feature_tables, key=lambda t: bool(features[t.feature].categories))

    def compute_max_cost(self) -> int:
        totals = np.array(self.priors)
        for table in self.feature_tables:
            totals += np.max(table.costs, axis=0)
        return int(totals.max())

    def accumulate_costs(self, schema: Schema, x: np.ndarray) -> np.ndarray:
        """Return the total costs, with shape (rows, classes). A missing value costs nothing."""
        totals = np.tile(np.array(self.priors, np.int32), (len(x), 1))
        for table in self.feature_tables:
            costs = np.array([*table.costs, [0] * len(self.priors)], np.int32)
            totals += costs.take(table.find_bins(schema, x), axis=0)
        return totals

    def get_used_features(self) -> set[int]:
        return {table.feature for table in self.feature_tables}

    def compute_outputs(self, schema: Schema, x: np.ndarray) -> KernelOutput:
        # Column-major, which makes reductions over a few classes faster.
        logits = np.negative(self.accumulate_costs(schema, x), order="F")
        return KernelOutput(logits, -logits.max(axis=1), self.shift)

    def generate_test_vectors(self, schema: Schema) -> np.ndarray:
        # With every other feature missing, each bin's costs alone decide the result.
        empty_row = np.full(len(schema.features), np.nan, np.float32)
        collector = VectorCollector(empty_row[None])
        for table in self.feature_tables:
            values = [generate_boundary_values(threshold) for threshold in table.thresholds]
            values = values or [np.arange(len(table.costs), dtype=np.float32)]
            collector.append(vary_feature(empty_row, table.feature, np.concatenate(values)))
        return collector.to_array()
