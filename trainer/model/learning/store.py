"""The layout of a learning state, and the interface of its kernel-specific part.

A state starts with the example count, as a little-endian uint32. A name for each spare class
follows, in UTF-8 and padded with zeros; an empty name marks a free class. The rest is the store's
records. A state of all zeros has learned nothing.
"""

import numpy as np

from ...common.errors import require
from ..kernels import AnyKernel
from ..schema import Schema
from .settings import MAX_LEARNABLE_CLASSES, MAX_STATE_BYTES, Learning

NAMES_OFFSET = 4
# Including at least one terminating zero.
NAME_SIZE = 32


class ExampleStore:
    """What one kind of kernel keeps of its examples: uint8 `records` of shape `records_shape`."""

    names_offset, name_size = NAMES_OFFSET, NAME_SIZE
    records_shape: tuple[int, int]
    # How to make the state smaller, for an error message.
    size_hint: str

    def __init__(self, learning: Learning, schema: Schema) -> None:
        self.learning, self.schema = learning, schema
        self.trained_class_count = len(schema.classes)
        self.max_class_count = self.trained_class_count + learning.spare_classes
        # Examples may have the class indices below this.
        self.learnable_class_count = self.max_class_count
        self.records_offset = NAMES_OFFSET + NAME_SIZE * learning.spare_classes

    @property
    def state_size(self) -> int:
        return self.records_offset + self.records_shape[0] * self.records_shape[1]

    def validate(self) -> None:
        """Raise KilofitError if some state could overflow, or exceed a limit."""
        require(
            self.max_class_count <= MAX_LEARNABLE_CLASSES,
            f"There are {self.max_class_count} classes, with the spare ones; a learnable model "
            f"has at most {MAX_LEARNABLE_CLASSES}.",
        )
        require(
            self.state_size <= MAX_STATE_BYTES,
            f"The learning state has {self.state_size:,} bytes; the limit is {MAX_STATE_BYTES:,}. "
            f"{self.size_hint}",
        )

    def validate_records(self, records: np.ndarray) -> None:
        """Raise KilofitError unless `learn_examples` keeps the invariants that `records` meet."""
        raise NotImplementedError

    def count_examples(self, records: np.ndarray) -> np.ndarray:
        """Return the number of examples that `records` hold for each class, spare ones included."""
        raise NotImplementedError

    def learn_examples(self, records: np.ndarray, x: np.ndarray, labels: list[int]) -> None:
        """Update `records` with each row of the kernel's inputs `x`, in order."""
        raise NotImplementedError

    def forget_class(self, records: np.ndarray, label: int) -> None:
        raise NotImplementedError

    def merge_records(self, records: np.ndarray, class_count: int) -> tuple[AnyKernel, Learning]:
        """Return a kernel of `class_count` classes that includes `records`, and its settings."""
        raise NotImplementedError
