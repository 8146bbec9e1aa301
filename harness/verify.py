"""Comparing a device's results with the host's."""

import math
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from ..trainer.model.model import Model
from .device_state import DeviceState, open_device_state
from .link import PENDING, DeviceBatch, DeviceResult, DeviceValue, Link
from .rows import generate_test_recordings, select_representable_recordings
from .stream import Stream

# Host results are computed in batches, because a timeout may leave most rows unsent.
BATCH_SIZE = 256


class HostResult(NamedTuple):
    label: int
    confidence: int
    score: int
    # One byte per class, from `predict_scores`. Empty for PENDING.
    class_scores: bytes


class HostValue(NamedTuple):
    """A regression model's result. The fields are those of DeviceValue."""

    predicted: int
    value_bits: int
    fixed: int


HOST_PENDING = HostResult(PENDING, 0, 0, b"")


class Comparison(NamedTuple):
    """The host's and the device's results for one request."""

    # The input vector. For a batch or a whole recording, its last sample.
    row: np.ndarray
    host: HostResult | HostValue
    device: DeviceResult | DeviceValue | DeviceBatch
    # If the request finished a whole recording, its number of samples.
    recording_length: int | None = None

    @property
    def matches(self) -> bool:
        match self.host, self.device:
            case HostResult() as host, DeviceResult() as device:
                return (
                    device.predicted == device.label == host.label
                    and device.confidence == host.confidence
                    and device.score == host.score
                    and device.scores_crc == zlib.crc32(host.class_scores)
                )
            case HostValue() as host, DeviceValue() as device:
                return host == (device.predicted, device.value_bits, device.fixed)
        return self.host == HOST_PENDING and self.device.predicted == PENDING


@dataclass
class Timing:
    """The durations of the calls that were timed, in seconds."""

    call_count: int = 0
    total: float = 0
    maximum: float = 0

    @property
    def mean(self) -> float:
        return self.total / self.call_count

    def add_duration(self, seconds: float | None) -> None:
        if seconds is not None:
            self.call_count += 1
            self.total += seconds
            self.maximum = max(self.maximum, seconds)

    def add_result(self, result: DeviceResult | DeviceValue | DeviceBatch) -> None:
        if not isinstance(result, DeviceBatch):
            self.add_duration(result.seconds)
        elif result.seconds is not None:
            self.call_count += result.sample_count
            self.total += result.seconds
            self.maximum = max(self.maximum, result.max_seconds or 0)


@dataclass
class VerificationCounts:
    """The outcome of verifying one set of rows."""

    total_count: int
    sent_count: int = 0
    # The rows, the windows or the whole recordings that produced a result, and those timed.
    prediction_count: int = 0
    timed_prediction_count: int = 0
    mismatches: list[Comparison] = field(default_factory=list)
    # Of `predict` or `push`, and of `finish`.
    timing: Timing = field(default_factory=Timing)
    finish_timing: Timing = field(default_factory=Timing)
    # The device's raw score for each prediction of a classifier or an anomaly detector.
    scores: list[int] = field(default_factory=list)

    def add_comparison(self, comparison: Comparison) -> None:
        device = comparison.device
        if comparison.recording_length is None:
            self.sent_count += device.sample_count if isinstance(device, DeviceBatch) else 1
            self.timing.add_result(device)
        else:
            self.finish_timing.add_result(device)
        if comparison.host != HOST_PENDING:
            self.prediction_count += 1
            self.timed_prediction_count += device.seconds is not None
            if isinstance(device, DeviceResult):
                self.scores.append(device.score)
        if not comparison.matches:
            self.mismatches.append(comparison)


@dataclass
class Verification:
    # The caller's rows, and the model's boundary test vectors.
    data: VerificationCounts
    boundary: VerificationCounts
    # The caller's rows that the input type cannot represent. `data` excludes them.
    unrepresentable_count: int
    # The model that gave the host's results. It includes `device_state`, if it is learnable.
    model: Model
    device_state: DeviceState | None

    @property
    def samples(self) -> int:
        """The number of rows sent."""
        return self.data.sent_count + self.boundary.sent_count

    @property
    def mismatches(self) -> list[Comparison]:
        return self.data.mismatches + self.boundary.mismatches

    @property
    def max_call_seconds(self) -> float | None:
        """The slowest `predict` or `push` of both sets.

        None unless the timed calls include a prediction, since the slowest push may come last.
        """
        if not (self.data.timed_prediction_count or self.boundary.timed_prediction_count):
            return None
        return max(self.data.timing.maximum, self.boundary.timing.maximum) or None


class RowComparator:
    """Compares the results of a model without a window. `model` may be replaced between calls."""

    def __init__(self, link: Link, model: Model) -> None:
        self.model, self._link = model, link
        # What `Model.classify` got for the last result.
        self.last_features = np.empty(0, np.float32)

    def compare_sample(self, sample: np.ndarray) -> Comparison:
        self.last_features = sample
        return compare_row(self._link, self.model, sample)

    def compare_samples(self, samples: np.ndarray) -> Iterator[Comparison]:
        return map(self.compare_sample, samples)

    def finish_recording(self) -> Comparison | None:
        """Return the comparison for a whole recording, or None if there is none to finish."""
        return None

    def repeat_input(self) -> None:
        """Send the input of the last result again."""
        self._link.classify(self.last_features)


