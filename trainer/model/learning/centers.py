"""What an anomaly detector learns: more centers, from normal examples that it scored high.

The one record is a position and then the centers, all as little-endian uint16. Below the capacity,
the position is the number of centers. From there, it is the capacity plus the oldest one's index.
"""

import numpy as np
from msgspec.structs import replace

from ...common.errors import require
from ..distance import MAX_CENTERS, MAX_VALUE, MISSING_VALUE, Center, CenterDistance
from ..kernels.anomaly import AnomalyKernel
from ..schema import Schema
from .settings import Learning
from .store import ExampleStore


class CenterStore(ExampleStore):
    size_hint = "Lower --learn."

    def __init__(self, learning: Learning, schema: Schema, kernel: AnomalyKernel) -> None:
        super().__init__(learning, schema)
        self.kernel, self.axis_count = kernel, len(kernel.distance.whitening)
        self.records_shape = 1, 2 + 2 * self.axis_count * learning.capacity
        self.learnable_class_count = 1
        # An example with at most this score is covered already, and takes no center.
        self.max_covered_score = kernel.threshold // 2

    def validate(self) -> None:
        super().validate()
        learning, centers = self.learning, self.kernel.distance.centers
        require(
            learning == Learning(learning.capacity) and not centers[0].weights,
            "An anomaly detector learns with a capacity alone, and no weights in its centers.",
        )
        require(
            len(centers) + learning.capacity <= MAX_CENTERS,
            f"The model has {len(centers):,} centers and room for {learning.capacity:,} more; the "
            f"limit is {MAX_CENTERS:,} in all.",
        )

    def _split_record(self, records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return views of the position, with shape (1,), and of all centers."""
        words = records[0].view("<u2")
        return words[:1], words[1:].reshape(-1, self.axis_count)

    def validate_records(self, records: np.ndarray) -> None:
        position, centers = self._split_record(records)
        require(
            position[0] < 2 * len(centers) and centers.max() <= MAX_VALUE,
            f"its position is {position[0]} and its largest value {centers.max()}; expected less "
            f"than {2 * len(centers)} and {MAX_VALUE + 1}",
        )

    def count_examples(self, records: np.ndarray) -> np.ndarray:
        return np.array([min(self._split_record(records)[0][0], self.learning.capacity), 0])

    def _merge_centers(self, records: np.ndarray) -> CenterDistance:
        (position, centers), distance = self._split_record(records), self.kernel.distance
        learned = [Center(values) for values in centers[: position[0]].tolist()]
        return replace(distance, centers=distance.centers + learned)

    def learn_examples(self, records: np.ndarray, x: np.ndarray, labels: list[int]) -> None:
        (position, centers), distance = self._split_record(records), self._merge_centers(records)
        for row in distance.quantize(self.schema, x):
            is_missing = row == MISSING_VALUE
            # No center lowers the score of a row with too many missing values.
            if is_missing.sum() > self.kernel.max_missing:
                continue
            if distance.compute_distances(row[None])[0] > self.max_covered_score:
                index = int(position[0])
                centers[index % len(centers)] = np.where(
                    is_missing, distance.centers[0].values, row
                )
                position[0] = index + 1 if index + 1 < 2 * len(centers) else len(centers)
                distance = self._merge_centers(records)

    def forget_class(self, records: np.ndarray, label: int) -> None:
        if label == 0:
            records[:] = 0

    def merge_records(
        self, records: np.ndarray, class_count: int
    ) -> tuple[AnomalyKernel, Learning]:
        return replace(self.kernel, distance=self._merge_centers(records)), self.learning
