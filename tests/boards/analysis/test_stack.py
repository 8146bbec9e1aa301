"""The static bound on stack usage."""

import pytest

from kilofit.boards.registry import load_toolchain
from support.devices import require_board


@pytest.mark.parametrize("name", ["microbit", "nucleo-f401re", "rv32imc", "uno"])
def test_stack_bound_follows_deepest_call_chain(name):
    function = """__attribute__((noinline)) static int {}(int i)
    {{ volatile char frame[{}]; frame[i] = 1; return {} + frame[0]; }}\n"""
    chain = [("leaf", 300, "0"), ("deep", 200, "leaf(i)"), ("wide", 400, "0")]
    source = "".join(function.format(*fields) for fields in chain)
    source += "volatile int n; int main(void) { for (;;) n = deep(n) + wide(n); }"
    board = require_board(name)
    assert 500 < load_toolchain(board).build_image(board, {"main.c": source}).stack < 560
