"""Teaching a device labelled examples, while the host learns them too and compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from ..trainer.common.errors import KilofitError, require
from ..trainer.common.formatting import format_count, format_list
from ..trainer.model.learning.state import LearningState
from ..trainer.model.model import Model
from ..trainer.model.window import find_runs
from .device_state import DeviceState, StateMismatchError, open_device_state
from .devices import detect_emit_options
from .link import Link
from .rows import find_representable_rows, format_row
from .verify import HOST_PENDING, RowComparator, Timing, VerificationCounts, start_comparator
lazy from ..trainer.data.cells import encode_categories, format_label, lookup_indices
lazy from ..trainer.data.frames import encode_inputs


@dataclass
class Teaching:
    """The outcome of `teach_model`."""

    device_state: DeviceState
    # Of the device's prediction for each example, before it learned that example.
    counts: VerificationCounts
    # The rows, windows or whole recordings that the device learned, and the time that each took.
    example_count: int = 0
    learn_timing: Timing = field(default_factory=Timing)
    new_labels: list[str] = field(default_factory=list)
    # How the device's state differed from the host's. Teaching stops at the first difference.
    state_mismatch: str | None = None

    @property
    def samples(self) -> int:
        """The number of rows sent."""
        return self.counts.sent_count

    @property
    def mismatch_count(self) -> int:
        return len(self.counts.mismatches) + (self.state_mismatch is not None)

    @property
    def model(self) -> Model:
        """An ordinary model with everything that the device knows."""
        return self.device_state.model


def require_learnable(model: Model) -> None:
    require(
        model.learning,
        f"This {model.learner} model cannot learn on a device. Train a knn, bayes or anomaly "
        "model with --learn N, which reserves room for N examples.",
    )


def find_class(state: LearningState, label: str) -> int | None:
    """Return the index of the class that `label` is a spelling of, or None."""
    index = int(lookup_indices(np.array([label], object), state.labels)[0])
    return index if index >= 0 else None


def assign_class(state: LearningState, label: str) -> int:
    """Return the index of the class `label`. A new one takes a spare class of `state`."""
    index = find_class(state, label)
    require(
        state.model.task != "anomaly" or index == 0,
        f"The label is {label!r}; an anomaly detector learns only {state.labels[0]!r} examples.",
    )
    return state.add_class(format_label(label)) if index is None else index


def learn_last_input(device: DeviceState, comparator: RowComparator, class_index: int) -> None:
    """Make the device and the host learn the input of the comparator's last result."""
    device.learn_example(comparator.last_features, class_index, comparator.repeat_input)
    comparator.model = device.model


def teach_model(
    link: Link,
    model: Model,
    rows: Any = None,
    labels: Any = (),
    recording_ids: np.ndarray | None = None,
    *,
    forget: Sequence[str] = (),
    reset: bool = False,
    progress: Callable[[str, int, int], None] = lambda *_: None,
) -> Teaching:
    """Teach `rows` in order to a device that runs `model`, on top of what it has already learned.

    `rows` is an array or a DataFrame, as for `Model.predict`, and `labels` has each row's class
    name. For a windowed model, a recording ends where the label or `recording_ids` changes.
    `reset` first discards all that the device has learned, and `forget` that of some classes.
    `progress` is as in `verify_model`. Invalid rows or labels raise before the device changes.
    """
    require_learnable(model)
    input_type = detect_emit_options(link, model).input
    recordings = _split_recordings(model, input_type, rows, labels, recording_ids)
    taught_labels = [label for label, _ in recordings]
    if reset:
        _prepare_state(LearningState(model), forget, taught_labels)
    with open_device_state(link, model, reset) as device:
        state = device.copy_state()
        class_indices, new_labels = _prepare_state(state, forget, taught_labels)
        total_count = sum(len(samples) for _, samples in recordings)
        result = Teaching(device, VerificationCounts(total_count), new_labels=new_labels)
        try:
            device.replace_state(state)
            for label, samples in recordings:
                _teach_recording(link, result, samples, class_indices[label], progress)
            device.verify_state()
        except StateMismatchError as error:
            result.state_mismatch = str(error)
        except KilofitError as error:
            learned = format_count(result.example_count, "example")
            raise KilofitError(f"{error}\nIt had confirmed the first {learned}.") from error
    return result


def _split_recordings(
    model: Model, input_type: str, rows: Any, labels: Any, recording_ids: np.ndarray | None
) -> list[tuple[str, np.ndarray]]:
    """Return the label and the float32 samples of each run of rows that holds an example."""
    schema, labels = model.io_schema, np.asarray(labels, object)
    row_count = 0 if rows is None else len(rows)
    require(
        labels.shape == (row_count,),
        f"labels has shape {labels.shape}; expected one label for each of {row_count:,} rows.",
    )
    if not row_count:
        return []
    x, representable = find_representable_rows(schema, encode_inputs(schema, rows), input_type)
    for index in np.flatnonzero(~representable)[:1]:
        raise KilofitError(
            f"The firmware takes int16 input, which cannot represent row {index + 1:,}: "
            f"{format_row(schema, x[index])}. Nothing was taught."
        )
    column = encode_categories(labels, frozenset({""}), exact=True)
    for index in np.flatnonzero(column.codes < 0)[:1]:
        raise KilofitError(f"Row {index + 1:,} has no label. Nothing was taught.")
    is_start = np.diff(column.codes, prepend=-1) != 0
    if recording_ids is not None:
        require(
            len(recording_ids) == row_count,
            f"recording_ids has {len(recording_ids):,} entries; expected {row_count:,}.",
        )
        is_start[find_runs(recording_ids)[0]] = True
    starts, lengths = find_runs(np.cumsum(is_start))
    min_length = model.window.size if model.window and not model.window.whole else 1
    require(
        lengths.max() >= min_length,
        f"No recording is as long as a window of {min_length} samples: the longest has "
        f"{lengths.max()}. Nothing was taught.",
    )
    return [
        (column.names[column.codes[start]], x[start : start + length])
        for start, length in zip(starts, lengths, strict=True)
        if length >= min_length
    ]


def _prepare_state(
    state: LearningState, forget: Sequence[str], labels: list[str]
) -> tuple[dict[str, int], list[str]]:
    """Forget and add classes. Returns the class index of each of `labels`, and the new names."""
    for label in dict.fromkeys(forget):
        if (index := find_class(state, label)) is None:
            raise KilofitError(
                f"There is no class {label!r} to forget. The classes: {format_list(state.labels)}."
            )
        state.forget_class(index)
    distinct = list(dict.fromkeys(labels))
    unknown = [label for label in distinct if find_class(state, label) is None]
    try:
        indices = {label: assign_class(state, label) for label in distinct}
    except KilofitError as error:
        details = f"The new labels: {format_list(unknown)}. " if unknown else ""
        raise KilofitError(f"{error}\n{details}Nothing was taught.") from error
    return indices, list(dict.fromkeys(state.labels[indices[label]] for label in unknown))


def _teach_recording(
    link: Link,
    result: Teaching,
    samples: np.ndarray,
    class_index: int,
    progress: Callable[[str, int, int], None],
) -> None:
    device, counts = result.device_state, result.counts
    comparator = start_comparator(link, device.model)
    for comparison in chain(comparator.compare_samples(samples), [None]):
        if not (comparison := comparison or comparator.finish_recording()):
            break
        counts.add_comparison(comparison)
        if comparison.host != HOST_PENDING:
            learn_last_input(device, comparator, class_index)
            result.example_count += 1
            result.learn_timing.add_duration(link.convert_ticks(device.status.ticks))
        progress("Teaching", counts.sent_count, counts.total_count)
