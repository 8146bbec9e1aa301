"""k-NN rows as one table, in the preorder of a k-d tree if an index is worth its size.

A split is a zero, its axis, the values on either side of it, and the size of its first child,
which follows. A leaf is runs of rows, each after its length and label, and then a zero. A row is
its sketch, if there is one, and then its quantized values without their common trailing zero
bits, packed from the least significant bit. For regression, a run has no label, and each row ends
with its own.
"""

from math import gcd
from typing import NamedTuple

import numpy as np

from ...trainer.model.kernels import nearest_neighbors
from ...trainer.model.kernels.nearest_neighbors import NearestNeighbors
from ...trainer.model.kernels.neighbor_search import compute_distance_terms
from ...trainer.model.learning.rows import RowStore
from ...trainer.model.schema import Schema
from ..options import EmitOptions
from .kd_tree import AXES_PER_CHECK, KdNode, build_kd_tree, estimate_search_costs
from .linear import PackedDenseLayer
from .quantizer import PackedQuantizer
from .sketch import Sketch, fit_sketch
from .tables import MAX_ARRAY_BYTES, Field, PackedKernel, Table, TableRow, count_unsigned_bytes

# Approximate code sizes in bytes: any search, an index, sketches, and one unrolled axis.
SEARCH_CODE_BYTES, INDEX_CODE_BYTES, SKETCH_CODE_BYTES, AXIS_CODE_BYTES = 700, 250, 200, 14
# A row with fewer axes is as fast to read as a sketch.
MIN_SKETCH_AXES = 12
# Up to this many bytes of rows, 1-NN optimized for size gets the shortest scan. Such rows are
# mostly prototypes, where each byte of code displaces a byte that adds accuracy.
MAX_COMPACT_BYTES = 8192
# The flash left for tables on an Uno and on any AVR. An index must not be what exceeds either.
FLASH_BUDGETS = (22_000, 58_000)


class BitSlice(NamedTuple):
    """The part of a value that one byte holds: `(byte >> right_shift & mask) << left_shift`."""

    right_shift: int
    mask: int
    left_shift: int


