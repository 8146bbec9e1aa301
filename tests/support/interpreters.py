"""Runs scripts on real MicroPython interpreters, with access to the files of a directory."""

import numpy as np

from kilofit.codegen.emit import emit_sources, write_sources
from support.native import encode_rows, run_command
from support.tools import ROOT, require_program, skip_missing_tool

WASM_PACKAGE = "@micropython/micropython-webassembly-pyscript"
WASM_MODULE = ROOT / ".tools/node_modules" / WASM_PACKAGE / "micropython.mjs"
WASM_LOADER = """
import { readdirSync, readFileSync } from "node:fs";
const { loadMicroPython } = await import(process.argv[1]);
const python = await loadMicroPython();
for (const name of readdirSync(".")) python.FS.writeFile(name, readFileSync(name));
python.runPython(readFileSync("script.py", "utf8"));
"""
SCRIPT_PRELUDE = """
import micropython, model
from array import array

def read_rows():
    size = len(bytes(array(model.TYPECODE, [0]))) * model.N_FEATURES
    with open("rows.bin", "rb") as file:
        while row := file.read(size):
            yield array(model.TYPECODE, row)

# One write per row, since the unix port does not buffer its output.
def print_result(label, result, scores):
    print("%d %d %d %d %s" % ((label,) + result + (scores.hex(),)))

def call_with_heap(function, x):
    return function(x)

def call_without_heap(function, x):
    micropython.heap_lock()
    try:
        return function(x)
    finally:
        micropython.heap_unlock()

# Where small integers have 31 bits, a larger one needs the heap. So does splitting the input into
# halfwords, which is therefore done before the heap is locked.
def call_with_small_integers(function, x):
    assert call_without_heap(lambda x: x << 29, 1)
    assert id(int("1073741824")) != id(int("1073741824"))
    if function is getattr(model, "predict", None):
        # An unrolled tree compares floats, and its fallback has the integer arithmetic.
        function = getattr(model, "_traverse_tree", function)
    split = model._to_halfwords
    model._to_halfwords = lambda halfwords: halfwords
    try:
        return call_without_heap(function, split(x))
    finally:
        model._to_halfwords = split
"""
# Both print one row of `compute_host_results` per input row. They run predict or push via `call`.
PREDICT_SCRIPT = """
for x in read_rows():
    original = bytes(x)
    print_result(call(model.predict, x), model.classify(x), model.predict_scores(x))
    assert bytes(x) == original
"""
STREAM_SCRIPT = """
state = model.init()
assert model.classify(state)[0] is model.PENDING
assert model.predict_scores(state) == bytearray(len(model.LABELS))
for x in read_rows():
    label = call(lambda x: model.push(state, x), x)
    if label is model.PENDING:
        print_result(-1, (0, 0, 0), bytes(len(model.LABELS)))
    else:
        print_result(label, model.classify(state), model.predict_scores(state))
"""
# Their counterparts for regression, which also run the conversion to a float without the heap.
VALUE_PRELUDE = """
def print_value(label, fixed, value):
    call_without_heap(model._convert_to_float, fixed)
    print("%d %d %d" % (label, fixed, array("i", bytes(array("f", [value])))[0]))
"""
VALUE_SCRIPT = """
for x in read_rows():
    fixed = call(model.predict_fixed, x)
    print_value(fixed == getattr(model, "UNKNOWN_FIXED", None), fixed, model.predict(x))
"""
VALUE_STREAM_SCRIPT = """
state = model.init()
assert model.predict_fixed(state) == model.UNKNOWN_FIXED
assert model.predict(state) != model.predict(state)
for x in read_rows():
    label = call(lambda x: model.push(state, x), x)
    if label is model.PENDING:
        print("-1 0 0")
    else:
        print_value(label, call(lambda x: model.predict_fixed(state), x), model.predict(state))
"""


def run_unix_port(script, directory, *options):
    """Return the script's output. This port has viper, 63-bit small integers and doubles."""
    (directory / "script.py").write_text(script, encoding="utf-8")
    command = require_program("micropython"), *options, "script.py"
    return run_command(*command, cwd=directory).decode()


def run_wasm_port(script, directory):
    """Return the script's output. This port has 31-bit small integers like boards, but no viper."""
    if not WASM_MODULE.exists():
        install_command = f"npm install --no-save --prefix .tools {WASM_PACKAGE}"
        skip_missing_tool(f"MicroPython for node ({install_command})")
    (directory / "script.py").write_text(script, encoding="utf-8")
    command = require_program("node"), "--input-type=module", "-e", WASM_LOADER
    return run_command(*command, WASM_MODULE.as_uri(), cwd=directory).decode()


def compute_micropython_results(run_port, call, model, options, rows, directory):
    """Return the generated module's counterpart of `compute_host_results`.

    `call` names the function of SCRIPT_PRELUDE that calls predict or push.
    """
    write_sources(emit_sources(model, options), directory)
    (directory / "rows.bin").write_bytes(encode_rows(rows, options))
    if model.target:
        body = VALUE_PRELUDE + (VALUE_STREAM_SCRIPT if model.window else VALUE_SCRIPT)
        output = run_port(f"{SCRIPT_PRELUDE}call = {call}{body}", directory)
        return np.array(output.split(), int).reshape(-1, 3)
    script = f"{SCRIPT_PRELUDE}call = {call}{STREAM_SCRIPT if model.window else PREDICT_SCRIPT}"
    lines = map(str.split, run_port(script, directory).splitlines())
    return np.array([[*map(int, result), *bytes.fromhex(scores)] for *result, scores in lines])
