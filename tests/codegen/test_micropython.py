"""The generated module, as its users call it."""

import json
from functools import cache

import numpy as np
import pytest

from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.harness.native_module import write_native_module
from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.model.schema import Feature, Schema
from support.devices import make_stump_model
from support.interpreters import run_unix_port
from support.qemu_ports import run_qemu_port
from support.random_models import SPECIAL_NAMES, make_random_model

FORMS = pytest.mark.parametrize("form", ["size", "speed", "native"])
INPUTS = pytest.mark.parametrize("input", ["float", "int16"])
PRELUDE = """
import json, model
from array import array
def try_classify(x):
    try:
        return model.classify(x)
    except ValueError as error:
        return str(error)
"""


def evaluate_expression(expression, model, form, input, directory):
    script = f"{PRELUDE}\nprint(json.dumps({expression}))"
    if form == "native":
        write_native_module(model, EmitOptions(input=input), directory)
        return json.loads(run_qemu_port("armv7m", script, directory))
    write_sources(emit_sources(model, EmitOptions("micropython", "model", form, input)), directory)
    return json.loads(run_unix_port(script, directory))


def classify_on_host(model, *rows):
    return np.column_stack(model.classify(np.array(rows, np.float32))).tolist()


@cache
def make_mixed_model():
    """Return a linear model whose score depends on each numeric and categorical feature."""
    for seed in range(1000):
        model = make_random_model(seed, "dot", small=True)
        counts = [len(feature.categories) for feature in model.schema.features]
        if len(counts) == 3 and counts[0] == 0 and counts[1] > 1 and counts[2] == 0:
            rows = [3, 1, 100], [100, 1, 100], [3, 0, 100], [3, 1, 3], [3, -1, 100]
            if len({result[2] for result in classify_on_host(model, *rows)}) >= 4:
                return model


@FORMS
@INPUTS
def test_classify_accepts_any_sequence_without_modifying_it(form, input, tmp_path):
    model = make_mixed_model()
    constructors = "list, tuple, bytes, bytearray, lambda v: memoryview(array('f', v)), "
    constructors += "lambda v: [float(n) for n in v]"
    arrays = "[array(code, [3, 1, 100]) for code in 'bBhHiIlLqQfd']"
    rows = f"[make([3, 1, 100]) for make in ({constructors})] + {arrays}"
    expression = f"[[try_classify(x), try_classify(x), list(x)] for x in {rows}]"
    (result,) = classify_on_host(model, [3, 1, 100])
    expected = [[result, result, [3, 1, 100]]] * 18
    assert evaluate_expression(expression, model, form, input, tmp_path) == expected


@FORMS
@INPUTS
def test_category_name_is_accepted_and_invalid_category_is_missing(form, input, tmp_path):
    model = make_mixed_model()
    values = "model.CATEGORIES[1][1], 'no such', None, 0.5, 1e9, float('nan')"
    results = evaluate_expression(
        f"[try_classify([3, v, 100]) for v in ({values})]", model, form, input, tmp_path
    )
    assert results == classify_on_host(model, [3, 1, 100], *[[3, np.nan, 100]] * 5)


@FORMS
def test_none_is_missing_numeric_value(form, tmp_path):
    model = make_mixed_model()
    result = evaluate_expression("try_classify([None, 1, None])", model, form, "float", tmp_path)
    assert [result] == classify_on_host(model, [np.nan, 1, np.nan])


@FORMS
@INPUTS
def test_classify_rejects_wrong_length(form, input, tmp_path):
    rows = "[], [1, 2], array(model.TYPECODE), array(model.TYPECODE, [1] * 4), array('b', [1] * 6)"
    results = evaluate_expression(
        f"[try_classify(x) for x in ({rows})]", make_mixed_model(), form, input, tmp_path
    )
    assert results == [f"len(x) is {length}; expected 3" for length in (0, 2, 0, 4, 6)]


@FORMS
def test_classify_rejects_value_outside_int16(form, tmp_path):
    rows = "[32768, 0, 0], [0.5, 0, 0], array('H', [40000, 0, 0]), array('i', [-40000, 0, 0])"
    results = evaluate_expression(
        f"[try_classify(x) for x in ({rows})]", make_mixed_model(), form, "int16", tmp_path
    )
    assert results == [
        f"x[0] is {value}; expected an int16" for value in (32768, 0.5, 40000, -40000)
    ]


@FORMS
def test_special_characters_in_names_round_trip(form, tmp_path):
    names = [*SPECIAL_NAMES, '"""', "\r\nraise SystemExit", "\\N{DASH}", "\0", "\x85\u2028", "é"]
    features = [Feature("\nraise SystemExit"), *(Feature(name, [name]) for name in names)]
    model = make_stump_model(Schema(features, names))
    model.learner = "\nraise SystemExit"
    expression = "[[list(name.encode()) for name in names] for names in (model.LABELS, "
    expression += "[model.CATEGORIES[i][0] for i in sorted(model.CATEGORIES)])]"
    expected = [list(name.encode()) for name in names]
    assert evaluate_expression(expression, model, form, "float", tmp_path) == [
        expected,
        expected,
    ]


@pytest.mark.parametrize("name", ["class", "None", "array", "main", "time", "sys", "machine"])
def test_emit_rejects_reserved_module_name(name):
    with pytest.raises(KilofitError, match="another --name"):
        emit_sources(make_random_model(0), EmitOptions("micropython", name))


@FORMS
def test_predict_scores_returns_new_bytearray(form, tmp_path):
    model, rows = make_mixed_model(), [[3, 1, 100], [100, 0, 3]]
    scores = f"[model.predict_scores(x) for x in {rows}]"
    expression = f"[[type(scores).__name__, list(scores)] for scores in {scores}]"
    expected = [["bytearray", row] for row in model.predict_scores(np.float32(rows)).tolist()]
    assert evaluate_expression(expression, model, form, "float", tmp_path) == expected


def test_viper_module_refuses_compiler_that_stores_wrong_value(tmp_path):
    source = emit_sources(make_mixed_model(), EmitOptions("micropython", optimize="speed"))
    # What MicroPython 1.25 generates for Xtensa: it stores the pointer instead of the value.
    faulty_source = source["model.py"].replace("halfwords[1] = 7", "halfwords[1] = int(halfwords)")
    with pytest.raises(AssertionError, match="ImportError: faulty viper compiler"):
        run_unix_port(faulty_source, tmp_path)
