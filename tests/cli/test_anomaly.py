"""A machine's log through train, predict, evaluate, explain, verify, monitor and tune."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from kilofit.trainer import KilofitError, Model, ReadOptions, read_labelled, read_training
from support.devices import require_board
from support.tools import run_kilofit

IS_FAULT = np.arange(200) >= 150
ANOMALY = ReadOptions(task="anomaly")


def make_log(row_count, seed):
    load, noise, temperature = np.random.default_rng(seed).normal(size=(3, row_count))
    return pd.DataFrame(
        {"load": load, "current": 2 * load + noise / 4, "celsius": 40 + temperature}
    )


def run_in(directory, *arguments, **options):
    result = run_kilofit(*arguments, cwd=directory, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with normal.csv, its detector in model.json, and test.csv with faults."""
    path = tmp_path_factory.mktemp("machine")
    make_log(400, 0).to_csv(path / "normal.csv", index=False)
    test = make_log(len(IS_FAULT), 1)
    test["celsius"] += IS_FAULT * np.linspace(0, 9, len(test))
    test.assign(fault=IS_FAULT * 1).to_csv(path / "test.csv", index=False)
    run_in(path, "train", "normal.csv", "--task", "anomaly", "-o", "model.json")
    return path


def test_evaluate_reports_the_metrics_of_predict(directory):
    header, *lines = run_in(directory, "predict", "model.json", "test.csv").splitlines()
    assert header == "label,score"
    labels, scores = np.array([line.split(",") for line in lines]).T
    metrics = json.loads(run_in(directory, "evaluate", "model.json", "test.csv", "--json"))
    is_flagged = labels == "anomaly"
    np.testing.assert_array_equal(is_flagged, scores.astype(int) > metrics["threshold"])
    assert metrics["auc"] == roc_auc_score(IS_FAULT, scores.astype(int)) > 0.99
    assert metrics["recall"] == is_flagged[IS_FAULT].mean()
    assert metrics["precision"] == IS_FAULT[is_flagged].mean()
    assert metrics["false_positive_rate"] == is_flagged[~IS_FAULT].mean()


def test_explain_names_the_feature_and_plots_the_scores(directory):
    output = run_in(directory, "explain", "model.json", "--sample", "test.csv", "-o", "report.html")
    caption, _, first, *_ = output.splitlines()
    assert caption.startswith("The highest score is at row 1") and first.split()[0] == "celsius"
    assert (directory / "report.html").read_text("utf-8").count("The anomaly score over time") == 2


def test_monitor_prints_the_device_score(directory):
    require_board("microbit")
    score = Model.load(directory / "model.json").classify(np.array([[0, 0, 50]])).scores[0]
    assert f"device: anomaly, score {score}" in run_in(
        directory, "monitor", "model.json", input="0,0,50\n"
    )


def test_tune_drops_centers_until_the_detector_fits(directory):
    require_board("uno")
    arguments = "tune", "normal.csv", "--task", "anomaly", "--board", "uno", "-o", "small.json"
    default = json.loads(run_in(directory, *arguments, "--json"))
    options = "--max-time", f"{default['max_seconds'] * 0.8e6:.0f}us", "--json"
    result = json.loads(run_in(directory, *arguments, *options, "--false-positive-rate", "0.1"))
    assert result["max_seconds"] <= 0.81 * default["max_seconds"] and result["mismatches"] == 0
    assert 0.05 < result["false_positive_rate"] <= 0.1
    assert 1 < len(Model.load(directory / "small.json").kernel.distance.centers) < 16


def read_labels(directory, tmp_path, name, values, header=True, **options):
    model, path = Model.load(directory / "model.json"), tmp_path / "labelled.csv"
    table = make_log(len(values), 2).assign(**{name: values})
    table.to_csv(path, index=False, header=header)
    options = ReadOptions(task="anomaly", **options)
    return read_labelled([path], model.schema, options, model.layout).data.y.tolist()


@pytest.mark.parametrize(
    ("name", "values", "options"),
    [
        ("anomaly", [0.0, 1.0, 1.0], {}),
        ("y", [False, True, True], {}),
        ("state", ["Normal", "leak", "worn"], {}),
        ("label", ["ok", "fault", "fault"], {"header": False}),
        ("label", [0, 1, 1], {"header": False}),
        ("label", [1, -1, -1], {"normal": ["1"]}),
        ("healthy", [1, 0, 0], {"normal": ["1"], "label": "healthy"}),
    ],
)
def test_label_spellings_are_recognized(directory, tmp_path, name, values, options):
    assert read_labels(directory, tmp_path, name, values, **options) == [0, 1, 1]


@pytest.mark.parametrize(
    ("name", "values", "options", "message"),
    [
        ("label", [1, -1, -1], {}, "do not say what is normal"),
        ("label", [0, 1, 2], {}, "do not say what is normal"),
        ("is_normal", [1, 0, 0], {}, "do not say what is normal"),
        ("class", ["running", "fault", "fault"], {}, "do not say what is normal"),
        ("class", ["a", "b", "b"], {"normal": ["c"]}, "--normal is 'c', but the labels are"),
    ],
)
def test_ambiguous_labels_are_refused(directory, tmp_path, name, values, options, message):
    with pytest.raises(KilofitError, match=message):
        read_labels(directory, tmp_path, name, values, **options)


def test_labels_come_from_file_names_or_are_all_normal(directory, tmp_path):
    model, paths = (
        Model.load(directory / "model.json"),
        [tmp_path / "leak.csv", tmp_path / "ok.csv"],
    )
    for path in paths:
        make_log(2, 0).to_csv(path, index=False)
    assert read_labelled(paths, model.schema, ANOMALY).data.y.tolist() == [1, 1, 0, 0]
    unlabelled = read_labelled(paths[:1], model.schema, ANOMALY)
    assert not unlabelled.data.y.any() and "all rows count as normal" in "".join(unlabelled.notes)


def test_training_reads_every_column_but_the_label(directory):
    paths = [directory / "test.csv"]
    result = read_training(paths, ANOMALY)
    assert len(result.data.schema.features) == 4 and "--label 'fault'" in "".join(result.notes)
    result = read_training(paths, ReadOptions(task="anomaly", label="fault"))
    assert result.data.x.shape == (200, 3) and "trained on as normal" in "".join(result.notes)