class PackedNearestNeighbors(PackedKernel):
    template = "nearest_neighbors"
    constants = nearest_neighbors

    def __init__(
        self,
        kernel: NearestNeighbors,
        schema: Schema,
        options: EmitOptions,
        store: RowStore | None = None,
    ) -> None:
        """With `store`, the kernel is learnable, and `kernel` has only its trained rows."""
        self.source, self._schema, self.store = kernel, schema, store
        rows, self._labels = _select_reachable_rows(kernel)
        # The most dispersed axes come first, so that a distant row is rejected earliest. A state's
        # records keep the model's order.
        dispersion = np.abs(rows * len(rows) - rows.sum(axis=0)).sum(axis=0)
        order = np.argsort(0 * dispersion if store else -dispersion, kind="stable").tolist()
        rows, max_values = rows[:, order], kernel.compute_max_values(schema)[order]
        self.axis_count = len(order)
        self.max_value = int(max_values.max())
        self.value_size = count_unsigned_bytes(self.max_value)
        self.label_size = count_unsigned_bytes(int(self._labels.max()))
        # A stored label has its row's tie-break rank above this mask.
        self.label_mask = (1 << kernel.label_bits) - 1
        # A distance greater than any real one marks an empty neighbor slot.
        max_distance = store.max_distance if store else kernel.compute_max_distance(schema)
        self.distance_size = max(count_unsigned_bytes(max_distance + 1), 2)
        # With class distances, the output vector is minus each class's smallest distance.
        self.uses_class_distances = kernel.distance_shift is not None
        self.softmax_shift = kernel.distance_shift or 0
        self.output_count = store.max_class_count if store else len(schema.classes)
        self.has_empty_classes = len(set(kernel.labels)) < self.output_count
        self.has_targets = kernel.target_bias is not None
        self.uses_votes = kernel.k > 1 or (bool(store) and not self.uses_class_distances)
        self.outputs_are_scores = (
            kernel.postprocessor_names == ("normalize",) and not self.uses_votes
        )
        self._pack_query(order, options.input == "int16")
        self._pack_values(rows)
        self._build_tables(rows, max_values, options.optimize == "speed")
        self.tables = [self.quantizer.table, *([self.layer.table] if self.layer else [])]
        self.saved_rows = _pack_saved_rows(store) if store and store.kernel.learned_count else None
        self.tables += [*self.pages, *([self.saved_rows] if self.saved_rows else [])]
        # Standardization works in place, so a query's values may be wider than a row's.
        self.query_size = self.value_size if kernel.projection else self.quantizer.value_size
        self.helpers = self._select_helpers()

    def find_bit_slices(self, axis: int) -> list[BitSlice]:
        """Return the parts of an axis's value, one for each byte of a row that it occupies."""
        start, end = axis * self.bit_width, (axis + 1) * self.bit_width
        slices = []
        for byte in range(start // 8, (end + 7) // 8):
            first, last = max(start, byte * 8), min(end, byte * 8 + 8)
            mask = (1 << last - first) - 1
            slices.append(BitSlice(first % 8, mask, first - start + self.value_shift))
        return slices

    def _select_helpers(self) -> set[str]:
        kernel = self.source
        euclidean = kernel.metric == "euclidean"
        conditions = {
            "isqrt_u32": kernel.standardise or (self.uses_votes and kernel.weighted and euclidean),
            "read_u16": self.bit_width == 16 or (self.has_targets and self.label_size == 2),
            "sfast8": euclidean and self.max_value < 128,
            "noinline": kernel.k > 1 or self.noinline_scan,
        }
        return self.quantizer.helpers | {name for name, used in conditions.items() if used}

    def _pack_query(self, order: list[int], int16: bool) -> None:
        kernel = self.source
        self.projection = projection = kernel.projection
        self.quantizer = PackedQuantizer(
            kernel.quantizer, self._schema, int16, None if projection else order
        )
        self.layer = projection and PackedDenseLayer(
            projection.layer,
            kernel.compute_max_values(self._schema, projected=False),
            {output: f"component {output}" for output in order},
        )

    def _pack_values(self, rows: np.ndarray) -> None:
        used_bits = int(np.bitwise_or.reduce(rows, axis=None)) or 1
        self.value_shift = (used_bits & -used_bits).bit_length() - 1
        bit_width = used_bits.bit_length() - self.value_shift
        self.bit_width = 16 if bit_width > 8 else bit_width
        bits = rows[:, :, None] >> (self.value_shift + np.arange(self.bit_width)) & 1
        bits = bits.astype(np.uint8).reshape(len(rows), -1)
        self._row_bytes = np.packbits(bits, axis=1, bitorder="little").tolist()
        if self.has_targets:
            for row, label in zip(self._row_bytes, self._labels.tolist(), strict=True):
                row += label.to_bytes(self.label_size, "little")
        self.row_size = len(self._row_bytes[0])
        # A group of axes fills whole bytes, and the partial distance is checked after each group.
        self.group_size = max(AXES_PER_CHECK, 8 // gcd(self.bit_width, 8))
        self.crosses_bytes = any(
            len(self.find_bit_slices(axis)) > 1 for axis in range(min(self.axis_count, 8))
        )

    def _choose_index(self, rows: np.ndarray, speed: bool) -> KdNode:
        """Return the root, and set leaf_size and sketch. A single leaf is a linear scan."""
        row_count, kernel = len(rows), self.source
        sketches: list[Sketch | None] = [None]
        eligible = kernel.metric == "euclidean" and self.value_size == 1 and not kernel.projection
        if eligible and MIN_SKETCH_AXES <= self.axis_count < row_count and not self.compact:
            sketches.append(fit_sketch(rows, 6 if self.axis_count >= 2 * MIN_SKETCH_AXES else 4))
        candidates = []
        for sketch in sketches:
            points = sketch.projection.project_rows(rows) if sketch else rows
            indices = np.arange(row_count)
            root = KdNode(indices) if self.compact else build_kd_tree(points, indices)
            costs = estimate_search_costs(root, rows, kernel.k, kernel.metric, sketch)
            base_bytes = row_count * self.row_size
            if base_bytes > MAX_ARRAY_BYTES - 1000 and len(costs) > 1:
                costs.pop(row_count, None)  # Two arrays need a split between them.
            for leaf_size, cost in costs.items():
                total_bytes = base_bytes
                if sketch:
                    total_bytes += sketch.size * (row_count + self.axis_count) + SKETCH_CODE_BYTES
                if leaf_size < row_count:
                    total_bytes += INDEX_CODE_BYTES + 12 * row_count // leaf_size
                # For size, an index must divide the cost by more than it multiplies the flash.
                cost *= 1 if speed else SEARCH_CODE_BYTES + total_bytes
                overflows = sum(base_bytes < budget < total_bytes for budget in FLASH_BUDGETS)
                candidates.append(((overflows, cost), leaf_size, sketch, root))
        _, self.leaf_size, self.sketch, root = min(candidates, key=lambda candidate: candidate[0])
        return root

    def _add_sketches(self, sketch: Sketch, rows: np.ndarray, max_values: np.ndarray) -> None:
        names = {axis: f"sketch axis {axis}" for axis in range(sketch.size)}
        self.projection = sketch.projection
        self.max_value = max(self.max_value, sketch.projection.max_value)
        self.layer = PackedDenseLayer(sketch.projection.layer, max_values, names)
        prefixes = sketch.projection.project_rows(rows).tolist()
        self._row_bytes = [a + b for a, b in zip(prefixes, self._row_bytes, strict=True)]
        self.row_size += sketch.size

    def _build_tables(self, rows: np.ndarray, max_values: np.ndarray, speed: bool) -> None:
        value_bytes = len(rows) * self.row_size
        compact = self.compact = (
            not speed and self.source.k == 1 and value_bytes <= MAX_COMPACT_BYTES
        )
        root = self._choose_index(rows, speed)
        if self.sketch:
            self._add_sketches(self.sketch, rows, max_values)
        self.depth = root.compute_depth(self.leaf_size)
        # The tree splits on the rows' own axes, or on those of their sketches.
        self.index_axis_count = self.sketch.size if self.sketch else self.axis_count
        self.axis_size = count_unsigned_bytes(self.index_axis_count - 1)
        max_term = compute_distance_terms(np.array(self.max_value), self.source.metric)
        self.term_size = count_unsigned_bytes(int(max_term))
        self.skip_size = 2 if len(rows) * (self.row_size + 12) < 1 << 16 else 4
        self.split_size = 1 + self.axis_size + 2 * self.value_size + self.skip_size
        # Whether one loop reads every value from a bit buffer.
        self.bit_stream = compact and min(self.group_size, self.axis_count) > AXES_PER_CHECK
        affordable = speed or (not compact and self.axis_count * AXIS_CODE_BYTES * 4 < value_bytes)
        self.unrolled = not self.bit_stream and (
            self.axis_count < 2 * self.group_size or (self.axis_count <= 128 and affordable)
        )
        self.noinline_scan = (self.unrolled and not compact) or self.depth > 0
        table = Table("rows", self._pack_node(root))
        self.pages = [table]
        if self.depth and MAX_ARRAY_BYTES < table.size <= 2 * MAX_ARRAY_BYTES:
            second = Table("more_rows", self._pack_node(root.children[1]))
            self.pages = [Table("rows", table.rows[: -len(second.rows)]), second]

    def _pack_node(self, node: KdNode) -> list[TableRow]:
        if node.is_leaf(self.leaf_size):
            return self._pack_leaf(np.sort(node.rows))
        first, second = map(self._pack_node, node.children)
        fields = [
            Field([0]),
            Field([node.axis], self.axis_size),
            Field([node.low, node.high], self.value_size),
            Field([sum(row.size for row in first)], self.skip_size),
        ]
        return [TableRow(fields, f"split on axis {node.axis}"), *first, *second]

    def _pack_leaf(self, indices: np.ndarray) -> list[TableRow]:
        rows = []
        labels = np.zeros_like(indices) if self.has_targets else self._labels[indices]
        for label in np.unique(labels).tolist():
            members = indices[labels == label].tolist()
            for start in range(0, len(members), 255):
                run = members[start : start + 255]
                header = [Field([len(run)])]
                header += [] if self.has_targets else [Field([label], self.label_size)]
                rows.append(TableRow(header, self._schema.classes[label & self.label_mask]))
                rows += [TableRow([Field(self._row_bytes[i], hexadecimal=True)]) for i in run]
        return [*rows, TableRow([Field([0])])]


def _pack_saved_rows(store: RowStore) -> Table:
    """Return the kernel's own learned rows, as records of a state."""
    kernel = store.kernel
    rows, labels = (
        array[kernel.trained_count :] for array in (kernel.row_array, kernel.label_array)
    )
    records = store.pack_rows(rows >> store.learning.row_shift, labels).tolist()
    names = store.schema.classes
    return Table(
        "saved_rows", [TableRow([Field(r, hexadecimal=True)], names[r[0] - 1]) for r in records]
    )


def _select_reachable_rows(kernel: NearestNeighbors) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that can affect a result, and their tie-break keys, sorted by key.

    Only the first k copies of a point can be neighbors. Class distances need one for each class.
    """
    rows, labels, k = kernel.row_array, kernel.tie_break_keys, kernel.k
    order = np.lexsort([labels, *rows.T])
    points = rows if kernel.distance_shift is None else np.column_stack([rows, labels])
    reachable = np.ones(len(rows), bool)
    reachable[k:] = (points[order[k:]] != points[order[:-k]]).any(axis=1)
    indices = np.sort(order[reachable])
    indices = indices[np.argsort(labels[indices], kind="stable")]
    return rows[indices], labels[indices]
