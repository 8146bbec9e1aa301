"""Naive Bayes as one table.

After the priors, each feature has its index, its last bin's index, its thresholds' sort keys and
a row of costs for each bin. Numeric features precede categorical ones.
"""

from ...trainer.model.kernels.naive_bayes import FeatureTable, NaiveBayes
from ...trainer.model.schema import Schema
from ...trainer.model.thresholds import count_threshold_bytes, format_comparison
from ..options import EmitOptions
from .sort_keys import select_float_key_helpers, to_float_key, to_int16_key
from .tables import Field, PackedKernel, Table, TableRow, count_unsigned_bytes

# Up to this many classes, the accumulators fit in an 8-bit processor's registers.
MAX_UNROLLED_CLASSES = 10
# Up to this many thresholds, a linear search is faster than a binary search.
MAX_LINEAR_SEARCH_THRESHOLDS = 15


class PackedNaiveBayes(PackedKernel):
    template = "naive_bayes"

    def __init__(self, kernel: NaiveBayes, schema: Schema, options: EmitOptions) -> None:
        self._schema, self._int16 = schema, options.input == "int16"
        self.softmax_shift, self.output_count = kernel.shift, len(schema.classes)
        tables = kernel.feature_tables
        numeric = [table for table in tables if not schema.features[table.feature].categories]
        categorical = [table for table in tables if schema.features[table.feature].categories]
        self.numeric_count, self.categorical_count = len(numeric), len(categorical)
        thresholds = [threshold for table in numeric for threshold in table.thresholds]
        wide_keys = not self._int16 and any(count_threshold_bytes(t) > 2 for t in thresholds)
        self.key_size = 4 if wide_keys else 2
        self.binary_search = any(len(t.thresholds) > MAX_LINEAR_SEARCH_THRESHOLDS for t in numeric)
        costs = (cost for table in tables for row in table.costs for cost in row)
        self.cost_size = count_unsigned_bytes(max(costs, default=0))
        self.accumulator_size = max(count_unsigned_bytes(kernel.compute_max_cost()), 2)
        self.feature_size = count_unsigned_bytes(max((t.feature for t in tables), default=0))
        self.prior_size = count_unsigned_bytes(max(kernel.priors))
        self.unrolled = len(schema.classes) <= MAX_UNROLLED_CLASSES
        priors = TableRow([Field(kernel.priors, self.prior_size)], "priors")
        rows = [row for table in kernel.sort_tables(schema) for row in self._pack_feature(table)]
        self.tables = [Table("cost_table", [priors, *rows])]
        self.helpers = {"decode_category"} if categorical else set()
        if numeric:
            self.helpers |= set() if self._int16 else select_float_key_helpers(wide_keys)
            self.helpers.add(f"read_u{8 * self.key_size}")

    def _pack_feature(self, table: FeatureTable) -> list[TableRow]:
        feature = self._schema.features[table.feature]
        if self._int16:
            keys = [key for key in map(to_int16_key, table.thresholds) if key < 65536]
        else:
            keys = [to_float_key(t) >> 8 * (4 - self.key_size) for t in table.thresholds]
        bin_names = feature.categories or [
            *map(format_comparison, table.thresholds[: len(keys)]),
            "otherwise",
        ]
        header = [Field([table.feature], self.feature_size), Field([len(bin_names) - 1])]
        return [
            TableRow([*header, Field(keys, self.key_size, hexadecimal=True)], feature.name),
            *(
                TableRow([Field(costs, self.cost_size)], f"  {name}")
                for costs, name in zip(table.costs, bin_names, strict=False)
            ),
        ]
