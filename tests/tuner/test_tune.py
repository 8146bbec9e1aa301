"""End-to-end searches, with compilers and emulators. Most restrict the learners, for speed."""

import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from sklearn.datasets import load_digits, make_classification

from kilofit.harness.firmware import build_firmware
from kilofit.harness.measure import measure_model
from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.data.frames import to_dataset, to_regression_dataset
from kilofit.trainer.learners import LEARNERS, KNNClassifier, get_learners
from kilofit.trainer.model.model import Model
from kilofit.trainer.reading import read_training
from kilofit.tuner import cross_validation, tuning
from kilofit.tuner.budget import Budget
from kilofit.tuner.candidates import build_families
from kilofit.tuner.features import rank_features
from kilofit.tuner.plot import validate_plot_path
from kilofit.tuner.tuning import tune
from support.devices import require_board
from support.tools import EXAMPLES, run_kilofit

IRIS = EXAMPLES / "iris.csv"


@pytest.fixture(autouse=True)
def verify_few_rows(monkeypatch):
    """Emulation takes most of a short search. The tests of the command verify the usual number."""
    monkeypatch.setattr(tuning, "FINAL_ROW_COUNT", 32)


def make_clusters(row_count=400, feature_count=6, **options):
    shape = {"n_informative": 4, "n_redundant": 0, "n_classes": 3, "random_state": 0} | options
    return to_dataset(*make_classification(row_count, feature_count, **shape))


def tune_on_uno(data, budget=None, *learners, **options):
    return tune(data, require_board("uno"), budget, learners=learners, jobs=1, **options)


def test_command_saves_model_with_reported_cost(tmp_path):
    board, output, plot = require_board("uno"), tmp_path / "m.json", tmp_path / "plot.png"
    limits = "--max-flash", "1KB", "--max-ram", "64", "--max-time", "0.5ms"
    learners = "--model", "tree", "--model", "linear"
    process = run_kilofit(
        "tune", IRIS, "--board", "uno", *limits, *learners, "-o", output, "--plot", plot, "--json"
    )
    assert process.returncode == 0, process.stderr
    result, model = json.loads(process.stdout), Model.load(output)
    cost = measure_model(model, board, model.generate_test_vectors())
    assert cost.flash == result["flash"] <= 1024
    assert cost.ram == result["ram"] <= 64
    assert cost.cycles.max() / board.clock <= result["max_seconds"] <= 0.0005
    assert result["accuracy"] == model.validation.accuracy > 0.9
    assert result["samples"] > 150 and result["mismatches"] == 0
    assert result["flash"] in [point["flash"] for point in result["trade_off"]]
    assert plot.read_bytes().startswith(b"\x89PNG")
    assert validate_plot_path(plot) == "png"
    plot.write_bytes(b"a photograph")
    with pytest.raises(KilofitError, match="did not generate"):
        validate_plot_path(plot)


def test_prototypes_fill_small_budget_and_outperform_full_knn():
    # 64 clusters need more prototypes than a smaller model has.
    data = make_clusters(3000, 8, n_informative=6, n_classes=8, n_clusters_per_class=8, class_sep=3)
    train, test = data.select_rows(np.arange(2000)), data.select_rows(np.arange(2000, 3000))
    result = tune_on_uno(train, Budget(1024), "knn", test=test)
    knn_classes = KNNClassifier().fit_dataset(train).classify(test.x).classes
    assert 700 < result.winner.cost.flash <= 1024
    assert result.model.validation.accuracy > np.mean(knn_classes == test.y)
    assert len(result.model.schema.features) == 8 and not result.mismatches


def test_time_limit_selects_and_stores_speed_optimization(monkeypatch):
    monkeypatch.undo()
    data = to_dataset(*load_digits(return_X_y=True))
    result = tune_on_uno(data, Budget(seconds=12e-6), "tree")
    assert result.model.optimize == result.winner.cost.optimize == "speed"
    assert measure_model(result.model, require_board("uno"), data.x).cycles.max() <= 12 * 16
    assert result.model.validation.accuracy > 0.7


