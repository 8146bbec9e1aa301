"""Validation of board files."""

import pytest

from kilofit.boards.board import load_board
from kilofit.boards.paths import DEFINITIONS_DIRECTORY
from kilofit.trainer.common.errors import KilofitError


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("flash =", "flush =", "unknown field `flush`"),
        ('"zig"', '"tcc"', "toolchain is 'tcc'; expected one of arduino-cli, "),
        ('"drive"', '"jtag"', "flasher is 'jtag'; expected one of arduino-cli, "),
        ('"unicorn"', '"qemu"', "emulator is 'qemu'; expected one of micropython, "),
        ('"nrf5"', '"mine.c"', "port is 'mine.c', but the file .* does not exist"),
        ("title =", "# title =", "title is missing"),
        ("cpu =", 'fqbn = "a:b:c"\ncpu =', "fqbn is 'a:b:c' and toolchain is 'zig'"),
        ('"zig"', '"arduino-cli"', "fqbn is '' and toolchain is 'arduino-cli'"),
        ('"zig"', '"arduino-cli"\nfqbn = "--help"', "fqbn is '--help'; expected vendor:"),
        ("16_384", "-1", "Expected `int` >= 0"),
        ("title =", "title", "not a board file"),
        ('"=990[01]"', '"=990[01"', "drive_pattern is .*; expected a regular expression"),
    ],
)
def test_load_board_rejects_invalid_file(tmp_path, old, new, message):
    path = tmp_path / "mine.toml"
    path.write_text((DEFINITIONS_DIRECTORY / "microbit.toml").read_text().replace(old, new))
    with pytest.raises(KilofitError, match=message):
        load_board(path)
