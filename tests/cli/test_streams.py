"""Windowed models through the commands, from recordings to a verified device."""

import json
import re
from types import SimpleNamespace

import pytest

from kilofit.cli.reports import build_sample_rate_report
from kilofit.trainer.model.model import Model
from support.devices import require_board
from support.gestures import write_gesture_recordings
from support.tools import EXAMPLES, run_kilofit

WINDOW = ("--window", 96, "--hop", 16)


def get_output(*arguments, **options):
    result = run_kilofit(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return write_gesture_recordings(tmp_path_factory.mktemp("recordings"))


@pytest.fixture(scope="module")
def model_file(recordings, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.json"
    report = json.loads(get_output("train", recordings, *WINDOW, "--reject", "-o", path, "--json"))
    assert report["takes"] == 32 and report["take_accuracy"] > 0.93 and report["rejected"] <= 0.03
    assert report["model"] == "linear"
    return path


def test_predict_monitor_and_evaluate_count_the_same_windows(model_file, recordings):
    require_board("microbit")
    recording = recordings / "wave_001.csv"
    window_count = (len(recording.read_text().splitlines()) - 1 - 96) // 16 + 1
    rows = get_output("predict", model_file, recording).splitlines()[1:]
    assert [row.split(",")[0] for row in rows] == ["wave"] * window_count
    lines = get_output("monitor", model_file, input=recording.read_text()).splitlines()
    assert ["host: wave" in line for line in lines] == [True] * window_count
    metrics = json.loads(get_output("evaluate", model_file, recording, "--json"))
    assert (metrics["rows"], metrics["takes"], metrics["take_accuracy"]) == (window_count, 1, 1)


@pytest.mark.parametrize(
    "options", ["--board uno --input int16", "--board micropython --optimize speed"]
)
def test_verify_matches_on_recordings(model_file, recordings, options):
    require_board(options.split()[1])
    files = recordings / "wave_001.csv", recordings / "rest_002.csv"
    report = json.loads(get_output("verify", model_file, *files, *options.split(), "--json"))
    assert report["mismatches"] == 0 and report["windows"] > 100


def test_verify_and_monitor_finish_whole_recordings(recordings, tmp_path):
    require_board("microbit")
    path, options = tmp_path / "model.json", "--window whole --features statistics --folds 0"
    get_output("train", recordings, *options.split(), "-o", path)
    model = Model.load(path)
    model.window.sample_rate = 1e6
    model.save(path)
    files = recordings / "wave_001.csv", recordings / "rest_002.csv"
    report = json.loads(get_output("verify", path, *files, "--json"))
    assert report["mismatches"] == 0 and report["max_finish_seconds"] > report["max_seconds"]
    assert 1000 < report["max_sample_rate"] <= 1 / report["max_seconds"]
    assert (report["sample_rate"], report["real_time"]) == (1e6, False)
    wave, rest = (file.read_text() for file in files)
    lines = get_output("monitor", path, input=f"{wave}\n\n{rest}end\n{wave}").splitlines()
    assert [re.search(r"host: (\w+)", line)[1] for line in lines] == ["wave", "rest", "wave"]


@pytest.mark.parametrize(
    ("sample_rate", "expected"),
    [(None, "slowest push"), (8000, "enough for the recordings' 8,000 Hz"), (16000, "16,000 Hz")],
)
def test_sample_rate_report_compares_with_recordings(sample_rate, expected):
    model = SimpleNamespace(window=SimpleNamespace(sample_rate=sample_rate))
    (line,), fields = build_sample_rate_report(model, 1e-4)
    assert "10,000 Hz" in line and line.endswith(expected)
    assert fields["real_time"] == (sample_rate and sample_rate <= 10_000)


def test_explain_describes_windowed_model(model_file, recordings, tmp_path):
    assert "96 samples of x, y, z, every 16" in get_output("explain", model_file)
    assert "label = wave" in get_output(
        "explain", model_file, "--sample", recordings / "wave_001.csv"
    )
    assert re.search(
        "--sample.*file", run_kilofit("explain", model_file, "--sample", "1,2,3").stderr
    )
    get_output("explain", model_file, "-o", tmp_path / "report.html")
    assert "on 32 recordings" in (tmp_path / "report.html").read_text("utf-8")


def test_single_labelled_log_is_split_by_time(recordings, tmp_path):
    log = ["x,y,z,gesture"]
    for recording in sorted(recordings.iterdir()):
        log += [f"{line},{recording.stem[:-4]}" for line in recording.read_text().splitlines()[1:]]
    (tmp_path / "log.csv").write_text("\n".join(log))
    stdout = get_output(
        "train", tmp_path / "log.csv", *WINDOW, "--max-depth", 4, "-o", tmp_path / "m.json"
    )
    assert stdout.startswith("tree")
    assert "on 4 recordings (5 folds of consecutive rows)" in stdout


def test_tune_measures_window_and_novelty_detector(recordings, tmp_path):
    require_board("uno")
    limits = ("--board", "uno", "--max-flash", 3000, "--model", "tree", "--jobs", 1)
    arguments = ("tune", recordings, *WINDOW, "--reject", *limits, "-o", tmp_path / "model.json")
    report = json.loads(get_output(*arguments, "--json"))
    assert report["take_accuracy"] > 0.93 and report["rejected"] <= 0.03
    assert 96 * 3 * 2 < report["ram"] < 800 and report["flash"] <= 3000
    assert report["max_sample_rate"] == 1 / report["bound_seconds"]
    assert report["max_seconds"] <= report["bound_seconds"] <= 1.3 * report["max_seconds"]


def test_tune_trades_features_of_whole_recordings_for_flash(recordings, tmp_path):
    require_board("uno")
    options = "--window whole --features statistics,convolution --board uno --model linear --jobs 1"
    arguments = "tune", recordings, *options.split(), "-o", tmp_path / "model.json", "--json"
    report = json.loads(get_output(*arguments, "--max-flash", 2600))
    assert report["accuracy"] > 0.8 and report["flash"] <= 2600 and report["mismatches"] == 0
    assert len(Model.load(tmp_path / "model.json").schema.features) <= 12
    assert report["max_sample_rate"] > 1 / report["max_seconds"]


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ("iris.csv --hop 4", "--hop.*--window"),
        ("iris.csv --window 60", r"longest.*\b50\b"),
        ("tennis.csv --window 2", "--window.*num"),
    ],
)
def test_train_rejects_invalid_window_options(arguments, pattern, tmp_path):
    result = run_kilofit("train", *arguments.split(), "-o", tmp_path / "model.json", cwd=EXAMPLES)
    assert result.returncode == 2 and re.search(pattern, result.stderr)
