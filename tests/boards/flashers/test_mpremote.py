"""Flashing with the real mpremote, to a mock board that runs the real interpreter."""

import json
import os
import sys

import pytest
import serial

from kilofit.boards.board import load_board
from kilofit.boards.flashers import mpremote
from kilofit.harness.devices import connect_device, flash_device
from kilofit.trainer.common.errors import KilofitError
from support.devices import (
    LEARNERS,
    assert_penguin_model_verifies,
    build_micropython_firmware,
    train_penguin_model,
)
from support.native import run_command
from support.repl_board import open_raw_terminal, start_repl_board
from support.tools import EXAMPLES, run_kilofit

INSTALLED_MODULES = [
    "kilofit_main.mpy",
    "kilofit_model.mpy",
    "kilofit_serial.mpy",
    "kilofit_typed.mpy",
]


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def board(tmp_path):
    with start_repl_board(tmp_path / "board") as board:
        yield board


def test_flash_replaces_previous_model(board):
    for index, learner in enumerate(LEARNERS):
        with flash_device(
            build_micropython_firmware(learner, ("speed", "size")[index % 2]), board.port
        ) as link:
            assert_penguin_model_verifies(link, learner)
    assert sorted(read_directory(board.directory)) == [*INSTALLED_MODULES, "main.py"]


def test_flashed_firmware_starts_after_power_cycle(board, tmp_path):
    path = tmp_path / "model.json"
    train_penguin_model("forest")[0].save(path)
    result = run_kilofit(
        "flash", path, "--board", "pico", "--port", board.port, "--optimize", "speed"
    )
    assert result.returncode == 0, result.stderr
    board.power_cycle()
    result = run_kilofit("verify", path, EXAMPLES / "penguins.csv", "--port", board.port, "--json")
    report = json.loads(result.stdout)
    assert report["samples"] > 344 and report["mismatches"] == 0 and not report["emulated"]


def test_flash_preserves_user_files_and_connect_starts_firmware(board, caplog):
    user_files = {"main.py": b"print('mine')\n", "model.py": b"x = 1\n", "boot.py": b""}
    for name, content in user_files.items():
        (board.directory / name).write_bytes(content)
    with flash_device(build_micropython_firmware(), board.port):
        assert "keeps your main.py" in caplog.text
    board.power_cycle()
    with connect_device(board.port, 115200, load_board("pico")) as link:
        assert_penguin_model_verifies(link, "tree")
    assert user_files.items() <= read_directory(board.directory).items()


def test_flash_preserves_edited_main_py(board):
    mpremote.flash_image(build_micropython_firmware().image, board.port, None)
    main = board.directory / "main.py"
    main.write_bytes(edited := main.read_bytes() + b"print('mine')\n")
    mpremote.flash_image(build_micropython_firmware().image, board.port, None)
    assert main.read_bytes() == edited


@pytest.mark.parametrize("name", ["kilofit_model.py", "kilofit_typed.mpy"])
def test_flash_rejects_conflicting_user_file(board, name):
    (board.directory / "kilofit_main.py").write_bytes(
        build_micropython_firmware().image.files["kilofit_main.py"]
    )
    (board.directory / name).write_text("mine = 1\n")
    before = read_directory(board.directory)
    with pytest.raises(KilofitError, match=f"{name} that kilofit did not install"):
        mpremote.flash_image(build_micropython_firmware().image, board.port, None)
    assert read_directory(board.directory) == before


def test_flash_removes_source_that_would_shadow_new_model(board):
    for name, source in build_micropython_firmware("bayes").image.files.items():
        (board.directory / name).write_bytes(source)
    with flash_device(build_micropython_firmware("tree"), board.port) as link:
        assert_penguin_model_verifies(link, "tree")


def test_ctrl_c_and_mpremote_interrupt_firmware(board):
    with flash_device(build_micropython_firmware(), board.port):
        pass
    with serial.Serial(board.port, timeout=5) as port:
        port.write(b"Torgersen,39\x03")
        assert b"KeyboardInterrupt" in port.read_until(b">>> ")
        port.write(b"6 * 7\r")
        assert port.read_until(b"42").endswith(b"42")
    board.power_cycle()
    listing = run_command(sys.executable, "-m", "mpremote", "connect", board.port, "ls", timeout=30)
    assert b"kilofit_model.mpy" in listing


def test_missing_model_and_missing_repl_are_reported(board, monkeypatch):
    pico = load_board("pico")
    with pytest.raises(KilofitError, match="no model"), connect_device(board.port, 115200, pico):
        pass
    monkeypatch.setattr(mpremote, "REPL_TIMEOUT_SECONDS", 0.1)
    descriptors = open_raw_terminal()
    with pytest.raises(KilofitError, match="No MicroPython REPL responds"):
        mpremote.flash_image(build_micropython_firmware().image, os.ttyname(descriptors[1]), None)
    for descriptor in descriptors:
        os.close(descriptor)
