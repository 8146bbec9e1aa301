"""A trained model: a kernel and a postprocessor, with an optional window and novelty detector."""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np
from msgspec import field

from ..common.errors import KilofitError, require
from .kernels import AnyKernel
from .kernels.anomaly import AnomalyKernel
from .layout import TableLayout
from .learning.settings import Learning
from .learning.stores import validate_learning
from .novelty import NoveltyDetector, append_unknown_scores
from .postprocessors import POSTPROCESSORS, VALUE_POSTPROCESSOR, Predictions
from .schema import Record, Schema
from .serialization import read_model, write_model
from .signal_summary import SignalSummary
from .target import UNKNOWN_FIXED, TargetScale, ValuePredictions
from .test_streams import generate_test_stream
from .test_vectors import VectorCollector, generate_special_values, round_to_int16
from .validation import Validation
from .window import Window
lazy from ..data.frames import encode_inputs

Task = Literal["classification", "regression", "anomaly"]
Optimize = Literal["size", "speed"]
InputType = Literal["float", "int16"]
# Cells per chunk, so that a kernel's working arrays stay in the CPU cache.
_CHUNK_CELLS = 1 << 18


class Model(Record, rename={"novelty_detector": "guard"}, kw_only=True):
    # Raised on construction to the lowest format that can store the model. A default factory,
    # unlike a default, is always written.
    format: int = field(default_factory=lambda: 1)
    task: Task = "classification"
    learner: str
    # The learner's hyperparameters, for information.
    settings: dict[str, str | int | float | bool | None] = {}
    # The kernel's inputs and classes. With a window, the features are the window's.
    schema: Schema
    layout: TableLayout | None = None
    window: Window | None = None
    novelty_detector: NoveltyDetector | None = None
    validation: Validation | None = None
    # For the report's plots.
    signals: list[SignalSummary] | None = None
    # The defaults of `emit` and `build`.
    optimize: Optimize = "size"
    input: InputType = "float"
    # A key of POSTPROCESSORS. Format 1 has none, and uses the kernel's default.
    postprocessor: str | None = None
    # For regression.
    target: TargetScale | None = None
    # Set if a device can go on learning. See learning/state.py.
    learning: Learning | None = None
    kernel: AnyKernel

    def __post_init__(self) -> None:
        self._update_format()

    def _update_format(self) -> None:
        has_new_fields = (
            self.layout is not None
            or self.signals is not None
            or self.learning is not None
            or self.postprocessor
            or self.task != "classification"
        )
        stages = filter(None, (self.kernel, self.window, self.novelty_detector))
        stage_formats = [stage.required_format for stage in stages]
        self.format = max(self.format, *stage_formats, 2 if has_new_fields else 1)
        if self.format > 1:
            self.postprocessor = self.postprocessor_name

    @property
    def postprocessor_name(self) -> str:
        default = VALUE_POSTPROCESSOR if self.target else self.kernel.postprocessor_names[0]
        return self.postprocessor or default

    @property
    def labels(self) -> list[str]:
        """The name of each class index, including the novelty detector's."""
        detector = self.novelty_detector
        return [*self.schema.classes, detector.label] if detector else self.schema.classes

    @property
    def anomaly_threshold(self) -> int | None:
        """The highest raw score of a normal row, if the task is anomaly detection."""
        return self.kernel.threshold if isinstance(self.kernel, AnomalyKernel) else None

    @property
    def io_schema(self) -> Schema:
        """The caller's inputs, which are a sample's channels if there is a window, and labels."""
        features = self.window.channels if self.window else self.schema.features
        return Schema(features, self.labels, self.schema.label)

    def validate(self) -> None:
        self.schema.validate()
        self.kernel.validate(self.schema)
        require(
            self.postprocessor_name in self.kernel.postprocessor_names,
            f"postprocessor is {self.postprocessor!r}; this kernel takes "
            f"{' or '.join(self.kernel.postprocessor_names)}",
        )
        self._validate_task()
        for stage in filter(None, (self.window, self.novelty_detector)):
            stage.validate(self.schema)
        validate_learning(self.learning, self.schema, self.kernel, bool(self.novelty_detector))
        if self.validation:
            self.validation.validate(len(self.labels))
        for summary in self.signals or ():
            channel_count = len(self.window.channels) if self.window else 0
            summary.validate(len(self.schema.classes), channel_count)

    def _validate_task(self) -> None:
        is_regression, class_count = self.task == "regression", len(self.schema.classes)
        has_value = self.postprocessor_name == VALUE_POSTPROCESSOR
        require(
            is_regression == has_value == (self.target is not None) == (class_count == 1),
            f"task is {self.task!r}, with postprocessor {self.postprocessor_name!r} and "
            f"{class_count} classes; expected a target, {VALUE_POSTPROCESSOR!r} and 1 class for "
            "regression, and only then",
        )
        require(
            (self.task == "anomaly") == isinstance(self.kernel, AnomalyKernel),
            f"task is {self.task!r}; expected a kernel of kind 'anomaly' for anomaly detection, "
            "and only then",
        )
        require(
            not (self.task == "anomaly" and self.novelty_detector),
            "task is 'anomaly'; expected no guard with it",
        )
        test = self.novelty_detector and self.novelty_detector.distance_test
        require(
            self.window or not (test and test.root_features),
            "guard.distance_test.root_features is set; expected a window with it",
        )
        if self.target:
            self.target.validate(self.kernel.compute_output_bound(self.schema))

    def extract_features(
        self, x: np.ndarray, recording_ids: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the input of `classify`: `x` itself or, with a window, each window's features.

        `recording_ids` gives each sample's recording. By default, all samples are one recording.
        """
        if not self.window:
            return x
        x = _to_input_array(x, len(self.window.channels))
        starts = self.window.find_starts(
            np.zeros(len(x), int) if recording_ids is None else recording_ids
        )
        rows = self.window.extract_features(x, starts)
        if self.novelty_detector:
            rows[self.window.detect_dropouts(x, starts)] = np.nan
        return rows

    def compute_predictions(self, x: np.ndarray) -> Predictions | ValuePredictions:
        """Return `classify(x)` or, for regression, `predict_values(x)`."""
        return self.predict_values(x) if self.target else self.classify(x)

    def predict_values(self, x: np.ndarray) -> ValuePredictions:
        """Return a regression model's results on the device. `x` is as in `classify`."""
        if not self.target:
            raise KilofitError(f"This model's task is {self.task}, so it predicts no values.")
        parts = []
        for chunk in self._split_chunks(x):
            fixed = self.kernel.compute_outputs(self.schema, chunk).vectors[:, 0]
            zeros = np.zeros(len(chunk), np.int64)
            predictions = self._apply_detector(chunk, Predictions(zeros, zeros, zeros))
            parts.append((predictions.classes, fixed))
        classes, fixed = (np.concatenate(part, dtype=np.int64) for part in zip(*parts, strict=True))
        values = np.where(classes, np.float32(np.nan), self.target.to_float(fixed))
        return ValuePredictions(classes, np.where(classes, UNKNOWN_FIXED, fixed), values)

    def _require_classes(self) -> None:
        require(not self.target, "This model's task is regression, so it has no classes or scores.")

    def classify(self, x: np.ndarray) -> Predictions:
        """Return the device's results for `x`: shape (rows, features), categories as indices."""
        self._require_classes()
        parts = zip(*map(self._classify_chunk, self._split_chunks(x)), strict=True)
        return Predictions(*(np.concatenate(part, dtype=np.int64) for part in parts))

    def predict_indices(self, x: np.ndarray) -> np.ndarray:
        """Return `classify(x).classes`, faster."""
        if self.novelty_detector:
            return self.compute_predictions(x).classes
        return np.concatenate([self.kernel.predict(self.schema, c) for c in self._split_chunks(x)])

    def predict_scores(self, x: np.ndarray) -> np.ndarray:
        """Return the device's uint8 scores, with shape (rows, labels). `x` is as in `classify`."""
        self._require_classes()
        return np.concatenate([self._score_chunk(chunk) for chunk in self._split_chunks(x)])

    def _split_chunks(self, x: np.ndarray) -> list[np.ndarray]:
        x = _to_input_array(x, len(self.schema.features))
        step = max(_CHUNK_CELLS // max(x.shape[1], len(self.labels), 16), 256)
        return [x[start : start + step] for start in range(0, max(len(x), 1), step)]

    def _classify_chunk(self, x: np.ndarray) -> Predictions:
        return self._apply_detector(
            x, self.kernel.classify(self.schema, x, self.postprocessor_name)
        )

    def _apply_detector(self, x: np.ndarray, predictions: Predictions) -> Predictions:
        detector = self.novelty_detector
        return detector.reject_outliers(self.schema, x, predictions) if detector else predictions

    def _score_chunk(self, x: np.ndarray) -> np.ndarray:
        postprocessor = POSTPROCESSORS[self.postprocessor_name]
        output = self.kernel.compute_outputs(self.schema, x)
        scores = postprocessor.compute_scores(output)
        if not self.novelty_detector:
            return scores
        final = self.novelty_detector.reject_outliers(
            self.schema, x, postprocessor.classify(output)
        )
        return append_unknown_scores(scores, final.classes == len(self.schema.classes))

    def predict(self, table: Any) -> np.ndarray:
        """Return each row's label, for an array or a DataFrame. Integer labels come as integers.

        With a window, the table is one recording, and each of its windows gets a label. A
        regression model returns float32 values.
        """
        if self.target:
            return self.predict_values(self._encode_table(table)).values
        labels = np.array(self.labels)
        if all(label.removeprefix("-").isdecimal() and len(label) < 19 for label in self.labels):
            integers = np.array([int(label) for label in self.labels])
            labels = integers if (integers.astype(str) == labels).all() else labels
        return labels[self.predict_indices(self._encode_table(table))]

    def predict_proba(self, table: Any) -> np.ndarray:
        """Return the device's scores divided by their row sum, with a column for each label."""
        scores = self.predict_scores(self._encode_table(table)).astype(np.float64)
        # With over 510 classes, every score can round to 0.
        scores[~scores.any(axis=1)] = 1
        return scores / scores.sum(axis=1, keepdims=True)

    def _encode_table(self, table: Any) -> np.ndarray:
        return self.extract_features(encode_inputs(self.io_schema, table))

    def generate_test_vectors(self, input: InputType = "float") -> np.ndarray:
        """Return inputs that exercise every table entry and boundary that the input type reaches.

        With a window they are one stream of samples, so their order matters.
        """
        blocks = [self.kernel.generate_test_vectors(self.schema)]
        if self.novelty_detector:
            classes = self.kernel.predict(self.schema, blocks[0])
            blocks.append(
                self.novelty_detector.generate_test_vectors(self.schema, blocks[0], classes)
            )
        if self.window:
            # Prefer rows that the novelty detector accepts, since it hides the kernel's result.
            rows = round_to_int16(blocks[-1])
            is_known = self.predict_indices(rows) < len(self.schema.classes)
            stream = generate_test_stream(self.window, rows[is_known] if is_known.any() else rows)
            return round_to_int16(stream) if input == "int16" else stream
        collector, features = VectorCollector(*blocks), self.schema.features
        for index, feature in enumerate(features):
            values = generate_special_values(feature)
            # Spread over the kernel's rows, so that each value meets other parts of the model.
            block = blocks[0][np.linspace(0, len(blocks[0]) - 1, len(values), dtype=int)]
            block[:, index] = values
            collector.append(block)
        collector.append(np.tile(generate_special_values(features[0])[:, None], len(features)))
        rows = round_to_int16(collector.to_array()) if input == "int16" else collector.to_array()
        # Compared as bytes, since NaNs and zeros of each sign are different inputs.
        distinct = dict.fromkeys(row.tobytes() for row in rows)
        return np.frombuffer(b"".join(distinct), np.float32).reshape(-1, len(features)).copy()

    def save(self, path: str | os.PathLike[str]) -> None:
        self._update_format()
        write_model(self, Path(path))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Model:
        return read_model(Model, Path(path))


def _to_input_array(x: np.ndarray, column_count: int) -> np.ndarray:
    x = np.ascontiguousarray(x, np.float32)
    require(
        x.ndim == 2 and x.shape[1] == column_count,
        f"The input has shape {x.shape}; the model takes rows of {column_count} values.",
    )
    return x
