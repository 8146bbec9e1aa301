"""Every form of a module gives the host's results on 32-bit MicroPython, for RISC-V and ARM."""

import sys

import numpy as np
import pytest

from kilofit.codegen.emit import emit_sources
from kilofit.codegen.options import EmitOptions
from kilofit.harness.native_module import write_native_module
from kilofit.trainer.model.model import Model
from support.differential import make_cases
from support.learning import CallSequence, make_random_learnable_model, run_micropython_calls
from support.native import encode_rows, run_command
from support.qemu_ports import MACHINES, require_build_output, run_qemu_port
from support.stored_models import STORED_MODELS, load_stored_results

# By the port's architecture, the releases of mpy-cross and what they compile for. None is the
# installed release. The port itself, 1.25, compiles the source.
COMPILATIONS = {
    "rv32imc": [("1.26", "rv32imc"), ("1.27", "rv32imc"), (None, "rv32imc")],
    "armv7m": [("1.26", "armv6m"), ("1.27", "armv7m"), (None, "armv6m")],
}
RECORDING_LENGTH = 100
# Prints a line for each module: its public names, then the results of all rows or windows.
SCRIPT = """
from array import array

def read_results(model, x, label):
    if hasattr(model, "predict_fixed"):
        value = model.predict(x)
        bits = array("i", bytes(array("f", [value])))[0] if value == value else 0
        return [model.predict_fixed(x), bits]
    label = model.predict(x) if label is None else label
    return [label] + list(model.classify(x)) + list(model.predict_scores(x))

for name in MODULES:
    model, results = __import__(name), []
    state = model.init() if hasattr(model, "push") else None
    with open("rows.bin", "rb") as file:
        for count in range(1, ROW_COUNT + 1):
            x = array(model.TYPECODE, file.read(ROW_SIZE))
            label = model.push(state, x) if state else None
            if hasattr(model, "finish") and (count % RECORDING_LENGTH == 0 or count == ROW_COUNT):
                label = model.finish(state)
            if not state or label is not None:
                results += read_results(model, state or x, label)
    names = set(name for name in dir(model) if name[0] != "_") - {"const", "micropython"}
    print(",".join(sorted(names)), " ".join(map(str, results)))
"""


def compute_expected_results(model, rows):
    is_whole = model.window and model.window.whole
    features = model.extract_features(
        rows, np.arange(len(rows)) // RECORDING_LENGTH if is_whole else None
    )
    if model.target:
        _, fixed, values = model.predict_values(features)
        columns = [fixed, np.where(np.isnan(values), 0, values.view(np.int32))]
    else:
        predictions = model.classify(features)
        columns = [predictions.classes, *predictions, model.predict_scores(features)]
    return np.column_stack(columns).ravel().tolist()


def emit_module(model, optimize, input_type):
    return emit_sources(model, EmitOptions("micropython", "model", optimize, input_type))[
        "model.py"
    ]


def write_viper_modules(source, architecture, directory):
    """Write `source`, and what each compiler makes of it. Return the modules' names."""
    (directory / "viper.py").write_text(source, encoding="utf-8")
    names = ["viper"]
    for release, target in COMPILATIONS[architecture]:
        names.append(f"viper_{release or 'current'}".replace(".", "_"))
        compiler = [sys.executable, "-m", "mpy_cross"]
        if release:
            compiler = [require_build_output(f"mpy-cross-{release}")]
        options = f"-march={target}", "-o", f"{names[-1]}.mpy"
        run_command(*compiler, *options, "viper.py", cwd=directory)
    return names


def find_wrong_modules(architecture, names, model, input_type, rows, directory):
    """Return the modules whose results differ from the host's. All must have the same API."""
    data = encode_rows(rows, EmitOptions(input=input_type))
    (directory / "rows.bin").write_bytes(data)
    constants = f"MODULES, RECORDING_LENGTH = {names}, {RECORDING_LENGTH}\n"
    constants += f"ROW_COUNT, ROW_SIZE = {len(rows)}, {len(data) // len(rows)}\n"
    output = run_qemu_port(architecture, constants + SCRIPT, directory)
    lines = dict(zip(names, map(str.split, output.splitlines()), strict=True))
    assert len({line[0] for line in lines.values()}) == 1
    expected = compute_expected_results(model, rows)
    assert expected
    return [name for name, line in lines.items() if list(map(int, line[1:])) != expected]


@pytest.mark.parametrize("architecture", MACHINES)
@pytest.mark.parametrize("name", STORED_MODELS)
def test_stored_model_matches_host_in_every_form(name, architecture, tmp_path):
    model, (rows, _) = Model.load(STORED_MODELS[name]), load_stored_results(name)
    names = write_viper_modules(emit_module(model, "speed", "float"), architecture, tmp_path)
    if architecture == "rv32imc":
        (tmp_path / "portable.py").write_text(emit_module(model, "size", "float"), encoding="utf-8")
        names.append("portable")
    else:
        options = EmitOptions(name="native", optimize=("size", "speed")[len(name) % 2])
        names.append(write_native_module(model, options, tmp_path).stem)
    assert find_wrong_modules(architecture, names, model, "float", rows, tmp_path) == []


@pytest.mark.parametrize(
    "case", make_cases("rv32imc", stages=["plain"], inputs=["int16"], optimize=["speed"]), ids=str
)
def test_random_kernel_with_int16_input_matches_host(case, tmp_path):
    model = case.make_model(small=True)
    names = write_viper_modules(emit_module(model, "speed", "int16"), "rv32imc", tmp_path)
    rows = case.generate_rows(model, 30)
    assert find_wrong_modules("rv32imc", names, model, "int16", rows, tmp_path) == []


@pytest.mark.parametrize("stage", ["table", "window"])
@pytest.mark.parametrize("kind", ["sum", "nearest"])
@pytest.mark.parametrize("form", ["viper", "native"])
def test_learning_calls_match_host(form, kind, stage, tmp_path):
    model = make_random_learnable_model(2, kind, stage, is_saved=True)
    sequence, options = (
        CallSequence(model, 2, "float", 30),
        EmitOptions("micropython", "model", "speed"),
    )

    def run_compiled_module(script, directory):
        if form == "native":
            write_native_module(model, options, directory)
        else:
            compiler = require_build_output("mpy-cross-1.27")
            run_command(compiler, "-march=rv32imc", "model.py", cwd=directory)
        (directory / "model.py").unlink()
        return run_qemu_port("armv7m" if form == "native" else "rv32imc", script, directory)

    assert (
        run_micropython_calls(run_compiled_module, sequence, options, tmp_path) == sequence.expected
    )


@pytest.mark.parametrize("architecture", MACHINES)
def test_old_compilers_give_wrong_results_without_the_workaround(architecture, tmp_path):
    model, (rows, _) = Model.load(STORED_MODELS["windowed"]), load_stored_results("windowed")
    source = emit_module(model, "speed", "float").replace(" + 0]", "]")
    names = write_viper_modules(source, architecture, tmp_path)
    wrong_names = find_wrong_modules(architecture, names, model, "float", rows, tmp_path)
    assert wrong_names == ["viper_1_26", "viper_1_27"]
