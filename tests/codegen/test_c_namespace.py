"""Generated C declares nothing without its model's prefix, as the compilers see it."""

import re
import subprocess

import pytest

from kilofit.codegen.c_namespace import prefix_private_names
from kilofit.codegen.emit import emit_sources
from kilofit.codegen.options import EmitOptions
from kilofit.trainer.model.model import Model
from support.combined_models import (
    Program,
    emit_combined_sources,
    load_stored_programs,
    make_family_programs,
    make_kernel_programs,
    write_text_files,
)
from support.devices import ARDUINO
from support.native import STRICT_FLAGS, run_command
from support.stored_models import STORED_MODELS
from support.tools import ROOT, require_program, skip_missing_tool

# Between them, these take every conditional branch of the templates that declares a name.
COMPILERS = [
    "gcc -D__IMXRT1062__",
    "avr-gcc -mmcu=atmega2560",
    "arm-none-eabi-gcc -mthumb -mcpu=cortex-m0plus",
    "arm-none-eabi-gcc -mthumb -mcpu=cortex-m33",
]
KEYWORDS = """
    break case char const continue default do double else enum extern float for goto if inline int
    long register restrict return short signed sizeof static struct switch typedef union unsigned
    void volatile while
"""
VENDOR_MACROS = "FLASH INLINE NOINLINE B8 B16 B32 LT GE LE GT LOG2 UNKNOWN STATUS_READY RING_SIZE"


def format_includes(file_names):
    return "".join(f'#include "{file_name}"\n' for file_name in file_names)


def find_identifiers(code):
    return set(re.findall(r"\b[A-Za-z]\w*", re.sub(r'"(?:\\.|[^"\\\n])*"', "", code)))


def split_by_file(preprocessed):
    """Yield (file name, text) for each part of the preprocessor's output."""
    parts = re.split(r'(?m)^# \d+ "([^"]*)".*$', preprocessed)
    return zip(parts[1::2], parts[2::2], strict=True)


@pytest.fixture(scope="module")
def all_models(tmp_path_factory):
    """Return the directory of every kernel's, family's and stored model's C, and their names."""
    programs = [*load_stored_programs(), *make_family_programs()]
    programs += [*make_kernel_programs(0), *make_kernel_programs(3)]
    forest = Model.load(STORED_MODELS["imported_forest"])
    programs.append(Program(forest, EmitOptions(name="unrolled", optimize="speed"), None))
    for name in ("anomaly", "bayes", "knn", "prototypes"):
        model = Model.load(ROOT / f"tests/stored/learning/{name}.json")
        programs.append(Program(model, EmitOptions(name=f"learnable_{name}"), None))
    directory = tmp_path_factory.mktemp("models")
    write_text_files(emit_combined_sources(programs), directory)
    return directory, [program.options.name for program in programs]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_every_file_scope_name_has_its_models_prefix(compiler, all_models):
    directory, names = all_models
    program, *flags = compiler.split()
    command = [require_program(program), *flags, "-std=c99", "-Os", "-ffreestanding", "-xc"]
    includes = format_includes(f"{name}.inc" for name in names)
    output = run_command(*command, "-E", "-dD", "-", input=includes.encode(), cwd=directory)

    unprefixed, system_names, private_macros = set(), set(KEYWORDS.split()), set()
    for file_name, text in split_by_file(output.decode()):
        name, _, suffix = file_name.removeprefix("./").partition(".")
        if name not in names:
            system_names |= find_identifiers(text)
            continue
        prefixes = f"{name}_", f"{name.upper()}_"
        for directive, macro in re.findall(r"(?m)^#(define|undef) (\w+)", text):
            assert macro.startswith(prefixes)
            if suffix == "inc":
                (private_macros.add if directive == "define" else private_macros.discard)(macro)
        identifiers = find_identifiers(re.sub(r"(?m)^#.*", "", text))
        unprefixed |= {each for each in identifiers if not each.startswith(prefixes)}
    assert private_macros == set()

    # Each declaration conflicts with a type, tag, enumerator or symbol of that name at file scope.
    unprefixed -= system_names
    assert {"cursor", "remaining"} <= unprefixed
    vendor_header = "".join(f"struct {name} {{ char c; }} {name};\n" for name in unprefixed)
    vendor_header += "".join(f"#define {macro} ((void *)0)\n" for macro in VENDOR_MACROS.split())
    source = (vendor_header + includes).encode()
    run_command(*command, *STRICT_FLAGS, "-fsyntax-only", "-", input=source, cwd=directory)


@pytest.mark.parametrize("is_sketch", [False, True])
def test_all_models_compile_together_as_cpp(is_sketch, all_models):
    directory, names = all_models
    command = [require_program("g++"), "-std=c++20"]
    header = "".join(f"#define {macro} ((void *)0)\n" for macro in VENDOR_MACROS.split())
    if is_sketch:
        if not ARDUINO.is_dir():
            skip_missing_tool("arduino-core-avr")
        command = [require_program("avr-g++"), "-std=gnu++11", "-mmcu=atmega2560"]
        command += ["-I", ARDUINO / "cores/arduino", "-I", ARDUINO / "variants/mega"]
        header = "#define F_CPU 16000000L\n#include <Arduino.h>\n"
    source = (header + format_includes(f"{name}.inc" for name in names)).encode()
    command += [*STRICT_FLAGS, "-Os", "-fsyntax-only", "-xc++", "-"]
    run_command(*command, input=source, cwd=directory)


def compile_together(models_by_name, directory):
    for name, model in models_by_name.items():
        write_text_files(emit_sources(model, EmitOptions(name=name)), directory)
    return subprocess.run(
        [require_program("gcc"), *STRICT_FLAGS, "-fsyntax-only", "-xc", "-"],
        input=format_includes(f"{name}.c" for name in models_by_name),
        cwd=directory,
        capture_output=True,
        text=True,
    )


def test_names_that_extend_each_other_or_start_private_names_compile_together(tmp_path):
    (model,) = (p.model for p in load_stored_programs() if p.options.name == "stored_windowed")
    # The source has both quantizers and sample_quantizers, and read_u8, STATUS_READY and so on.
    names = "a", "a_sample", "a_kernel", "sample", "read", "status", "kernel", "predict"
    result = compile_together(dict.fromkeys(names, model), tmp_path)
    assert result.returncode == 0, result.stderr


def test_names_that_differ_only_in_case_stop_the_compiler_with_a_message(tmp_path):
    model = make_kernel_programs(0)[0].model
    result = compile_together({"Model": model, "model": model}, tmp_path)
    assert result.returncode and "--name that differs in more than case" in result.stderr


@pytest.mark.parametrize(
    "marked_source",
    [
        'static int @a = 1, @b[2]; /* a */ char *m_api = "a";',
        "enum @tag { $A = (1), $B };",
        "typedef void (*@hook)(int size);",
        "int @n; struct @s { int n, *p; }; int @f(struct @s *p) { return p->n + @n; }",
        'int @n; void m_api(void) { __asm__("%[n]" : [n] "+r"(@n)); }',
        "#if X\nint @f(int x) {\n#else\nint @f(void) {\n#endif\nint y; }\nint @z;",
        "#define $ROM __attribute__((x))\nint @t[1] $ROM = {0};",
    ],
)
def test_prefix_private_names_handles_each_kind_of_declaration(marked_source):
    """@ and $ mark where a lower-case and an upper-case prefix are expected."""
    result = prefix_private_names(re.sub("[@$]", "", marked_source), "void m_api(void);", "m")
    assert result.partition("\n\n")[0] == marked_source.replace("@", "m__").replace("$", "M__")
