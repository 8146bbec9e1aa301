"""Teaching through the commands, on an emulated Uno that stands behind a --port."""

import json
import re

import pandas as pd
import pytest

from kilofit.harness.device_state import read_stored_state
from kilofit.trainer.model.model import Model
from support.devices import require_board, train_penguin_model
from support.teaching import (
    build_learnable_firmware,
    compute_expected_state,
    generate_examples,
    start_uno,
    train_learnable_model,
)
from support.tools import run_kilofit


def write_table(path, examples, has_labels=True):
    table = pd.DataFrame(examples.rows, columns=["x0", "x1"])
    (table.assign(label=examples.labels) if has_labels else table).to_csv(path, index=False)


def get_report(*arguments, **options):
    result = run_kilofit(*arguments, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_commands_continue_from_the_boards_state(tmp_path):
    firmware, eeprom_path = build_learnable_firmware(), tmp_path / "eeprom.bin"
    model, examples = firmware.model, generate_examples("knn", 9)
    model.save(tmp_path / "model.json")
    write_table(tmp_path / "all.csv", examples)
    new_examples = type(examples)(*(part[2::3] for part in examples))
    write_table(tmp_path / "new.csv", new_examples)
    expected = compute_expected_state(model, examples, compute_expected_state(model, new_examples))
    expected.learn_example([100, 140], 2)

    with start_uno(firmware, eeprom_path) as port:
        report = get_report("teach", "model.json", "new.csv", "--port", port, cwd=tmp_path)
    assert (report["samples"], report["mismatches"], report["persistent"]) == (3, 0, True)
    assert report["new_labels"] == ["héavy load"]
    with start_uno(firmware, eeprom_path) as port:
        device = "model.json", "--port", port
        assert get_report("teach", *device, "all.csv", cwd=tmp_path)["learned_examples"] == 12
        lines = "x0,x1,label\n100,140,Héavy Load\n1,2,other\n100,150\nlabel,x0,x1\n0,1,low\n"
        result = run_kilofit("monitor", *device, input=lines, cwd=tmp_path)
        assert result.returncode == 2 and "no free spare class" in result.stderr
        assert result.stderr.count("'label' is not the last one") == 2
        _, learned, predicted = result.stdout.splitlines()
        assert learned == "learned héavy load (example 13, saved)"
        assert re.fullmatch("device: héavy load .* host: héavy load .*", predicted)
        report = get_report("verify", *device, "all.csv", cwd=tmp_path)
        assert (report["mismatches"], report["learned_examples"]) == (0, 13)
        assert get_report("teach", *device, "-o", "out.json", cwd=tmp_path)["samples"] == 0
    assert read_stored_state(model, eeprom_path.read_bytes()).to_bytes() == expected.to_bytes()
    assert Model.load(tmp_path / "out.json") == expected.to_model()


def test_recordings_are_labelled_by_their_file_names(tmp_path):
    require_board("microbit")
    train_learnable_model("whole").save(tmp_path / "model.json")
    write_table(tmp_path / "circle_001.csv", generate_examples("whole", 1), has_labels=False)
    result = run_kilofit("teach", "model.json", "circle_001.csv", cwd=tmp_path)
    assert "Taught 1 recording (12 rows)" in result.stdout and "added 'circle'" in result.stdout
    assert "RAM only" in result.stdout and "pass -o" in result.stderr
    lines = "1,2\n3,4,cat\nend,cat\nend,cat\n"
    result = run_kilofit("monitor", "model.json", input=lines, cwd=tmp_path)
    assert result.stdout.splitlines()[1:] == ["learned cat (new class, example 1, in RAM only)"]
    assert re.search(r"(?s)takes no label.*has no samples", result.stderr)


def test_state_too_large_for_eeprom_is_reported_with_the_size_that_fits(tmp_path):
    require_board("uno")
    train_learnable_model("knn", 250).save(tmp_path / "model.json")
    write_table(tmp_path / "data.csv", generate_examples("knn", 3))
    result = run_kilofit("teach", "model.json", "data.csv", "--board", "uno", cwd=tmp_path)
    pattern = r"RAM only.* has 1,024\. A state of at most 502 bytes .* --learn (\d+) or less"
    capacity = int(re.search(pattern, result.stdout)[1])
    sizes = [
        len(compute_expected_state(model, generate_examples("knn", 1)).to_bytes())
        for model in (train_learnable_model("knn", capacity + extra) for extra in (0, 1))
    ]
    assert result.returncode == 0 and sizes[0] <= 502 < sizes[1]


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ("tree.json", "cannot learn.*--learn"),
        ("model.json -o model.json --port unused", "the model that the board runs"),
        ("model.json data.csv -o data.csv", "is an input"),
        ("model.json data.csv", "'data' is no class.*--label-from-name"),
    ],
)
def test_invalid_arguments_are_refused_before_a_device_is_opened(arguments, pattern, tmp_path):
    train_penguin_model()[0].save(tmp_path / "tree.json")
    train_learnable_model().save(tmp_path / "model.json")
    write_table(tmp_path / "data.csv", generate_examples("knn", 3), has_labels=False)
    result = run_kilofit("teach", *arguments.split(), cwd=tmp_path)
    assert result.returncode == 2 and re.search(pattern, result.stderr)
