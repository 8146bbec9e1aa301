"""Kernels that can learn. Each has its `store`, which describes the state."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...trainer.model.distance import Center
from ...trainer.model.learning import counts
from ...trainer.model.learning.centers import CenterStore
from ...trainer.model.learning.counts import CountStore, compute_uniform_cost
from ...trainer.model.learning.rows import RowStore
from ...trainer.model.learning.store import ExampleStore
from ..options import EmitOptions
from .distance import PackedAnomalyKernel, PackedDistance
from .naive_bayes import PackedNaiveBayes
from .nearest_neighbors import PackedNearestNeighbors
from .tables import Field, PackedKernel, Table, TableRow, count_unsigned_bytes


class PackedLearnableBayes(PackedNaiveBayes):
    constants = counts

    def __init__(self, store: CountStore, options: EmitOptions) -> None:
        super().__init__(store.kernel, store.schema, options)
        self.store, self.output_count = store, store.max_class_count
        self.accumulator_size = max(self.accumulator_size, count_unsigned_bytes(store.absent_cost))
        self.trained_counts = Table("trained_counts", [TableRow([Field(store.weights.tolist())])])
        # The cost table omits the bins that an int16 cannot reach, but a record has them all.
        layout = [
            TableRow(
                [Field([len(table.costs) - 1, compute_uniform_cost(table)])],
                store.schema.features[table.feature].name,
            )
            for table in store.tables
        ]
        self.bin_layout = Table("bin_layout", layout)
        self.tables += [self.trained_counts, self.bin_layout]


class PackedLearnableAnomalyKernel(PackedAnomalyKernel):
    def __init__(self, store: CenterStore, options: EmitOptions) -> None:
        super().__init__(store.kernel, store.schema, options)
        distance, self.store = store.kernel.distance, store
        # A center at the origins is packed as zeros. With it, the functions that read a center from
        # flash also serve the residuals from a learned one.
        origin = Center(np.min([center.values for center in distance.centers], axis=0).tolist())
        self.distance = PackedDistance(distance, store.schema, options.input == "int16", origin)
        self.tables = self.distance.tables


def _pack_learnable_neighbors(store: RowStore, options: EmitOptions) -> PackedKernel:
    return PackedNearestNeighbors(store.trained_kernel, store.schema, options, store)


_PACKERS: dict[type[ExampleStore], Callable[[Any, EmitOptions], PackedKernel]] = {
    CenterStore: PackedLearnableAnomalyKernel,
    CountStore: PackedLearnableBayes,
    RowStore: _pack_learnable_neighbors,
}


def pack_learnable_kernel(store: ExampleStore, options: EmitOptions) -> PackedKernel:
    return _PACKERS[type(store)](store, options)
