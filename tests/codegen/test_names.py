"""No --name yields code that fails to compile, or that shadows a file of the platform."""

import re

import pytest

from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.codegen.options import EmitOptions
from kilofit.trainer.common.errors import KilofitError
from support.devices import ARDUINO
from support.interpreters import run_unix_port
from support.native import run_command
from support.random_models import KERNELS, make_random_model, make_random_staged_model
from support.tools import require_program, skip_missing_tool

MODELS = [make_random_model(seed, small=True) for seed in range(10)]
MODELS += [make_random_staged_model(seed, small=True) for seed in range(14)]
KERNEL_MODELS = [make_random_model(s, kind, small=True) for kind in KERNELS for s in range(4)]


def strip_comments_and_strings(text):
    return re.sub(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', "", text, flags=re.DOTALL)


def test_private_identifiers_never_collide_with_public_ones():
    words = set()
    for index, model in enumerate(MODELS + KERNEL_MODELS):
        files = emit_sources(model, EmitOptions(name="zz", optimize=("size", "speed")[index % 2]))
        words |= set(re.findall(r"\w+", strip_comments_and_strings("".join(files.values()))))
    # The names as the templates declare them, before they get the model's prefix.
    words = {re.sub("(?i)^zz__(?!KERNEL_FEATURE_)", "", word) for word in words}
    public = {word for word in words if word.lower().startswith("zz_")}
    suffixes = tuple(word[2:] for word in public)
    assert "_label" in suffixes and "_WINDOW" in suffixes
    assert [word for word in words - public if word.endswith(suffixes)] == []


@pytest.mark.parametrize("lang", ["c", "arduino"])
@pytest.mark.parametrize("name", ["stdint", "time", "Math", "features"])
def test_emit_rejects_system_header_name(lang, name):
    with pytest.raises(KilofitError, match="is taken"):
        emit_sources(MODELS[0], EmitOptions(lang, name))


def test_emit_rejects_header_name_of_arduino_core():
    if not ARDUINO.is_dir():
        skip_missing_tool("arduino-core-avr")
    headers = [*ARDUINO.glob("cores/arduino/*.h"), *ARDUINO.glob("libraries/*/src/*.h")]
    assert len(headers) > 20
    for header in headers:
        with pytest.raises(KilofitError, match="is taken"):
            emit_sources(MODELS[0], EmitOptions("arduino", header.stem))


def test_emit_rejects_builtin_micropython_module_name(tmp_path):
    script = "import sys\nsys.path.clear()\nfor name in {}:\n"
    script += " try: print(__import__(name).__name__ and name)\n except ImportError: pass"
    module_names = re.findall(r"(?<!\S)[a-z]\w+(?!\S)", run_unix_port("help('modules')", tmp_path))
    built_in = run_unix_port(script.format(module_names), tmp_path).split()
    assert "gc" in built_in
    for name in built_in:
        with pytest.raises(KilofitError, match="is taken"):
            emit_sources(MODELS[0], EmitOptions("micropython", name))


@pytest.mark.parametrize("index", range(0, len(MODELS), 3))
def test_source_compiles_after_arduino_macros_with_keyword_name(index, tmp_path):
    if not ARDUINO.is_dir():
        skip_missing_tool("arduino-core-avr")
    options = EmitOptions(name="int", optimize=("size", "speed")[index % 2])
    write_sources(emit_sources(MODELS[index], options), tmp_path)
    (tmp_path / "sketch.cpp").write_text('#include <Arduino.h>\n#include "int.c"\n')
    flags = ["-mmcu=atmega328p", "-DF_CPU=16000000L", "-std=gnu++11", "-Os", "-Wall", "-Werror"]
    flags += ["-I", ARDUINO / "cores/arduino", "-I", ARDUINO / "variants/standard"]
    run_command(require_program("avr-g++"), *flags, "-c", "sketch.cpp", cwd=tmp_path)
    assert (tmp_path / "sketch.o").stat().st_size


@pytest.mark.parametrize("optimize", ["size", "speed"])
@pytest.mark.parametrize("input", ["float", "int16"])
def test_source_has_no_unused_definitions(optimize, input):
    for model in MODELS + KERNEL_MODELS:
        code = strip_comments_and_strings(
            emit_sources(model, EmitOptions(optimize=optimize, input=input))["model.c"]
        )
        code = re.sub(r"(?m)^#undef .*", "", code)
        macros = re.findall(r"^#define (\w+)", code, re.MULTILINE)
        types = re.findall(r"^typedef .* (\w+);", code, re.MULTILINE)
        helpers = re.findall(r"^(?:\w+INLINE|static) [\w ]*?(\w+)\(", code, re.MULTILINE)
        defined, words = macros + types + helpers, re.findall(r"\w+", code)
        assert "model__read_u8" in defined
        assert [name for name in defined if words.count(name) == defined.count(name)] == []
