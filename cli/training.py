"""The training steps that `train`, `run` and `tune` share."""

from collections.abc import Sequence
from pathlib import Path

from ..trainer.common.errors import require
from .console import print_status
from .learning_reports import describe_state_size
from .options.board import open_progress_display
from .options.reading import DataOptions
from .options.training import LearnerOptions, StageOptions, ValidationOptions
from .reports import Report
lazy from ..trainer.data.dataset import Dataset
lazy from ..trainer.data.recordings import extract_windows
lazy from ..trainer.explain import explainer
lazy from ..trainer.explain.metrics import format_accuracy
lazy from ..trainer.metrics import get_validation_metrics
lazy from ..trainer.model.learning.state import LearningState
lazy from ..trainer.model.model import Model
lazy from ..trainer.preprocessing.windowing import parse_window_size, to_windows
lazy from ..trainer.reading import read_labelled, read_training
lazy from ..trainer.training import check_detector_options, train


def read_datasets(
    paths: Sequence[Path], reading: DataOptions, validation: ValidationOptions, stages: StageOptions
) -> tuple[Dataset, Dataset | None]:
    """Return the training set, and the test set or None. Both are windowed if --window is set."""
    require(
        stages.window is not None or stages.hop is None,
        f"--hop needs --window: --hop is {stages.hop}, but --window is not set.",
    )
    require(
        stages.window is not None or stages.features == "auto",
        f"--features needs --window: --features is {stages.features}, but --window is not set.",
    )
    check_detector_options(stages.task, stages.reject, stages.false_positive_rate)
    size = None if stages.window is None else parse_window_size(stages.window)
    training = read_training(paths, reading.to_read_options(stages.task))
    print_status("\n".join(training.notes))
    data = training.data
    if size is not None:
        data = to_windows(
            data, size, stages.hop, training.segment_ids, print_status, stages.features
        )
    if not validation.test:
        return data, None
    training_paths = {path.resolve() for path in paths}
    for path in validation.test:
        require(
            path.resolve() not in training_paths,
            f"--test is {path}, which is also training data; expected held-out data.",
        )
    test = read_labelled(
        validation.test,
        training.data.schema,
        reading.to_read_options(stages.task),
        training.data.layout,
    )
    print_status("\n".join(test.notes))
    if data.window:
        return data, extract_windows(
            test.data, data.window, data.schema.features, test.segment_ids, print_status
        )
    return data, test.data


def train_model(
    paths: Sequence[Path],
    reading: DataOptions,
    learner_options: LearnerOptions,
    validation: ValidationOptions,
    stages: StageOptions,
) -> tuple[Model, Dataset]:
    """Return the validated model and its training set. Status messages go to stderr."""
    learner = learner_options.build_learner(stages.task, windowed=stages.window is not None)
    data, test = read_datasets(paths, reading, validation, stages)
    with open_progress_display() as progress:
        model = train(
            learner,
            data,
            validation.folds,
            test,
            print_status,
            stages.reject,
            progress=progress,
            false_positive_rate=stages.false_positive_rate,
        )
    return model, data


def build_training_report(model: Model) -> Report:
    """Return the model's summary and validation accuracy, as text lines and as --json fields."""
    lines = [explainer(model).format_summary()]
    fields = {
        "model": model.learner,
        "settings": model.settings,
        {"regression": "r2", "anomaly": "auc"}.get(model.task, "accuracy"): None,
    }
    if model.validation and (metrics := get_validation_metrics(model)):
        lines.append(format_accuracy(metrics, model.validation.method))
        fields |= {**metrics.get_summary_fields(), "validation": model.validation.method}
    if model.learning:
        fields["learning_state_bytes"] = LearningState(model).store.state_size
        lines.append(describe_state_size(model))
    return lines, fields
