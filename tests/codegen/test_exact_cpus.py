"""Every kernel and window feature family gives the host's results on every CPU target."""

import pytest

from kilofit.boards.analysis.profile import profile_program
from support.combined_models import (
    emit_combined_sources,
    encode_calls,
    find_mismatched_models,
    load_stored_programs,
    make_kernel_programs,
)
from support.devices import require_board

CPU_TARGETS = "cortex-m0plus", "cortex-m4", "cortex-m33", "rv32imc"


def assert_target_matches_host(target, programs):
    sources, calls = emit_combined_sources(programs), encode_calls(programs)
    results = profile_program(require_board(target), sources, calls).predictions
    assert find_mismatched_models(programs, results) == []


@pytest.mark.parametrize(("variant", "target"), list(enumerate(CPU_TARGETS)))
def test_every_kernel_matches_host(variant, target):
    assert_target_matches_host(target, make_kernel_programs(variant))


# The Armv6-M assembly of the families has tests of its own, and the M4 runs the M33's code.
@pytest.mark.parametrize("target", ["cortex-m33", "rv32imc"])
def test_stored_windowed_models_match_host(target):
    programs = [program for program in load_stored_programs() if program.model.window]
    # Counting cycles is slow, so each model gets the rows of two windows.
    programs = [
        p._replace(rows=p.rows[: p.model.window.size + p.model.window.hop]) for p in programs
    ]
    assert_target_matches_host(target, programs)