class StreamComparator(RowComparator):
    """Compares a windowed model's results, on samples that continue one recording."""

    def __init__(self, link: Link, model: Model) -> None:
        assert model.window
        super().__init__(link, model)
        self._stream, self._is_whole = Stream(link, model.window), model.window.whole

    def compare_sample(self, sample: np.ndarray) -> Comparison:
        completes_window = self._stream.pending_count == 0
        device_result = self._stream.push_sample(sample)
        host_result = self._compute_host_result() if completes_window else HOST_PENDING
        return Comparison(sample, host_result, device_result)

    def compare_samples(self, samples: np.ndarray) -> Iterator[Comparison]:
        """Yield a comparison for each completed window, and for each batch of samples between."""
        while len(samples):
            if self._stream.pending_count:
                batch = self._stream.push_samples(samples)
                yield Comparison(samples[batch.sample_count - 1], HOST_PENDING, batch)
                samples = samples[batch.sample_count :]
            else:
                yield self.compare_sample(samples[0])
                samples = samples[1:]

    def finish_recording(self) -> Comparison | None:
        if not (self._is_whole and (history := self._stream.history)):
            return None
        host_result = self._compute_host_result()
        return Comparison(history[-1], host_result, self._stream.finish_recording(), len(history))

    def repeat_input(self) -> None:
        self._stream.repeat_window()

    def _compute_host_result(self) -> HostResult | HostValue:
        features = self.model.extract_features(np.array(self._stream.history))
        self.last_features = features[0]
        return _compute_host_results(self.model, features)[0]


def start_comparator(link: Link, model: Model) -> RowComparator:
    """Return a comparator for `model`. With a window, this starts a new recording."""
    return (StreamComparator if model.window else RowComparator)(link, model)


def compare_row(link: Link, model: Model, row: np.ndarray) -> Comparison:
    """Run one float32 row on the host and the device. `model` must have no window."""
    return Comparison(row, _compute_host_results(model, row[None])[0], link.classify(row))


def make_comparator(link: Link, model: Model) -> Callable[[np.ndarray], Comparison]:
    """Return a function that compares one row a call. For a windowed model, the rows of
    successive calls form one recording."""
    return start_comparator(link, model).compare_sample


def verify_model(
    link: Link,
    model: Model,
    input: str = "float",
    rows: np.ndarray | None = None,
    recording_ids: np.ndarray | None = None,
    *,
    data_timeout: float = math.inf,
    boundary_timeout: float = math.inf,
    progress: Callable[[str, int, int], None] = lambda *_: None,
) -> Verification:
    """Compare the device with the host on `rows`, and then on the model's boundary test vectors.

    `rows` has shape (row_count, feature_count). `recording_ids`, of shape (row_count,), separates
    a windowed model's recordings; by default the rows are one recording. Each set stops after its
    timeout, in seconds. `progress` receives the set's name, the rows sent and the set's size.
    The host's results for a learnable model include what the device has learned.
    """
    rows = np.empty((0, len(model.io_schema.features))) if rows is None else rows
    recordings = select_representable_recordings(model.io_schema, rows, recording_ids, input)
    with open_device_state(link, model) if model.learning else nullcontext() as device_state:
        model = device_state.model if device_state else model
        data = verify_recordings(
            link, model, recordings, data_timeout, partial(progress, "Data rows")
        )
        boundary = verify_recordings(
            link,
            model,
            generate_test_recordings(model, input),
            boundary_timeout,
            partial(progress, "Boundary test vectors"),
        )
    return Verification(data, boundary, len(rows) - data.total_count, model, device_state)


def verify_recordings(
    link: Link,
    model: Model,
    recordings: list[np.ndarray],
    timeout: float = math.inf,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> VerificationCounts:
    """Compare the float32 rows of `recordings`, which are independent if there is no window."""
    counts = VerificationCounts(sum(map(len, recordings)))
    deadline = time.monotonic() + timeout
    for comparison in _compare_recordings(link, model, recordings) if recordings else ():
        counts.add_comparison(comparison)
        progress(counts.sent_count, counts.total_count)
        # The timeout applies only after the first prediction, however long a window is. A whole
        # recording is checked only by its result, so the timeout does not interrupt one.
        is_whole = model.window and model.window.whole
        can_stop = comparison.recording_length if is_whole else counts.prediction_count
        if can_stop and time.monotonic() > deadline:
            break
    return counts


def _compare_recordings(
    link: Link, model: Model, recordings: list[np.ndarray]
) -> Iterator[Comparison]:
    """Yield the comparisons, shuffling the rows or, with a window, the recordings."""
    # Only the first rows may be timed or sent, so they must be a representative sample.
    rng = np.random.default_rng(0)
    if not model.window:
        rows = rng.permutation(np.concatenate(recordings))
        for start in range(0, len(rows), BATCH_SIZE):
            batch = rows[start : start + BATCH_SIZE]
            for row, host_result in zip(batch, _compute_host_results(model, batch), strict=True):
                yield Comparison(row, host_result, link.classify(row))
        return
    comparator = None
    for index in rng.permutation(len(recordings)):
        # Whole recordings share a stream, which checks that `finish` resets the state.
        if not (comparator and model.window.whole):
            comparator = StreamComparator(link, model)
        yield from comparator.compare_samples(recordings[index])
        if comparison := comparator.finish_recording():
            yield comparison


def _compute_host_results(model: Model, x: np.ndarray) -> list[HostResult] | list[HostValue]:
    """Return a result for each row of `x`, which holds what `Model.classify` takes."""
    if model.target:
        classes, fixed, values = model.predict_values(x)
        predicted = classes if model.window else np.zeros_like(classes)
        columns = [column.tolist() for column in (predicted, values.view(np.uint32), fixed)]
        return list(map(HostValue, *columns, strict=True))
    columns = [column.tolist() for column in model.classify(x)]
    class_scores = [scores.tobytes() for scores in model.predict_scores(x)]
    return list(map(HostResult, *columns, class_scores, strict=True))
