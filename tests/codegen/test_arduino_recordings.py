"""The example sketches of windowed and regression models run, and compile for an Uno."""

import numpy as np
import pytest

from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.trainer import LinearClassifier, to_windows
from kilofit.trainer.data.dataset import Dataset
from kilofit.trainer.model.schema import Feature, Schema
from support.arduino import compile_sketch
from support.native import run_command
from support.random_regressors import make_regression_cases
from support.tools import require_program

SKETCH = "examples/Classify/Classify.ino"
# The parts of the Arduino core that the sketch uses. Sensors read int16 samples from stdin.
NATIVE_CORE = r"""
#include <cmath>
#include <cstdlib>
#include <iostream>
using std::isfinite;
static struct {
    void begin(long) {}
    template <class T> void print(T value) { std::cout << value; }
    template <class T> void println(T value) { std::cout << value << '\n'; }
} Serial;
static unsigned long micros() { static unsigned long now; return now += 1000; }
static short readChannel() {
    short value;
    if (!std::cin.read((char *)&value, sizeof value)) std::exit(0);
    return value;
}
#include "sketch.ino"
int main() { for (setup();;) loop(); }
"""
# By class: the cycles of a sine on the first channel, whose sign gives the direction.
CYCLES = {"left": -1, "right": 1, "shake": 4}


def simulate_rest(length, rng):
    return rng.normal([0, 1000], 3, (length, 2))


def simulate_gesture(name, rng):
    samples = simulate_rest(rng.integers(60, 120), rng)
    angles = np.linspace(0, 2 * np.pi * CYCLES[name], len(samples))
    samples[:, 0] += rng.uniform(400, 600) * np.sin(angles)
    return samples


@pytest.fixture(scope="module")
def model():
    rng, labels = np.random.default_rng(0), np.arange(30) % len(CYCLES)
    recordings = [
        np.vstack([simulate_rest(30, rng), simulate_gesture(name, rng), simulate_rest(20, rng)])
        for name in np.array(list(CYCLES))[labels]
    ]
    ids = np.repeat(np.arange(len(labels)), list(map(len, recordings)))
    schema = Schema([Feature("x", int16=True), Feature("z", int16=True)], list(CYCLES))
    samples = Dataset(schema, np.vstack(recordings).round().astype(np.float32), labels[ids], ids)
    windows = to_windows(samples, "whole", features="statistics,segments")
    return LinearClassifier().fit_dataset(windows)


@pytest.mark.parametrize("input", ["float", "int16"])
def test_sketch_classifies_each_gesture_of_a_stream_and_ignores_a_spike(model, input, tmp_path):
    files = emit_sources(model, EmitOptions("arduino", input=input))
    write_sources(files, tmp_path)
    sketch = files[SKETCH].replace("_X] = 0;", "_X] = readChannel();")
    (tmp_path / "sketch.ino").write_text(sketch.replace("_Z] = 0;", "_Z] = readChannel();"))
    (tmp_path / "main.cpp").write_text(NATIVE_CORE)
    command = require_program("g++"), "-Wall", "-Wextra", "-Werror", "-Isrc"
    run_command(*command, "main.cpp", "src/model.c", "-o", "main", cwd=tmp_path)
    rng, expected = np.random.default_rng(1), ["shake", "left", "right", "right", "left"]
    parts = [simulate_rest(500, rng)]
    parts[0][200, 0] = 300
    for name in expected:
        parts += [simulate_gesture(name, rng), simulate_rest(rng.integers(80, 400), rng)]
    output = run_command(tmp_path / "main", input=np.vstack(parts).astype(np.int16).tobytes())
    assert [line.split()[0] for line in output.decode().splitlines()] == expected


def list_sketch_symbols(model, directory):
    write_sources(emit_sources(model, EmitOptions("arduino")), directory / "libraries/model")
    build = compile_sketch((directory / "libraries/model" / SKETCH).parent, directory / "libraries")
    return run_command(require_program("nm"), build / "Classify.ino.elf").decode()


def test_recording_sketch_links_for_uno(model, tmp_path):
    assert "sample_quantizers" in list_sketch_symbols(model, tmp_path)


def test_regression_sketch_links_for_uno(tmp_path):
    case = next(case for case in make_regression_cases("arduino") if case.kernel == "linear")
    assert "quantizers" in list_sketch_symbols(case.make_model(small=True), tmp_path)