def test_default_budget_excludes_firmware_overhead():
    data, uno = to_dataset(*load_digits(return_X_y=True)), require_board("uno")
    baseline_flash = build_firmware(
        LEARNERS["tree"](max_depth=1).fit_dataset(data), uno
    ).image.flash
    board = msgspec.structs.replace(uno, flash=baseline_flash + 900)
    result = tune(data, board, learners=["tree"], jobs=1)
    assert 900 < result.budget.flash < 1000
    assert baseline_flash + 300 < build_firmware(result.model, board).image.flash <= board.flash


def test_same_seed_gives_same_model_for_any_job_count():
    board, options = require_board("uno"), {"learners": ["forest"], "settings": {"random_state": 7}}
    serial, parallel = (
        tune(make_clusters(150), board, Budget(600), jobs=jobs, **options) for jobs in (1, 2)
    )
    assert msgspec.json.encode(serial.model) == msgspec.json.encode(parallel.model)
    assert serial.winner.cost.flash <= 600


def test_feature_selection_on_noise_does_not_inflate_accuracy():
    random = np.random.default_rng(0)
    noise = to_dataset(random.normal(size=(200, 250)), np.arange(200) % 2)
    assert tune_on_uno(noise, Budget(2048), "linear").model.validation.accuracy < 0.59


def test_folds_keep_recordings_intact():
    random = np.random.default_rng(0)
    recording_ids = np.repeat(np.arange(60), 10)
    data = to_dataset(random.normal(size=(60, 3))[recording_ids], recording_ids % 2)
    data = replace(data, x=data.x + random.normal(0, 1e-4, data.x.shape).astype(np.float32))
    ungrouped = replace(data, group_by="none")
    assert tune_on_uno(ungrouped, None, "tree").model.validation.accuracy > 0.9
    grouped = tune_on_uno(replace(data, recording_ids=recording_ids), None, "tree").model.validation
    assert grouped.accuracy < 0.7 and "whole recordings" in grouped.method


def test_copies_with_random_labels_score_at_chance():
    random, notes = np.random.default_rng(0), []
    originals = random.permutation(np.arange(900) % 300)
    data = to_dataset(random.normal(size=(300, 5))[originals], originals % 2)
    result = tune_on_uno(data, None, "tree", report=notes.append)
    assert abs(result.model.validation.accuracy - 0.5) < 0.09
    assert len(notes) == 1 and "Copies stay in their original's fold" in notes[0]


def test_file_per_run_scores_at_chance_and_keeps_layout(tmp_path):
    random = np.random.default_rng(0)
    for run in range(60):
        rows = random.normal(size=3) + random.normal(0, 0.01, (10, 3))
        lines = [f"{a:.4f},{b:.4f},{c:.4f},{'ab'[run % 2]}\n" for a, b, c in rows]
        (tmp_path / f"run{run:02}.csv").write_text("".join(["x,y,z,label\n", *lines]))
    data = read_training([tmp_path]).data
    model = tune_on_uno(data, None, "tree").model
    assert model.validation.accuracy < 0.68 and "whole files" in model.validation.method
    assert model.layout == data.layout


def test_subsampling_keeps_log_in_blocks(monkeypatch):
    # Neighbours are alike in all rows, but not in a sample of a twentieth of them.
    monkeypatch.setattr(cross_validation, "_MAX_SEARCH_ROW_COUNT", 300)
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 3)).repeat(10, axis=0) + random.normal(0, 0.01, (6000, 3))
    data = to_dataset(x, random.integers(0, 2, 600).repeat(10))
    validation = tune_on_uno(data, None, "tree").model.validation
    assert "consecutive rows" in validation.method and np.sum(validation.confusion) < 320


