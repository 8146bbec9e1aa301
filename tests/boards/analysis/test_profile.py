"""Cycle, flash and stack measurements of code with known costs."""

import dataclasses
from itertools import product

import numpy as np
import pytest
from msgspec.structs import replace

from kilofit.boards.analysis.profile import profile_program
from kilofit.boards.image import MemoryLimitError
from kilofit.harness.devices import emulated
from kilofit.harness.measure import measure_model
from support.devices import LEARNERS, build_penguin_firmware, require_board, train_penguin_model

ROWS = np.array([[1], [10], [100]], np.uint8)
THUMB_LOOP = r"""
__attribute__((naked)) int model_predict(const void *x) {
    __asm__("push {r4, lr}\n ldrb r4, [r0]\n 1: subs r4, #1\n bne 1b\n"
            "bl 2f\n pop {r4, pc}\n 2: movs r0, #7\n bx lr");
}
"""
RV32_LOOP = r"""
__attribute__((naked)) int model_predict(const void *x) {
    __asm__("addi sp, sp, -16\n sw ra, 12(sp)\n lbu a1, 0(a0)\n 1: addi a1, a1, -1\n bnez a1, 1b\n"
            "jal 2f\n lw ra, 12(sp)\n addi sp, sp, 16\n ret\n"
            "2: li a0, 21\n li a1, 3\n divu a0, a0, a1\n ret");
}
"""
AVR_LOOP = r"""
__attribute__((naked)) int model_predict(const void *x) {
    __asm__("push r28\n movw r30, r24\n ld r28, Z\n 1: dec r28\n brne 1b\n"
            "ldi r24, 7\n ldi r25, 0\n pop r28\n ret");
}
"""


@pytest.mark.parametrize(
    ("name", "cpu", "source", "fixed_cycles", "iteration_cycles", "stack"),
    [
        # push, ldrb, the branch not taken, bl, movs, bx, pop
        ("microbit", "cortex_m0", THUMB_LOOP, 3 + 2 - 2 + 4 + 1 + 3 + 6, 4, 8),
        ("microbit", "cortex_m0plus", THUMB_LOOP, 3 + 2 - 1 + 3 + 1 + 2 + 5, 3, 8),
        ("cortex-m33", "cortex_m33+dsp", THUMB_LOOP, 3 + 2 - 2 + 3 + 1 + 3 + 5, 4, 8),
        # addi, sw, lbu, the branch not taken, jal, two li, divu, ret, lw, addi, ret
        ("rv32imc", "generic_rv32+m+c", RV32_LOOP, 4 - 1 + 2 + 2 + 19 + 2 + 2 + 1 + 2, 3, 16),
        # push, movw, ld, the branch not taken, two ldi, pop, ret
        ("uno", "atmega1284p", AVR_LOOP, 2 + 1 + 2 - 1 + 2 + 2 + 4, 3, 3),
        ("mega", "atmega2560", AVR_LOOP, 2 + 1 + 2 - 1 + 2 + 2 + 5, 3, 4),
    ],
    ids=["m0", "m0plus", "m33", "rv32", "1284p", "2560"],
)
def test_cycle_counts_match_timing_tables(name, cpu, source, fixed_cycles, iteration_cycles, stack):
    cost = profile_program(replace(require_board(name), cpu=cpu), {"model.c": source}, ROWS)
    assert cost.predictions.tolist() == [7, 7, 7]
    assert cost.cycles.tolist() == [
        fixed_cycles + iteration_cycles * count for count in (1, 10, 100)
    ]
    assert cost.ram == stack


@pytest.mark.parametrize("name", ["microbit", "uno"])
def test_profile_includes_tables_library_routines_and_large_frames(name):
    source = """
    static volatile char table[100] = {1};
    int model_predict(const unsigned char *x) {
        volatile char frame[600];
        frame[*x] = table[0];
        return (int)(*x * 2.5f) + frame[*x];
    }"""
    board = require_board(name)
    cost = profile_program(board, {"model.c": source}, ROWS)
    assert cost.predictions.tolist() == [3, 26, 251]
    assert cost.static_ram == 100 and 600 < cost.stack < 700 and cost.flash > 500
    with pytest.raises(MemoryLimitError, match="RAM"):
        profile_program(replace(board, ram=680), {"model.c": source}, ROWS)


@pytest.mark.parametrize(
    ("name", "learner"),
    [*product(["microbit", "uno"], LEARNERS), ("cortex-m33", "bayes"), ("rv32imc", "bayes")],
)
def test_firmware_timer_and_stack_bound_agree_with_trace(name, learner):
    model, rows = train_penguin_model(learner)
    firmware = build_penguin_firmware(name, learner)
    board, rows = firmware.image.board, rows[::60]
    cost = measure_model(model, board, rows)
    with emulated(firmware) as link:
        timer_cycles = np.array([link.classify(row).seconds * board.clock for row in rows])
    # On an AVR, the timer also counts the call and its own interrupt.
    np.testing.assert_allclose(
        timer_cycles, cost.cycles, rtol=0.001, atol=20 if name == "uno" else 0
    )
    assert cost.stack < firmware.image.stack
    assert cost.static_ram == 0 and 0 < cost.flash < firmware.image.flash


@pytest.mark.parametrize("clock", [32_768, 14_745_600, 600_000_000])
def test_cpu_target_timer_supports_any_clock(clock):
    firmware, row = build_penguin_firmware("rv32imc", "bayes"), train_penguin_model("bayes")[1][0]
    image = dataclasses.replace(firmware.image, board=replace(firmware.image.board, clock=clock))
    with emulated(firmware) as link:
        expected_cycles = link.classify(row).seconds * firmware.image.board.clock
    with emulated(dataclasses.replace(firmware, image=image)) as link:
        assert link.classify(row).seconds * clock == pytest.approx(expected_cycles, abs=3)
