"""The text that says what ran in place of a physical board."""

import re

import pytest
from msgspec.structs import replace

from kilofit.boards.board import load_board
from kilofit.boards.emulators.description import describe_device, describe_timing
from kilofit.harness.devices import check_tools, connect_device
from kilofit.trainer.common.errors import KilofitError


@pytest.mark.parametrize(
    ("name", "device", "timing"),
    [
        ("uno", "the emulated uno", "Cycles are exact, at 16 MHz"),
        ("microbit", "the emulated microbit", "counted with Arm's timing table"),
        ("cortex-m33", "the emulated cortex-m33", "estimated with the Cortex-M4's .* at 150 MHz"),
        ("rv32imc", "the emulated rv32imc", "estimated with .*Hazard3"),
        ("esp32", "this computer's MicroPython, in place of the esp32 board", "this computer's"),
    ],
)
def test_description_names_what_runs(name, device, timing):
    assert describe_device(load_board(name)) == device
    assert re.search(timing, describe_timing(load_board(name)))


def test_renamed_cpu_target_is_not_called_an_emulated_board():
    board = replace(load_board("cortex-m4"), name="mine")
    assert describe_device(board) == "the emulated cortex-m4, in place of the mine board"


def test_cpu_target_rejects_flashing_and_ports(tmp_path):
    board, port = load_board("rv32imc"), str(tmp_path / "port")
    with pytest.raises(KilofitError, match="rv32imc is a CPU target"):
        check_tools(board, port)
    with pytest.raises(KilofitError, match="is a CPU target"), connect_device(port, 9600, board):
        pass
