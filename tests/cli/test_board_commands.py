"""The run, build, verify, monitor and boards commands, as subprocesses."""

import json
import os
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from kilofit.boards.emulators.cortex_m_rv32 import EmulatedPort
from kilofit.harness.firmware import build_firmware
from support.devices import (
    build_penguin_firmware,
    corrupt_firmware,
    exchange_bytes,
    require_board,
    serve_on_socket,
    train_penguin_model,
)
from support.faults import build_firmware_with_corrupted_scores, build_firmware_with_macro
from support.random_regressors import RegressionCase
from support.tools import EXAMPLES, run_kilofit

PENGUINS = EXAMPLES / "penguins.csv"
ADELIE = "Torgersen, 39.1, 18.7, 181, 3750, male, 2007"
GENTOO = "biscoe,46.1,13.2,211,4500,,2007"


@pytest.fixture
def model_file(tmp_path):
    train_penguin_model("bayes")[0].save(tmp_path / "model.json")
    return tmp_path / "model.json"


def serve_firmware(firmware):
    return serve_on_socket(partial(exchange_bytes, EmulatedPort(firmware.image)))


def test_run_trains_builds_and_verifies():
    result = run_kilofit("run", PENGUINS, "--label", "species")
    assert result.returncode == 0, result.stderr
    assert "emulated" in result.stderr
    for expected in (
        "Accuracy 9",
        "Flash ",
        "RAM ",
        r"prediction: .* us.*modelled by the emulator",
    ):
        assert re.search(expected, result.stdout)
    assert re.search(
        r"^(\d+) of \1 match .*\(344 data rows and \d+ boundary test vectors", result.stdout, re.M
    )


def test_run_reports_json():
    result = run_kilofit(
        "run", EXAMPLES / "tennis.csv", "--model", "id3", "--input", "int16", "--json"
    )
    report = json.loads(result.stdout)
    assert (report["mismatches"], report["emulated"], report["input"]) == (0, True, "int16")
    assert report["samples"] == 14 + report["edge_rows"]["sent"]


def test_build_writes_reported_image(model_file, tmp_path):
    report = json.loads(run_kilofit("build", model_file, "-o", tmp_path / "out", "--json").stdout)
    image = (tmp_path / "out" / "firmware.bin").read_bytes()
    assert image == build_penguin_firmware("microbit", "bayes").image.files["firmware.bin"]
    assert report["flash"] == len(image)


def test_verify_prints_mismatch_and_exits_with_1(model_file):
    with serve_firmware(corrupt_firmware(build_penguin_firmware("microbit", "bayes"))) as port:
        result = run_kilofit("verify", model_file, PENGUINS, "--port", port)
    assert result.returncode == 1
    assert re.search(r"Mismatch on island=.*\n  host: .*score.*\n  device: .*score", result.stdout)
    match_count, sent_count = map(int, re.search(r"(\d+) of (\d+) match", result.stdout).groups())
    assert match_count < sent_count


@pytest.mark.parametrize("command", ["verify", "monitor"])
def test_class_score_mismatch_prints_host_scores_and_exits_with_1(command, model_file):
    model = train_penguin_model("bayes")[0]
    firmware = build_firmware_with_corrupted_scores(model, require_board("microbit"))
    with serve_firmware(firmware) as port:
        result = run_kilofit(command, model_file, "--port", port, input=ADELIE)
    assert result.returncode == 1
    assert re.search(
        r"  host: (.*)\n  device: \1; predict: \w+\n"
        r"  per-class scores: the host's are \[\d+, \d+, \d+\]; the device's differ\n",
        result.stdout,
    )


def test_verify_reports_stale_firmware(model_file):
    with serve_firmware(build_penguin_firmware("microbit", "tree")) as port:
        result = run_kilofit("verify", model_file, "--port", port)
    assert (result.returncode, result.stdout) == (2, "")
    assert "stale firmware" in result.stderr


def test_monitor_prints_both_results_and_continues_after_invalid_row(model_file):
    result = run_kilofit("monitor", model_file, input=f"\ufeff{ADELIE}\r\n\r\n1,2\r{GENTOO}")
    pattern = r"device: (\w+) (\S+), .* us modelled   host: \1 \2"
    labels = [re.fullmatch(pattern, line)[1] for line in result.stdout.splitlines()]
    assert labels == ["Adelie", "Gentoo"]
    assert result.returncode == 2 and "has 2 values" in result.stderr


def test_monitor_relays_rows_without_model():
    with serve_firmware(build_penguin_firmware()) as port:
        result = run_kilofit("monitor", "--port", port, input=f"{ADELIE}\n{GENTOO}\n")
    assert result.returncode == 0, result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["Adelie", "Gentoo"]


def test_monitor_prints_regression_values_and_verify_reports_mismatch(tmp_path):
    model = RegressionCase("cli", "linear", "plain", "float", "size", 0).make_model(small=True)
    model.save(tmp_path / "model.json")
    row = ",".join("?" * len(model.schema.features))
    value = f"{model.predict_values([[np.nan] * len(model.schema.features)]).values[0]:.7g}"
    firmware = build_firmware(model, require_board("microbit"))
    with serve_firmware(firmware) as port:
        result = run_kilofit("monitor", tmp_path / "model.json", "--port", port, input=row)
    assert result.stdout.startswith(f"device: {value}, ")
    assert result.stdout.endswith(f"host: {value}\n")
    with serve_firmware(firmware) as port:
        assert run_kilofit("monitor", "--port", port, input=row).stdout.startswith(f"{value} (")
    macro = "SERIAL_PREDICT_FIXED(x) 7"
    with serve_firmware(build_firmware_with_macro(model, firmware.image.board, macro)) as port:
        result = run_kilofit("verify", tmp_path / "model.json", "--port", port)
    assert result.returncode == 1
    assert re.search(
        r"host: (\S+, bits 0x\w{8}), fixed -?\d+\n  device: \1, fixed 7\n", result.stdout
    )


def test_missing_tool_error_includes_install_command(model_file):
    without_tools = {"env": os.environ | {"PATH": str(Path(sys.executable).parent)}}
    result = run_kilofit("build", model_file, "--board", "uno", **without_tools)
    assert result.returncode == 2 and "apt install gcc-avr" in result.stderr
    boards = json.loads(run_kilofit("boards", "--json", **without_tools).stdout)["boards"]
    ready = {board["name"]: board["ready"] for board in boards}
    assert all(ready["microbit"].values()) and not any(ready["uno"].values())


def test_unknown_board_error_lists_known_boards(model_file):
    result = run_kilofit("verify", model_file, "--board", "unicycle")
    assert result.returncode == 2 and "nucleo-f401re" in result.stderr
