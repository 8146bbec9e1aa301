"""A quantizer as a table with one row per quantized value.

A row is the feature index, a mode, low, high, the scale and the imputed value. For a numeric
feature, the mode encodes the shift to fixed point. For a categorical one it is CATEGORY_INDEX or
CATEGORY_MATCH, `high` is the last category, and `low` is the category to match.
"""

from collections.abc import Sequence

from ...trainer.model.quantizer import FeatureQuantizer, Quantizer
from ...trainer.model.schema import Schema
from .tables import Field, Table, TableRow, count_signed_bytes, count_unsigned_bytes

CATEGORY_INDEX, CATEGORY_MATCH = 0, 1
# For int16 input, the mode that means a shift of 0.
INT16_EXPONENT_BIAS = 128


class PackedQuantizer:
    def __init__(
        self, quantizer: Quantizer, schema: Schema, int16: bool, order: Sequence[int] | None = None
    ) -> None:
        """order selects and orders the feature quantizers. By default, all are packed."""
        self._schema, self._int16 = schema, int16
        entries = quantizer.feature_quantizers
        if order is not None:
            entries = [entries[index] for index in order]
        self.shift, self.count = quantizer.shift, len(entries)
        categorical = [bool(schema.features[entry.feature].categories) for entry in entries]
        self.has_categorical, self.has_numeric = any(categorical), not all(categorical)
        self.feature_size = count_unsigned_bytes(max(entry.feature for entry in entries))
        max_magnitude = max(max(-entry.low, entry.high, 0) for entry in entries)
        self.fixed_size = max(count_signed_bytes(max_magnitude), 2)
        self.scale_size = count_unsigned_bytes(max(entry.scale for entry in entries))
        max_product = max(entry.compute_span(schema) * entry.scale for entry in entries)
        self.product_size = max(count_unsigned_bytes(max_product), 2)
        max_value = max(
            int(quantizer.compute_max_values(schema).max()), *(e.imputed_value for e in entries)
        )
        self.value_size = count_unsigned_bytes(max_value)
        # If row i reads feature i, the table omits the feature index.
        self.sequential = [entry.feature for entry in entries] == list(range(self.count))
        self.table = Table("quantizers", map(self._pack_row, entries))
        self.helpers = {"decode_category"} if self.has_categorical else set()
        if self.has_numeric and not int16:
            self.helpers |= {"float_bits", "float_high16"}

    def _pack_row(self, entry: FeatureQuantizer) -> TableRow:
        feature = self._schema.features[entry.feature]
        comment = feature.name
        if not feature.categories:
            mode, bounds = self._encode_exponent(entry.exponent), [entry.low, entry.high]
        elif entry.category is None:
            mode, bounds = CATEGORY_INDEX, [0, len(feature.categories) - 1]
        else:
            mode, bounds = CATEGORY_MATCH, [entry.category, len(feature.categories) - 1]
            comment += f" is {feature.categories[entry.category]}"
        fields = [
            Field([] if self.sequential else [entry.feature], self.feature_size),
            Field([mode]),
            Field(bounds, self.fixed_size),
            Field([entry.scale], self.scale_size),
            Field([entry.imputed_value], self.value_size),
        ]
        return TableRow(fields, comment)

    def _encode_exponent(self, exponent: int) -> int:
        if self._int16:
            return INT16_EXPONENT_BIAS + min(max(exponent, -24), 16)
        # The biased float exponent at which the mantissa's high 16 or 24 bits need no shift.
        return 127 + (15 if self.fixed_size == 2 else 23) + exponent
