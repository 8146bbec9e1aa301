"""The time bound holds against a search for slow inputs, and is near the slowest that it finds."""

import numpy as np
import pytest

from kilofit.boards.analysis.profile import profile_program
from kilofit.boards.analysis.worst_case.bounds import CallAnalyzer
from kilofit.boards.analysis.worst_case.memory import NoBoundError
from kilofit.boards.registry import load_emulator
from kilofit.codegen.options import EmitOptions
from kilofit.harness.measure import bound_profile, profile_model
from kilofit.harness.time_bound import REPORT_OPERATION_COUNT
from kilofit.trainer.model.model import Model
from support.devices import require_board
from support.random_models import generate_random_rows, generate_random_stream
from support.stored_models import STORED_MODELS

# One for each instruction set: AVR, Armv6-M, Armv7E-M and RV32IMC.
BOARDS = "uno", "cortex-m0plus", "cortex-m4", "rv32imc"


def trace_cycles(image, rows):
    addresses = image.symbols["model_predict"], image.symbols["probe_row"]
    calls = load_emulator(image.board).trace_calls(image, *addresses, [r.tobytes() for r in rows])
    return np.array([call.cycles for call in calls])


def search_slowest_cycles(model, image, generation_count=12, size=100):
    """Return the most cycles found by mutating the slowest rows so far, feature by feature."""
    rng, pool = np.random.default_rng(0), generate_random_rows(model, 0, 2000)
    rows = pool[:size]
    cycles = trace_cycles(image, rows)
    for _ in range(generation_count):
        slowest = np.argsort(-cycles, kind="stable")[: size // 5]
        parents = rows[rng.choice(slowest, size)]
        is_mutated = rng.random(parents.shape) < 1.5 / parents.shape[1]
        children = np.where(is_mutated, pool[rng.integers(len(pool), size=size)], parents)
        rows = np.concatenate([rows[slowest], children])
        cycles = np.concatenate([cycles[slowest], trace_cycles(image, children)])
    return cycles.max()


def profile_stored_model(name, board_name, optimize, row_count):
    model, options = Model.load(STORED_MODELS[name]), EmitOptions(optimize=optimize)
    rows = generate_random_stream(model, 0, row_count)
    profile = profile_model(model, require_board(board_name), options, [rows])
    return model, rows, profile, bound_profile(model, options, profile)


@pytest.mark.parametrize(
    ("name", "board_name", "optimize"),
    [
        *(("forest", board_name, "size") for board_name in BOARDS),
        *(("mlp", board_name, "size") for board_name in BOARDS),
        ("forest", "uno", "speed"),
        ("forest", "cortex-m0plus", "speed"),
        ("tree", "uno", "size"),
        ("tree", "cortex-m4", "speed"),
        ("imported_forest", "rv32imc", "size"),
        ("linear", "uno", "speed"),
    ],
)
def test_bound_is_near_slowest_input_found(name, board_name, optimize):
    model, rows, profile, bound = profile_stored_model(name, board_name, optimize, 3)
    slowest = search_slowest_cycles(model, profile.image)
    assert slowest <= bound.cycles <= 1.3 * slowest
    # With the input known, the analysis is an emulator, which checks its instruction semantics.
    analyzer = CallAnalyzer(profile.image, REPORT_OPERATION_COUNT)
    exact = [analyzer.bound_call("model_predict", row.tobytes()) for row in rows]
    assert exact == profile.cycles.tolist()


@pytest.mark.parametrize(
    ("name", "board_name"),
    [
        ("bayes", "cortex-m0plus"),
        ("guarded", "uno"),
        ("knn_hamming", "cortex-m4"),
        ("forest_regression", "cortex-m4"),
        ("mlp_regression", "uno"),
        ("m5", "rv32imc"),
        ("windowed", "uno"),
        ("whole_recording", "cortex-m4"),
    ],
)
def test_bound_holds_for_other_kernels_and_stages(name, board_name):
    model, _, profile, bound = profile_stored_model(name, board_name, "size", 300)
    slowest = (
        profile.cycles.max() if model.window else search_slowest_cycles(model, profile.image, 4)
    )
    assert slowest <= bound.cycles <= 2.5 * slowest
    if model.window and model.window.whole:
        assert profile.cycles[:-1].max() <= bound.push_cycles < profile.cycles[-1]


@pytest.mark.parametrize("board_name", ["uno", "cortex-m0plus"])
def test_loop_that_input_controls_has_no_bound(board_name):
    source = "int model_predict(const volatile int *x) { while (*x) x++; return 0; }"
    rows = np.zeros((1, 1), np.int32)
    image = profile_program(require_board(board_name), {"model.c": source}, rows).image
    with pytest.raises(NoBoundError, match="depends on the input"):
        CallAnalyzer(image, REPORT_OPERATION_COUNT).bound_call("model_predict")
    with pytest.raises(NoBoundError, match="too many paths"):
        CallAnalyzer(image, max_operation_count=100).bound_call("model_predict")


def test_analysis_stops_at_its_operation_limit():
    model, _, profile, _ = profile_stored_model("forest", "uno", "size", 1)
    with pytest.raises(NoBoundError, match="too many paths"):
        bound_profile(model, EmitOptions(), profile, max_operation_count=1000)


def test_deep_kd_tree_has_no_bound():
    with pytest.raises(NoBoundError, match="k-d tree"):
        profile_stored_model("knn", "uno", "size", 1)
