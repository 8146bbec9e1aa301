"""k-nearest neighbours, among training rows or learned prototypes."""

from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from ...common.errors import KilofitError, require
from ...common.limits import ACCUMULATOR_LIMIT, MAX_K
from ..fixed_point import isqrt
from ..postprocessors import VALUE_POSTPROCESSOR, KernelOutput
from ..quantizer import Quantizer
from ..schema import Count, Schema, Shift, Signed, require_length
from .base import Kernel
from .linear import Projection
from .neighbor_search import Metric, NeighborSearch, SearchAlgorithm, compute_distance_terms

# Standardization multiplies values by EIGHTHS, and gives a vector of norm RADIUS around CENTRE.
EIGHTHS, RADIUS, CENTRE = 8, 127, 128
# The nearest neighbour's vote, when votes are weighted by distance.
FULL_VOTE = 256
TIE_BREAK_RANK_COUNT = 32
# For regression, the bits of a row's tie-break rank and target together.
MAX_KEY_BITS = 16
# In sixteenths of a distance.
MAX_DISCOUNT = 8
# The distance to a class that has no rows. Its softmax weight is 0 at any shift.
_ABSENT_DISTANCE = 1 << 40


class NearestNeighbors(
    Kernel, tag="nearest", rename={"quantizer": "grid", "tie_break_ranks": "turns"}
):
    """Outputs the neighbours' votes or, with `distance_shift`, each class's negated distance.

    A query is quantized, then optionally standardized, then optionally projected. Neighbours rank
    by distance, then by tie-break rank, then by class. Euclidean distances stay squared. The raw
    score is the smallest distance.

    With `target_bias`, the labels are fixed-point targets. The output is that bias plus the sum of
    the neighbours' labels or, if `weighted`, plus their weighted mean.

    The last `learned_count` rows were learned after training. They are few, so their distances are
    discounted, and the nearest of them replaces every neighbour that is no nearer than it.
    """

    quantizer: Quantizer
    rows: list[list[Count]]
    labels: list[Count]
    k: Annotated[int, Meta(ge=1, le=MAX_K)]
    metric: Metric = "euclidean"
    standardise: bool = False
    projection: Projection | None = None
    # Whether a vote is inversely proportional to its distance.
    weighted: bool = False
    # Empty, or a factor for each class's votes.
    class_weights: list[Annotated[int, Meta(ge=1, le=63)]] = []
    # Empty, or one per row, so that ties do not all go to the first class.
    tie_break_ranks: list[Annotated[int, Meta(ge=0, lt=TIE_BREAK_RANK_COUNT)]] = []
    # The host's search algorithm. All give the same results.
    search: SearchAlgorithm = "auto"
    # A distance difference, shifted right by this, is a logit difference in units of 1/8 bit.
    distance_shift: Shift | None = None
    # Set for regression only.
    target_bias: Signed | None = None
    learned_count: Count = 0
    # A learned row's distance is reduced by this many sixteenths of it, rounded down. A
    # negative discount increases it.
    learned_discount: Annotated[int, Meta(ge=-MAX_DISCOUNT, le=MAX_DISCOUNT)] = 0

    @property
    def postprocessor_names(self) -> tuple[str, ...]:
        if self.target_bias is not None:
            return (VALUE_POSTPROCESSOR,)
        return ("normalize",) if self.distance_shift is None else ("softmax",)

    @property
    def required_format(self) -> int:
        has_new_outputs = self.distance_shift is not None or self.target_bias is not None
        return 2 if has_new_outputs or self.learned_count or self.learned_discount else 1

    @property
    def trained_count(self) -> int:
        return len(self.rows) - self.learned_count

    def exclude_learned_rows(self) -> NearestNeighbors:
        if not self.learned_count:
            return self
        end = self.trained_count
        return replace(self, rows=self.rows[:end], labels=self.labels[:end], learned_count=0)

    def compute_max_values(self, schema: Schema, projected: bool = True) -> np.ndarray:
        """Return a query's largest value in each dimension, after or before the projection."""
        if self.projection and projected:
            return np.full(len(self.projection.layer.biases), self.projection.max_value)
        max_values = self.quantizer.compute_max_values(schema)
        return np.full(len(max_values), CENTRE + RADIUS) if self.standardise else max_values

    def compute_max_distance(self, schema: Schema) -> int:
        rows, max_values = self.row_array, self.compute_max_values(schema)
        max_differences = np.maximum(rows.max(axis=0), max_values - rows.min(axis=0))
        return int(compute_distance_terms(max_differences, self.metric).sum())

    def validate(self, schema: Schema) -> None:
        self.quantizer.validate(schema)
        if self.standardise:
            # The squared norm is largest with half of the values at each end of the range.
            max_values = self.quantizer.compute_max_values(schema)
            bound = len(max_values) * (int(max_values.max()) * EIGHTHS // 2 + 1) ** 2
            require(
                bound < ACCUMULATOR_LIMIT,
                f"kernel.standardise gives squared norms up to {bound}; expected less than 2^30",
            )
        if self.projection:
            self.projection.layer.validate(self.compute_max_values(schema, projected=False))
        self._validate_rows(schema)
        if self.tie_break_ranks:
            require_length("kernel.turns", len(self.tie_break_ranks), self.trained_count, "row")
        if self.class_weights:
            require_length(
                "kernel.class_weights", len(self.class_weights), len(schema.classes), "class"
            )
        uses_votes = self.k > 1 or self.weighted or self.class_weights or self.tie_break_ranks
        require(
            self.distance_shift is None or not uses_votes,
            f"kernel.distance_shift is {self.distance_shift}; expected k = 1 with it, and no "
            "weighted, class_weights or turns",
        )
        if self.target_bias is not None:
            self._validate_targets()

    def _validate_targets(self) -> None:
        require(
            self.distance_shift is None and not self.class_weights,
            "kernel.target_bias is set; expected no distance_shift or class_weights with it",
        )
        key_bits = self.label_bits + max(self.tie_break_ranks, default=0).bit_length()
        require(
            key_bits <= MAX_KEY_BITS,
            f"kernel.labels and kernel.turns have {key_bits} bits; expected at most {MAX_KEY_BITS}",
        )
        bound = FULL_VOTE * self.k * (max(self.labels) + 1)
        require(
            not self.weighted or bound < ACCUMULATOR_LIMIT,
            f"the weighted sum of kernel.labels can reach {bound}; expected less than 2^30",
        )

    def compute_output_bound(self, schema: Schema) -> int:
        bias = self.target_bias or 0
        return max(-bias, bias + max(self.labels) * (1 if self.weighted else self.k))

    def _validate_rows(self, schema: Schema) -> None:
        max_values, row_count = self.compute_max_values(schema), len(self.rows)
        require(
            self.k <= self.trained_count,
            f"kernel.k is {self.k}; expected at most the {self.trained_count} rows",
        )
        require_length("kernel.labels", len(self.labels), row_count, "row")
        for length in set(map(len, self.rows)):
            require_length("a row of kernel.rows", length, len(max_values), "dimension")
        # The model's `learning` sets the limits of the learned rows.
        for row, column in np.argwhere(self.row_array[: self.trained_count] > max_values)[:1]:
            raise KilofitError(
                f"kernel.rows[{row}][{column}] is {self.rows[row][column]}; "
                f"expected at most {max_values[column]}"
            )
        require(
            self.target_bias is not None or max(self.labels) < len(schema.classes),
            f"kernel.labels has {max(self.labels)}; expected less than {len(schema.classes)}",
        )
        bound = self.compute_max_distance(schema)
        require(
            bound < ACCUMULATOR_LIMIT - 1,
            f"a distance can reach {bound}; expected less than 2^30 - 1",
        )

    @cached_property
    def row_array(self) -> np.ndarray:
        return np.array(self.rows, np.int64)

    @cached_property
    def label_array(self) -> np.ndarray:
        return np.array(self.labels)

    @property
    def label_bits(self) -> int:
        return max(self.labels).bit_length()

    @cached_property
    def tie_break_keys(self) -> np.ndarray:
        """Each row's rank and class in one integer. Among equally near rows, the lowest wins."""
        return np.array(self.tie_break_ranks or 0) << self.label_bits | self.label_array

    @cached_property
    def _index(self) -> NeighborSearch:
        trained = self.exclude_learned_rows()
        return NeighborSearch(trained.row_array, trained.tie_break_keys, self.metric, self.search)

    @cached_property
    def _learned_index(self) -> NeighborSearch:
        learned = slice(self.trained_count, None)
        return NeighborSearch(
            self.row_array[learned], self.label_array[learned], self.metric, "scan"
        )

    def _discount_distances(self, distances: np.ndarray) -> np.ndarray:
        return distances - (distances * self.learned_discount >> 4)

    def encode_queries(self, schema: Schema, x: np.ndarray) -> np.ndarray:
        """Return the inputs in the space of the stored rows."""
        queries = self.quantizer.quantize(schema, x)
        if self.standardise:
            queries = standardize_rows(queries)
        return self.projection.project_rows(queries) if self.projection else queries

    def find_neighbors(self, schema: Schema, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return distances and row indices, each with shape (queries, k), nearest first."""
        queries = self.encode_queries(schema, x)
        distances, rows = self._index.find_neighbors(queries, self.k)
        if not self.learned_count:
            return distances, rows
        nearest, row = self._learned_index.find_neighbors(queries, 1)
        nearest = self._discount_distances(nearest)
        rows = np.where(distances < nearest, rows, self.trained_count + row)
        return np.minimum(distances, nearest), rows

    def get_used_features(self) -> set[int]:
        return self.quantizer.get_used_features()

    def compute_outputs(self, schema: Schema, x: np.ndarray) -> KernelOutput:
        shape = len(x), len(schema.classes)
        if self.distance_shift is not None:
            queries = self.encode_queries(schema, x)
            labels, nearest = self._index.find_label_distances(queries)
            logits = np.full(shape, -_ABSENT_DISTANCE, order="F")
            logits[:, labels] = -nearest
            if self.learned_count:
                labels, nearest = self._learned_index.find_label_distances(queries)
                nearest = self._discount_distances(nearest)
                logits[:, labels] = np.maximum(logits[:, labels], -nearest)
            return KernelOutput(logits, -logits.max(axis=1), self.distance_shift)
        distances, rows = self.find_neighbors(schema, x)
        labels = self.label_array[rows]
        weights = self.compute_vote_weights(distances) if self.weighted else np.ones_like(labels)
        if self.target_bias is not None:
            sums = (weights * labels).sum(axis=1, keepdims=True)
            totals = weights.sum(axis=1, keepdims=True) if self.weighted else 1
            return KernelOutput((sums + totals // 2) // totals + self.target_bias, distances[:, 0])
        if self.class_weights:
            weights = weights * np.array(self.class_weights)[labels]
        votes = np.zeros(shape, np.int64)
        for rank in range(self.k):
            votes[np.arange(len(x)), labels[:, rank]] += weights[:, rank]
        return KernelOutput(votes, distances[:, 0])

    def compute_vote_weights(self, distances: np.ndarray) -> np.ndarray:
        """Return FULL_VOTE * nearest / distance, both shifted until the distance has 14 bits."""
        shifts = np.maximum(np.frexp(distances)[1] - 14, 0)
        nearest, distances = distances[:, :1] >> shifts, distances >> shifts
        ratios = np.where(nearest == distances, 1 << 16, (nearest << 16) // distances.clip(min=1))
        return isqrt(ratios) if self.metric == "euclidean" else ratios >> 8

    def generate_test_vectors(self, schema: Schema) -> np.ndarray:
        if self.projection or self.standardise:
            # The stored rows cannot be mapped back to inputs, so sample the quantizer's range.
            max_values = self.quantizer.compute_max_values(schema)
            shape = min(4 * len(self.rows), 1000), len(max_values)
            quantized = np.random.default_rng(0).integers(0, max_values + 1, shape)
        else:
            # Each stored row, and midpoints of pairs, where distances and votes tie.
            rows = self.row_array
            midpoints = (rows + np.roll(rows, len(rows) // 3, 0))[::4] // 2
            quantized = np.concatenate([rows, midpoints])
        return np.concatenate(
            [
                self.quantizer.generate_test_vectors(schema),
                self.quantizer.dequantize(schema, quantized),
            ]
        )


def standardize_rows(quantized: np.ndarray) -> np.ndarray:
    """Centre each row and scale it to one norm, so that distance measures correlation."""
    scaled = quantized.astype(np.int64) * EIGHTHS
    centred = scaled - scaled.sum(axis=1, keepdims=True) // quantized.shape[1]
    norms = isqrt((centred**2).sum(axis=1, keepdims=True)).clip(min=1)
    return CENTRE + np.sign(centred) * ((np.abs(centred) * RADIUS + norms // 2) // norms)
