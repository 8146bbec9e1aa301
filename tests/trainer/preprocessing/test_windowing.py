"""Windows: their arithmetic, their units, their folds and their place in the model file."""

from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np
import pytest

from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.data.dataset import Dataset
from kilofit.trainer.data.splits import make_folds
from kilofit.trainer.learners import KNNClassifier, TreeClassifier
from kilofit.trainer.metrics import compute_metrics, evaluate_model
from kilofit.trainer.model.model import Model
from kilofit.trainer.model.postprocessors import Predictions
from kilofit.trainer.model.schema import Feature, Schema
from kilofit.trainer.preprocessing.windowing import to_windows
from kilofit.trainer.training import cross_validate, train
from support.gestures import load_gesture_samples, train_gesture_model


def make_samples(x, y=None, recording_ids=None):
    x = np.asarray(x, np.float32).reshape(len(x), -1)
    y = np.arange(len(x)) * 2 // len(x) if y is None else np.asarray(y)
    schema = Schema([Feature(name) for name in "abcd"[: x.shape[1]]], ["one", "two"])
    return Dataset(schema, x, y, recording_ids)


def compute_float_features(window):
    """Return each feature by the prefix of its name, in the samples' own units."""
    a, b = window.astype(float).T
    above = a > a.mean()
    return {
        "a mean": a.mean(),
        "a spread": np.abs(a - a.mean()).mean(),
        "a min": a.min(),
        "a max": a.max(),
        "a change": np.abs(np.diff(a)).mean(),
        "a above": above.sum(),
        "a crossings": sum(p != q for p, q in pairwise(above)),
        "a turn b": (np.diff(a) * np.where(b > b.mean(), 1, -1)[1:]).mean(),
    }


def test_features_match_a_worked_example():
    x = np.array([[0, 5], [10, 5], [4, -5], [-2, -5]] * 2)
    windows = to_windows(make_samples(x), 4, 4)
    found = dict(zip([f.name for f in windows.schema.features], windows.x[0], strict=True))
    expected = {"a mean": 3, "a spread": 4, "a min": -2, "a max": 10, "a change * 10": 73}
    expected |= {"a above": 2, "a crossings": 2, "a turn b * 10": 73}
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("offset", "amplitude"), [(0, 1), (9.8, 2), (0, 30000), (101325, 40), (-3e-5, 1e-6), (0, 1e30)]
)
def test_feature_name_is_its_formula(offset, amplitude):
    # Two values each, so that no sample is near the mean, where rounding would decide.
    random = np.random.default_rng(0)
    x = (offset + amplitude * random.choice([-0.93, 0.71], (256, 2))).astype(np.float32)
    windows = to_windows(make_samples(x), 32, 32)
    for row, start in zip(windows.x, windows.window_starts, strict=True):
        for stem, value in compute_float_features(x[start : start + 32]).items():
            (index,) = [i for i, f in enumerate(windows.schema.features) if stem in f.name]
            formula = windows.schema.features[index].name.replace(stem, f"({float(value)!r})")
            assert row[index] == pytest.approx(eval(formula), abs=10, rel=0.002)
    assert np.ptp(windows.window.quantizer.quantize(windows.window.sample_schema, x)) > 500


@pytest.mark.parametrize("extreme", [0, np.nan, np.inf, 3.4e38, -3.4e38, 1e-44, 2**30])
def test_extreme_channel_values_do_not_reduce_accuracy(extreme):
    random = np.random.default_rng(0)
    x = random.normal(size=(800, 3)) * np.repeat([1, 5], 400)[:, None]
    x[:, 1], x[::7, 2], x[123, 0] = extreme, extreme, extreme
    model = train(TreeClassifier(), to_windows(make_samples(x), 20, 10), reject=True)
    assert model.validation.accuracy > 0.9


def test_windows_do_not_span_recordings_or_labels():
    recording_ids, y = np.repeat([0, 1, 2], [25, 9, 30]), np.repeat([0, 1], [48, 16])
    notes = []
    windows = to_windows(make_samples(np.arange(64), y, recording_ids), 10, 5, report=notes.append)
    assert windows.window_starts.tolist() == [0, 5, 10, 15, 34, 48, 53]
    assert windows.y.tolist() == [0, 0, 0, 0, 0, 1, 1]
    assert "Skipped 1 recording shorter than a window: one (1)." in notes[0]


