"""The native module: emitting it, its checks of arguments, and the fallbacks from it."""

import pytest
from typer.testing import CliRunner

from kilofit.boards.board import load_board
from kilofit.boards.toolchains import native_mpy
from kilofit.boards.toolchains.mpy_cross import InterpreterCapabilities, prepare_modules
from kilofit.cli.main import app
from kilofit.codegen.backends.micropython.c_api import UnsupportedTypeError, parse_functions
from kilofit.codegen.fingerprint import compute_fingerprint
from kilofit.codegen.options import EmitOptions
from kilofit.harness import native_module
from kilofit.harness.firmware import build_firmware
from kilofit.harness.native_module import emit_native_alternative, write_native_module
from kilofit.trainer.common.errors import KilofitError
from kilofit.trainer.model.model import Model
from support.qemu_ports import run_qemu_port
from support.stored_models import STORED_MODELS

# As a Pico reports them.
PICO_CAPABILITIES = InterpreterCapabilities(0x1306, 1)


def test_emitted_module_checks_its_arguments_and_its_cpu(tmp_path):
    arguments = ["emit", STORED_MODELS["windowed"], "-o", tmp_path, "--lang", "mpy"]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.stdout == f"{tmp_path / 'model.mpy'}\n"
    script = """
import gc, micropython, sys
from array import array
from model import N_FEATURES, WINDOW, classify, init, push
del sys.modules["model"]
gc.collect()
garbage = [bytearray(b"\\xff" * 32) for _ in range(5000)]

state, x = init(), array("f", [0] * N_FEATURES)
print(classify(state))
micropython.heap_lock()
for _ in range(WINDOW):
    label = push(state, x)
micropython.heap_unlock()
print(label == classify(state)[0] is not None)
for arguments in (
    (None, x), (list(state), x), (bytearray(state), x), (state[:-1], x),
    (array("H", bytes(2 * len(state))), x), (state, x[:1]), (state, None), (state,), (state, x, x),
):
    try:
        push(*arguments)
    except (TypeError, ValueError) as error:
        print(type(error).__name__, "init()" in str(error))
"""
    assert run_qemu_port("armv7m", script, tmp_path).splitlines() == [
        "(None, 0, 0)",
        "True",
        *["ValueError True"] * 5,
        "ValueError False",
        *["TypeError False"] * 3,
    ]
    with pytest.raises(AssertionError, match=r"incompatible \.mpy arch"):
        run_qemu_port("rv32imc", "import model", tmp_path)


def test_only_a_generated_module_is_overwritten(tmp_path):
    model = Model.load(STORED_MODELS["tree"])
    path = write_native_module(model, EmitOptions(), tmp_path)
    write_native_module(model, EmitOptions(), tmp_path)
    path.write_bytes(b"M\x06")
    with pytest.raises(KilofitError, match="did not generate"):
        write_native_module(model, EmitOptions(), tmp_path)


def test_model_that_needs_too_much_stack_falls_back(monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(native_mpy, "MAX_STACK_BYTES", 16)
    model = Model.load(STORED_MODELS["tree"])
    with pytest.raises(KilofitError, match=r"bytes of stack.*--lang micropython"):
        write_native_module(model, EmitOptions(), tmp_path)
    modules = prepare_modules(build_firmware(model, load_board("pico")).image, PICO_CAPABILITIES)
    assert b"_bind_functions" not in modules["kilofit_model.mpy"]
    assert "bytes of stack" in caplog.text


def test_module_that_is_large_for_the_heap_falls_back(caplog):
    board = load_board("pico")
    image = build_firmware(Model.load(STORED_MODELS["tree"]), board).image
    board.ram = 3000
    assert b"_bind_functions" not in prepare_modules(image, PICO_CAPABILITIES)["kilofit_model.mpy"]
    assert "expected at most" in caplog.text


def test_large_model_is_not_unrolled_but_keeps_its_fingerprint(monkeypatch):
    model, options = Model.load(STORED_MODELS["forest"]), EmitOptions(optimize="speed")
    assert "--optimize speed" in emit_native_alternative(model, options)["native/model.h"]
    monkeypatch.setattr(native_module, "MAX_UNROLLED_TABLE_BYTES", 10)
    sources = emit_native_alternative(model, options)
    assert "--optimize size" in sources["native/model.h"]
    assert f"{compute_fingerprint(model, options):08X}" in sources["native/model.py"]


def test_function_with_an_unknown_type_has_no_binding():
    with pytest.raises(UnsupportedTypeError, match=r"`double \*` of this model's export\(\)"):
        parse_functions("void model_export(const model_input *x, double *output);")
