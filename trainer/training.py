"""Fitting a model on all rows, and measuring its accuracy on held-out rows."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from .common.errors import KilofitError, require
from .common.formatting import format_list
from .data.dataset import Dataset
from .data.recordings import compute_model_inputs
from .data.splits import FoldSplit, GroupingError, make_folds
from .learners.anomaly import AnomalyDetector
from .learners.base import Estimator
from .learners.incremental import count_selected_features, is_learnable
from .learners.linear import LinearClassifier
from .metrics import compute_metrics, evaluate_model
from .model.learning.stores import REJECT_CONFLICT
from .model.model import Model
from .model.novelty import DistanceTest
from .model.postprocessors import Predictions
from .model.target import ValuePredictions
from .model.validation import Validation
from .preprocessing.feature_selection import FeatureSelection
from .preprocessing.novelty import NoveltyRanges, choose_margin
from .preprocessing.novelty_distance import (
    DEFAULT_MAX_BYTES,
    choose_threshold,
    fit_distance_test,
    set_threshold,
)
from .preprocessing.score_threshold import validate_rate
from .preprocessing.signal_summary import summarize_signals

DEFAULT_FOLD_COUNT = 5
# The fraction of known input that a novelty detector may reject.
DEFAULT_REJECTION_RATE = 0.02
# A new recording often has one extreme feature. So with a distance test, a sliding window's ranges
# detect only sensor faults: all classes share them, and their margin is wide.
_WINDOW_MARGIN_FACTOR, _MIN_WINDOW_MARGIN = 2, 0.6
# With this many random test rows, the accuracy's standard error is at most a quarter of a point.
_SUFFICIENT_TEST_ROWS = 40_000

Reporter = Callable[[str], None]
# Gets the name of the step, the number of models that are fitted, and their total.
ProgressCallback = Callable[[str, int, int], None]


def train(
    learner: Estimator,
    data: Dataset,
    folds: int | None = None,
    test: Dataset | None = None,
    report: Reporter = lambda _: None,
    reject: bool = False,
    max_features: int | None = None,
    progress: ProgressCallback = lambda *_: None,
    false_positive_rate: float | None = None,
) -> Model:
    """Return the fitted model, validated on `test` or else on `folds` folds (0 for none).

    `reject` adds a novelty detector, which is always calibrated on folds. `report` gets notes.
    `max_features` is as in `fit_model`. `false_positive_rate` is the novelty detector's, or
    overrides that of an `AnomalyDetector`, which is always calibrated on folds too.
    """
    require(folds is None or test is None, "Give either folds or a test file, not both.")
    require(folds in (None, 0) or folds >= 2, f"folds is {folds}. Give at least 2, or 0 for none.")
    require(not (reject and is_learnable(learner)), REJECT_CONFLICT)
    check_test_classes(data, test)
    check_detector_options(learner.task, reject, false_positive_rate)
    if isinstance(learner, AnomalyDetector):
        if false_positive_rate is not None:
            learner = copy(learner).set_params(false_positive_rate=false_positive_rate)
        progress("Training", 0, 1)
        model = learner.fit_dataset(data, folds, report, max_features)
        if test is not None:
            model.validation = evaluate_model(model, test).to_validation("held-out data")
        progress("Training", 1, 1)
        return model
    uses_folds = reject or (test is None and folds != 0)
    fit_count = 1 + (folds or DEFAULT_FOLD_COUNT) if uses_folds else 1
    fit_indices = itertools.count()

    def fit_and_report(rows: Dataset) -> Model:
        progress("Training", next(fit_indices), fit_count)
        return fit_model(learner, rows, max_features, keep_statistics=reject)

    model, seed = fit_and_report(data), learner.random_state
    if reject:
        model = add_novelty_detector(
            model, fit_and_report, data, folds, seed, report, false_positive_rate
        )
    if test is not None:
        model.validation = evaluate_model(model, test).to_validation("held-out data")
    elif folds != 0 and not reject:
        try:
            model.validation = _validate_on_folds(fit_and_report, data, folds, seed, report)
        except GroupingError:
            raise
        except KilofitError as error:
            # The hyperparameters suit the whole table, so a fold must have been too small.
            report(f"Accuracy is not measured, as there are too few rows for folds. {error}")
    # The summary alone never raises the format, which is part of the fingerprint.
    if data.window and model.format > 1:
        model.signals = summarize_signals(data)
    progress("Training", fit_count, fit_count)
    return model


def fit_model(
    learner: Estimator,
    data: Dataset,
    max_features: int | None = None,
    keep_statistics: bool = False,
) -> Model:
    """Return `learner` fitted to `data`, from which it selects window features first.

    The model has its own window and schema, so `compute_model_inputs` gives its rows. It has at
    most `max_features` window features. With only the statistics family and no `max_features`,
    nothing is selected. `keep_statistics` adds all statistics to the selection, for a novelty
    detector: an unknown input may differ in those that do not separate the classes.
    """
    if isinstance(learner, AnomalyDetector):
        return learner.fit_dataset(data, max_features=max_features)
    has_choices = set(data.feature_families) - {"statistics"} or max_features is not None
    if not data.window or not has_choices:
        return learner.fit_dataset(data)
    require(
        0 <= learner.random_state < 2**32,
        f"random_state is {learner.random_state}; expected an integer from 0 to {2**32 - 1}.",
    )
    if is_learnable(learner):
        max_features, keep_statistics = max_features or count_selected_features(data.window), True
    selection = FeatureSelection(data, learner.random_state, max_features, keep_statistics)
    if isinstance(learner, LinearClassifier) and learner.regularisation is None:
        learner = copy(learner).set_params(regularisation=selection.select_regularisation())
    return learner.fit_dataset(selection.data)


def check_detector_options(task: str, reject: bool, false_positive_rate: float | None) -> None:
    require(
        not (reject and task == "anomaly"),
        "--reject does not apply to --task anomaly, which flags unfamiliar input already.",
    )
    if false_positive_rate is not None:
        validate_rate(false_positive_rate)
        require(
            reject or task == "anomaly",
            f"--false-positive-rate is {false_positive_rate}, but it needs --task anomaly or "
            "--reject.",
        )


def check_test_classes(data: Dataset, test: Dataset | None) -> None:
    if test is None or data.task == "anomaly":
        return
    if extra := test.schema.classes[len(data.schema.classes) :]:
        raise KilofitError(
            f"The test data has classes that the training data lacks: {format_list(extra)}. "
            "Train on some of their rows, or remove them."
        )


def cross_validate(
    learner: Estimator, data: Dataset, folds: int | None = None, report: Reporter = lambda _: None
) -> Validation:
    """Fit an integer model for each fold without its held-out rows, and test it on them."""
    return _validate_on_folds(
        partial(fit_model, learner), data, folds, learner.random_state, report
    )


def _validate_on_folds(
    fit: Callable[[Dataset], Model], data: Dataset, folds: int | None, seed: int, report: Reporter
) -> Validation:
    split, method = _plan_folds(data, folds, seed, report)
    predictions, model = [], None
    for fold, rows in enumerate(split.held_out):
        model = fit(split.select_training_rows(data, fold))
        x = compute_model_inputs(model, data.select_rows(rows))
        predictions.append(model.compute_predictions(x))
    assert model
    return pool_predictions(model, data, split.held_out, predictions, method)


def add_novelty_detector(
    model: Model,
    fit: Callable[[Dataset], Model],
    data: Dataset,
    folds: int | None = None,
    seed: int = 0,
    report: Reporter = lambda _: None,
    rate: float | None = None,
    max_distance_bytes: int = DEFAULT_MAX_BYTES,
) -> Model:
    """Return `model`, which is `fit(data)`, with a novelty detector and validated with it.

    The detector's margins and threshold are those at which the detectors of the folds reject
    `rate` of their held-out rows. The ranges may take half of that.
    """
    rate = DEFAULT_REJECTION_RATE if rate is None else rate
    validate_rate(rate)
    is_sliding = data.window is not None and not data.window.whole

    def fit_detector(model: Model, rows: np.ndarray) -> _UncalibratedDetector:
        x = compute_model_inputs(model, subset := data.select_rows(rows))
        inputs = dataclasses.replace(subset, schema=model.schema, x=x, window=model.window)
        ranges = NoveltyRanges.from_dataset(inputs, model.predict_indices(x))
        test = fit_distance_test(inputs, fold_ids[rows], seed, max_distance_bytes)
        if test and is_sliding:
            ranges = dataclasses.replace(ranges, per_class=ranges.overall)
        return _UncalibratedDetector(model, ranges, test)

    fold_results: list[tuple[_UncalibratedDetector, np.ndarray]] = []
    try:
        split, method = _plan_folds(data, folds or None, seed, report)
        fold_ids = split.compute_fold_ids(len(data.y))
        for fold, rows in enumerate(split.held_out):
            kept = split.find_training_rows(data, fold)
            detector = fit_detector(fit(data.select_rows(kept)), kept)
            x = compute_model_inputs(detector.model, data.select_rows(rows))
            fold_results.append((detector, x))
    except GroupingError:
        raise
    except KilofitError as error:
        raise KilofitError(
            f"--reject is calibrated on held-out rows, and there are too few rows for that. {error}"
        ) from error
    required = [d.ranges.compute_margins(x, d.model.predict_indices(x)) for d, x in fold_results]
    sample_size = _count_independent_samples(data)
    margins = [
        choose_margin(column, sample_size, rate / 2) for column in np.concatenate(required).T
    ]
    if is_sliding and all(detector.distance_test for detector, _ in fold_results):
        margins = [max(margin * _WINDOW_MARGIN_FACTOR, _MIN_WINDOW_MARGIN) for margin in margins]
    results = [detector.score_rows(x, margins) for detector, x in fold_results]
    # A row whose class is only in its own fold is unknown to that fold's detector.
    is_known = np.concatenate(
        [np.isin(data.y[rows], np.delete(data.y, rows)) for rows in split.held_out]
    )
    scores, is_rejected = (np.concatenate(part)[is_known] for part in zip(*results, strict=True))
    if (len(scores) + 1) * rate < 1:
        report(
            f"Too few rows to calibrate a false-positive rate of {rate:g}: that needs "
            f"{math.ceil(1 / rate - 1):,} held-out rows, and there are {len(scores):,}. "
            "The limits are extrapolated, so they may accept more unknown input."
        )
    threshold = choose_threshold(scores, is_rejected, rate, data.window)
    model = fit_detector(model, np.arange(len(data.y))).build_model(margins, threshold)
    final = [d.build_model(margins, threshold).compute_predictions(x) for d, x in fold_results]
    model.validation = pool_predictions(model, data, split.held_out, final, method)
    model.validate()
    return model


class _UncalibratedDetector(NamedTuple):
    model: Model
    ranges: NoveltyRanges
    distance_test: DistanceTest | None

    def build_model(self, margins: Sequence[float], threshold: float = math.inf) -> Model:
        detector = self.ranges.build_detector(margins)
        detector.distance_test = set_threshold(self.distance_test, threshold)
        return replace(self.model, novelty_detector=detector)

    def score_rows(self, x: np.ndarray, margins: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        """Return the threshold that each row needs, and whether the ranges reject it."""
        schema, test = self.model.schema, self.distance_test
        is_rejected = self.build_model(margins).predict_indices(x) == len(schema.classes)
        thresholds = test.compute_required_thresholds(schema, x) if test else np.zeros(len(x))
        return thresholds, is_rejected


def pool_predictions(
    model: Model,
    data: Dataset,
    held_out: list[np.ndarray],
    predictions: Sequence[Predictions | ValuePredictions],
    method: str,
) -> Validation:
    """Return the validation record of each fold's `predictions` on its `held_out` rows."""
    pooled = type(predictions[0])(*map(np.concatenate, zip(*predictions, strict=True)))
    tested = data.select_rows(np.concatenate(held_out))
    return compute_metrics(model, tested, pooled).to_validation(method)


def _count_independent_samples(data: Dataset) -> int:
    count = len(data.y) if data.recording_ids is None else len(np.unique(data.recording_ids))
    if data.window:
        # A long recording is as informative as several short ones.
        count = max(count, len(data.y) * data.window.hop // data.window.size // 2)
    return count


def _plan_folds(
    data: Dataset, folds: int | None, seed: int, report: Reporter
) -> tuple[FoldSplit, str]:
    """Return the folds to test, and the name of the method.

    Unless `folds` is given, a very large table of independent rows tests only the first folds.
    """
    split = make_folds(data, folds or DEFAULT_FOLD_COUNT, seed)
    require(split.held_out, "A class needs at least two distinct rows.")
    report(split.describe())
    method = f"{len(split.held_out)} {split.description}"
    tested_rows = np.cumsum([len(rows) for rows in split.held_out])
    needed = int(np.searchsorted(tested_rows, _SUFFICIENT_TEST_ROWS)) + 1
    if folds is None and split.exchangeable and needed < len(split.held_out):
        return split._replace(held_out=split.held_out[:needed]), f"{needed} of {method}"
    return split, method
