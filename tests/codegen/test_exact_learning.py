"""After any calls, a device has the host's learning state, and gives the results of `to_model`."""

import zlib
from functools import partial
from itertools import product

import pytest

from kilofit.codegen.emit import emit_sources, write_sources
from kilofit.codegen.options import EmitOptions
from support.differential import SEED_COUNT
from support.interpreters import run_unix_port, run_wasm_port
from support.learning import (
    CallSequence,
    make_random_learnable_model,
    run_avr_calls,
    run_micropython_calls,
    run_native_calls,
)
from support.native import STRICT_FLAGS, run_command
from support.qemu_ports import run_qemu_port
from support.random_models import RandomSource
from support.tools import require_program

KINDS = ["sum", "nearest", "prototypes", "anomaly"]
# Each target's runner, language and --optimize values.
TARGETS = {
    "native": (run_native_calls, "c", ["size", "speed"]),
    "avr": (run_avr_calls, "c", ["size", "speed"]),
    "viper": (partial(run_micropython_calls, run_unix_port), "micropython", ["speed"]),
    "portable": (partial(run_micropython_calls, run_unix_port), "micropython", ["size"]),
    "rv32": (
        partial(run_micropython_calls, partial(run_qemu_port, "rv32imc")),
        "micropython",
        ["speed"],
    ),
    "wasm": (partial(run_micropython_calls, run_wasm_port), "micropython", ["size"]),
}
# A stage, and whether the model has learned before.
VARIANTS = [("table", False), ("table", True), ("window", True), ("whole", False)]
CASES = [
    *product(["native", "viper"], KINDS, VARIANTS),
    *product(["avr", "portable"], KINDS, VARIANTS[:2]),
    *product(["wasm", "rv32"], KINDS, VARIANTS[1:2]),
]


@pytest.mark.parametrize("repetition", range(SEED_COUNT // len(CASES) + 1))
@pytest.mark.parametrize(("target", "kind", "variant"), CASES, ids=str)
def test_calls_match_host(target, kind, variant, repetition, tmp_path):
    seed = zlib.crc32(str((target, kind, variant, repetition)).encode())
    (run_calls, language, modes), random = TARGETS[target], RandomSource(seed)
    input = random.choose_from("float", "float", "int16")
    model = make_random_learnable_model(seed, kind, *variant)
    sequence = CallSequence(model, seed, input, 30 if model.window else 70)
    options = EmitOptions(language, "model", random.choose_from(*modes), input)
    assert run_calls(sequence, options, tmp_path) == sequence.expected


# With these seeds, Bayes reads no feature, and only categorical ones.
@pytest.mark.parametrize("seed", [1, 0])
@pytest.mark.parametrize("kind", KINDS)
def test_c_compiles_without_warnings_or_libc_calls(kind, seed, tmp_path):
    model = make_random_learnable_model(seed, kind, "table", is_saved=True)
    write_sources(emit_sources(model, EmitOptions()), tmp_path)
    command = require_program("g++"), "-O2", "-x", "c++", "-std=c++11", *STRICT_FLAGS
    run_command(*command, "-c", "model.c", cwd=tmp_path)
    undefined = run_command(require_program("nm"), "--undefined-only", "model.o", cwd=tmp_path)
    assert not any(name in undefined for name in (b"mem", b"str"))
