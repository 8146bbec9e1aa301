"""The AVR's limits on tables in flash."""

import numpy as np
import pytest

from kilofit.boards.image import MemoryLimitError
from kilofit.boards.registry import load_toolchain
from kilofit.harness.firmware import build_firmware
from kilofit.trainer import KNNClassifier
from kilofit.trainer.common.errors import KilofitError
from support.devices import require_board


@pytest.mark.parametrize("name", ["uno", "mega"])
@pytest.mark.parametrize("row_count", [2400, 10_000])
def test_build_rejects_model_with_tables_past_64_kb(name, row_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, 30))
    model = KNNClassifier(k=1, bits=8).fit(x, x.sum(axis=1) > 0).model_
    with pytest.raises(MemoryLimitError, match=r"tables alone take [\d,]+ bytes, [\d,]+ more"):
        build_firmware(model, require_board(name))


@pytest.mark.parametrize(("name", "limit"), [("uno", "32,256"), ("mega", "65,536")])
@pytest.mark.parametrize("table_count", [3, 12])
def test_build_rejects_small_arrays_that_total_over_64_kb(name, limit, table_count):
    indices = range(table_count)
    source = "".join(f'const char t{i}[25000] __attribute__((progmem)) = "{i}";' for i in indices)
    statements = "".join(f"p = t{i};" for i in indices)
    source += f"const char *volatile p; int main(void) {{ {statements} }}"
    board = require_board(name)
    message = rf"take {25 * table_count},\d+ bytes, [\d,]+ more than the {limit} "
    with pytest.raises(MemoryLimitError, match=message):
        load_toolchain(board).build_image(board, {"main.c": source})


@pytest.mark.parametrize("header", ["stdint.h", "avr/io.h"])
def test_build_rejects_array_over_32767_bytes(header):
    source = f"#include <{header}>\nconst char table[32768] = {{1}}; int main(void) {{}}"
    board = require_board("mega")
    with pytest.raises(MemoryLimitError, match="exceeds 32,767 bytes"):
        load_toolchain(board).build_image(board, {"main.c": source})


def test_build_rejects_program_larger_than_address_space():
    source = '__asm__(".section .vectors\\n.skip 9000000\\n.text"); int main(void) {}'
    board = require_board("mega")
    with pytest.raises(MemoryLimitError, match="over 8 MB"):
        load_toolchain(board).build_image(board, {"main.c": source})


def test_build_reports_other_compiler_errors_unchanged():
    board = require_board("uno")
    with pytest.raises(KilofitError, match=r"(?s)^The compiler failed:.*undefined_name"):
        load_toolchain(board).build_image(
            board, {"main.c": "int main(void) { return undefined_name; }"}
        )