def test_regression_reports_r2_within_budget(tmp_path):
    board, random = require_board("uno"), np.random.default_rng(0)
    x = random.uniform(-1, 1, (300, 3))
    table = np.column_stack([x, 1000 + 3 * x[:, 0] - x[:, 1] + random.normal(0, 0.1, 300)])
    np.savetxt(tmp_path / "data.csv", table, "%.4f", ",", header="a,b,c,target", comments="")
    options = "--task regression --board uno --max-flash 1KB --model tree --model linear --jobs 1"
    output = "-o", "m.json", "--plot", "plot.svg", "--json"
    process = run_kilofit("tune", "data.csv", *options.split(), *output, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    result, model = json.loads(process.stdout), Model.load(tmp_path / "m.json")
    assert result["model"] == "linear" and result["r2"] > 0.99 and result["mismatches"] == 0
    assert measure_model(model, board, x).flash == result["flash"] <= 1024


def test_novelty_detector_is_included_in_cost_and_accuracy():
    result = tune_on_uno(make_clusters(), Budget(1024), "tree", reject=True)
    cost = measure_model(result.model, require_board("uno"), make_clusters().x[:8])
    assert result.model.novelty_detector and cost.flash == result.winner.cost.flash <= 1024
    confusion = np.array(result.model.validation.confusion)
    assert confusion.shape == (4, 4) and confusion.sum() == 400
    assert "held out from model selection" in result.model.validation.method


def test_infeasible_budget_error_names_closest_candidate():
    with pytest.raises(KilofitError, match=r"closest is tree --max-depth 1.*Raise --max-flash"):
        tune_on_uno(make_clusters(), Budget(8), "tree")


def test_micropython_enforces_size_limits_and_rejects_time_limit():
    board = require_board("pico")
    with pytest.raises(KilofitError, match="does not count cycles"):
        tune(make_clusters(), board, Budget(seconds=1))
    result = tune(make_clusters(), board, Budget(2048), learners=["tree"], jobs=1)
    assert result.winner.cost.flash <= 2048 and result.winner.cost.seconds is None
    assert result.verified_row_count and not result.mismatches


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--model", "svm"], "'svm'"),
        (["--plot", "plot.gif"], ".png"),
        (["--folds", "0"], "at least 2"),
        (["--input", "int16"], "int16"),
        (["--board", "micropython"], "neither flash nor ram"),
        (["-o", IRIS], "is an input"),
    ],
)
def test_invalid_options_are_rejected_before_search(tmp_path, options, expected_message):
    process = run_kilofit("tune", IRIS, "-o", "m.json", *options, cwd=tmp_path)
    assert process.returncode == 2 and expected_message in process.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_every_family_fits_and_reads_only_selected_features(task):
    data = make_clusters(120, 12, shuffle=False, class_sep=2)
    if task == "regression":
        data = to_regression_dataset(data.x, data.x[:, :4].sum(axis=1))
    ranking, fold = rank_features(data, {}), cross_validation.prepare_fold(data, data, {})
    assert set(ranking[:3]) < set(range(4))
    for family in build_families(list(get_learners(task)), fold, {}):
        candidate = family.make_candidate(family.parameter_range.values[0])
        model = candidate.fit(fold.training_sets[family.subset], {})
        x = data.x.copy()
        x[:, ranking[family.subset.size or 12 :]] = 1e6
        np.testing.assert_array_equal(
            model.compute_predictions(x), model.compute_predictions(data.x)
        )


@pytest.mark.parametrize("bits", range(2, 9))
def test_packed_prototype_scan_matches_host_at_every_bit_width(bits):
    data = make_clusters(feature_count=11, n_informative=11)
    model = KNNClassifier(prototypes=20, bits=bits).fit_dataset(data)
    cost = measure_model(model, require_board("uno"), data.x)
    np.testing.assert_array_equal(cost.predictions, model.classify(data.x).classes)
    assert cost.flash < 750 + 11 * 9 + 20 * -(-11 * bits // 8)
