"""What naive Bayes learns: a histogram for each class.

A record is a class's example count, and then a count for each bin of each feature, numeric features
first. A class with examples has the likelihood (weight * trained probability + count) / (weight +
sum of the feature's counts), where the weight is its entry of `trained_counts`.
"""

import math

import numpy as np
from msgspec.structs import replace

from ...common.errors import require
from ...common.limits import ACCUMULATOR_LIMIT
from ..fixed_point import COSTS_PER_BIT, exp2_negative_q15
from ..kernels.naive_bayes import FeatureTable, NaiveBayes
from ..schema import Schema, require_length
from .settings import Learning
from .store import ExampleStore

MAX_COUNT = 255
# A class that training never saw starts from a uniform distribution with this weight.
NEW_CLASS_WEIGHT = 2
# 8 * log2(1 + (index + 0.5) / 16)
LOG2_TABLE = [round(COSTS_PER_BIT * math.log2(1 + (index + 0.5) / 16)) for index in range(16)]
# No likelihood is below 2^-24.
_MAX_LEARNED_COST = 24 * COSTS_PER_BIT
# A class that costs this much more than the predicted one has a softmax weight of 0.
SOFTMAX_CUTOFF = 16 * COSTS_PER_BIT


def log2_q3(values: np.ndarray) -> np.ndarray:
    """Return about 8 * log2(value), for values from 1 to 2^24, from their five highest bits."""
    exponents = np.frexp(values)[1] - 1
    return COSTS_PER_BIT * exponents + np.take(LOG2_TABLE, values << 4 >> exponents & 15)


def compute_uniform_cost(table: FeatureTable) -> int:
    return round(COSTS_PER_BIT * math.log2(len(table.costs)))


class CountStore(ExampleStore):
    size_hint = "Lower --bins or --spare-classes, or use --model knn."

    def __init__(self, learning: Learning, schema: Schema, kernel: NaiveBayes) -> None:
        super().__init__(learning, schema)
        self.kernel, self.tables = kernel, kernel.sort_tables(schema)
        # The column of each table's first bin, and then the size of a record.
        self._starts = np.cumsum([1, *(len(table.costs) for table in self.tables)])
        self.records_shape = self.max_class_count, int(self._starts[-1])
        # At this example count, a class's counts are halved before the next is added.
        self.count_limit = min(learning.capacity, MAX_COUNT)
        self.weights = np.array(learning.trained_counts + [0] * learning.spare_classes)

    @property
    def absent_cost(self) -> int:
        """The cost of a class without examples, whose softmax weight is then always 0."""
        trained = np.flatnonzero(self.weights)
        max_costs = (np.array(table.costs)[:, trained].max() for table in self.tables)
        total = sum(max(int(cost), _MAX_LEARNED_COST) for cost in max_costs)
        priors = [self.learning.new_class_prior, *np.array(self.kernel.priors)[trained].tolist()]
        return total + max(priors) + SOFTMAX_CUTOFF

    def validate(self) -> None:
        super().validate()
        learning = self.learning
        counts = learning.trained_counts
        require_length("learning.trained_counts", len(counts), self.trained_class_count, "class")
        require(any(counts), "learning.trained_counts is all 0; expected a trained class")
        require(
            not learning.row_shift and not self.kernel.shift,
            f"learning.row_shift is {learning.row_shift} and kernel.shift is {self.kernel.shift}; "
            "expected 0 for both in a learnable Bayes model",
        )
        require(
            self.absent_cost < ACCUMULATOR_LIMIT - 1,
            f"a learned cost can reach {self.absent_cost}; expected less than 2^30 - 1",
        )

    def _split_counts(self, records: np.ndarray) -> list[np.ndarray]:
        """Return each table's counts, with shape (bins, classes)."""
        return np.split(records.T.astype(np.int64), self._starts)[1:-1]

    def validate_records(self, records: np.ndarray) -> None:
        totals = records[:, 0]
        require(
            totals.max() <= self.count_limit,
            f"a class has {totals.max()} examples; expected at most {self.count_limit}",
        )
        for table, counts in zip(self.tables, self._split_counts(records), strict=True):
            require(
                (counts.sum(axis=0) <= totals).all(),
                f"the counts of feature {table.feature} exceed their class's example count",
            )

    def count_examples(self, records: np.ndarray) -> np.ndarray:
        return records[:, 0]

    def learn_examples(self, records: np.ndarray, x: np.ndarray, labels: list[int]) -> None:
        # A missing value selects column 0, which is incremented once in any case.
        columns = np.zeros((len(x), len(self.tables) + 1), np.intp)
        for index, table in enumerate(self.tables):
            bins = table.find_bins(self.schema, x)
            columns[:, index] = np.where(bins < len(table.costs), self._starts[index] + bins, 0)
        for row_columns, label in zip(columns, labels, strict=True):
            if records[label, 0] >= self.count_limit:
                records[label] >>= 1
            records[label, row_columns] += 1

    def forget_class(self, records: np.ndarray, label: int) -> None:
        records[label] = 0

    def merge_records(self, records: np.ndarray, class_count: int) -> tuple[NaiveBayes, Learning]:
        records, weights = records[:class_count], self.weights[:class_count]
        is_trained, is_taught = weights > 0, records[:, 0] > 0
        padding = 0, class_count - self.trained_class_count
        priors = np.where(is_taught, self.learning.new_class_prior, self.absent_cost)
        priors = np.where(is_trained, np.pad(self.kernel.priors, padding), priors)
        base_weights = np.where(is_trained, weights, NEW_CLASS_WEIGHT)
        tables = {}
        for table, counts in zip(self.tables, self._split_counts(records), strict=True):
            costs = np.pad(table.costs, [(0, 0), padding]) * is_trained
            base_costs = np.where(is_trained, costs, compute_uniform_cost(table))
            numerators = base_weights * exp2_negative_q15(base_costs) + (counts << 15)
            denominators = base_weights + counts.sum(axis=0) << 15
            learned_costs = log2_q3(denominators) - log2_q3(numerators | 1)
            costs = np.where(is_taught, learned_costs, costs)
            tables[table.feature] = replace(table, costs=costs.tolist())
        kernel = NaiveBayes(
            priors.tolist(), [tables[t.feature] for t in self.kernel.feature_tables]
        )
        trained_counts = np.minimum(weights + records[:, 0], self.count_limit)
        trained_counts = np.where(is_taught, trained_counts, weights)
        return kernel, replace(self.learning, trained_counts=trained_counts.tolist())