@pytest.mark.parametrize("recording_count", [2, 3, 12])
def test_no_sample_is_in_both_training_and_test_rows(recording_count):
    ids = np.arange(2400) * recording_count // 2400
    windows = to_windows(make_samples(np.arange(2400), ids % 2, ids), 50, 7)
    split = make_folds(windows, 5, 0)
    assert sorted(np.concatenate(split.held_out)) == list(range(len(windows.y)))
    for rows in split.held_out:
        held, kept = (
            set((starts[:, None] + np.arange(50)).ravel())
            for starts in (windows.window_starts[rows], windows.exclude_rows(rows).window_starts)
        )
        assert not held & kept
        assert len(held | kept) > 0.9 * 2400


def test_overlapping_windows_do_not_inflate_accuracy():
    accuracies, leaky = [], []
    for seed in range(4):
        windows = to_windows(
            make_samples(np.random.default_rng(seed).normal(size=(2000, 3))),
            50,
            2,
            features="statistics",
        )
        accuracies.append(cross_validate(KNNClassifier(k=1), windows).accuracy)
        shuffled = replace(windows, group_by="none", window_starts=None)
        leaky.append(cross_validate(KNNClassifier(k=1), shuffled).accuracy)
    assert np.mean(accuracies) < 0.62
    assert np.mean(leaky) > 0.95


def test_recording_result_is_majority_vote_then_confidence():
    windows = to_windows(make_samples(np.arange(24), recording_ids=np.arange(24) // 6), 2, 2)
    model = TreeClassifier().fit_dataset(windows)
    windows = windows.select_rows(np.arange(11))
    classes = np.array([0, 0, 1, 0, 1, 1, 1, 1, 1, 0, 1])
    confidences = np.array([1, 1, 255, 255, 1, 1, 9, 9, 9, 100, 101])
    metrics = compute_metrics(model, windows, Predictions(classes, confidences, classes))
    assert (metrics.recording_counts, metrics.accuracy) == ((3, 4), 7 / 11)


def test_python_api_takes_raw_samples():
    model, samples = train_gesture_model(), load_gesture_samples()
    assert evaluate_model(model, samples).recording_counts == (32, 32)
    recording = samples.x[samples.recording_ids == 0]
    assert model.predict(recording).tolist() == ["circle"] * ((len(recording) - 96) // 16 + 1)
    assert len(model.predict(recording[:95])) == 0


@pytest.mark.parametrize(
    ("size", "hop", "message"),
    [
        (1, 1, "--window is 1"),
        (4, 0, "--hop is 0"),
        (70, 1, "has 60"),
        (50, 1, "No recording of 'two'"),
    ],
)
def test_to_windows_rejects_invalid_sizes(size, hop, message):
    with pytest.raises(KilofitError, match=message):
        to_windows(make_samples(np.arange(100), np.arange(100) // 60), size, hop)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("window.size", 4096),
        ("window.hop", 0),
        ("window.statistics.0.channel", 3),
        ("window.statistics.23.partner", 3),
        ("window.statistics.0.kind", "median"),
        ("window.statistics", []),
        ("window.channels.0.categories", ["a"]),
        ("window.grid.axes.0.feature", 1),
        ("window.grid.axes.0.scale", 2**20),
        ("guard.label", "wave"),
        ("guard.most_missing", 24),
        ("guard.features.14", 24),
        ("guard.features.1", 0),
        ("guard.ranges", []),
        ("guard.ranges.0", []),
        ("guard.ranges.0.0", [5, 4]),
        ("guard.ranges.0.0", [5, 2**31]),
        ("validation.takes", [0, 0]),
    ],
)
def test_load_rejects_corrupt_window_fields(path, value, tmp_path):
    file = tmp_path / "model.json"
    train_gesture_model().save(file)
    assert Model.load(file) == train_gesture_model()
    content = part = msgspec.json.decode(file.read_bytes())
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        part = part[step]
    part[last] = value
    file.write_bytes(msgspec.json.encode(content))
    with pytest.raises(KilofitError, match="corrupt"):
        Model.load(file)
