"""The part of a model file that makes the model learnable."""

from typing import Annotated

from msgspec import Meta

from ..schema import Byte, Count, Record

# A label is one byte of the state, and 0 marks a free row.
MAX_LEARNABLE_CLASSES = 255
# The largest array that avr-gcc compiles.
MAX_STATE_BYTES = 32767
# The largest state whose two storage slots fit an Uno's EEPROM. The defaults aim at it.
UNO_STATE_BYTES = 502
MAX_ROW_SHIFT = 7


class Learning(Record):
    # The number of rows or centers in the state. For Bayes, the examples that a class counts.
    capacity: Annotated[int, Meta(ge=1, le=MAX_STATE_BYTES)]
    spare_classes: Byte = 0
    # For k-NN: a learned row holds quantized values divided by 2^row_shift.
    row_shift: Annotated[int, Meta(ge=0, le=MAX_ROW_SHIFT)] = 0
    # For Bayes: the number of examples that each class's trained costs count as.
    trained_counts: list[Byte] = []
    # For Bayes: the prior cost of a class that training never saw, once it has an example.
    new_class_prior: Count = 0
