"""The tables of a `CenterDistance`, and of the anomaly kernel.

A center is its bias, and then each axis's value, less that axis's origin, and any weight. A
whitening row is the axis's own weight, its parent count, and each parent's axis and weight.
"""

import numpy as np

from ...trainer.model.distance import (
    MAX_DISTANCE,
    MAX_RESIDUAL,
    MAX_VALUE,
    MISSING_VALUE,
    WEIGHT_SHIFT,
    Center,
    CenterDistance,
    WhiteningRow,
)
from ...trainer.model.kernels.anomaly import AnomalyKernel
from ...trainer.model.schema import Schema
from ..options import EmitOptions
from .quantizer import PackedQuantizer
from .tables import Field, PackedKernel, PackedStage, Table, TableRow, count_unsigned_bytes


class PackedDistance(PackedStage):
    max_distance, max_residual, weight_shift = MAX_DISTANCE, MAX_RESIDUAL, WEIGHT_SHIFT
    # A quantized value above this is missing, also after the subtraction of its origin.
    max_value = MAX_VALUE

    def __init__(
        self,
        distance: CenterDistance,
        schema: Schema,
        int16: bool,
        background: Center | None = None,
    ) -> None:
        """`background` is packed as one more center, after the others."""
        axes = distance.quantizer.feature_quantizers
        self.axis_count, self.center_count = len(axes), len(distance.centers)
        self.quantizer = PackedQuantizer(distance.quantizer, schema, int16)
        self.quantizer.table.name = "distance_quantizers"
        self.has_missing = any(
            axis.imputed_value == MISSING_VALUE
            and (not int16 or schema.features[axis.feature].categories)
            for axis in axes
        )
        names = [schema.features[axis.feature].name for axis in axes]

        centers = [*distance.centers, *filter(None, [background])]
        values = np.array([center.values for center in centers])
        self._origins = values.min(axis=0)
        self.value_size = count_unsigned_bytes(int((values - self._origins).max()))
        self.has_weights = bool(centers[0].weights)
        self.row_size = 2 + self.axis_count * (self.value_size + self.has_weights)
        origins = zip(self._origins.tolist(), names, strict=True)
        self.origins = Table("origins", (TableRow([Field([o], 2)], name) for o, name in origins))
        self.centers = Table("centers", map(self._pack_center, centers))

        self.index_size = count_unsigned_bytes(self.axis_count - 1)
        rows = map(self._pack_row, distance.whitening, names, strict=True)
        self.whitening = Table("whitening", rows)
        self.tables = [self.quantizer.table, self.origins, self.centers, self.whitening]
        self.helpers = self.quantizer.helpers

    def _pack_center(self, center: Center) -> TableRow:
        values = (center.values - self._origins).tolist()
        fields = [Field(values, self.value_size)]
        if self.has_weights:
            pairs = zip(values, center.weights, strict=True)
            fields = [f for v, w in pairs for f in (Field([v], self.value_size), Field([w]))]
        return TableRow([Field([center.bias], 2), *fields])

    def _pack_row(self, row: WhiteningRow, name: str) -> TableRow:
        parents = [f for j, w in row.parents for f in (Field([j], self.index_size), Field([w]))]
        return TableRow([Field([row.weight, len(row.parents)]), *parents], name)


class PackedAnomalyKernel(PackedKernel):
    template = "anomaly"

    def __init__(self, kernel: AnomalyKernel, schema: Schema, options: EmitOptions) -> None:
        self.distance = PackedDistance(kernel.distance, schema, options.input == "int16")
        self.threshold, self.max_missing = kernel.threshold, kernel.max_missing
        self.tables, self.helpers = self.distance.tables, self.distance.helpers
