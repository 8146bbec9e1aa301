"""Running typed lines on a device and on the host, and teaching those that have a label."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..trainer.common.errors import KilofitError, require
from ..trainer.common.names import normalize_name
from ..trainer.model.learning.state import LearningState
from ..trainer.model.model import Model
from .device_state import DeviceState, LearningStatus
from .link import Link
from .protocol import TYPED_END
from .rows import parse_typed_row, split_typed_cells, split_typed_label
from .teach import assign_class, find_class, learn_last_input
from .verify import HOST_PENDING, Comparison, start_comparator
lazy from ..trainer.data.cells import MISSING_TOKENS, normalize_label


class InvalidLineError(KilofitError):
    """The line was not sent, and the session can continue."""


class LearnedExample(NamedTuple):
    label: str
    is_new_class: bool
    status: LearningStatus


class _Target(NamedTuple):
    """A line's label: the state that has its class, and the index of that class."""

    state: LearningState
    class_index: int


class TypedSession:
    """`device` is the learning state of a learnable model, and otherwise None."""

    def __init__(self, link: Link, model: Model, input: str, device: DeviceState | None) -> None:
        self._input, self._device = input, device
        self._comparator = start_comparator(link, device.model if device else model)
        # Set by a header whose label is not last: the last values of its rows are no labels.
        self._is_label_misplaced = False
        self._is_whole = bool(model.window and model.window.whole)

    @property
    def model(self) -> Model:
        """The model that gives the host's results, with what the device has learned so far."""
        return self._comparator.model

    def run_line(self, line: str) -> Iterator[Comparison | LearnedExample]:
        """Yield the line's results. A blank line finishes a whole recording."""
        try:
            row, is_end, target = self._parse_line(line)
        except KilofitError as error:
            raise InvalidLineError(str(error)) from error
        if is_end:
            comparison = self._comparator.finish_recording()
            if target and not comparison:
                raise InvalidLineError("The recording has no samples, so nothing was learned.")
        else:
            comparison = None if row is None else self._comparator.compare_sample(row)
        if not comparison:
            return
        yield comparison
        if self._device and target and comparison.host != HOST_PENDING:
            device, (state, class_index) = self._device, target
            if is_new_class := state.to_bytes() != device.state.to_bytes():
                device.replace_state(state)
            learn_last_input(device, self._comparator, class_index)
            yield LearnedExample(state.labels[class_index], is_new_class, device.status)

    def _parse_line(self, line: str) -> tuple[np.ndarray | None, bool, _Target | None]:
        """Return the line's row if it has one, whether it ends a recording, and its label."""
        text, label = split_typed_label(line, 1) if self._device else (line, None)
        if self._is_whole and text.strip().lower() in ("", TYPED_END):
            return None, True, self._resolve_label(label)
        feature_count = len(self.model.io_schema.features)
        text, label = split_typed_label(line, feature_count) if self._device else (line, None)
        if label:
            self._validate_label_position(line, label)
        row = parse_typed_row(self.model, text, self._input) if text.strip() else None
        if row is None:
            return None, False, None
        require(
            not (self._is_whole and label),
            f'A sample takes no label. To teach a recording, finish it with "{TYPED_END}, LABEL".',
        )
        return row, False, self._resolve_label(label)

    def _validate_label_position(self, line: str, last_cell: str) -> None:
        """Raise if `line` is, or follows, a header that ends in a feature and has the label."""
        schema = self.model.io_schema
        feature_names = {normalize_name(feature.name) for feature in schema.features}
        self._is_label_misplaced |= normalize_name(last_cell) in feature_names and (
            normalize_name(schema.label) in map(normalize_name, split_typed_cells(line))
        )
        require(
            not self._is_label_misplaced,
            f"The column {schema.label!r} is not the last one, so nothing is learned. "
            "`kilofit teach` reads such a file.",
        )

    def _resolve_label(self, label: str | None) -> _Target | None:
        if not (self._device and label):
            return None
        state = self._device.copy_state()
        require(
            find_class(state, label) is not None or normalize_label(label) not in MISSING_TOKENS,
            f"The label {label!r} marks a missing value, so it cannot name a new class.",
        )
        return _Target(state, assign_class(state, label))
