"""Generated code gives the host's anomaly scores and rejects the same distant rows."""

import numpy as np
import pytest

from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.harness.devices import emulated
from kilofit.harness.firmware import build_firmware
from kilofit.harness.verify import compare_row
from kilofit.trainer.model.novelty import TOO_DISTANT
from support.devices import require_board
from support.interpreters import compute_micropython_results, run_unix_port, run_wasm_port
from support.native import STRICT_FLAGS, compute_host_results, compute_native_results, run_command
from support.random_distances import make_distance_cases
from support.tools import require_program

# The interpreter, the prelude's function that calls the model, and the form of the module.
MICROPYTHON_FORMS = {
    "viper": (run_unix_port, "call_without_heap", "speed"),
    "wasm": (run_wasm_port, "call_with_small_integers", "size"),
}
NATIVE_CASES = make_distance_cases("c", optimize=["size"])


@pytest.mark.parametrize("case", NATIVE_CASES, ids=str)
def test_native_c_matches_host(case, tmp_path):
    model = case.make_model()
    rows = case.generate_rows(model, 2000)
    actual = compute_native_results(model, case.make_options("c"), rows, tmp_path)
    np.testing.assert_array_equal(actual, compute_host_results(model, rows))


def test_random_models_have_rows_on_both_sides_of_threshold():
    rates = []
    for case in (case for case in NATIVE_CASES if case.kernel != "regressor"):
        model = case.make_model()
        result = model.classify(model.extract_features(case.generate_rows(model, 2000)))
        is_distant = result.classes if case.kernel == "anomaly" else result.scores == TOO_DISTANT
        rates.append(is_distant.mean())
    assert np.mean([0.02 < rate < 0.98 for rate in rates]) > 0.6


@pytest.mark.parametrize("case", make_distance_cases("compile", optimize=["size"]), ids=str)
def test_avr_code_has_no_warnings_or_float_library(case, tmp_path):
    write_sources(emit_sources(case.make_model(), case.make_options("c")), tmp_path)
    flags = "-Os", "-mmcu=atmega328p", "-std=c99", *STRICT_FLAGS
    run_command(require_program("avr-gcc"), *flags, "-c", "model.c", cwd=tmp_path)
    undefined = run_command(require_program("nm"), "--undefined-only", "model.o", cwd=tmp_path)
    assert b"mem" not in undefined and b"sf" not in undefined


@pytest.mark.parametrize(
    "case",
    [case for case in make_distance_cases("uno", optimize=["size"]) if "window" not in case.stages],
    ids=str,
)
def test_emulated_uno_matches_host(case):
    model = case.make_model()
    with emulated(build_firmware(model, require_board("uno"), case.optimize, case.input)) as link:
        comparisons = [compare_row(link, model, row) for row in case.generate_rows(model, 90)]
    assert [comparison for comparison in comparisons if not comparison.matches] == []


@pytest.mark.parametrize(
    "case",
    [
        case
        for form, (*_, optimize) in MICROPYTHON_FORMS.items()
        for case in make_distance_cases(form, optimize=[optimize])
    ],
    ids=str,
)
def test_micropython_matches_host(case, tmp_path):
    run_port, call, _ = MICROPYTHON_FORMS[case.target]
    model, options = case.make_model(), case.make_options("micropython")
    rows = case.generate_rows(model, 800 if case.target == "viper" else 150)
    actual = compute_micropython_results(run_port, call, model, options, rows, tmp_path)
    np.testing.assert_array_equal(actual, compute_host_results(model, rows))
