"""The novelty detector: what it rejects and accepts, and how metrics count it."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

from kilofit.trainer import LinearClassifier, M5Regressor, to_windows
from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.data.frames import to_dataset, to_regression_dataset
from kilofit.trainer.explain import explainer
from kilofit.trainer.learners import LEARNERS, TreeClassifier
from kilofit.trainer.metrics import evaluate_model
from kilofit.trainer.model.novelty import TOO_MANY_MISSING
from kilofit.trainer.reading import ReadOptions, read_training
from kilofit.trainer.training import DEFAULT_REJECTION_RATE, train
from support.gestures import load_gesture_samples, train_gesture_model
from support.tools import EXAMPLES


def is_rejected(model, x, recording_ids=None):
    classes = model.classify(
        model.extract_features(np.asarray(x, np.float32), recording_ids)
    ).classes
    return classes == len(model.labels) - 1


def train_rejecting_tree(x, y):
    return train(TreeClassifier(), to_dataset(np.asarray(x, float), np.asarray(y)), reject=True)


@pytest.mark.parametrize("learner", LEARNERS)
def test_detector_rejects_outliers_and_accepts_held_out_rows(learner):
    data = to_dataset(*load_breast_cancer(return_X_y=True))
    held_out = np.arange(0, len(data.y), 2)
    model, x = (
        train(LEARNERS[learner](), data.exclude_rows(held_out), reject=True),
        data.x[held_out],
    )
    assert model.labels == ["0", "1", "unknown"]
    assert is_rejected(model, x).mean() <= 2 * DEFAULT_REJECTION_RATE
    column = np.arange(30) == np.arange(len(x))[:, None] % 30
    far = x.max(axis=0) + 5 * np.ptp(x, axis=0)
    for outliers in (x * 10, np.where(column, far, x), np.where(column, -np.inf, x), x * 0 + 32767):
        assert is_rejected(model, outliers).mean() >= 0.95
    assert is_rejected(model, x * np.nan).all()
    assert is_rejected(model, np.where(column, np.nan, x)).mean() <= 0.05


def test_each_class_has_separate_ranges():
    random = np.random.default_rng(0)
    y = np.arange(600) % 2
    model = train_rejecting_tree(random.normal(size=(600, 2)) + 50 * y[:, None], y)
    assert is_rejected(model, [[0, 0], [50, 50], [0, 50], [25, 25]]).tolist() == [0, 0, 1, 1]
    assert model.classify(np.array([[0, 0], [0, 900], [900, 50]])).confidences[1:].tolist() == [
        0,
        0,
    ]
    assert "But x1 is 900, and for " in "\n".join(
        explainer(model).explain_sample(np.float32([0, 900]))
    )


def test_training_outlier_does_not_widen_a_range():
    x = np.random.default_rng(0).normal(size=(400, 2))
    x[5, 1] = 99999
    assert is_rejected(train_rejecting_tree(x, x[:, 0] > 0), [[1, 1], [1, 500]]).tolist() == [0, 1]


def test_range_stays_narrow_at_a_large_offset():
    x = np.random.default_rng(0).normal(101325.5, 5, size=(400, 1))
    model = train_rejecting_tree(x, x[:, 0] > 101325)
    assert is_rejected(model, [[101330], [101400], [101250]]).tolist() == [0, 1, 1]


def test_saturated_input_is_rejected_near_the_training_range():
    x = np.random.default_rng(0).integers(-32000, 32000, size=(400, 2))
    model = train_rejecting_tree(x, x[:, 0] > 0)
    assert is_rejected(model, [[9, 32100], [9, 32767], [9, -32768]]).tolist() == [0, 1, 1]


def test_invalid_categories_count_as_missing():
    model = train(TreeClassifier(), read_training([EXAMPLES / "tennis.csv"]).data, reject=True)
    assert is_rejected(model, [[0, 0, 0, 0], [0, 0, 0, 9], [7, 0.5, -1, np.nan]]).tolist() == [
        0,
        0,
        1,
    ]


def test_unknown_label_does_not_collide_with_a_class():
    x = np.arange(40)[:, None]
    model = train_rejecting_tree(x, np.where(x[:, 0] < 20, "Unknown", "known"))
    assert model.predict([[1], [39], [1e6]]).tolist() == ["Unknown", "known", "unknown input"]


def test_rejected_rows_count_as_errors():
    options = ReadOptions(label="species")
    data = read_training([EXAMPLES / "penguins.csv"], options).data
    model = train(TreeClassifier(), data, reject=True)
    assert np.shape(model.validation.confusion) == (4, 4)
    outliers = to_dataset(np.full((3, 7), 1e9), np.array(["Adelie", "Emperor", "unknown"]))
    metrics = evaluate_model(model, outliers)
    assert metrics.classes == [*model.labels, "Emperor"]
    assert (metrics.rejection_rate, metrics.accuracy) == (1, 1 / 3)


def test_reject_requires_enough_rows_for_folds():
    with pytest.raises(KilofitError, match="--reject is calibrated on held-out rows"):
        train_rejecting_tree([[0], [1]], [0, 1])


@pytest.mark.parametrize("learner", ["tree", "linear"])
def test_window_detector_rejects_clamped_and_missing_samples(learner):
    model, samples = train_gesture_model(learner), load_gesture_samples()
    x, recording_ids = samples.x, samples.recording_ids
    assert is_rejected(model, x, recording_ids).mean() <= 0.03
    spiked = np.where(np.arange(len(x))[:, None] % 90 == 0, [0, 1e30, 0], x)
    for outliers in (x * 10, x * 0 + 32767, x * [1, 0, 1] + [0, 9000, 0], x * np.nan, spiked):
        assert is_rejected(model, outliers, recording_ids).mean() >= 0.95
    window = x[samples.y == model.labels.index("rest")][:96].copy()
    window[48:] = np.nan
    assert model.classify(model.extract_features(window)).scores.tolist() != [TOO_MANY_MISSING]
    window[47] = np.nan
    assert model.predict(window).tolist() == ["unknown"]
    assert model.classify(model.extract_features(window)).scores.tolist() == [TOO_MANY_MISSING]


def draw_correlated_rows(seed, count):
    rng = np.random.default_rng(seed)
    return rng.uniform(-3, 3, (count, 1)) + rng.normal(size=(count, 3)) / 5


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_distance_rejects_rows_inside_every_range(task):
    x = draw_correlated_rows(0, 600)
    if task == "regression":
        model = train(M5Regressor(), to_regression_dataset(x, x.sum(axis=1)), reject=True)
    else:
        model = train_rejecting_tree(x, np.abs(x[:, 0]) > 1.5)
    rows = np.float32([[2, 2, 2], [2, -2, 2]])
    assert (model.predict_indices(rows) == len(model.labels) - 1).tolist() == [False, True]
    lines = explainer(model).explain_sample(rows[1])
    heading = next(i for i, line in enumerate(lines) if line.startswith("But its distance"))
    assert lines[heading + 2].split()[0] == "x1"


@pytest.mark.parametrize("rate", [0.005, 0.02, 0.2])
def test_ranges_and_distance_share_the_rate(rate):
    x = draw_correlated_rows(0, 2000)
    data = to_dataset(x, x[:, 0] > 0)
    model = train(TreeClassifier(), data, reject=True, false_positive_rate=rate)
    assert rate / 3 < is_rejected(model, draw_correlated_rows(1, 20_000)).mean() <= 2 * rate


def test_whole_recordings_of_noise_are_rejected():
    samples = load_gesture_samples()
    model = train(
        LinearClassifier(), to_windows(samples, "whole", features="statistics"), reject=True
    )
    rng = np.random.default_rng(0)
    noise = rng.normal(samples.x.mean(axis=0), samples.x.std(axis=0), samples.x.shape)
    assert is_rejected(model, noise, samples.recording_ids).mean() > 0.8
    assert is_rejected(model, samples.x, samples.recording_ids).mean() <= 0.04


def test_classes_share_the_ranges_of_a_sliding_window():
    detector = train_gesture_model("linear").novelty_detector
    assert detector.distance_test and len(detector.ranges) == 1


def test_scattered_class_gets_more_centers_than_a_compact_one():
    y = np.arange(600) % 2
    x = np.random.default_rng(0).normal(size=(600, 2)) * (1 + 9 * y[:, None]) + 100 * y[:, None]
    centers = train_rejecting_tree(x, y).novelty_detector.distance_test.distance.centers
    # The centers of one class have the same weights.
    compact_count = sum(center.weights == centers[0].weights for center in centers)
    assert len(centers) == 16 and compact_count <= 3
