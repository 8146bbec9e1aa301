"""What k-NN learns: a fixed number of rows.

A record is its class index plus 1, or 0 if it is free, and then the row's values, packed from the
least significant bit.
"""

import numpy as np
from msgspec.structs import replace

from ...common.errors import KilofitError, require
from ...common.limits import ACCUMULATOR_LIMIT
from ..kernels.nearest_neighbors import NearestNeighbors
from ..kernels.neighbor_search import compute_distance_terms
from ..schema import Schema
from .settings import Learning
from .store import ExampleStore


def round_to_stored(values: np.ndarray, row_shift: int, max_value: int) -> np.ndarray:
    """Return the nearest multiples of 2^row_shift up to `max_value`, divided by 2^row_shift."""
    return np.minimum(values + (1 << row_shift >> 1), max_value) >> row_shift


def find_row_shift(kernel: NearestNeighbors, schema: Schema) -> int:
    """Return the largest `row_shift`, up to 2, that keeps the resolution of the trained rows."""
    max_value = int(kernel.compute_max_values(schema).max())
    return max(
        shift
        for shift in range(3)
        if not (kernel.row_array % (1 << shift)).any() and max_value >> shift >= min(max_value, 1)
    )


class RowStore(ExampleStore):
    size_hint = "Lower --learn, --bits or --spare-classes."

    def __init__(self, learning: Learning, schema: Schema, kernel: NearestNeighbors) -> None:
        super().__init__(learning, schema)
        self.kernel, self.max_values = kernel, kernel.compute_max_values(schema)
        self.max_value = int(self.max_values.max())
        self.max_stored = self.round_queries(self.max_values)
        # Whether rounding to the nearest multiple could exceed `max_value`.
        self.saturates = bool(self.max_value & 1 << learning.row_shift >> 1)
        bit_width = max(int(self.max_stored.max()).bit_length(), 1)
        self.bit_width = bit_width if bit_width <= 8 else 16
        self.records_shape = learning.capacity, 1 + (len(self.max_values) * self.bit_width + 7) // 8
        # Rounding can take a value past the maximum of its own axis.
        max_differences = np.maximum(self.max_values, self.max_stored << learning.row_shift)
        distance = int(compute_distance_terms(max_differences, kernel.metric).sum())
        # The bound of a distance, before and after the discount.
        self.max_distance = max(distance, distance - (distance * kernel.learned_discount >> 4))
        # The mean of two category indices is neither category.
        self.merges_rows = kernel.metric != "hamming"

    def round_queries(self, queries: np.ndarray) -> np.ndarray:
        return round_to_stored(queries, self.learning.row_shift, self.max_value)

    def validate(self) -> None:
        super().validate()
        learning = self.learning
        require(
            not (learning.trained_counts or learning.new_class_prior),
            "learning.trained_counts or new_class_prior is set; expected neither for k-NN",
        )
        require(
            learning.spare_classes <= learning.capacity,
            f"There are {learning.spare_classes} spare classes, but room for only "
            f"{learning.capacity} examples; expected at least one example for each. Raise --learn.",
        )
        require(
            self.max_stored.any() or not learning.row_shift,
            f"learning.row_shift is {learning.row_shift}, which rounds every value to 0",
        )
        rows, step = self.kernel.row_array[self.kernel.trained_count :], 1 << learning.row_shift
        require(
            not (rows % step).any() and (rows <= self.max_stored * step).all(),
            f"a learned row of kernel.rows is not a query rounded to multiples of {step}",
        )
        require(
            self.max_distance < ACCUMULATOR_LIMIT - 1,
            f"a learned row's distance can reach {self.max_distance}; expected less than 2^30 - 1",
        )

    def pack_rows(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the records of `rows`, whose values are already divided by 2^row_shift."""
        bits = (rows[:, :, None] >> np.arange(self.bit_width) & 1).astype(np.uint8)
        values = np.packbits(bits.reshape(len(rows), -1), axis=1, bitorder="little")
        return np.column_stack([labels + 1, values]).astype(np.uint8)

    def _unpack_rows(self, records: np.ndarray) -> np.ndarray:
        shape = len(records), len(self.max_values), self.bit_width
        bits = np.unpackbits(records[:, 1:], axis=1, count=shape[1] * shape[2], bitorder="little")
        return bits.reshape(shape) @ (1 << np.arange(self.bit_width))

    def validate_records(self, records: np.ndarray) -> None:
        label = int(records[:, 0].max()) - 1
        require(
            label < self.max_class_count,
            f"a row has class {label}; expected less than {self.max_class_count}",
        )
        rows = self._unpack_rows(records)
        for row, axis in np.argwhere(rows > self.max_stored)[:1]:
            raise KilofitError(
                f"row {row} has {rows[row, axis]} on axis {axis}; "
                f"expected at most {self.max_stored[axis]}",
            )

    def count_examples(self, records: np.ndarray) -> np.ndarray:
        return np.bincount(records[:, 0], minlength=self.max_class_count + 1)[1:]

    def learn_examples(self, records: np.ndarray, x: np.ndarray, labels: list[int]) -> None:
        shift, rows = self.learning.row_shift, self._unpack_rows(records)
        for query, label in zip(self.kernel.encode_queries(self.schema, x), labels, strict=True):
            row, index = self.round_queries(query), records[:, 0].argmin()
            if records[index, 0]:
                if (donor := self._choose_donor(records, label)) is None:
                    continue
                candidates = np.flatnonzero(records[:, 0] == donor + 1)
                differences = (rows[candidates] << shift) - query
                distances = compute_distance_terms(differences, self.kernel.metric).sum(axis=1)
                index = candidates[distances.argmin()]
                if donor == label and self.merges_rows:
                    # Rounded towards the example, so that a repeated one is reached.
                    row = rows[index] + row + (row > rows[index]) >> 1
            rows[index] = row
            records[index] = self.pack_rows(row[None], np.array([label]))

    def _choose_donor(self, records: np.ndarray, label: int) -> int | None:
        """Return the class that gives a row of a full state to an example of class `label`."""
        counts = self.count_examples(records)
        largest = int(counts.argmax())
        if counts[label] and counts[label] + 1 >= counts[largest]:
            return label
        # A spare class keeps its last row.
        return largest if counts[largest] > 1 or largest < self.trained_class_count else None

    def forget_class(self, records: np.ndarray, label: int) -> None:
        records[records[:, 0] == label + 1] = 0

    def merge_records(
        self, records: np.ndarray, class_count: int
    ) -> tuple[NearestNeighbors, Learning]:
        kernel, used = self.kernel, records[records[:, 0] > 0]
        weights = kernel.class_weights
        merged = replace(
            kernel,
            rows=kernel.rows + (self._unpack_rows(used) << self.learning.row_shift).tolist(),
            labels=kernel.labels + (used[:, 0] - 1).tolist(),
            learned_count=kernel.learned_count + len(used),
            class_weights=self.class_weights[:class_count] if weights else [],
        )
        return merged, self.learning

    @property
    def trained_kernel(self) -> NearestNeighbors:
        """The kernel without its learned rows, and with a weight for each spare class."""
        return replace(self.kernel.exclude_learned_rows(), class_weights=self.class_weights)

    @property
    def class_weights(self) -> list[int]:
        """The kernel's class weights, with that of the rarest class for each spare one."""
        weights = self.kernel.class_weights
        return weights + [max(weights)] * self.learning.spare_classes if weights else []
