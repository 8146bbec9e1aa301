"""The description of a learner's hyperparameter search space, for `kilofit tune`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

# With more input axes, a small budget may not hold them all, so that a learner which stores every
# axis tries all of its ranges on feature subsets. With fewer, one range suffices.
MANY_AXES_THRESHOLD = 32


class ParameterRange(NamedTuple):
    """Candidate models that differ only in the value of `parameter`."""

    fixed_parameters: dict[str, Any]
    parameter: str
    # Every value of a list is tried. From a `range`, the search selects values that fit the budget,
    # so the model's resource cost must be approximately linear in the value.
    values: Sequence[Any]
    # Whether to try feature subsets too, because every feature costs flash.
    try_feature_subsets: bool = False
    # A low estimate of the table size. The search fits no model if it exceeds the flash limit.
    min_table_bytes: int = 0
