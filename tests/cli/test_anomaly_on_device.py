"""An anomaly detector's labels and scores, in the output of the board commands."""

import re

import numpy as np
import pytest

from kilofit.harness.devices import emulated
from kilofit.harness.firmware import build_firmware
from kilofit.harness.teach import teach_model
from kilofit.trainer import AnomalyDetector
from kilofit.trainer.common.errors import KilofitError
from support.devices import require_board
from support.tools import run_kilofit

ROWS = [[0, 0], [9, -9]]


@pytest.fixture(scope="module")
def model():
    return AnomalyDetector(learn=4).fit(np.random.default_rng(0).normal(size=(300, 2))).model_


@pytest.mark.parametrize("board_name", ["uno", "micropython"])
def test_typed_reply_has_label_and_score_and_only_normal_rows_are_learned(board_name, model):
    low, high = model.classify(ROWS).scores
    with emulated(build_firmware(model, require_board(board_name))) as link:
        assert re.fullmatch(rf"normal \(score {low}, \d+ us\)", link.send_typed_row("0,0"))
        assert re.fullmatch(rf"anomaly \(score {high}, \d+ us\)", link.send_typed_row("9,-9"))
        assert link.send_typed_row("9,-9,anomaly").endswith("learns only the label normal")
        with pytest.raises(KilofitError, match="learns only 'normal' examples"):
            teach_model(link, model, ROWS, ["normal", "anomaly"])
        assert link.send_typed_row("9,-9,normal") == "learned normal (example 1, saved)"
        assert link.send_typed_row("9,-9").startswith("normal (score")
        result = teach_model(link, model, ROWS, ["normal", "normal"])
    assert (result.mismatch_count, result.device_state.state.example_count) == (0, 3)


def test_monitor_and_verify_print_labels_and_scores(model, tmp_path):
    require_board("uno")
    low, high = model.classify(ROWS).scores
    model.save(tmp_path / "model.json")
    (tmp_path / "data.csv").write_text("x0,x1\n0,0\n9,-9\n")
    device = "model.json", "--board", "uno"
    output = run_kilofit("monitor", *device, input="9,-9\n", cwd=tmp_path).stdout
    assert re.fullmatch(f"device: anomaly, score {high}, .* host: anomaly, score {high}\n", output)
    output = run_kilofit("verify", *device, "data.csv", cwd=tmp_path).stdout
    assert f"1 normal, 1 anomaly; scores from {low:,} to {high:,}" in output
