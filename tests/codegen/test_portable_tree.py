"""The portable form's unrolled tree, which compares floats, agrees with the host's sort keys."""

from functools import partial

import numpy as np
import pytest

from kilofit.codegen.backends.micropython.portable_tree import MAX_INDENT_DEPTH
from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.trainer.model.kernels.tree_ensemble import Node, TreeEnsemble
from kilofit.trainer.model.model import Model
from kilofit.trainer.model.schema import Feature, Schema
from kilofit.trainer.model.thresholds import INFINITY_KEY, to_sort_keys
from support.interpreters import compute_micropython_results, run_unix_port
from support.native import compute_host_results
from support.qemu_ports import run_qemu_port
from support.random_models import generate_random_stream, make_small_tree_model

MAX_INPUT_BYTES = 300_000
PORTS = {"double": run_unix_port, "single": partial(run_qemu_port, "rv32imc")}


def make_chain_model(thresholds):
    """Return a tree whose class is the index of the first threshold that x[0] is below."""
    nodes = []
    for index, threshold in enumerate(thresholds):
        children = [2 * index + 1, 2 * index + 2]
        split = Node(0, 0, children=children, threshold=int(threshold), default_child=1)
        nodes += [split, Node(index, 255)]
    classes = [f"c{index}" for index in range(len(thresholds) + 1)]
    kernel = TreeEnsemble([[*nodes, Node(len(thresholds), 255)]])
    schema = Schema([Feature("a", int16=True), Feature("b", int16=True)], classes)
    return Model(learner="tree", schema=schema, kernel=kernel)


def predict_rows(model, input_type, rows_expression, directory):
    write_sources(emit_sources(model, EmitOptions("micropython", input=input_type)), directory)
    script = f"""
import model
from array import array
def try_predict(x):
    try:
        return model.predict(x)
    except ValueError as error:
        return error
for x in {rows_expression}:
    print(try_predict(x))
"""
    return run_unix_port(script, directory).splitlines()


def assert_matches_host(port, model, input_type, directory):
    options = EmitOptions("micropython", input=input_type)
    random_rows = generate_random_stream(model, 0, 100, input_type)
    rows = np.concatenate([model.generate_test_vectors(input_type), random_rows])
    rows = np.random.default_rng(0).permutation(rows)[: MAX_INPUT_BYTES // rows[0].nbytes]
    results = compute_micropython_results(
        PORTS[port], "call_with_heap", model, options, rows, directory
    )
    assert "def _traverse_tree" in (directory / "model.py").read_text(encoding="utf-8")
    np.testing.assert_array_equal(results, compute_host_results(model, rows))


@pytest.mark.parametrize("port", PORTS)
@pytest.mark.parametrize("input_type", ["float", "int16"])
@pytest.mark.parametrize("seed", range(4))
def test_random_tree_matches_host(seed, input_type, port, tmp_path):
    assert_matches_host(port, make_small_tree_model(seed), input_type, tmp_path)


@pytest.mark.parametrize("port", PORTS)
def test_extreme_thresholds_match_host(port, tmp_path):
    magnitudes = [1, *to_sort_keys(np.float32([1e-38, 1e-30, 1, 1e30, 3e38])), INFINITY_KEY]
    thresholds = sorted([*magnitudes, *np.negative(magnitudes)])
    assert_matches_host(port, make_chain_model(thresholds), "float", tmp_path)


@pytest.mark.parametrize("input_type", ["float", "int16"])
def test_tree_deeper_than_the_unrolled_levels_matches_host(input_type, tmp_path):
    model = make_chain_model(to_sort_keys(np.arange(1, 5 * MAX_INDENT_DEPTH, dtype=np.float32)))
    assert_matches_host("single", model, input_type, tmp_path)


def test_doubles_are_rounded_to_float32_and_none_is_missing(tmp_path):
    model = make_chain_model(to_sort_keys(np.float32([1])))
    rows = (
        "[0.99999999, 0], [0.9999999, 0], [-1e300, 0], [None, 0], (0, 0), b'\\2\\0', [0], [0] * 3"
    )
    assert predict_rows(model, "float", rows, tmp_path) == [
        *"100101",
        "len(x) is 1; expected 2",
        "len(x) is 3; expected 2",
    ]


def test_int16_tree_rejects_invalid_value_that_it_does_not_read(tmp_path):
    model = make_chain_model(to_sort_keys(np.float32([1])))
    rows = (
        "array('h', [1, 0]), [0, 0], array('H', [0, 40000]), array('f', [0, 0.5]), array('h', [0])"
    )
    assert predict_rows(model, "int16", rows, tmp_path) == [
        *"10",
        "x[1] is 40000; expected an int16",
        "x[1] is 0.5; expected an int16",
        "len(x) is 1; expected 2",
    ]
