"""Compiles or runs the docs' code fragments, each inside a context that declares what it uses.

A fragment sees the generated code of its page's model, and the names in its language's context.
"""

import re
import sys
from importlib.util import find_spec
from string import Template

import pandas as pd
from sklearn.datasets import load_iris

from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.trainer import M5Regressor, TreeClassifier
from support.arduino import compile_sketch
from support.devices import train_penguin_model
from support.gestures import train_gesture_model
from support.interpreters import run_unix_port
from support.native import SANITIZE, run_command
from support.teaching import train_learnable_model
from support.tools import require_program, skip_missing_tool

C_CONTEXT = Template("""
#include <math.h>
#include <stdio.h>
#include "model.h"
static model_input x[MODEL_N_FEATURES], sample[MODEL_N_FEATURES];
static void blink(void) {}
#ifdef MODEL_PENDING
static model_state state;
#endif
$definitions
int main(void)
{
#ifdef MODEL_PENDING
    model_init(&state);
#endif
    $statements
    return 0;
}
""")
ARDUINO_CONTEXT = Template("""
int x, y, z;
void readSensor(int &x, int &y, int &z) { x = y = z = 0; }
$definitions
__attribute__((used)) static void runFragment() {
  $statements
}
""")
# Overridden by a fragment that is a complete sketch.
ARDUINO_ENTRY_POINTS = """
#include <Arduino.h>
__attribute__((weak)) void setup() {}
__attribute__((weak)) void loop() {}
"""
# With a window, `state` holds one complete window.
MICROPYTHON_CONTEXT = Template("""
from array import array
import model
x = sample = array(model.TYPECODE, [0] * model.N_FEATURES)
if hasattr(model, "init"):
    state = model.init()
    while model.push(state, sample) is model.PENDING:
        pass
$fragment
""")
# The cluster's scheduler and worker run in the script's own process, on the loopback interface.
# distributed can look up its own IP by connecting to a public address, so the hook refuses those.
DASK_CONTEXT = Template("""
import sys

def refuse_remote_connection(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        if arguments[1][0] != "127.0.0.1":
            raise OSError(f"The test may not connect to {arguments[1]}.")

sys.addaudithook(refuse_remote_connection)

import distributed, functools, joblib
from sklearn.datasets import load_iris
from kilofit.boards.board import load_board
from kilofit.trainer.data.frames import to_dataset
from kilofit.tuner import tuning

# Two learners keep the search short.
tune = functools.partial(tuning.tune, learners=["tree", "forest"])
data = to_dataset(*load_iris(return_X_y=True))
cluster = distributed.LocalCluster(
    n_workers=1, threads_per_worker=2, processes=False, protocol="tcp://", host="127.0.0.1",
    dashboard_address="127.0.0.1:0", local_directory=".",
)
address = cluster.scheduler_address
$fragment
assert not result.mismatches
assert cluster.scheduler.n_tasks, "No task ran on the cluster."
cluster.close()
""")


def _train_iris_model():
    return TreeClassifier().fit(*load_iris(return_X_y=True)).model_


def _train_sensor_model():
    table = pd.DataFrame({"adc": [400, 3700, 2000], "supply_mv": [3200, 3210, 3300]})
    return M5Regressor().fit(table, [85, -20, 25]).model_


# The model that each page's fragments call. Other pages use the penguin tree.
PAGE_MODELS = {
    "gestures.md": train_gesture_model,
    "windows.md": lambda: train_gesture_model("linear", 8, 4),
    "micropython.md": _train_iris_model,
    "learning.md": train_learnable_model,
    "teaching.md": train_learnable_model,
    "regression.md": _train_sensor_model,
}


def _emit_page_model(page_name, options, directory):
    model = PAGE_MODELS[page_name]() if page_name in PAGE_MODELS else train_penguin_model()[0]
    write_sources(emit_sources(model, options), directory)


def _fill_c_context(context, fragment):
    """Put includes and function definitions at file scope, and other code in a function body."""
    pattern = r"(?ms)^#include[^\n]*$|^\w+[ *]+\w[\w *]*\([^;{]*\)\s*\{(?:[^\n]*\}$|.*?^\})"
    definitions, statements = (
        "\n".join(re.findall(pattern, fragment)),
        re.sub(pattern, "", fragment),
    )
    return context.substitute(definitions=definitions, statements=statements)


def run_c_fragment(fragment, page_name, directory):
    _emit_page_model(page_name, EmitOptions(), directory)
    (directory / "main.c").write_text(_fill_c_context(C_CONTEXT, fragment), "utf-8")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-Wno-unused", *SANITIZE]
    run_command(require_program("gcc"), *flags, "main.c", "model.c", "-o", "main", cwd=directory)
    run_command(directory / "main", env={"ASAN_OPTIONS": "detect_leaks=0"})


def compile_arduino_fragment(fragment, page_name, directory):
    """Build and link a sketch for an Uno. The model's library has the name that it includes."""
    for name in re.findall(r"#include <(?!EEPROM)(\w+)\.h>", fragment):
        _emit_page_model(page_name, EmitOptions("arduino", name), directory / "libraries" / name)
    for name in ("libraries", "sketch"):
        (directory / name).mkdir(exist_ok=True)
    (directory / "sketch/entry_points.cpp").write_text(ARDUINO_ENTRY_POINTS, "utf-8")
    (directory / "sketch/sketch.ino").write_text(
        _fill_c_context(ARDUINO_CONTEXT, fragment), "utf-8"
    )
    compile_sketch(directory / "sketch", directory / "libraries")


def run_micropython_fragment(fragment, page_name, directory):
    _emit_page_model(page_name, EmitOptions("micropython"), directory)
    run_unix_port(MICROPYTHON_CONTEXT.substitute(fragment=fragment), directory)


def run_dask_fragment(fragment, page_name, directory):
    if not find_spec("distributed"):
        skip_missing_tool("distributed")
    run_command(sys.executable, "-c", DASK_CONTEXT.substitute(fragment=fragment), cwd=directory)


# By language, or by (page, language) where the language alone does not determine the context.
FRAGMENT_RUNNERS = {
    "c": run_c_fragment,
    "cpp": compile_arduino_fragment,
    "micropython": run_micropython_fragment,
    ("tune.md", "py"): run_dask_fragment,
    ("windows.md", "py"): run_micropython_fragment,
}


def find_fragment_runner(page_name, language):
    """Return the function that checks such a block, or None."""
    return FRAGMENT_RUNNERS.get((page_name, language)) or FRAGMENT_RUNNERS.get(language)
