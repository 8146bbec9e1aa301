"""The tables of a novelty detector.

A range is the first and the last sort key inside it: 2 bytes each, or 4 if any threshold needs
32 bits.
"""

from msgspec.structs import replace

from ...trainer.model.novelty import (
    BACKGROUND_SHIFT,
    ROOT_SHIFT,
    THRESHOLD_SHIFT,
    DistanceTest,
    NoveltyDetector,
)
from ...trainer.model.schema import Schema
from ...trainer.model.thresholds import count_threshold_bytes, format_comparison
from .distance import PackedDistance
from .sort_keys import select_float_key_helpers, to_float_key, to_int16_key
from .tables import Field, PackedStage, Table, TableRow, count_unsigned_bytes


class PackedNoveltyDetector(PackedStage):
    background_shift, threshold_shift, root_shift = BACKGROUND_SHIFT, THRESHOLD_SHIFT, ROOT_SHIFT

    def __init__(self, detector: NoveltyDetector, schema: Schema, int16: bool) -> None:
        self._int16 = int16
        self.range_count, self.max_missing = len(detector.features), detector.max_missing
        self.per_class = len(detector.ranges) > 1
        thresholds = [bound for ranges in detector.ranges for bounds in ranges for bound in bounds]
        self.wide_keys = not int16 and any(count_threshold_bytes(t) > 2 for t in thresholds)
        self.key_size = 4 if self.wide_keys else 2
        names = [schema.features[index].name for index in detector.features]
        prefixes = [f"{label}: " for label in schema.classes] if self.per_class else [""]
        rows = [
            self._pack_range(prefix + name, *bounds)
            for prefix, ranges in zip(prefixes, detector.ranges, strict=True)
            for name, bounds in zip(names, ranges, strict=True)
        ]
        self.ranges = Table("ranges", rows)

        # If range i belongs to feature i, no table of feature indices is needed.
        self.sequential = detector.features == list(range(self.range_count))
        self.feature_size = count_unsigned_bytes(len(schema.features) - 1)
        rows = [
            TableRow([Field([index], self.feature_size)], name)
            for index, name in zip(detector.features, names, strict=True)
        ]
        self.range_features = Table("range_features", [] if self.sequential else rows)

        self.has_categorical = any(feature.categories for feature in schema.features)
        rows = [TableRow([Field([len(f.categories)])], f.name) for f in schema.features]
        self.category_counts = Table("category_counts", rows if self.has_categorical else [])
        # With int16 input, only a categorical value can be missing.
        self.counts_missing = self.has_categorical or not int16

        tables = self.ranges, self.range_features, self.category_counts
        self.tables = [table for table in tables if table.size]
        self.helpers = set() if int16 else {"float_high16"}
        if self.range_count and not int16:
            self.helpers |= select_float_key_helpers(self.wide_keys)
        if self.has_categorical:
            self.helpers.add("decode_category")

        self.distance = None
        if test := detector.distance_test:
            self.distance = self._pack_distance(test, schema)
            self.threshold, self.has_background = test.threshold, test.background is not None
            self.tables += self.distance.tables
            self.helpers |= self.distance.helpers | {"noinline"}

    def _pack_distance(self, test: DistanceTest, schema: Schema) -> PackedDistance:
        """With root features, the device first gathers each axis's input, by `axis_inputs`."""
        distance, axes = test.distance, test.distance.quantizer.feature_quantizers
        self.has_roots = bool(test.root_features)
        if self.has_roots:
            schema = replace(schema, features=[schema.features[axis.feature] for axis in axes])
            rows = [
                TableRow(
                    [
                        Field([a.feature], self.feature_size),
                        Field([int(a.feature in test.root_features)]),
                    ],
                    feature.name,
                )
                for a, feature in zip(axes, schema.features, strict=True)
            ]
            self.axis_inputs = Table("axis_inputs", rows)
            self.tables.append(self.axis_inputs)
            self.helpers.add("isqrt_u32")
            axes = [replace(axis, feature=index) for index, axis in enumerate(axes)]
            distance = replace(
                distance, quantizer=replace(distance.quantizer, feature_quantizers=axes)
            )
        return PackedDistance(distance, schema, self._int16, test.background)

    def _pack_range(self, name: str, low: int, high: int) -> TableRow:
        if self._int16:
            first, last = to_int16_key(low), to_int16_key(high) - 1
            keys = [first, last] if first <= last else [1, 0]
        else:
            shift = 0 if self.wide_keys else 16
            keys = [to_float_key(low) >> shift, (to_float_key(high) - 1) >> shift]
        comment = f"{name} {format_comparison(low, below=False)}, {format_comparison(high)}"
        return TableRow([Field(keys, self.key_size, hexadecimal=True)], comment)
