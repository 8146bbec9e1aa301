"""AnomalyDetector: its scores, its calibration, and its handling of awkward columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from kilofit.trainer import AnomalyDetector, KilofitError, TreeClassifier, to_windows
from kilofit.trainer.data.frames import to_dataset, to_normal_dataset
from kilofit.trainer.explain import explainer
from kilofit.trainer.model.distance import MAX_DISTANCE
from kilofit.trainer.training import train

MODES = np.array([[0, 0, 5], [40, 900, 5], [80, 0, -30]])


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def compute_flagged_rate(detector, x):
    return np.mean(detector.predict(x) == -1)


def train_with_notes(data, **options):
    notes = []
    return train(AnomalyDetector(), data, report=notes.append, **options), "\n".join(notes)


@parametrize_with_checks([AnomalyDetector()])
def test_scikit_learn_conformance(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("row_count", "rate"), [(30, 0.01), (100, 0.01), (400, 0.01), (400, 0.1), (3000, 0.002)]
)
def test_fresh_rows_are_flagged_at_most_at_twice_the_rate(row_count, rate):
    rng, rates = np.random.default_rng(0), []
    for draw in (rng.standard_normal, rng.standard_exponential, lambda s: rng.standard_t(4, s)):
        detector = AnomalyDetector(false_positive_rate=rate).fit(draw((row_count, 6)))
        rates.append(compute_flagged_rate(detector, draw((20_000, 6))))
    assert max(rates) <= 2 * rate
    assert row_count < 400 or np.mean(rates) > rate / 4


def test_columns_that_rarely_change_do_not_raise_the_rate():
    x, y = load_digits(return_X_y=True)
    rates, recalls = [], []
    for digit in (1, 4, 7):
        rows = np.random.default_rng(0).permutation(x[y == digit])
        detector = AnomalyDetector(false_positive_rate=0.03).fit(rows[:100])
        rates.append(compute_flagged_rate(detector, rows[100:]))
        recalls.append(compute_flagged_rate(detector, x[y != digit]))
    assert np.mean(rates) <= 0.06 and np.mean(recalls) > 0.6


def test_malignant_tumors_score_above_benign_ones():
    x, y = load_breast_cancer(return_X_y=True)
    detector, is_tested = AnomalyDetector().fit(x[y == 1][::2]), np.ones(len(y), bool)
    is_tested[np.flatnonzero(y == 1)[::2]] = False
    assert roc_auc_score(y[is_tested], detector.score_samples(x[is_tested])) > 0.93


@pytest.mark.parametrize("layout", ["shuffled", "consecutive", "files"])
def test_gaps_between_modes_are_anomalous(layout):
    modes = np.repeat([0, 1, 2], [500, 300, 60])
    modes = np.random.default_rng(0).permutation(modes) if layout == "shuffled" else modes
    data = to_normal_dataset(MODES[modes] + draw_normal(len(modes), 3))
    model, notes = train_with_notes(replace(data, file_ids=modes) if layout == "files" else data)
    assert "3 separate modes" in notes
    for mode in MODES:
        assert np.mean(model.predict(mode + draw_normal(1000, 3, seed=1)) == "anomaly") < 0.06
    between = [*(MODES + np.roll(MODES, 1, 0)) / 2, MODES.mean(axis=0), [0, 10, 5], [0, 900, 5]]
    assert set(model.predict(between)) == {"anomaly"}


def test_broken_correlation_is_anomalous_and_explained():
    load, noise = draw_normal(600), draw_normal(600, 3, seed=1)
    table = pd.DataFrame(
        {"load": load, "other": noise[:, 0], "current": 3 * load + noise[:, 1] / 5}
    )
    detector = AnomalyDetector().fit(table)
    rows = pd.DataFrame({"load": [1.5, 0.7], "other": 0, "current": [4.5, -2]})
    assert detector.predict(rows).tolist() == [1, -1]
    lines = explainer(detector.model_).explain_sample(np.float32(rows.iloc[1]))
    assert {line.split()[0] for line in lines[1:3]} == {"load", "current"}
    assert lines[-1].startswith("anomaly: score ")


@pytest.mark.parametrize("column_count", [1, 4, 60])
def test_score_rises_with_distance_until_it_saturates(column_count):
    detector = AnomalyDetector().fit(100 + draw_normal(400, column_count))
    for sign in (-1, 1):
        rows = np.full((7, column_count), 100.0)
        rows[:, -1] += sign * np.array([0, 4, 12, 25, 1e4, 1e30, np.inf])
        scores = -detector.score_samples(rows)
        assert (np.diff(scores[:5]) > 0).all() and (scores[4:] >= 0.99 * MAX_DISTANCE).all()
        assert detector.predict(rows)[[0, 2, 3, 4, 5, 6]].tolist() == [1, -1, -1, -1, -1, -1]


@pytest.mark.parametrize(("value", "changed"), [(0, 1e-4), (5, 6), (-3.3, -3.31), (1e5, 1e5 + 1)])
def test_change_in_constant_column_is_anomalous(value, changed):
    detector = AnomalyDetector().fit(np.column_stack([draw_normal(200, 2), [value] * 200]))
    assert detector.predict([[0, 0, value], [0, 0, changed]]).tolist() == [1, -1]


def test_constant_table_accepts_only_its_row():
    detector = AnomalyDetector().fit(np.full((50, 2), 7.0))
    assert detector.predict([[7, 7], [7, 8]]).tolist() == [1, -1]


@pytest.mark.parametrize(("offset", "scale"), [(101325, 2), (0, 1e-20), (-1e30, 1e28)])
def test_units_do_not_matter(offset, scale):
    detector = AnomalyDetector().fit(offset + scale * draw_normal(300, 2))
    assert detector.predict(offset + scale * np.array([[1, 0], [0, 8]])).tolist() == [1, -1]


def test_unseen_categories_and_combinations_are_anomalous():
    states = np.random.default_rng(0).integers(3, size=400)
    names = np.array(["idle", "slow", "fast"])[states]
    table = pd.DataFrame(
        {"state": names, "unit": "pump", "rpm": 1000 * states + 20 * draw_normal(400)}
    )
    rows = [["slow", "pump", 1000], ["idle", "pump", 2000], ["off", "pump", 0], ["idle", "fan", 0]]
    predictions = AnomalyDetector().fit(table).predict(pd.DataFrame(rows, columns=table.columns))
    assert predictions.tolist() == [1, -1, -1, -1]


@pytest.mark.parametrize("training_missing_rate", [0, 0.1])
def test_missing_values_are_skipped(training_missing_rate):
    def draw_rows(seed, missing_rate):
        rng = np.random.default_rng(seed)
        x = (
            rng.normal(size=(900, 1)) * 3
            + rng.normal(size=(900, 6))
            + rng.choice([0, 99], (900, 1))
        )
        return np.where(rng.random(x.shape) < missing_rate, np.nan, x)

    detector = AnomalyDetector().fit(draw_rows(0, training_missing_rate))
    assert compute_flagged_rate(detector, draw_rows(1, 0.1)) <= 0.02
    rows = [[np.nan, 99, 99, 99, 99, 99], [np.nan, 99, 99, 60, 99, 99], [np.nan] * 6]
    assert detector.predict(rows).tolist() == [1, -1, -1]


def test_training_glitch_does_not_blind_the_detector():
    x = draw_normal(120, 3)
    x[17, 1] = 9999
    assert AnomalyDetector().fit(x).predict([[0, 0, 0], [0, 0, 12]]).tolist() == [1, -1]


def test_small_table_gets_a_note_or_an_error():
    assert "that needs 174 rows" in train_with_notes(to_normal_dataset(draw_normal(60, 2)))[1]
    assert "Too few" not in train_with_notes(to_normal_dataset(draw_normal(174, 2)))[1]
    with pytest.raises(KilofitError, match="has 4 samples; anomaly detection needs at least 5"):
        AnomalyDetector().fit(draw_normal(4, 2))


@pytest.mark.parametrize("rate", [0, -0.1, 1, 5, np.nan, "0.1"])
def test_invalid_rate_is_refused(rate):
    with pytest.raises(KilofitError, match=r"--false-positive-rate is .*; expected a fraction"):
        AnomalyDetector(false_positive_rate=rate).fit(draw_normal(50, 2))


def test_options_and_data_of_other_tasks_are_refused():
    normal, labelled = to_normal_dataset(draw_normal(50, 2)), to_dataset([[0], [1]], [0, 1])
    with pytest.raises(KilofitError, match="--reject does not apply"):
        train(AnomalyDetector(), normal, reject=True)
    with pytest.raises(KilofitError, match="needs --task anomaly or --reject"):
        train(TreeClassifier(), labelled, false_positive_rate=0.1)
    with pytest.raises(KilofitError, match="normal rows only"):
        train(AnomalyDetector(), labelled)


def draw_signal(length, seed, period=16):
    phases = 2 * np.pi * np.arange(length) / period
    return np.column_stack([np.sin(phases), np.cos(phases)]) + draw_normal(length, 2, seed=seed) / 5


def test_overlapping_windows_do_not_leak_into_the_threshold():
    windows = to_windows(to_normal_dataset(draw_signal(3000, 0)), 32, hop=1)
    model = train(AnomalyDetector(false_positive_rate=0.05), windows)
    assert 0 < np.mean(model.predict(draw_signal(10_000, 1)) == "anomaly") <= 0.1


def test_differences_between_recordings_widen_the_threshold():
    def draw_recordings(seed, count):
        offsets = draw_normal(count, 2, seed=seed).repeat(200, axis=0)
        return draw_signal(200 * count, seed) + offsets, np.arange(count).repeat(200)

    samples, ids = draw_recordings(0, 30)
    model = train(AnomalyDetector(), to_windows(to_normal_dataset(samples), 32, None, ids))
    assert model.predict_indices(model.extract_features(*draw_recordings(1, 100))).mean() <= 0.02


@pytest.mark.parametrize("size", [64, "whole"])
@pytest.mark.parametrize("family", ["auto", "statistics", "segments", "spectrum", "convolution"])
def test_every_window_family_detects_another_frequency(family, size):
    ids = np.arange(80).repeat(64)
    windows = to_windows(
        to_normal_dataset(draw_signal(len(ids), 0)), size, None, ids, features=family
    )
    model = train(AnomalyDetector(), windows)
    assert family == "auto" or list(model.window.group_by_family()) == [family]
    normal, faulty = (
        model.predict_indices(model.extract_features(draw_signal(len(ids), 1, period), ids))
        for period in (16, 5)
    )
    assert normal.mean() <= 0.03 and faulty.mean() > 0.9


def test_each_distant_mode_gets_a_center_with_many_features():
    centers = 100 * draw_normal(6, 40)
    detector = AnomalyDetector().fit(centers.repeat(100, axis=0) + draw_normal(600, 40, seed=1))
    fresh = centers.repeat(200, axis=0) + draw_normal(1200, 40, seed=2)
    assert compute_flagged_rate(detector, fresh) <= 0.02
    first, second = np.triu_indices(6, 1)
    assert compute_flagged_rate(detector, (centers[first] + centers[second]) / 2) == 1
    assert compute_flagged_rate(detector, centers + 4) == 1


def test_rare_step_in_a_coarse_sensors_extreme_is_not_far_from_normal():
    samples = np.random.default_rng(0).integers(2, size=(3000, 1)) * 1000.0
    model, _ = train_with_notes(to_windows(to_normal_dataset(samples), 32))
    window = samples[:32].copy()
    window[np.flatnonzero(window)[0]] += 100
    assert model.predict(window).tolist() == ["normal"]
    window[5] = 5000
    assert model.predict(window).tolist() == ["anomaly"]


def test_note_says_when_a_few_rows_raise_the_threshold():
    x = draw_normal(400, 4)
    assert "raise the threshold" not in train_with_notes(to_normal_dataset(x))[1]
    x[::50] *= 15
    assert "raise the threshold" in train_with_notes(to_normal_dataset(x))[1]
